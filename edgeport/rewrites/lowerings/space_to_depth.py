"""Recognise and lower moves between pixels and channels: YOLO's Focus layer, pixel shuffle and its inverse.

strided slices -> CONCATENATION   =>   SPACE_TO_DEPTH -> GATHER of channels
SPACE_TO_DEPTH -> CONV_2D 3x3     =>   CONV_2D 6x6 with stride 2
RESHAPE -> TRANSPOSE (6-D) -> RESHAPE   =>   GATHER of channels -> DEPTH_TO_SPACE,  or  SPACE_TO_DEPTH -> GATHER
SPACE_TO_DEPTH   =>   RESHAPE -> a slice for each row of the block -> CONCATENATION of channels
DEPTH_TO_SPACE   =>   a slice of channels for each row of the block -> CONCATENATION along the width -> RESHAPE

The GATHER turns PyTorch's order of channels into TensorFlow's, and then folds into the next convolution.
"""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from edgeport.graph import Op, Shape, Tensor
from edgeport.graph.ops import SLICES
from edgeport.graph.shapes import window
from edgeport.rewrites import views
from edgeport.rewrites.driver import LAYOUT_OPS, Editor, rewrite
from edgeport.rewrites.lowerings.channel_order import gather_channels
from edgeport.rewrites.simplifications.slices import plain_ranges
from edgeport.rewrites.views import keeps_quant
from edgeport.rewrites.weights import clone_layer, is_grouped, parameters, with_data
from edgeport.rewrites.windows import MAX_STRIDE, padded, unpadded

_SWAP = (0, 1, 3, 2, 4, 5)


@rewrite("CONCATENATION")
def recognise_focus(op: Op, edit: Editor) -> Tensor | None:
    block, y = isqrt(len(op.inputs)), op.output
    if block < 2 or block**2 != len(op.inputs) or len(y.shape) != 4 or op.options.get("axis", 0) % 4 != 3:
        return None
    slices = [edit.writer(part, *SLICES) for part in op.inputs]
    sources = [slice_op and slice_op.inputs[0] for slice_op in slices]
    cells = [(slice_op and plain_ranges(slice_op)) or [] for slice_op in slices]
    x = sources[0]
    if not x or not all(cells) or len(set(sources)) > 1 or x.size != y.size:
        return None
    if not (x.is_float or x.quant == y.quant) or op.activation != "NONE":
        return None
    batch, height, width, channels = x.shape
    phases = [
        [range(batch), range(row, height, block), range(column, width, block), range(channels)]
        for row, column in np.ndindex(block, block)
    ]
    if height % block or width % block or any(cell not in phases for cell in cells):
        return None
    order = np.add.outer([phases.index(cell) * channels for cell in cells], range(channels)).ravel()
    return edit.op("GATHER", edit.op("SPACE_TO_DEPTH", x, block_size=block), edit.indices(order), axis=3)


@rewrite("CONV_2D")
def fold_space_to_depth(op: Op, edit: Editor) -> Tensor | None:
    x, margins = unpadded(op, edit)
    blocks = edit.private_writer(x, "SPACE_TO_DEPTH")
    if not blocks or not keeps_quant(blocks) or is_grouped(op) or not (params := parameters(op)):
        return None
    block, ((height, width), strides, dilations) = blocks.options["block_size"], window(op)
    if dilations != (1, 1) or max(strides) * block > MAX_STRIDE:
        return None
    cells = params.weights.value.reshape(-1, height, width, block, block, x.shape[3] // block**2).swapaxes(2, 3)
    weights = with_data(params.weights, cells.reshape(len(cells), height * block, width * block, -1))
    source = padded(blocks.inputs[0], [(before * block, after * block) for before, after in margins], edit)
    stride_h, stride_w = (stride * block for stride in strides)
    return clone_layer(op, edit, source, weights, params.bias, padding="VALID", stride_h=stride_h, stride_w=stride_w)


@rewrite(*LAYOUT_OPS)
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
        plain = views.permute(views.identity(x.size), (batch, height, block, width, block, x.shape[3]), _SWAP)
        standard, actual = (views.positions(each or ()).reshape(-1, y.shape[3]) for each in (plain, view))
        channels = standard[0].argsort()[actual[0].argsort().argsort()]
        if (standard[:, channels] == actual).all():
            return gather_channels(edit.op("SPACE_TO_DEPTH", x, block_size=block), channels, edit)
    return None


def _block(small: Shape, large: Shape) -> int | None:
    block = large[1] // small[1]
    return block if block > 1 and large[1:3] == (small[1] * block, small[2] * block) else None


@rewrite("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def blocks_as_slices(op: Op, edit: Editor) -> Tensor | None:
    move = space_to_depth if op.type == "SPACE_TO_DEPTH" else depth_to_space
    return move(op.inputs[0], [op.options["block_size"]] * 2, edit) if keeps_quant(op) else None


def space_to_depth(x: Tensor, block: Sequence[int], edit: Editor) -> Tensor:
    (batch, height, width, channels), (rows, columns) = x.shape, block
    merged = edit.reshaped(x, (batch, height // rows, rows * width // columns, columns * channels))
    return split_and_join(merged, rows, 2, 3, edit)


def depth_to_space(x: Tensor, block: Sequence[int], edit: Editor) -> Tensor:
    (batch, height, width, channels), (rows, columns) = x.shape, block
    shape = (batch, height * rows, width * columns, channels // rows // columns)
    return edit.reshaped(split_and_join(x, rows, 3, 2, edit), shape)


def split_and_join(x: Tensor, parts: int, split_axis: int, join_axis: int, edit: Editor) -> Tensor:
    """Cut one axis into equal parts, and join them along another."""
    length = x.shape[split_axis] // parts
    if parts == 1:
        return x
    return edit.concat([edit.slice(x, split_axis, at * length, (at + 1) * length) for at in range(parts)], join_axis)
