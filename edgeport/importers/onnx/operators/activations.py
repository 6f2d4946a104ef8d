"""Activations."""

from math import prod

from edgeport.graph import Tensor
from edgeport.importers.onnx.registry import Node, operator

_DIRECT = {"HardSwish": "HARD_SWISH", "Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH"}


@operator(*_DIRECT)
def direct(b: Node, x: Tensor) -> Tensor:
    return b.op(_DIRECT[b.kind], x)


@operator("Softmax")
def softmax(b: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
    axis = (-1 if b.opset >= 13 else 1) if axis is None else axis
    return b.move_axis(b.softmax(b.move_axis(x, axis, -1)), -1, axis)
