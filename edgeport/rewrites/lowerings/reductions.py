"""Give reductions the forms that Vela 5.2 accepts and compiles correctly.

SUM over several axes  =>  RESHAPE -> SUM over one axis -> RESHAPE
REDUCE_MAX, axes gone  =>  REDUCE_MAX that keeps its axes -> RESHAPE
REDUCE_MIN             =>  -REDUCE_MAX(-x), on the U55 and U65
MEAN                   =>  RESHAPE -> MEAN -> RESHAPE

Vela's sum over several axes is further from the reference kernels' than rounding explains. It negates around a
minimum too, but those subtractions lose their shapes if a reshape is next to them (`RewriteReduceMin`).
A maximum that drops inner axes goes wrong before a reshape too.
A mean needs a batch of 1 and reduced axes shorter than 4,096, and may reduce channels only within a single row.
"""

from math import prod

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.views import as_square

_MAX_LENGTH = 4095


@rewrite("SUM")
def sum_over_one_axis(op: Op, edit: Editor) -> Tensor | None:
    x, axes = op.inputs[0], _reduced_axes(op)
    if len(axes) < 2:
        return None
    x, outer, length, inner = _with_adjacent_axes(x, axes, edit)
    shape, axis = ((1, 1, outer, length), 3) if inner == 1 else ((1, outer, length, inner), 2)
    return edit.reshaped(edit.clone(op, edit.reshaped(x, shape), edit.indices([axis]), keep_dims=True), op.output.shape)


@rewrite("REDUCE_MIN", float_only=True)
def minimum_as_maximum(op: Op, edit: Editor) -> Tensor | None:
    negated = edit.op("MUL", op.inputs[0], -1.0)
    return edit.op("MUL", edit.op("REDUCE_MAX", negated, op.inputs[1], **op.options), -1.0)


@rewrite("REDUCE_MAX", "REDUCE_MIN")
def keep_reduced_axes(op: Op, edit: Editor) -> Tensor | None:
    if op.options.get("keep_dims"):
        return None
    y = edit.clone(op, keep_dims=True)
    # Vela ignores leading axes of length 1, so dropping only those is safe.
    shape = op.output.shape
    return None if y.shape[len(y.shape) - len(shape) :] == shape else edit.reshaped(y, shape)


@rewrite("MEAN")
def reshape_mean(op: Op, edit: Editor) -> Tensor | None:
    x, axes = op.inputs[0], _reduced_axes(op)
    full = (1, 1, 1, 1, *x.shape)[-4:]
    is_deep = len(x.shape) - 1 in axes and min(full[1:]) > 1
    is_short = all(x.shape[axis] <= _MAX_LENGTH for axis in axes)
    if not axes or (len(x.shape) <= 4 and full[0] == 1 and is_short and not is_deep):
        return None
    x, outer, length, inner = _with_adjacent_axes(x, axes, edit)
    if length <= _MAX_LENGTH:
        shape, reduced = (1, outer, length, inner), [2]
    else:
        rows, columns = as_square(length)
        if columns > _MAX_LENGTH:
            return None
        x = edit.transposed(edit.reshaped(x, (outer, length, inner)), (1, 0, 2))
        shape, reduced = (1, rows, columns, outer * inner), [1, 2]
    y = edit.clone(op, edit.reshaped(x, shape), edit.indices(reduced), keep_dims=True)
    return edit.reshaped(y, op.output.shape)


def _reduced_axes(op: Op) -> list[int]:
    return sorted({axis % len(op.inputs[0].shape) for axis in op.inputs[1].value.ravel().tolist()})


def _with_adjacent_axes(x: Tensor, axes: list[int], edit: Editor) -> tuple[Tensor, int, int, int]:
    """`x`, transposed if need be to make `axes` adjacent, and its sizes before, along and after those axes."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if any(axes[0] < axis < axes[-1] for axis in kept):
        x, axes = edit.transposed(x, kept + axes), list(range(len(kept), len(x.shape)))
    outer, inner = prod(x.shape[: axes[0]]), prod(x.shape[axes[-1] + 1 :])
    return x, outer, x.size // outer // inner, inner
