"""Avoid forms that Vela 5.2 accepts and then compiles to something else.

a slice with a step                            =>   slice -> MAX_POOL_2D 1x1 with that stride
MIRROR_PAD, unless a convolution's or pool's   =>   the borders, reversed -> CONCATENATION
TRANSPOSE -> TANH                              =>   TANH -> TRANSPOSE
a slice -> REDUCE_MAX                          =>   slice -> copy -> REDUCE_MAX
TRANSPOSE -> SiLU -> CONCATENATION or PAD      =>   TRANSPOSE -> SiLU -> copy -> CONCATENATION or PAD
REDUCE_MAX -> CONCATENATION or PAD             =>   REDUCE_MAX -> copy -> CONCATENATION or PAD

Vela moves a slice into its reader, where the step is mishandled by a padded convolution and by some elementwise
operators. Its MIRROR_PAD leaves the last axis unfilled, and gets the width wrong if a reshape follows. A lookup
table that it has fused with a transpose goes wrong when the result is padded. It reshapes a reduction's input and
output, and forgets then that either may be part of a larger tensor (`DecomposeReduce` in `scheduler_decompose.cpp`).
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import CONVERSIONS, CONVOLUTIONS, ELEMENTWISE, POOLS, UNARY, moving, op_types
from edgeport.graph.schema import OpType
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.selection import is_movable, select
from edgeport.rewrites.simplifications.slices import plain_ranges
from edgeport.rewrites.spacers import with_spacers
from edgeport.rewrites.views import keeps_quant, permutation
from edgeport.rewrites.windows import pad_margins

_SYMMETRIC = 1
_JOINS = moving("join", "pad")
_REDUCTIONS = op_types("REDUCE_MAX", "REDUCE_MIN", "SUM", "ARG_MAX")


@rewrite("STRIDED_SLICE")
def step_as_pool(op: Op, edit: Editor) -> Tensor | None:
    ranges = plain_ranges(op)
    if not ranges or len(ranges) > 4 or not is_movable(op):
        return None
    batch, rows, columns, channels = (1, 1, 1, *(taken.step for taken in ranges))[-4:]
    if (rows, columns) == (1, 1) or (batch, channels) != (1, 1):
        return None
    x = edit.crop(op.inputs[0], [range(taken.start, taken.stop) for taken in ranges])
    pooled = edit.pool("MAX_POOL_2D", edit.reshaped(x, (1, 1, 1, *x.shape)[-4:]), 1, (rows, columns))
    return edit.reshaped(pooled, op.output.shape)


@rewrite(*(UNARY - CONVERSIONS - op_types("CAST")))
def activate_before_transpose(op: Op, edit: Editor) -> Tensor | None:
    transpose = edit.private_writer(op.inputs[0], "TRANSPOSE")
    if not transpose or not keeps_quant(transpose):
        return None
    return edit.transposed(edit.clone(op, transpose.inputs[0]), permutation(transpose))


@rewrite("MIRROR_PAD")
def mirror_by_selection(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    is_safe = pad_margins(op) and all(reader.type in CONVOLUTIONS | POOLS for reader in edit.readers(op.output))
    if is_safe or not is_movable(op):
        return None
    skipped = 0 if op.options.get("mode") == _SYMMETRIC else 1
    for axis, (before, after) in enumerate(op.inputs[1].value.tolist()):
        end = x.shape[axis] - skipped
        parts = [*_backwards(x, axis, skipped, before, edit), x, *_backwards(x, axis, end - after, after, edit)]
        if None in parts:
            return None
        x = edit.concat(list(filter(None, parts)), axis)
    return x


def _backwards(x: Tensor, axis: int, start: int, length: int, edit: Editor) -> list[Tensor | None]:
    return [select(edit.slice(x, axis, start, start + length), axis, np.arange(length)[::-1], edit)] if length else []


@rewrite(*_REDUCTIONS)
def copy_slice_before_reduction(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    return with_spacers(op, [x], edit) if _comes_from(x, edit, *moving("slice", "split")) else None


@rewrite(*_JOINS)
def copy_reduction_before_joining(op: Op, edit: Editor) -> Tensor | None:
    return with_spacers(op, [x for x in op.inputs if _comes_from(x, edit, *_REDUCTIONS)], edit)


@rewrite(*_JOINS)
def copy_transposed_table_before_joining(op: Op, edit: Editor) -> Tensor | None:
    return with_spacers(op, [x for x in op.inputs if _is_table_of_transpose(x, edit)], edit)


def _is_table_of_transpose(y: Tensor, edit: Editor) -> bool:
    """Whether `y` is an elementwise function of one transposed tensor, which becomes a lookup table."""
    origins, visited, pending = set(), set(), [y]
    for x in pending:
        if x in visited or (x.is_constant and x.size == 1):
            continue
        visited.add(x)
        if writer := edit.writer(x, *ELEMENTWISE):
            pending += writer.inputs
        else:
            origins.add(x)
        if len(origins) > 1:
            return False
    return len(origins) == 1 and y not in origins and _comes_from(origins.pop(), edit, "TRANSPOSE")


def _comes_from(x: Tensor, edit: Editor, *types: OpType) -> bool:
    """Whether an activation is written by one of these operators, looking through the reshapes that Vela removes."""
    while reshape := edit.writer(x, "RESHAPE"):
        x = reshape.inputs[0]
    return (x.is_float or x.quant is not None) and edit.writer(x, *types) is not None
