"""Recognise the transposes that exporters write for pixel shuffle and its inverse.

RESHAPE -> TRANSPOSE (6-D) -> RESHAPE   =>   GATHER of channels -> DEPTH_TO_SPACE,  or  SPACE_TO_DEPTH -> GATHER

The GATHER turns PyTorch's order of channels into TensorFlow's, and then joins the convolution next to it.
"""

from edgeport.graph import Op, Shape, Tensor
from edgeport.rewrites import views
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import MOVES, Editor
from edgeport.rewrites.lowerings.channel_order import gather_channels

_SWAP = (0, 1, 3, 2, 4, 5)


@rewrite(*MOVES)
def recognise_pixel_shuffle(op: Op, edit: Editor) -> Tensor | None:
    x, view = views.trace_through(op, edit)
    y = op.output
    if not view or not views.moves_data(view) or len(x.shape) != 4 or len(y.shape) != 4 or x.shape[0] != y.shape[0]:
        return None
    if block := _block(x.shape, y.shape):
        batch, height, width, _ = x.shape
        undone = views.permute(view, (batch, height, block, width, block, y.shape[3]), _SWAP)
        if undone and (channels := views.within_rows(undone, x.shape[3])) is not None:
            return edit.op("DEPTH_TO_SPACE", gather_channels(x, channels, edit), block_size=block)
    if block := _block(y.shape, x.shape):
        batch, height, width, _ = y.shape
        plain = views.permute(views.whole(x.size), (batch, height, block, width, block, x.shape[3]), _SWAP)
        own, wanted = (views.positions(each or ()).reshape(-1, y.shape[3]) for each in (plain, view))
        channels = own[0].argsort()[wanted[0].argsort().argsort()]
        if (own[:, channels] == wanted).all():
            return gather_channels(edit.op("SPACE_TO_DEPTH", x, block_size=block), channels, edit)
    return None


def _block(small: Shape, large: Shape) -> int | None:
    block = large[1] // small[1]
    return block if block > 1 and large[1:3] == (small[1] * block, small[2] * block) else None
