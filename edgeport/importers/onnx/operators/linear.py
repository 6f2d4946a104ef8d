"""Matrix products."""

from edgeport.graph import Tensor
from edgeport.importers.onnx.registry import Node, operator


@operator("MatMul")
def matmul(b: Node, x: Tensor, y: Tensor) -> Tensor:
    return b.op("BATCH_MATMUL", x, y)
