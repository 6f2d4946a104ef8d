"""Fold arithmetic with per-channel constants into the layer that reads it.

MUL by a -> CONV_2D   =>   CONV_2D with weights * a
ADD b -> CONV_2D      =>   CONV_2D with bias + weights . b, unless padding would then stand for b
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.operands import ARITHMETIC, affine
from edgeport.rewrites.weights import is_grouped, output_axis, parameters, relayer, scaled, shifted
from edgeport.rewrites.windows import rewired, unpadded

_TYPES = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@rewrite(*_TYPES, float_only=True)
def fold_into_layer_below(op: Op, edit: Editor) -> Tensor | None:
    x, margins = (op.inputs[0], []) if op.type == "FULLY_CONNECTED" else unpadded(op, edit)
    above = edit.writer(x, *ARITHMETIC)
    if not above or above.activation != "NONE" or not (found := affine(above)) or not (own := parameters(op)):
        return None
    if edit.is_port(x) or is_grouped(op) or any(reader.type not in (*_TYPES, "PAD") for reader in edit.readers(x)):
        return None
    if any(map(any, margins)) and found.shift.any():
        # An integer tensor holds whole steps, so no operator could place the padding closer than half of one.
        step = found.x.quant.scale if found.x.quant else 0.0
        if (np.abs(found.shift) > 0.501 * step * np.abs(found.scale)).any():
            return None
    weights, depth = own[0].value, own[0].shape[-1]
    scale, shift = (np.broadcast_to(values, x.shape[-1]) for values in found[1:])
    if depth % x.shape[-1]:
        return None
    spread = np.repeat if op.type == "DEPTHWISE_CONV_2D" else np.tile
    scale, shift = (spread(values, depth // x.shape[-1]) for values in (scale, shift))
    offsets = (weights * shift).sum(tuple(axis for axis in range(weights.ndim) if axis != output_axis(op)))
    new_weights = scaled(own[0], scale, weights.ndim - 1, output_axis(op))
    return relayer(op, edit, rewired(op, x, found.x, edit), new_weights, shifted(own[1], 1.0, offsets))
