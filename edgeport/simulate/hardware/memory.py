"""Memory regions, the layout of feature maps in them, and the hooks through which verification watches accesses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from edgeport import limits
from edgeport.graph import Array, Shape
from edgeport.simulate.hardware.faults import Corrupt

UNTAGGED = -1
_BRICK = 16


@dataclass(frozen=True)
class Region:
    """Bytes as [samples, size]; constants have one row for all samples. Every access is checked against the size."""

    name: str
    data: Array
    tags: Array | None = None
    """A number for each byte, which follows the byte when it is moved. Verification notes here who wrote it."""

    @classmethod
    def zeros(cls, name: str, samples: int, size: int, tagged: bool = False) -> "Region":
        if samples * size > limits.MODEL_BYTES:
            raise Corrupt(f"{name} would take {size:,} bytes")
        return cls(name, np.zeros((samples, size), np.uint8), np.full(size, UNTAGGED, np.int32) if tagged else None)

    @property
    def size(self) -> int:
        return int(self.data.shape[1])

    def window(self, name: str, start: int, size: int) -> "Region":
        span = slice(start, start + size)
        return Region(name, self.data[:, span], None if self.tags is None else self.tags[span])

    def view(self, start: int, shape: Shape, strides: Sequence[int], dtype: Any = np.uint8) -> Array:
        """Elements at byte `strides` from `start`, as [samples, *shape]."""
        width = np.dtype(dtype).itemsize
        reach = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
        low = start + sum(min(distance, 0) for distance in reach)
        high = start + sum(max(distance, 0) for distance in reach) + width
        if low < 0 or high > self.size:
            raise Corrupt(f"it accesses bytes {low:,} to {high:,} of {self.name}, which has {self.size:,}")
        if prod(shape) > limits.TENSOR_ELEMENTS:
            raise Corrupt(f"one operation accesses {prod(shape):,} elements")
        first = self.data[:, start : start + width].view(dtype)
        return np.lib.stride_tricks.as_strided(first, (len(first), *shape), (self.data.strides[0], *strides))

    def writable(self) -> "Region":
        if not self.data.flags.writeable:
            raise Corrupt(f"it writes to {self.name}, which is read-only")
        return self

    def content(self, start: int, length: int) -> bytes:
        """Bytes that are the same for every sample, such as weights."""
        return self.view(start, (length,), (1,))[:1].tobytes()

    def tags_of(self, view: Array) -> Array:
        """The tags of the bytes of one of this region's views."""
        if self.tags is None:
            return np.full(1, UNTAGGED)
        start = view.ctypes.data - self.data.ctypes.data
        strides = [stride * self.tags.itemsize for stride in (*view.strides[1:], 1)]
        return np.lib.stride_tricks.as_strided(self.tags[start:], (*view.shape[1:], view.itemsize), strides)


@dataclass(frozen=True)
class FeatureMap:
    """Up to four tiles, so that it can wrap around a rolling buffer; channels contiguous, or in bricks of 16.

    ┌─ tile 0 ─┬─ tile 1 ─┐   `split` is the width of tile 0, its height, and the height of tile 1.
    ├─ tile 2 ─┼─ tile 3 ─┤   `strides` are the bytes to the next row, column and brick.
    """

    region: Region
    dtype: np.dtype[Any]
    shape: Shape
    bases: Sequence[int]
    split: Sequence[int]
    strides: Sequence[int]
    bricks: bool = False

    @classmethod
    def packed(cls, region: Region, dtype: np.dtype[Any], shape: Shape) -> "FeatureMap":
        height, width, depth = shape
        pixel = depth * dtype.itemsize
        return cls(region, dtype, shape, (0, 0, 0, 0), (width, height, height), (width * pixel, pixel, 0))

    def read(self) -> Array:
        parts = list(self._parts())
        values = np.empty((len(self.region.data), *self.shape), self.dtype)
        for place, view in parts:
            values[place].reshape(view.shape)[...] = view
        return values

    def write(self, values: Array) -> None:
        self.region.writable()
        values = np.broadcast_to(values, (len(values), *self.shape))
        for place, view in self._parts():
            view[...] = values[place].reshape(len(values), *view.shape[1:])

    def tags(self) -> list[Array]:
        return [self.region.tags_of(view) for _, view in self._parts()]

    def _parts(self) -> Iterator[tuple[tuple[slice, ...], Array]]:
        height, width, depth = self.shape
        row, column, brick = self.strides
        item = self.dtype.itemsize
        left, upper_left, upper_right = min(self.split[0], width), *(min(rows, height) for rows in self.split[1:])
        tiles = (
            (0, upper_left, 0, left),
            (0, upper_right, left, width),
            (upper_left, height, 0, left),
            (upper_right, height, left, width),
        )
        in_bricks = depth - depth % _BRICK if self.bricks else 0
        for base, (y0, y1, x0, x1) in zip(self.bases, tiles, strict=True):
            if y0 == y1 or x0 == x1:
                continue
            area, size = np.s_[:, y0:y1, x0:x1], (y1 - y0, x1 - x0)
            if count := in_bricks // _BRICK:
                view = self.region.view(base, (*size, count, _BRICK), (row, column, brick, item), self.dtype)
                yield (*area, slice(in_bricks)), view
            if rest := depth - in_bricks:
                view = self.region.view(base + count * brick, (*size, rest), (row, column, item), self.dtype)
                yield (*area, slice(in_bricks, None)), view


class Filter(NamedTuple):
    weights: Array
    """[out, height, width, in], less their zero point."""
    bias: Array
    scales: Array
    """For each output channel, from the accumulator to the result."""


class Probe:
    """Sees each operation's inputs, results and constants. This one leaves them alone; a subclass may correct them."""

    tagged = False
    """Whether regions need tags."""

    def load(self, source: FeatureMap) -> Array:
        return source.read()

    def convolving(self, used: Filter) -> None:
        """Called with a convolution's constants, as they were decoded from memory."""

    def computed(self, values: Array, moved: bool) -> Array:
        """Called before any lookup table or transposition. `moved` says that the operation may be only a copy."""
        return values

    def looked_up(self, values: Array, table: Array | None) -> Array:
        """Called after a lookup table applies, with the table if it has 256 entries of 8 bits."""
        return values

    def store(self, target: FeatureMap, values: Array) -> None:
        target.write(values)
