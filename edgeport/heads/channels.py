"""Take some of a map's channels by dropping the weights of the others."""

from dataclasses import replace

import numpy as np

from edgeport.graph import ABSENT, Array, Op, Quant, Tensor


def narrowed(op: Op, channels: Array) -> Op:
    """A CONV_2D or FULLY_CONNECTED that computes only those of `op`'s channels, in that order."""
    source, *constants = op.inputs
    output = replace(op.output, shape=(*op.output.shape[:-1], len(channels)), signature=None)
    inputs = [source, *(_rows(tensor, channels) for tensor in constants)]
    return replace(op, inputs=inputs, outputs=[output], options=dict(op.options))


def can_narrow(op: Op | None) -> bool:
    if op is None or not op.is_a("CONV_2D", "FULLY_CONNECTED") or not all(t.is_constant for t in op.inputs[1:]):
        return False
    return op.type == "FULLY_CONNECTED" or op.inputs[0].shape[3] == op.inputs[1].shape[3]


def _rows(tensor: Tensor, channels: Array) -> Tensor:
    if tensor is ABSENT:
        return tensor
    quant = tensor.quant
    if quant and len(quant.scales) > 1:
        quant = Quant.of(np.take(quant.scales, channels), np.take(quant.zero_points, channels), quant.axis)
    data = tensor.value[channels]
    return replace(tensor, shape=data.shape, data=data, quant=quant, signature=None)
