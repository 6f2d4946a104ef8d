"""The registry of ONNX operator converters, the builder that each is given, and what they know of earlier nodes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import GraphProto

from edgeport.graph import Array, Builder, Op, OpType, Quant, Shape, Tensor
from edgeport.graph.builder import Operand
from edgeport.graph.model import PaddingRule
from edgeport.graph.ops import BROADCASTING, op_types
from edgeport.importers.onnx.proto import all_graphs

_NEVER_NEGATIVE = op_types("ABS", "EXP", "LOGISTIC", "RELU", "RELU6", "RSQRT", "SOFTMAX", "SQRT", "SQUARED_DIFFERENCE")
_KEEPS_SIGN = op_types(
    "ADD", "AVERAGE_POOL_2D", "CONCATENATION", "GATHER", "MAX_POOL_2D", "MEAN", "MINIMUM", "MIRROR_PAD", "MUL", "PAD",
    "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "STRIDED_SLICE",
    "SUM", "TRANSPOSE",
)  # fmt: skip
_LOOK_BACK = 32
Ints = Sequence[int]
"""An ONNX attribute of type INTS."""
UNKNOWN_FORM = "edgeport does not know this form of it"
_COPIES_AT_ONCE = 8
_ONE_TYPE = BROADCASTING | op_types("CONCATENATION")


class Encoding(NamedTuple):
    """The quantization parameters and type (int8 or uint8) of a quantized ONNX tensor."""

    quant: Quant
    dtype: str


@dataclass
class Context:
    """What a converter may know about the nodes around its own."""

    readers: Counter[str]
    """Every ONNX tensor's name, with the number of nodes and outputs that read it."""
    producers: dict[Tensor, Op] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    """The ONNX tensors that hold quantized integers. The graph holds the real numbers that they stand for."""
    unexpanded: dict[Tensor, Tensor] = field(default_factory=dict)
    """Maps each result of Expand to its input, which a broadcasting operator can read directly."""

    sequences: dict[Tensor, list[Tensor]] = field(default_factory=dict)
    """The items of each list of tensors, by the constant that stands for the list."""
    formulas: dict[Tensor, Callable[[Shape, Shape], Array]] = field(default_factory=dict)
    """For a constant computed from shapes: a function (old shape, new shape) -> its value after a resize."""
    padding_rules: dict[str, PaddingRule] = field(default_factory=dict)
    """For each result of a Pad whose amounts are such a constant, by its ONNX name."""

    @classmethod
    def before(cls, graph: GraphProto) -> "Context":
        readers = Counter({value.name: 0 for value in graph.input})
        for nested in all_graphs(graph):
            readers.update({name: 0 for node in nested.node for name in node.output})
            readers.update(name for node in nested.node for name in node.input)
            readers.update(value.name for value in nested.output)
        return cls(readers)

    def operands(self, tensor: Tensor, type: OpType) -> list[Tensor]:
        """The inputs of the operator that wrote `tensor`, if it is of this type."""
        op = self.producers.get(tensor)
        return op.inputs if op and op.type == type else []

    def never_negative(self, tensor: Tensor) -> bool:
        """Whether the last few operators before `tensor` prove that it has no negative value."""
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


class Unsupported(Exception):
    """This use of an operator has no TFLite form. The message completes "Resize: ..."."""


@dataclass(frozen=True)
class Converter:
    """`convert` takes a `Node`, the inputs (None where one is left out), and the attributes as keywords."""

    convert: Callable[..., Tensor | Sequence[Tensor]]
    limits: str
    """What it does not take, for the support table."""
    folds: bool
    """Whether a node whose inputs are all constant is constant-folded by onnxruntime."""


OPERATORS: dict[str, Converter] = {}
"""By type; operators of other domains go by `domain.type`."""

_Function = TypeVar("_Function", bound=Callable[..., Tensor | Sequence[Tensor]])


def operator(*types: str, limits: str = "", folds: bool = True) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(types, Converter(function, limits, folds)))
        return function

    return register


def constant_value(tensor: Tensor, what: str) -> Array:
    """The value of an input that must be a constant. `what` reads like "its weights"."""
    if tensor.data is None:
        raise Unsupported(f"{what} must be constant, and here depend on the input")
    return tensor.data


def integers(value: Tensor | Sequence[int], what: str) -> list[int]:
    """A list that was an attribute in early opsets and is an input in later ones."""
    return [int(number) for number in (constant_value(value, what).ravel() if isinstance(value, Tensor) else value)]


class Node(Builder):
    """Builds the operators of one ONNX node. No-op data movement is skipped, and that of constants is folded."""

    def __init__(
        self, label: str, kind: str, opset: int, inputs: Sequence[str], outputs: Sequence[str], context: Context
    ) -> None:
        super().__init__([label])
        self.kind = kind
        self.opset = opset
        self.input_names = inputs
        self.output_names = outputs
        """Empty where one is left out."""
        self.context = context

    def multi(self, type: OpType, *inputs: Operand, **options: Any) -> list[Tensor]:
        # The graph holds a byte input as real numbers, so constants of its type must follow.
        real = type in _ONE_TYPE and any(isinstance(x, Tensor) and x.is_float for x in inputs)
        outputs = super().multi(type, *(self._computable(operand, real) for operand in inputs), **options)
        self.context.producers.update(dict.fromkeys(outputs, self.ops[-1]))
        return outputs

    def scale(self, x: Tensor, factor: Array | float, offset: Array | float = 0.0) -> Tensor:
        """x * factor + offset."""
        if x.data is not None:
            return self.constant(np.asarray(x.data * factor + offset, np.float32))
        if np.any(factor != 1):
            x = self.op("MUL", x, np.asarray(factor, np.float32))
        return self.op("ADD", x, np.asarray(offset, np.float32)) if np.any(offset != 0) else x

    def reshape(self, x: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
        shape = tuple(x.size // -prod(shape) if size == -1 else int(size) for size in shape)
        if prod(shape) != x.size:
            raise ValueError(f"cannot reshape {list(x.shape)} to {list(shape)}")
        if shape == x.shape and not options:
            return x
        if x.data is None:
            return super().reshape(x, shape, **options)
        return replace(x, shape=shape, data=x.data.reshape(shape), quant=_reshaped(x.quant, x.shape, shape))

    def transpose(self, x: Tensor, permutation: Sequence[int], **options: Any) -> Tensor:
        permutation = [axis % len(x.shape) for axis in permutation]
        if permutation == list(range(len(x.shape))):
            return x
        if x.data is None:
            return super().transpose(x, permutation, **options)
        data = np.ascontiguousarray(x.data.transpose(permutation))
        per_axis = x.quant and len(x.quant.scales) > 1
        quant = replace(x.quant, axis=permutation.index(x.quant.axis)) if x.quant and per_axis else x.quant
        return replace(x, shape=data.shape, data=data, quant=quant)

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(len(x.shape)))
        order.insert(destination % len(x.shape), order.pop(source))
        return self.transpose(x, order)

    def slice(self, x: Tensor, axis: int, begin: int, end: int, step: int = 1, **options: Any) -> Tensor:
        if (begin, end, step) == (0, x.shape[axis], 1):
            return x
        if x.data is not None or begin == end:
            data = np.broadcast_to(np.zeros((), x.dtype), x.shape) if x.data is None else x.data
            return self.constant(np.take(data, np.arange(begin, end, step), axis))
        return super().slice(x, axis, begin, end, step, **options)

    def concat(self, tensors: Sequence[Tensor], axis: int = -1, **options: Any) -> Tensor:
        filled = [tensor for tensor in tensors if tensor.size] or tensors[:1]
        if len(filled) > 1 and all(tensor.is_constant for tensor in filled):
            return self.constant(np.concatenate([tensor.value for tensor in filled], axis))
        return filled[0] if len(filled) == 1 else super().concat(filled, axis, **options)

    def stack(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        shape = np.expand_dims(np.broadcast_to(0, tensors[0].shape), axis).shape
        return self.concat([self.reshape(tensor, shape) for tensor in tensors], axis)

    def unstack(self, x: Tensor, axis: int) -> list[Tensor]:
        shape = np.delete(x.shape, axis).tolist()
        return [self.reshape(self.slice(x, axis, index, index + 1), shape) for index in range(x.shape[axis])]

    def take(self, x: Tensor, axis: int, positions: range) -> Tensor:
        if not positions:
            return self.slice(x, axis, 0, 0)
        if positions.step > 0 or len(positions) == 1:
            return self.slice(x, axis, positions[0], positions[-1] + 1, positions.step if len(positions) > 1 else 1)
        return self.op("REVERSE_V2", self.take(x, axis, positions[::-1]), self.indices([axis % len(x.shape)]))

    def repeat(self, x: Tensor, axis: int, times: int) -> Tensor:
        """TILE by concatenation, since TFLite Micro has no TILE."""
        if times <= _COPIES_AT_ONCE:
            return self.concat([x] * times, axis) if times else self.slice(x, axis, 0, 0)
        block = self.repeat(x, axis, times // _COPIES_AT_ONCE)
        return self.concat([*[block] * _COPIES_AT_ONCE, self.repeat(x, axis, times % _COPIES_AT_ONCE)], axis)

    def _computable(self, operand: Operand, real: bool) -> Operand:
        """TFLite Micro computes with integers only as int32."""
        if not isinstance(operand, Tensor) or operand.data is None or operand.data.dtype.kind not in "iu":
            return operand
        if real:
            return self.constant(operand.data.astype(np.float32))
        bounds = np.iinfo(np.int32)
        return self.indices(np.clip(operand.data.astype(np.int64), bounds.min, bounds.max))

    def _name(self, role: str) -> str:
        """A name that no ONNX tensor has, since verification compares tensors by name."""
        name = super()._name(role)
        while name in self.context.readers:
            name += "_"
        return name


def _reshaped(quant: Quant | None, old: Shape, new: Shape) -> Quant | None:
    """Per-axis parameters follow their axis, and are lost if it is split or merged."""
    if quant is None or len(quant.scales) == 1:
        return quant
    before = prod(old[: quant.axis])
    axes = [axis for axis, size in enumerate(new) if size == old[quant.axis] and prod(new[:axis]) == before]
    return replace(quant, axis=axes[0]) if axes else None
