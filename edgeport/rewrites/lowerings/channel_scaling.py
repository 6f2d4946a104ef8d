"""Fold per-channel MUL and ADD into the next layer, or else into a depthwise convolution of their own.

MUL by a -> CONV_2D  =>  CONV_2D with weights * a
ADD b -> CONV_2D     =>  CONV_2D with bias + weights . b, unless padding would then stand for b
MUL by a -> ADD b    =>  DEPTHWISE_CONV_2D 1x1 with weights a and bias b

The depthwise form takes one pass and one rounding instead of two, with per-channel scales. An image's three channels
would fill a fifth of the NPU's 16-channel brick, so there it treats several pixels as one.
"""

from math import gcd

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import op_types
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.operands import ARITHMETIC, affine
from edgeport.rewrites.weights import clone_layer, is_grouped, output_axis, parameters, scaled, shifted, take
from edgeport.rewrites.windows import BRICK, is_large_map, rewired, unpadded

_TYPES = op_types("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@rewrite(*_TYPES, float_only=True)
def fold_into_layer_below(op: Op, edit: Editor) -> Tensor | None:
    x, margins = (op.inputs[0], []) if op.type == "FULLY_CONNECTED" else unpadded(op, edit)
    above = edit.writer(x, *ARITHMETIC)
    if not above or above.activation != "NONE" or not (scaling := affine(above)) or not (params := parameters(op)):
        return None
    if edit.is_port(x) or is_grouped(op) or any(reader.type not in (*_TYPES, "PAD") for reader in edit.readers(x)):
        return None
    if any(map(any, margins)) and scaling.shift.any():
        # The padding may be off by half a quantization step, since no integer operator could do better.
        step = scaling.x.quant.scale if scaling.x.quant else 0.0
        if (np.abs(scaling.shift) > 0.501 * step * np.abs(scaling.scale)).any():
            return None
    weights, depth = params.weights.value, params.weights.shape[-1]
    scale, shift = (np.broadcast_to(values, x.shape[-1]) for values in scaling[1:])
    if depth % x.shape[-1]:
        return None
    spread = np.repeat if op.type == "DEPTHWISE_CONV_2D" else np.tile
    scale, shift = (spread(values, depth // x.shape[-1]) for values in (scale, shift))
    offsets = (weights * shift).sum(tuple(axis for axis in range(weights.ndim) if axis != output_axis(op)))
    new_weights = scaled(params.weights, scale, weights.ndim - 1, output_axis(op))
    return clone_layer(op, edit, rewired(op, x, scaling.x, edit), new_weights, shifted(params.bias, 1.0, offsets))


@rewrite(*ARITHMETIC, float_only=True)
def channel_scaling_as_depthwise(op: Op, edit: Editor) -> Tensor | None:
    # A scalar is left alone, since it may be fused into an activation's lookup table.
    if not is_large_map(op.output) or not (scaling := affine(op)) or scaling.scale.size == scaling.shift.size == 1:
        return None
    scale, shift = (np.broadcast_to(values, op.output.shape[3]) for values in scaling[1:])
    return edit.conv(scaling.x, scale[None, None, None], shift, depthwise=True, fused_activation_function=op.activation)


@rewrite("DEPTHWISE_CONV_2D")
def widen_channel_scaling(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    batch, height, width, channels = x.shape
    pixels = gcd(width, BRICK)
    if channels > BRICK // 4 or pixels * channels <= BRICK // 4 or pixels == 1 or op.output.shape != x.shape:
        return None
    if window(op)[:2] != ((1, 1), (1, 1)) or not is_large_map(x) or not (params := parameters(op)):
        return None
    repeated = np.tile(np.arange(channels), pixels)
    wide = edit.reshaped(x, (batch, height, width // pixels, pixels * channels))
    y = clone_layer(op, edit, wide, take(params.weights, repeated, 3), take(params.bias, repeated, 0))
    return edit.reshaped(y, x.shape)
