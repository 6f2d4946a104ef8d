"""Resizing."""

from edgeport.graph import Tensor
from edgeport.importers.onnx.operators.windows import from_nhwc, to_nhwc
from edgeport.importers.onnx.registry import Node, operator


@operator("Resize")
def resize(b: Node, x: Tensor, roi: Tensor | None, scales: Tensor, **rules: object) -> Tensor:
    size = b.indices((scales.value * x.shape)[2:])
    return from_nhwc(b, b.op("RESIZE_NEAREST_NEIGHBOR", to_nhwc(b, x), size), 4)
