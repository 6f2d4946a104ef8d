"""Give a transpose a form that Vela takes: at most four axes, whose sizes are limited.

a TRANSPOSE of five axes or more      =>   TRANSPOSEs that each swap two blocks of axes
a swap of a short axis with another   =>   a slice for each index of the short one -> CONCATENATION
a swap with a very long axis          =>   the same with that axis split in two
"""

from math import prod

from edgeport.graph import Op, Shape, Tensor
from edgeport.rewrites import views
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.lowerings.blocks import recut
from edgeport.rewrites.lowerings.ranks import MAX_JOINED, MAX_RANK

_MAX_LENGTH = 2**16
_SWAP = (0, 2, 1, 3)


@rewrite("TRANSPOSE")
def lower_transpose(op: Op, edit: Editor) -> Tensor | None:
    x, view = op.inputs[0], views.follow(views.whole(op.output.size), op)
    if not view or not views.keeps_values(op):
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
        return recut(edit.reshaped(x, (1, outer, first, second * inner)), second, 3, 2, edit)
    return recut(edit.reshaped(x, (1, outer, first * second, inner)), first, 2, 3, edit)


def _with_long_axis_split(x: Tensor, sizes: Shape, edit: Editor) -> Tensor | None:
    rows, columns = views.as_square(max(sizes))
    if max(min(sizes), columns) > _MAX_LENGTH:
        return None
    if sizes[0] > sizes[1]:
        return edit.transposed(edit.reshaped(x, (1, rows, columns, sizes[1])), (0, 3, 1, 2))
    return edit.transposed(edit.reshaped(x, (1, sizes[0], rows, columns)), (0, 2, 3, 1))
