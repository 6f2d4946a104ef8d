"""Let a convolution read blocks of pixels itself. YOLOv5's and YOLOX's Focus layer then costs nothing.

strided slices -> CONCATENATION   =>   SPACE_TO_DEPTH -> GATHER of channels
SPACE_TO_DEPTH -> CONV_2D 3x3     =>   CONV_2D 6x6 with stride 2
"""

from math import isqrt

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.simplifications.slices import SLICES, plain_ranges
from edgeport.rewrites.views import keeps_values
from edgeport.rewrites.weights import holding, is_grouped, parameters, relayer
from edgeport.rewrites.windows import MAX_STRIDE, padded, unpadded


@rewrite("CONCATENATION")
def recognise_focus(op: Op, edit: Editor) -> Tensor | None:
    block, y = isqrt(len(op.inputs)), op.output
    if block < 2 or block**2 != len(op.inputs) or len(y.shape) != 4 or op.options.get("axis", 0) % 4 != 3:
        return None
    cuts = [edit.writer(part, *SLICES) for part in op.inputs]
    sources, cells = [cut and cut.inputs[0] for cut in cuts], [(cut and plain_ranges(cut)) or [] for cut in cuts]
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
    if not blocks or not keeps_values(blocks) or is_grouped(op) or not (own := parameters(op)):
        return None
    block, ((height, width), strides, dilations) = blocks.options["block_size"], window(op)
    if dilations != (1, 1) or max(strides) * block > MAX_STRIDE:
        return None
    cells = own[0].value.reshape(-1, height, width, block, block, x.shape[3] // block**2).swapaxes(2, 3)
    weights = holding(own[0], cells.reshape(len(cells), height * block, width * block, -1))
    source = padded(blocks.inputs[0], [(before * block, after * block) for before, after in margins], edit)
    stride_h, stride_w = (stride * block for stride in strides)
    return relayer(op, edit, source, weights, own[1], padding="VALID", stride_h=stride_h, stride_w=stride_w)
