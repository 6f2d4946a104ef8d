"""The graph that every stage works on, and its TFLite form."""

from edgeport.graph.builder import Builder
from edgeport.graph.model import ABSENT, OPAQUE, Array, Graph, Op, Quant, Shape, Tensor
from edgeport.graph.ops import data_input
from edgeport.graph.read import read_tflite
from edgeport.graph.schema import OpType
from edgeport.graph.write import unique_names, write_tflite

__all__ = [
    "ABSENT",
    "OPAQUE",
    "Array",
    "Builder",
    "Graph",
    "Op",
    "OpType",
    "Quant",
    "Shape",
    "Tensor",
    "data_input",
    "read_tflite",
    "unique_names",
    "write_tflite",
]
