"""Fold the broadcast axes of a matrix product into its rows or columns.

[2, 100, 1, 32] x [2, 1, 32, 100]   =>   [2, 100, 32] x [2, 32, 100] -> RESHAPE

Vela broadcasts by copying the smaller operand once for each matrix of the other: a hundred times here.
"""

from math import prod

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import Editor, rewrite


@rewrite("BATCH_MATMUL")
def fold_broadcast_axes(op: Op, edit: Editor) -> Tensor | None:
    rank = len(op.output.shape)
    left, right = ((1,) * (rank - len(x.shape)) + x.shape for x in op.inputs)
    shared = [axis for axis in range(rank - 2) if left[axis] == right[axis]]
    only_left = [axis for axis in range(rank - 2) if left[axis] > right[axis]]
    only_right = [axis for axis in range(rank - 2) if left[axis] < right[axis]]
    if not (only_left or only_right) or any(x.quant and len(x.quant.scales) > 1 for x in op.inputs):
        return None
    last_two = rank - 2, rank - 1
    row, left_depth = last_two[::-1] if op.options.get("adj_x") else last_two
    right_depth, column = last_two[::-1] if op.options.get("adj_y") else last_two
    # Each operand keeps its own orientation, so that usually no data moves.
    left_groups = [[*only_left, row], [left_depth]][:: -1 if op.options.get("adj_x") else 1]
    right_groups = [[right_depth], [*only_right, column]][:: -1 if op.options.get("adj_y") else 1]
    product = edit.clone(
        op,
        _merged(edit.reshaped(op.inputs[0], left), [shared + only_right, *left_groups], edit),
        _merged(edit.reshaped(op.inputs[1], right), [shared + only_left, *right_groups], edit),
    )
    order = [*shared, *only_left, rank - 2, *only_right, rank - 1]
    unmerged = edit.reshaped(product, [op.output.shape[axis] for axis in order])
    return edit.transposed(unmerged, np.argsort(order).tolist())


def _merged(x: Tensor, groups: list[list[int]], edit: Editor) -> Tensor:
    """`x` with one axis for each group of its axes."""
    ordered = edit.transposed(x, [axis for group in groups for axis in group])
    return edit.reshaped(ordered, [prod(x.shape[axis] for axis in group) for group in groups])
