"""Keep within the limits of TFLite Micro and Vela: four axes of limited length, and ten inputs to a concatenation.

an operator on 5-D tensors           =>  RESHAPE that merges the axes it treats alike -> the operator -> RESHAPE
a CONCATENATION of many              =>  CONCATENATIONs of ten -> CONCATENATION
a TRANSPOSE of five axes or more     =>  TRANSPOSEs that each swap two blocks of axes
a swap of a short axis with another  =>  a slice for each index of the short one -> CONCATENATION
a swap with a very long axis         =>  the same with that axis split in two
"""

from collections.abc import Hashable
from itertools import groupby
from math import prod

import numpy as np

from edgeport.graph import Op, Shape, Tensor
from edgeport.graph.ops import ELEMENTWISE, PADS, REDUCTIONS, SLICES
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites import views
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.space_to_depth import split_and_join
from edgeport.rewrites.simplifications import axis_order

MAX_RANK = 4
MAX_JOINED = 10
_MAX_LENGTH = 2**16
_SWAP = (0, 2, 1, 3)


@rewrite(*ELEMENTWISE, *REDUCTIONS, *PADS, *SLICES, "BATCH_MATMUL", "CONCATENATION", "SOFTMAX")
def merge_axes(op: Op, edit: Editor) -> Tensor | None:
    uses_last_axes = op.is_a("BATCH_MATMUL", "SOFTMAX")
    inputs = op.inputs if uses_last_axes else axis_order.data_inputs(op)
    rank = max(len(x.shape) for x in inputs)
    if rank <= MAX_RANK or not (uses_last_axes or axis_order.takes_any_order(op)):
        return None
    shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in inputs]
    special = _special_axes(op, rank)

    def role(axis: int) -> Hashable:
        return axis if axis in special else tuple(shape[axis] == 1 for shape in shapes)

    used = [axis for axis in range(rank) if axis in special or max(shape[axis] for shape in shapes) > 1]
    groups = [list(group) for _, group in groupby(used, role)]
    if len(groups) < MAX_RANK:
        groups.insert(0, [])  # The NPU needs a batch of 1 for many operators.
    if len(groups) > MAX_RANK:
        return None
    merged = [edit.reshaped(x, _merged(shape, groups)) for x, shape in zip(inputs, shapes, strict=True)]
    new_axis = {axis: index for index, group in enumerate(groups) for axis in group if axis in special}
    return edit.reshaped(_at_lower_rank(op, merged, new_axis, edit), op.output.shape)


def _merged(shape: Shape, groups: list[list[int]]) -> Shape:
    return tuple(prod(shape[axis] for axis in group) for group in groups)


def _special_axes(op: Op, rank: int) -> set[int]:
    """The axes that an operator slices, pads, reduces or otherwise works along. These cannot be merged."""
    if op.type in SLICES:
        return {axis for axis, size in enumerate(op.inputs[0].shape) if op.output.shape[axis] != size}
    if op.type in PADS:
        return set(np.flatnonzero(op.inputs[1].value.any(1)).tolist())
    if op.type in REDUCTIONS:
        return set((op.inputs[1].value.ravel() % rank).tolist())
    axes = {"BATCH_MATMUL": (-2, -1), "CONCATENATION": (op.options.get("axis", 0),), "SOFTMAX": (-1,)}
    return {axis % rank for axis in axes.get(op.type, ())}


def _at_lower_rank(op: Op, inputs: list[Tensor], new_axis: dict[int, int], edit: Editor) -> Tensor:
    """Add the operator for inputs with merged axes. `new_axis` maps each special axis to its new position."""
    x, old_axis = inputs[0], {new: axis for axis, new in new_axis.items()}
    if op.type in SLICES:
        taken = slice_ranges(op)
        ranges = [taken[old_axis[axis]] if axis in old_axis else range(size) for axis, size in enumerate(x.shape)]
        return edit.crop(x, ranges, quant=op.output.quant)
    if op.type in PADS:
        amounts = [op.inputs[1].value[old_axis[axis]] if axis in old_axis else (0, 0) for axis in range(len(x.shape))]
        return edit.clone(op, x, edit.indices(amounts))
    if op.type in REDUCTIONS:
        return edit.clone(op, x, edit.indices(list(old_axis)), keep_dims=True)
    return edit.clone(op, *inputs, axis=next(iter(old_axis))) if op.type == "CONCATENATION" else edit.clone(op, *inputs)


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


@rewrite("TRANSPOSE")
def lower_transpose(op: Op, edit: Editor) -> Tensor | None:
    x, view = op.inputs[0], views.follow(views.identity(op.output.size), op)
    if not view or not views.keeps_quant(op):
        return None
    sizes, order = views.minimal_transpose(view)
    y = None
    if len(sizes) > MAX_RANK:
        y = _in_steps(x, sizes, order, edit)
    elif len(sizes) == 2 and max(x.shape) > _MAX_LENGTH:
        y = _with_long_axis_split(x, sizes, edit)
    elif order == _SWAP or (order in ((1, 0, 2), (0, 2, 1)) and max(sizes) > _MAX_LENGTH):
        y = _as_slices(x, (1, *sizes) if order[0] else (*sizes, 1)[:4], edit)
    if y is None and len(x.shape) > MAX_RANK:
        y = edit.transposed(edit.reshaped(x, sizes), order)
    return y and edit.reshaped(y, op.output.shape)


def _in_steps(x: Tensor, sizes: Shape, order: Shape, edit: Editor) -> Tensor:
    axes = list(range(len(sizes)))
    for target, axis in enumerate(order):
        if (at := axes.index(axis)) != target:
            blocks = (axes[:target], axes[target:at], [axis], axes[at + 1 :])
            x = edit.transposed(edit.reshaped(x, [prod(sizes[each] for each in block) for block in blocks]), _SWAP)
            axes.insert(target, axes.pop(at))
    return x


def _as_slices(x: Tensor, sizes: Shape, edit: Editor) -> Tensor | None:
    """Swap the middle two of four axes."""
    outer, first, second, inner = sizes
    if min(first, second) > MAX_JOINED:
        return None
    if second <= first:
        return split_and_join(edit.reshaped(x, (1, outer, first, second * inner)), second, 3, 2, edit)
    return split_and_join(edit.reshaped(x, (1, outer, first * second, inner)), first, 2, 3, edit)


def _with_long_axis_split(x: Tensor, sizes: Shape, edit: Editor) -> Tensor | None:
    rows, columns = views.as_square(max(sizes))
    if max(min(sizes), columns) > _MAX_LENGTH:
        return None
    if sizes[0] > sizes[1]:
        return edit.transposed(edit.reshaped(x, (1, rows, columns, sizes[1])), (0, 3, 1, 2))
    return edit.transposed(edit.reshaped(x, (1, sizes[0], rows, columns)), (0, 2, 3, 1))
