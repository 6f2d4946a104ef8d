"""The ONNX front end."""

from pathlib import Path

from onnx import ModelProto

from edgeport.importers.onnx.inputs import settle_inputs
from edgeport.importers.onnx.load import expand_functions, load_model
from edgeport.importers.onnx.proto import metadata
from edgeport.importers.onnx.reference import OnnxReference
from edgeport.importers.onnx.translate import translate
from edgeport.importers.source import Source
from edgeport.options import ImportOptions

__all__ = ["import_onnx", "prepare_model"]


def import_onnx(path: Path, options: ImportOptions) -> Source:
    """Every tensor keeps its ONNX name and layout. Nodes without a TFLite form become opaque operators."""
    model = expand_functions(prepare_model(path, options))
    translation = translate(model)
    reference = OnnxReference(model, translation.named, translation.encodings)
    return Source(
        translation.graph,
        reference,
        frozenset(translation.named),
        "onnxruntime",
        metadata(model),
        translation.constants,
        remainder=reference.remainder,
    )


def prepare_model(path: Path, options: ImportOptions) -> ModelProto:
    """The file as one self-contained float32 graph with static inputs."""
    model = load_model(path)
    settle_inputs(model, options)
    return model
