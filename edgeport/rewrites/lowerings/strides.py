"""Avoid strides above 3, which Vela refuses or unrolls into one operation for each output pixel.

CONV_2D with stride s             =>   space to depth by s -> CONV_2D with stride 1
DEPTHWISE_CONV_2D with stride s   =>   the same with a smaller stride -> a slice that skips the rest
"""

import numpy as np

from edgeport.graph import Array, Op, Shape, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.space_to_depth import space_to_depth
from edgeport.rewrites.weights import clone_layer, is_grouped, parameters, with_data
from edgeport.rewrites.windows import MAX_STRIDE, pad_or_crop, padded, unpadded


@rewrite("CONV_2D")
def large_stride_as_blocks(op: Op, edit: Editor) -> Tensor | None:
    _, strides, dilations = window(op)
    if max(strides) <= MAX_STRIDE or is_grouped(op) or not (params := parameters(op)):
        return None
    x, margins = unpadded(op, edit)
    counts, weights = op.output.shape[1:3], _undilated(params.weights.value, dilations)
    strides = tuple(stride if count > 1 else 1 for stride, count in zip(strides, counts, strict=True))
    block = [stride if stride > MAX_STRIDE else 1 for stride in strides]
    weights = np.pad(weights, [(0, 0), *((0, -weights.shape[1 + axis] % block[axis]) for axis in (0, 1)), (0, 0)])
    spans = [(counts[axis] - 1) * strides[axis] + weights.shape[1 + axis] for axis in (0, 1)]
    x = space_to_depth(pad_or_crop(x, [before for before, _ in margins], spans, edit), block, edit)
    height, width = weights.shape[1] // block[0], weights.shape[2] // block[1]
    cells = weights.reshape(len(weights), height, block[0], width, block[1], -1).swapaxes(2, 3)
    kernel = with_data(params.weights, cells.reshape(len(weights), height, width, -1))
    options = {"stride_h": strides[0] // block[0], "stride_w": strides[1] // block[1]}
    options |= {"dilation_h_factor": 1, "dilation_w_factor": 1}
    return clone_layer(op, edit, x, kernel, params.bias, padding="VALID", **options)


def _undilated(weights: Array, dilations: Shape) -> Array:
    outputs, height, width, depth = weights.shape
    spread = np.zeros((outputs, (height - 1) * dilations[0] + 1, (width - 1) * dilations[1] + 1, depth), weights.dtype)
    spread[:, :: dilations[0], :: dilations[1]] = weights
    return spread


@rewrite("DEPTHWISE_CONV_2D")
def large_stride_as_slice(op: Op, edit: Editor) -> Tensor | None:
    strides = window(op)[1]
    if max(strides) <= MAX_STRIDE:
        return None
    x, margins = unpadded(op, edit)
    small = [max(step for step in range(1, MAX_STRIDE + 1) if stride % step == 0) for stride in strides]
    y = edit.clone(op, padded(x, margins, edit), padding="VALID", stride_h=small[0], stride_w=small[1])
    skips = (1, strides[0] // small[0], strides[1] // small[1], 1)
    return edit.crop(y, [range(0, (n - 1) * skip + 1, skip) for n, skip in zip(op.output.shape, skips, strict=True)])
