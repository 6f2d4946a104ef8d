"""Unroll recurrent layers: the fused LSTM, and the stacks and tensor lists through which loops pass their steps."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from edgeport.graph import ABSENT, Builder, Op, OpType, Shape, Tensor
from edgeport.importers.tflite.opaque import make_opaque

# Where the operator's inputs lie. Each gate has input weights, recurrent weights, a peephole and a bias.
_GATES = {"input": (1, 5, 9, 12), "forget": (2, 6, 10, 13), "cell": (3, 7, None, 14), "output": (4, 8, 11, 15)}
_PROJECTION, _PROJECTION_BIAS, _LAYER_NORMS = 16, 17, 20


class SequenceBuilder(Builder):
    """A builder that remembers which tensors are stacks of others.

    A recurrent layer stacks its steps and the next one unstacks them, often across a TRANSPOSE or a REVERSE_V2. `item`
    returns the original steps, so those operators lose their readers and are pruned.
    """

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[tuple[Tensor, int, int], Tensor] = {}
        self._views: dict[Tensor, tuple[Tensor, list[int], int | None]] = {}
        self._unreshaped: dict[Tensor, Tensor] = {}
        self._upsampled: dict[Tensor, Tensor] = {}

    def activate(self, x: Tensor, op: Op) -> Tensor:
        """Apply the fused activation function of `op` as an operator of its own."""
        return x if op.activation == "NONE" else self.op(cast(OpType, op.activation), x)

    def unreshaped(self, x: Tensor) -> Tensor:
        return self._unreshaped.get(x, x)

    def upsample(self, image: Tensor, size: Sequence[int]) -> Tensor:
        """Repeat pixels by whole factors. Doing so twice takes one operator."""
        origin = self._upsampled.get(image, image)
        self._upsampled[y := self.op("RESIZE_NEAREST_NEIGHBOR", origin, self.indices(size))] = origin
        return y

    def view(self, x: Tensor, shape: Shape) -> Tensor:
        """Reshape, unless that changes nothing or undoes an earlier reshape."""
        origin = self.unreshaped(x)
        if shape in (x.shape, origin.shape):
            return x if shape == x.shape else origin
        if origin.is_constant:
            return self.constant(origin.value.reshape(shape), origin.quant)
        y = self.reshape(origin, shape, quant=x.quant)
        self._unreshaped[y] = origin
        return y

    def stack(self, items: Sequence[Tensor], axis: int) -> Tensor:
        shape = items[0].shape
        axis %= len(shape) + 1
        parts = [self.view(item, (*shape[:axis], 1, *shape[axis:])) for item in items]
        y = self.concat(parts, axis) if parts[1:] else parts[0]
        self._items |= {(y, axis, index): item for index, item in enumerate(items)}
        return y

    def note_view(self, y: Tensor, x: Tensor, permutation: Sequence[int], reversed_axis: int | None = None) -> None:
        """Record that `y` is `x` with its axes permuted, or with one of them reversed."""
        self._views[y] = x, list(permutation), reversed_axis

    def item(self, x: Tensor, axis: int, index: int) -> Tensor:
        """`x` at one index of an axis, without that axis."""
        axis %= len(x.shape)
        key = x, axis, range(x.shape[axis])[index]
        if key not in self._items:
            self._items[key] = self.view(self._cut(*key), (*x.shape[:axis], *x.shape[axis + 1 :]))
        return self._items[key]

    def _cut(self, x: Tensor, axis: int, index: int) -> Tensor:
        if x.is_constant:
            return self.constant(x.value.take(index, axis), x.quant)
        if x in self._views:
            origin, permutation, reversed_axis = self._views[x]
            others = [old for old in permutation if old != permutation[axis] and origin.shape[old] > 1]
            if others == sorted(others) and reversed_axis in (None, axis):
                return self.item(origin, permutation[axis], index if reversed_axis is None else -1 - index)
        return x if x.shape[axis] == 1 else self.slice(x, axis, index, index + 1)

    def is_stack(self, x: Tensor, axis: int) -> bool:
        """Whether the items along an axis exist as tensors of their own."""
        if x in self._views:
            origin, permutation, _ = self._views[x]
            return self.is_stack(origin, permutation[axis])
        return (x, axis, 0) in self._items


class TensorLists:
    """Tracks the items of TensorFlow's tensor lists. Each write links to the older list, which stays unchanged."""

    def __init__(self, b: SequenceBuilder) -> None:
        self.b = b
        self._lengths: dict[Tensor, int] = {}
        self._stacked: dict[Tensor, Tensor] = {}
        self._writes: dict[Tensor, tuple[Tensor, int, Tensor]] = {}

    def apply(self, op: Op) -> Tensor:
        """The result of a FlexTensorList operator. Raises NotImplementedError if it is known only at run time."""
        action, (first, *rest) = op.custom_code.removeprefix("FlexTensorList"), op.inputs
        numbered = bool(rest) and rest[0].is_constant and rest[0].size == 1
        if action == "Reserve" and numbered:
            return self._new(op, rest[0].value.item())
        if action == "FromTensor":
            self._stacked[handle := self._new(op, first.shape[0])] = first
            return handle
        if first in self._lengths:
            if action == "SetItem" and numbered:
                index = rest[0].value.item()
                self._writes[handle := self._new(op, max(self._lengths[first], index + 1))] = first, index, rest[1]
                return handle
            if action == "GetItem" and numbered:
                return self._items(first, [rest[0].value.item()])[0]
            if action == "Stack" and self._lengths[first]:
                return self.b.stack(self._items(first, list(range(self._lengths[first]))), 0)
            if action == "Length":
                return self.b.constant(np.int32(self._lengths[first]))
        raise NotImplementedError("it works on a list whose length or items are known only at run time")

    def _new(self, op: Op, length: int) -> Tensor:
        """The operator stays too, in case a loop that cannot be unrolled reads the list."""
        self.b.ops.append(make_opaque(op))
        handle = self.b.ops[-1].output
        self._lengths[handle] = length
        return handle

    def _items(self, handle: Tensor, indices: list[int]) -> list[Tensor]:
        written: dict[int, Tensor] = {}
        while handle in self._writes:
            handle, index, item = self._writes[handle]
            written.setdefault(index, item)
        if handle not in self._stacked and not written.keys() >= set(indices):
            raise NotImplementedError("it reads an item that was never written")
        return [written.get(index) or self.b.item(self._stacked[handle], 0, index) for index in indices]


def unroll_lstm(b: SequenceBuilder, op: Op) -> Tensor:
    """The state starts from zero at each inference. Each gate is a dense layer of its own, so has its own scale."""
    if any(tensor is not ABSENT for tensor in op.inputs[_LAYER_NORMS:]):
        raise NotImplementedError("it normalises its gates")
    x, axis = op.inputs[0], 0 if op.options.get("time_major") else 1
    cell = _Cell(b, op)
    hidden, memory, steps = None, None, []
    for step in range(x.shape[axis]):
        hidden, memory = cell(b.item(x, axis, step), hidden, memory, step)
        steps.append(hidden)
    return b.stack(steps, axis)


class _Cell:
    def __init__(self, b: SequenceBuilder, op: Op) -> None:
        self.b, self.op = b, op
        self.weights = {
            gate: b.constant(np.hstack([op.inputs[forward].value, op.inputs[recurrent].value]), name=f"{gate}_weights")
            for gate, (forward, recurrent, _, _) in _GATES.items()
            if op.inputs[forward] is not ABSENT
        }

    def __call__(self, x: Tensor, hidden: Tensor | None, memory: Tensor | None, step: int) -> tuple[Tensor, Tensor]:
        b, options = self.b, self.op.options
        # The first step's state is zero, so it needs the input weights alone.
        joined = x if hidden is None else b.concat([x, hidden])
        forget = b.op("LOGISTIC", self._gate("forget", joined, memory))
        if "input" in self.weights:
            input_gate = b.op("LOGISTIC", self._gate("input", joined, memory))
        else:
            input_gate = b.op("SUB", 1.0, forget)
        update = b.op("MUL", input_gate, b.activate(self._gate("cell", joined, memory), self.op))
        memory = update if memory is None else b.op("ADD", b.op("MUL", forget, memory), update)
        # Under tanh the memory grows by at most 1 a step, so it cannot reach the limit early on.
        if self.op.activation != "TANH" or step + 1 > options.get("cell_clip", 0):
            memory = self._clip(memory, options.get("cell_clip", 0))
        hidden = b.op("MUL", b.op("LOGISTIC", self._gate("output", joined, memory)), b.activate(memory, self.op))
        if (projection := self.op.inputs[_PROJECTION]) is not ABSENT:
            bias = self.op.inputs[_PROJECTION_BIAS]
            hidden = b.dense(hidden, projection, None if bias is ABSENT else bias)
            hidden = self._clip(hidden, options.get("proj_clip", 0))
        return hidden, memory

    def _gate(self, gate: str, x: Tensor, memory: Tensor | None) -> Tensor:
        forward, _, peephole, bias = (ABSENT if index is None else self.op.inputs[index] for index in _GATES[gate])
        y = self.b.dense(x, forward if x.shape[1] == forward.shape[1] else self.weights[gate], bias)
        return y if peephole is ABSENT or memory is None else self.b.op("ADD", y, self.b.op("MUL", memory, peephole))

    def _clip(self, x: Tensor, limit: float) -> Tensor:
        return self.b.op("MINIMUM", self.b.op("MAXIMUM", x, -limit), limit) if limit > 0 else x
