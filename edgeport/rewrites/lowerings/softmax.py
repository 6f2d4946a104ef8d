"""Replace softmaxes over many rows: Vela needs 16 bytes for each value, and refuses 65,536 rows or more.

SOFTMAX of two classes   =>   CONV_2D for (a - b, b - a) -> LOGISTIC
SOFTMAX of many rows     =>   slices of rows -> a SOFTMAX for each -> CONCATENATION
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.selection import mix

_MANY_ROWS = 64
_MAX_ROWS = 65535


@rewrite("SOFTMAX", float_only=True)
def two_class_softmax_as_logistic(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if x.shape[-1] != 2 or x.size < 2 * _MANY_ROWS or x.quant:
        return None
    return edit.op("LOGISTIC", mix(x, len(x.shape) - 1, op.options["beta"] * np.array([[1, -1], [-1, 1]]), edit))


@rewrite("SOFTMAX")
def softmax_in_pieces(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    rows = x.size // x.shape[-1]
    if rows <= _MAX_ROWS:
        return None
    flat, length = edit.reshaped(x, (1, rows, x.shape[-1])), -(-rows // -(-rows // _MAX_ROWS))
    parts = [edit.clone(op, edit.slice(flat, 1, start, min(start + length, rows))) for start in range(0, rows, length)]
    return edit.reshaped(edit.concat(parts, 1), x.shape)
