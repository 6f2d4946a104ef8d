"""The ONNX front end."""

from pathlib import Path

from edgeport.importers.onnx.inputs import settle_inputs
from edgeport.importers.onnx.load import load_model
from edgeport.importers.onnx.reference import OnnxReference
from edgeport.importers.onnx.translate import translate
from edgeport.importers.source import ImportOptions, Source

__all__ = ["import_onnx"]


def import_onnx(path: Path, options: ImportOptions) -> Source:
    """Every tensor keeps its ONNX name and layout. Nodes without a TFLite form become opaque operators."""
    model = load_model(path)
    settle_inputs(model, options)
    translation = translate(model)
    reference = OnnxReference(model, translation.named, translation.encodings)
    return Source(
        translation.graph,
        reference,
        frozenset(translation.named),
        "onnxruntime",
        metadata={entry.key: entry.value for entry in model.metadata_props},
        constants=translation.constants,
        remainder=reference.remainder,
    )
