"""Keep within TFLite Micro's limits: four axes, and ten inputs to a concatenation.

an operator on 5-D tensors   =>   RESHAPE that merges the axes it treats alike -> the operator -> RESHAPE
a CONCATENATION of many      =>   CONCATENATIONs of ten -> CONCATENATION
"""

from collections.abc import Hashable
from itertools import groupby
from math import prod

import numpy as np

from edgeport.graph import Op, Shape, Tensor
from edgeport.graph.ops import ELEMENTWISE, REDUCTIONS
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.simplifications import axis_order
from edgeport.rewrites.simplifications.slices import SLICES

MAX_RANK = 4
MAX_JOINED = 10
_PADS = ("MIRROR_PAD", "PAD", "PADV2")


@rewrite(*sorted(ELEMENTWISE | REDUCTIONS), *_PADS, *SLICES, "BATCH_MATMUL", "CONCATENATION", "SOFTMAX")
def merge_axes(op: Op, edit: Editor) -> Tensor | None:
    is_free = op.is_a("BATCH_MATMUL", "SOFTMAX")
    inputs = op.inputs if is_free else axis_order.data_inputs(op)
    rank = max(len(x.shape) for x in inputs)
    if rank <= MAX_RANK or not (is_free or axis_order.takes_any_order(op)):
        return None
    shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in inputs]
    special = _special_axes(op, rank)

    def role(axis: int) -> Hashable:
        return axis if axis in special else tuple(shape[axis] == 1 for shape in shapes)

    used = [axis for axis in range(rank) if axis in special or max(shape[axis] for shape in shapes) > 1]
    groups = [list(group) for _, group in groupby(used, role)]
    if len(groups) < MAX_RANK:
        groups.insert(0, [])  # A batch of 1, which the NPU likes.
    if len(groups) > MAX_RANK:
        return None
    merged = [edit.reshaped(x, _merged(shape, groups)) for x, shape in zip(inputs, shapes, strict=True)]
    place = {axis: index for index, group in enumerate(groups) for axis in group if axis in special}
    return edit.reshaped(_at_lower_rank(op, merged, place, edit), op.output.shape)


def _merged(shape: Shape, groups: list[list[int]]) -> Shape:
    return tuple(prod(shape[axis] for axis in group) for group in groups)


def _special_axes(op: Op, rank: int) -> set[int]:
    """The axes that an operator does more with than to run along them."""
    if op.type in SLICES:
        return {axis for axis, size in enumerate(op.inputs[0].shape) if op.output.shape[axis] != size}
    if op.type in _PADS:
        return set(np.flatnonzero(op.inputs[1].value.any(1)).tolist())
    if op.type in REDUCTIONS:
        return set((op.inputs[1].value.ravel() % rank).tolist())
    axes = {"BATCH_MATMUL": (-2, -1), "CONCATENATION": (op.options.get("axis", 0),), "SOFTMAX": (-1,)}
    return {axis % rank for axis in axes.get(op.type, ())}


def _at_lower_rank(op: Op, inputs: list[Tensor], place: dict[int, int], edit: Editor) -> Tensor:
    """`place` says where each special axis is now."""
    x, old = inputs[0], {new: axis for axis, new in place.items()}
    if op.type in SLICES:
        ranges = [slice_ranges(op)[old[axis]] if axis in old else range(size) for axis, size in enumerate(x.shape)]
        return edit.crop(x, ranges, quant=op.output.quant)
    if op.type in _PADS:
        amounts = [op.inputs[1].value[old[axis]] if axis in old else (0, 0) for axis in range(len(x.shape))]
        return edit.redo(op, x, edit.indices(amounts))
    if op.type in REDUCTIONS:
        return edit.redo(op, x, edit.indices(list(old)), keep_dims=True)
    return edit.redo(op, *inputs, axis=next(iter(old))) if op.type == "CONCATENATION" else edit.redo(op, *inputs)


@rewrite("CONCATENATION")
def concatenate_in_steps(op: Op, edit: Editor) -> Tensor | None:
    if len(op.inputs) <= MAX_JOINED or any(x.quant != op.output.quant for x in op.inputs if not x.is_float):
        return None
    parts, axis = list(op.inputs), op.options.get("axis", 0)
    while (excess := len(parts) - MAX_JOINED) > 0:
        # Vela copies what an inner concatenation holds once more, so as few parts as possible go into one.
        inner = min(excess + -(-excess // (MAX_JOINED - 1)), len(parts))
        chunks = (parts[start : min(start + MAX_JOINED, inner)] for start in range(0, inner, MAX_JOINED))
        parts = [edit.concat(chunk, axis) for chunk in chunks] + parts[inner:]
    return edit.concat(parts, axis, quant=op.output.quant, fused_activation_function=op.activation)
