"""Find the part of a tensor that an NPU operation computed: a stripe of rows, a slice of depth, every other pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from edgeport.graph import Array, Shape

_ROUNDS = 16
_SHARE = 0.6
"""Rounding leaves at least some values alone. A wrong offset or zero point leaves none."""
_FEW = 64


@dataclass(frozen=True)
class Place:
    view: Shape
    """The shape, after the axis of samples, that the tensor has for `index`."""
    index: tuple[slice, ...]
    wrong: int = 0
    """How many values differ."""

    def of(self, values: Array) -> Array:
        return values.reshape(len(values), *self.view)[:, *self.index]


def locate(block: Array, values: Array, tolerance: int) -> Place | None:
    """Where `block` lies in `values`, give or take rounding. Both are integers, with a leading axis of samples."""
    best = None
    for view, shape, steps in dict.fromkeys(_layouts(block.shape[1:], values.shape[1:])):
        place = _search(block.reshape(len(block), *shape), values.reshape(len(values), *view), steps, tolerance)
        if place and not place.wrong:
            return place
        if place and (best is None or place.wrong < best.wrong):
            best = place
    return best if best and (block.size < _FEW or best.wrong <= _SHARE * block.size) else None


def _layouts(block: Shape, tensor: Shape) -> Iterator[tuple[Shape, Shape, Shape]]:
    """Ways to see both as three axes, and the steps that the block takes along the tensor's."""
    height, width, depth = block
    columns, channels = (1, 1, *tensor)[-2:]
    size = prod(tensor)
    if size == prod(block):
        yield block, block, (1, 1, 1)
        return
    for row in (channels, depth):
        if size % row == 0:
            yield (size // row, 1, row), (height * width, 1, depth), (1, 1, 1)
    if width < columns:
        across = round(columns / width)
        for steps in ((1, 1, 1), (across, across, 1), (1, across, 1)):
            yield (size // (columns * channels), columns, channels), block, steps


def _search(block: Array, values: Array, steps: Shape, tolerance: int) -> Place | None:
    """Score every offset on a few elements. The best offset's worst element joins them, until an offset stays best."""
    spans = [(count - 1) * step + 1 for count, step in zip(block.shape[1:], steps, strict=True)]
    grid = [size - span + 1 for size, span in zip(values.shape[1:], spans, strict=True)]
    if min(grid) < 1:
        return None
    scores = np.zeros(grid, np.float32)
    probes, best, tried = [int(block.argmax()), int(block.argmin()), block.size // 2], None, set()
    for _ in range(_ROUNDS):
        for probe in probes:
            _, y, x, z = map(int, np.unravel_index(probe, block.shape))
            at = (slice(i * step, i * step + count) for i, step, count in zip((y, x, z), steps, grid, strict=True))
            errors = np.abs(values[:, *at].astype(np.int64) - block[:, y, x, z].reshape(-1, 1, 1, 1)).max(axis=0)
            scores += np.where(errors > tolerance, np.float32(np.inf), errors.astype(np.float32))
        start = np.unravel_index(scores.argmin(), grid)
        if np.isinf(scores[start]) or start in tried:
            break
        tried.add(start)
        index = tuple(slice(i, i + span, step) for i, span, step in zip(start, spans, steps, strict=True))
        if np.array_equal(values[:, *index], block):
            return Place(values.shape[1:], index)
        errors = np.abs(values[:, *index].astype(np.int64) - block)
        probes, wrong = [int(errors.argmax())], int(np.count_nonzero(errors))
        if errors.max() <= tolerance and (best is None or wrong < best.wrong):
            best = Place(values.shape[1:], index, wrong)
    return best
