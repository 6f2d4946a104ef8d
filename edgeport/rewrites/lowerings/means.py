"""Give a mean a shape that Vela takes: a batch of 1, no axis of 4,096 or more, and channels only of a single row.

MEAN   =>   RESHAPE -> MEAN -> RESHAPE
"""

from math import prod

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.views import as_square

_MAX_LENGTH = 4095


@rewrite("MEAN")
def reshape_mean(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    axes = sorted({axis % len(x.shape) for axis in op.inputs[1].value.ravel().tolist()})
    full = (1, 1, 1, 1, *x.shape)[-4:]
    is_deep = len(x.shape) - 1 in axes and min(full[1:]) > 1
    is_short = all(x.shape[axis] <= _MAX_LENGTH for axis in axes)
    if not axes or (len(x.shape) <= 4 and full[0] == 1 and is_short and not is_deep):
        return None
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if any(axes[0] < axis < axes[-1] for axis in kept):
        x, axes = edit.transposed(x, kept + axes), list(range(len(kept), len(x.shape)))
    outer, inner = prod(x.shape[: axes[0]]), prod(x.shape[axes[-1] + 1 :])
    length = x.size // outer // inner
    if length <= _MAX_LENGTH:
        shape, reduced = (1, outer, length, inner), [2]
    else:
        rows, columns = as_square(length)
        if columns > _MAX_LENGTH:
            return None
        x = edit.transposed(edit.reshaped(x, (outer, length, inner)), (1, 0, 2))
        shape, reduced = (1, rows, columns, outer * inner), [1, 2]
    return edit.reshaped(edit.redo(op, edit.reshaped(x, shape), edit.indices(reduced), keep_dims=True), op.output.shape)
