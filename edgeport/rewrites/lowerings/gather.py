"""Take constant positions from an axis without GATHER, which only the Ethos-U85 has, and only in part.

a few runs or repeats   =>   slices -> CONCATENATION
anything else           =>   a 1x1 convolution with a single 1 for each output

The same serves REVERSE_V2, TILE, BROADCAST_TO, and slices that go backwards or skip channels.
"""

from collections.abc import Sequence

import numpy as np

from edgeport.graph import Array, Op, Tensor
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.lowerings.mixing import SELECTABLE, mix
from edgeport.rewrites.lowerings.ranks import MAX_JOINED
from edgeport.rewrites.views import keeps_values

_MAX_MATRIX = 2**20
_MIN_CHANNELS = 8  # The NPU copies no fewer at a time.


@rewrite("GATHER")
def gather_as_selection(op: Op, edit: Editor) -> Tensor | None:
    x, indices = op.inputs
    if not indices.is_constant or op.options.get("batch_dims") or not is_movable(op):
        return None
    axis = op.options.get("axis", 0) % len(x.shape)
    y = select(x, axis, indices.value.ravel() % x.shape[axis], edit)
    return y and edit.reshaped(y, op.output.shape)


@rewrite("REVERSE_V2")
def reverse_as_selection(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if not op.inputs[1].is_constant or not is_movable(op):
        return None
    axes = op.inputs[1].value.ravel() % len(x.shape)
    return select_all(x, [np.arange(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape)], edit)


@rewrite("TILE", "BROADCAST_TO")
def tile_as_selection(op: Op, edit: Editor) -> Tensor | None:
    if not is_movable(op):
        return None
    shape = op.output.shape
    x = edit.reshaped(op.inputs[0], (1,) * (len(shape) - len(op.inputs[0].shape)) + op.inputs[0].shape)
    return select_all(x, [np.arange(new) % old for old, new in zip(x.shape, shape, strict=True)], edit)


@rewrite("STRIDED_SLICE")
def slice_as_selection(op: Op, edit: Editor) -> Tensor | None:
    ranges = slice_ranges(op)
    if not is_movable(op) or all(_is_native(taken, axis, len(ranges)) for axis, taken in enumerate(ranges)):
        return None
    y = select_all(op.inputs[0], list(map(np.array, ranges)), edit)
    return y and edit.reshaped(y, op.output.shape)


def is_movable(op: Op) -> bool:
    x = op.inputs[0]
    return keeps_values(op) and not x.is_constant and x.dtype in SELECTABLE and (x.is_float or x.quant is not None)


def _is_native(taken: range, axis: int, rank: int) -> bool:
    """Vela's slices step forwards, and skip along height and width only."""
    return taken.step == 1 or (taken.step > 1 and axis - rank in (-3, -2))


def select_all(x: Tensor, positions: Sequence[Array], edit: Editor) -> Tensor | None:
    """Positions for every axis."""
    y: Tensor | None = x
    for axis in reversed(range(len(positions))):
        y = y and select(y, axis, positions[axis], edit)
    return y


def select(x: Tensor, axis: int, positions: Array, edit: Editor) -> Tensor | None:
    """None if that would take an unreasonable matrix."""
    length, steps = x.shape[axis], np.diff(positions)
    if np.array_equal(positions, np.arange(length)):
        return x
    even = range(positions[0], positions[-1] + 1, max(steps[0], 1) if steps.size else 1)
    if np.array_equal(positions, even) and _is_native(even, axis, len(x.shape)):
        return edit.slice(x, axis, even.start, even.stop, even.step)
    runs = np.split(positions, np.flatnonzero(steps != 1) + 1)
    is_narrow = axis == len(x.shape) - 1 and len(positions) < _MIN_CHANNELS * len(runs)
    if len(runs) <= MAX_JOINED and not is_narrow:
        return edit.concat(
            [x if len(run) == length else edit.slice(x, axis, run[0], run[-1] + 1) for run in runs], axis
        )
    if len(positions) * length > _MAX_MATRIX:
        return None
    return mix(x, axis, np.equal.outer(positions, np.arange(length)).astype(np.int8), edit)
