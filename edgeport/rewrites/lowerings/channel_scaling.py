"""Scale and shift channels with a depthwise convolution, where no layer next to them could take them in.

MUL by a -> ADD b   =>   DEPTHWISE_CONV_2D 1x1 with weights a and bias b

That is one pass and one rounding instead of two, and each channel's constant gets a scale of its own. A picture's
three channels would fill a fifth of each brick, so there the convolution takes several pixels as channels.
"""

from math import gcd

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.operands import ARITHMETIC, affine
from edgeport.rewrites.weights import parameters, relayer, take
from edgeport.rewrites.windows import BRICK, is_large_map


@rewrite(*ARITHMETIC, float_only=True)
def channel_scaling_as_depthwise(op: Op, edit: Editor) -> Tensor | None:
    # A single number is better left as it is: it may join an activation's table.
    if not is_large_map(op.output) or not (found := affine(op)) or found.scale.size == found.shift.size == 1:
        return None
    scale, shift = (np.broadcast_to(values, op.output.shape[3]) for values in found[1:])
    return edit.conv(found.x, scale[None, None, None], shift, depthwise=True, fused_activation_function=op.activation)


@rewrite("DEPTHWISE_CONV_2D")
def widen_channel_scaling(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    batch, height, width, channels = x.shape
    pixels = gcd(width, BRICK)
    if channels > BRICK // 4 or pixels * channels <= BRICK // 4 or pixels == 1 or op.output.shape != x.shape:
        return None
    if window(op)[:2] != ((1, 1), (1, 1)) or not is_large_map(x) or not (own := parameters(op)):
        return None
    repeated = np.tile(np.arange(channels), pixels)
    wide = edit.reshaped(x, (batch, height, width // pixels, pixels * channels))
    return edit.reshaped(relayer(op, edit, wide, take(own[0], repeated, 3), take(own[1], repeated, 0)), x.shape)
