"""Merge chains of reshapes and transposes.

RESHAPE -> RESHAPE                      =>   RESHAPE
TRANSPOSE -> RESHAPE -> TRANSPOSE       =>   at most one TRANSPOSE, between reshapes
a TRANSPOSE that moves axes of size 1   =>   RESHAPE
"""

from edgeport.graph import Op, Tensor
from edgeport.rewrites import views
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor

_MAX_RANK = 6  # Of LiteRT's TRANSPOSE kernel.
_PLAIN_RANK = 4  # Transposes within this are not merged into one beyond it, which `lower` would take apart again.


@rewrite("RESHAPE")
def merge_reshapes(op: Op, edit: Editor) -> Tensor | None:
    first = edit.writer(op.inputs[0], "RESHAPE")
    if not first or not views.keeps_values(first) or not views.keeps_values(op):
        return None
    return edit.reshaped(first.inputs[0], op.output.shape)


@rewrite("TRANSPOSE")
def merge_transposes(op: Op, edit: Editor) -> Tensor | None:
    if not views.keeps_values(op):
        return None
    x, shape = op.inputs[0], op.output.shape
    own = views.follow(views.whole(x.size), op)
    if not views.moves_data(own):
        return edit.reshaped(x, shape)
    source, before = views.trace(x, edit)
    after = views.follow(before, op)
    if not views.moves_data(before) or after is None or len(shape) > _MAX_RANK:
        return None
    if len(after) > (_PLAIN_RANK if max(len(before), len(own or ())) <= _PLAIN_RANK else _MAX_RANK):
        return None
    return views.build(source, after, shape, edit)
