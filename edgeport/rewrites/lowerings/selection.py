"""Select constant positions along an axis without GATHER, which only the Ethos-U85 has, and only in part.

a few runs or repeats  =>  slices -> CONCATENATION
anything else          =>  a 1x1 convolution with a single 1 for each output

REVERSE_V2, TILE, BROADCAST_TO, and slices that go backwards or skip channels are lowered in the same way.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from edgeport.graph import Array, Op, Quant, Tensor
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.ranks import MAX_JOINED
from edgeport.rewrites.views import keeps_quant
from edgeport.rewrites.weights import zero_bias

_MAX_MATRIX = 2**20
_MIN_CHANNELS = 8  # The NPU copies at least this many channels at a time.
SELECTABLE = ("float32", "int8", "int16")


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
    return keeps_quant(op) and not x.is_constant and x.dtype in SELECTABLE and (x.is_float or x.quant is not None)


def _is_native(taken: range, axis: int, rank: int) -> bool:
    """Vela's slices step forwards, and skip along height and width only."""
    return taken.step == 1 or (taken.step > 1 and axis - rank in (-3, -2))


def select_all(x: Tensor, positions: Sequence[Array], edit: Editor) -> Tensor | None:
    """Apply `select` along every axis."""
    y: Tensor | None = x
    for axis in reversed(range(len(positions))):
        y = y and select(y, axis, positions[axis], edit)
    return y


def select(x: Tensor, axis: int, positions: Array, edit: Editor) -> Tensor | None:
    """Take these positions along an axis. None if that needs too large a weight matrix."""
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


def mix(x: Tensor, axis: int, matrix: Array, edit: Editor) -> Tensor:
    """Apply a [new length, old length] matrix along an axis as a 1x1 convolution. Quantized `x` needs integers."""
    outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    is_whole = np.array_equal(matrix, np.round(matrix))
    data = matrix[:, None, None].astype(np.float32 if x.is_float else np.int8)
    weights = edit.constant(data, Quant.of(np.ones(len(matrix))) if is_whole else None, "weights")
    shape = (*x.shape[:axis], len(matrix), *x.shape[axis + 1 :])
    if inner == 1:
        width = x.shape[axis - 1] if axis else 1
        rows = edit.reshaped(x, (1, outer // width, width, x.shape[axis]))
        return edit.reshaped(edit.conv(rows, weights, zero_bias(x, weights, len(matrix))), shape)
    rows = edit.transposed(edit.reshaped(x, (1, outer, x.shape[axis], inner)), (0, 1, 3, 2))
    mixed = edit.conv(rows, weights, zero_bias(x, weights, len(matrix)))
    return edit.reshaped(edit.transposed(mixed, (0, 1, 3, 2)), shape)


def is_selection(op: Op) -> bool:
    """Whether an operator is a convolution that only copies channels, and so should keep its input's scale."""
    if op.type != "CONV_2D" or op.activation != "NONE" or not all(x.is_constant for x in op.inputs[1:]):
        return False
    weights = op.inputs[1].value
    if weights.shape[1:3] != (1, 1) or any(bias.value.any() for bias in op.inputs[2:]):
        return False
    return bool((weights.max(3) == 1).all()) and np.count_nonzero(weights) == len(weights)
