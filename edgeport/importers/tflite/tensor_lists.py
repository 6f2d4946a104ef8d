"""TensorFlow's tensor lists, in which loops collect their steps. Once a loop is unrolled they leave no operator."""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.importers.tflite.opaque import make_opaque
from edgeport.importers.tflite.sequences import SequenceBuilder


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
