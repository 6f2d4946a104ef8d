"""The table of ONNX operators, and the builder that each operator's function is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar

import numpy as np

from edgeport.graph import Array, Builder, Quant, Shape, Tensor
from edgeport.graph.builder import Operand
from edgeport.graph.ops import BROADCASTING
from edgeport.importers.onnx.history import History

_COPIES_AT_ONCE = 8


class Unsupported(Exception):
    """This use of an operator has no TFLite form. The message completes "Resize: ..."."""


@dataclass(frozen=True)
class Operator:
    """`convert` takes a `Node`, the inputs (None where one is left out), and the attributes as keywords."""

    convert: Callable[..., Tensor | Sequence[Tensor]]
    limits: str
    """What it does not take, for the support table."""
    folds: bool
    """Whether a node whose inputs are all constant is simply evaluated."""


OPERATORS: dict[str, Operator] = {}
"""By type; operators of other domains go by `domain.type`."""

_Function = TypeVar("_Function", bound=Callable[..., Tensor | Sequence[Tensor]])


def operator(*types: str, limits: str = "", folds: bool = True) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(types, Operator(function, limits, folds)))
        return function

    return register


def known(tensor: Tensor, what: str) -> Array:
    """The value of an input that must be a constant. `what` reads like "its weights"."""
    if tensor.data is None:
        raise Unsupported(f"{what} must be constant, and here depend on the input")
    return tensor.data


def integers(value: Tensor | Sequence[int], what: str) -> list[int]:
    """A list that was an attribute in early opsets and is an input in later ones."""
    return [int(number) for number in (known(value, what).ravel() if isinstance(value, Tensor) else value)]


class Node(Builder):
    """Builds the operators of one ONNX node. Moves that change nothing, or that move constants, emit none."""

    def __init__(
        self, label: str, kind: str, opset: int, inputs: Sequence[str], outputs: Sequence[str], history: History
    ) -> None:
        super().__init__([label])
        self.kind = kind
        self.opset = opset
        self.input_names = inputs
        self.output_names = outputs
        """Empty where one is left out."""
        self.history = history

    def multi(self, type: str, *inputs: Operand, **options: Any) -> list[Tensor]:
        # The graph holds a byte input as real numbers, so constants of its type must follow.
        real = type in BROADCASTING | {"CONCATENATION"} and any(isinstance(x, Tensor) and x.is_float for x in inputs)
        outputs = super().multi(type, *(self._computable(operand, real) for operand in inputs), **options)
        self.history.producers.update(dict.fromkeys(outputs, self.ops[-1]))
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
        """Never the name of an ONNX tensor, which promises that tensor's value."""
        name = super()._name(role)
        while name in self.history.readers:
            name += "_"
        return name


def _reshaped(quant: Quant | None, old: Shape, new: Shape) -> Quant | None:
    """Per-axis parameters follow their axis, and are lost if it is split or merged."""
    if quant is None or len(quant.scales) == 1:
        return quant
    before = prod(old[: quant.axis])
    axes = [axis for axis, size in enumerate(new) if size == old[quant.axis] and prod(new[:axis]) == before]
    return replace(quant, axis=axes[0]) if axes else None
