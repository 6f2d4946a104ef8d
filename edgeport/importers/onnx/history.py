"""What an operator's function may know of the nodes around its own."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from onnx import GraphProto

from edgeport.graph import Array, Op, Quant, Shape, Tensor
from edgeport.graph.model import PaddingRule
from edgeport.importers.onnx.proto import all_graphs

_NEVER_NEGATIVE = frozenset(
    {"ABS", "EXP", "LOGISTIC", "RELU", "RELU6", "RSQRT", "SOFTMAX", "SQRT", "SQUARED_DIFFERENCE"}
)
_KEEPS_SIGN = frozenset({
    "ADD", "AVERAGE_POOL_2D", "CONCATENATION", "GATHER", "MAX_POOL_2D", "MEAN", "MINIMUM", "MIRROR_PAD", "MUL", "PAD",
    "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "STRIDED_SLICE",
    "SUM", "TRANSPOSE",
})  # fmt: skip
_LOOK_BACK = 32


class Encoding(NamedTuple):
    """How an ONNX tensor of int8 or uint8 stands for real numbers."""

    quant: Quant
    dtype: str


@dataclass
class History:
    readers: Counter[str]
    """Every ONNX tensor's name, with the number of nodes and outputs that read it."""
    producers: dict[Tensor, Op] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    """The ONNX tensors that hold quantized integers. The graph holds the real numbers that they stand for."""
    unexpanded: dict[Tensor, Tensor] = field(default_factory=dict)
    """Each result of Expand, with its input: an operator that broadcasts has no need of the copy."""

    sequences: dict[Tensor, list[Tensor]] = field(default_factory=dict)
    """The items of each list of tensors, by the constant that stands for the list."""
    formulas: dict[Tensor, Callable[[Shape, Shape], Array]] = field(default_factory=dict)
    """For a constant computed from shapes: its value if the tensors of the first shape had the second."""
    padding_rules: dict[str, PaddingRule] = field(default_factory=dict)
    """For each result of a Pad whose amounts are such a constant, by its ONNX name."""

    @classmethod
    def before(cls, graph: GraphProto) -> "History":
        readers = Counter({value.name: 0 for value in graph.input})
        for nested in all_graphs(graph):
            readers.update({name: 0 for node in nested.node for name in node.output})
            readers.update(name for node in nested.node for name in node.input)
            readers.update(value.name for value in nested.output)
        return cls(readers)

    def operands(self, tensor: Tensor, type: str) -> list[Tensor]:
        """The inputs of the operator that wrote `tensor`, if it is of this type."""
        op = self.producers.get(tensor)
        return op.inputs if op and op.type == type else []

    def never_negative(self, tensor: Tensor) -> bool:
        """Whether the operators just above `tensor` prove it."""
        waiting = [tensor]
        for _ in range(_LOOK_BACK):
            tensor = waiting.pop()
            op = self.producers.get(tensor)
            if tensor.data is not None:
                # The lowest float pads a max pool, and never comes out of it.
                proven = bool(np.all((tensor.data >= 0) | (tensor.data == np.finfo(np.float32).min)))
            elif op is None:
                proven = False
            elif op.type in _NEVER_NEGATIVE or (op.type == "MUL" and op.inputs[0] is op.inputs[1]):
                proven = True
            elif op.type == "MAXIMUM" and op.inputs[1].is_constant:
                proven = bool(np.all(op.inputs[1].value >= 0))
            else:
                proven = op.type in _KEEPS_SIGN
                waiting += [operand for operand in op.inputs if operand.is_float]
            if not proven or not waiting:
                return proven
        return False
