"""Track the steps of unrolled loops through stacks and TensorFlow's tensor lists, so that no operator copies them."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from edgeport.graph import Builder, Op, OpType, Shape, Tensor
from edgeport.importers.tflite.opaque import make_opaque


class SequenceBuilder(Builder):
    """Recurrent layers stack their steps, and the next layer takes them apart again, often across a TRANSPOSE or a
    REVERSE_V2. Handing it the steps themselves leaves all that unused, to be pruned.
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
    """Knows the items behind each list handle. A list is a chain of writes, so that a write costs the same at any
    length and leaves the older list as it was.
    """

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
