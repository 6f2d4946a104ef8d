"""Arithmetic."""

from edgeport.graph import Tensor
from edgeport.importers.onnx.registry import Node, operator


@operator("Add", "Sub", "Mul", "Div", "Pow")
def binary(b: Node, x: Tensor, y: Tensor) -> Tensor:
    return b.op(b.kind.upper(), x, y)
