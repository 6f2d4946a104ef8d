"""Take a large window's maximum along each axis in turn.

MAX_POOL_2D 5x5   =>   MAX_POOL_2D 5x1 -> MAX_POOL_2D 1x5
"""

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.views import keeps_values

_MIN_KERNEL = 4


@rewrite("MAX_POOL_2D")
def separate_max_pool(op: Op, edit: Editor) -> Tensor | None:
    kernel, strides, _ = window(op)
    if min(kernel) < _MIN_KERNEL or strides != (1, 1) or op.output.shape[1:3] == (1, 1) or not keeps_values(op):
        return None
    return edit.redo(op, edit.redo(op, filter_width=1), filter_height=1)
