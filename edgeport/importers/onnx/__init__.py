"""The ONNX front end."""

from pathlib import Path

from edgeport.importers.onnx.load import expand_functions, load_model
from edgeport.importers.onnx.translate import Translator
from edgeport.importers.source import Source
from edgeport.options import ImportOptions


def import_onnx(path: Path, options: ImportOptions) -> Source:
    """Every tensor keeps its ONNX name and layout. Nodes without a TFLite form become opaque operators."""
    return Translator(expand_functions(load_model(path, options))).translate()
