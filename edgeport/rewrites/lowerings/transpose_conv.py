"""Compute a transposed convolution that Vela refuses with one ordinary kernel for each phase of the stride.

TRANSPOSE_CONV with stride s   =>   CONV_2D with s * s times the channels -> depth to space -> a slice
"""

import numpy as np

from edgeport.graph import Op, Tensor, data_input
from edgeport.graph.ops import SLICES
from edgeport.graph.shapes import same_padding, window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.space_to_depth import depth_to_space
from edgeport.rewrites.weights import parameters, take, with_data
from edgeport.rewrites.windows import is_valid, pad_or_crop


@rewrite("TRANSPOSE_CONV")
def transpose_conv_by_phase(op: Op, edit: Editor) -> Tensor | None:
    x, y, (kernel, strides, _) = data_input(op), op.output, window(op)
    # Vela 5.2 takes one that reads a slice, and then pads it wrongly.
    if (_is_native(op) and not edit.writer(x, *SLICES)) or not (params := parameters(op)):
        return None
    taps = [-(-size // stride) for size, stride in zip(kernel, strides, strict=True)]
    weights = np.pad(params.weights.value, [(0, 0), *((0, -kernel[axis] % strides[axis]) for axis in (0, 1)), (0, 0)])
    cells = weights.reshape(-1, taps[0], strides[0], taps[1], strides[1], x.shape[3])[:, ::-1, :, ::-1]
    channels = np.tile(np.arange(y.shape[3]), strides[0] * strides[1])
    kernels = cells.transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, x.shape[3])
    phases = with_data(take(params.weights, channels, 0), kernels)
    # SAME leaves out the start of the full result.
    starts = [0 if is_valid(op) else same_padding(*axis)[0] for axis in zip(y.shape[1:3], kernel, strides, strict=True)]
    before, spans, ranges = [], [], []
    for start, size, stride, count in zip(starts, y.shape[1:3], strides, taps, strict=True):
        skipped, offset = divmod(start, stride)
        before.append(count - 1 - skipped)
        spans.append(-(-(offset + size) // stride) + count - 1)
        ranges.append(range(offset, offset + size))
    blocks = edit.conv(
        pad_or_crop(x, before, spans, edit),
        phases,
        take(params.bias, channels, 0),
        padding="VALID",
        quant=y.quant,
        fused_activation_function=op.activation,
    )
    return edit.crop(depth_to_space(blocks, strides, edit), [range(y.shape[0]), *ranges, range(y.shape[3])])


def _is_native(op: Op) -> bool:
    x, (kernel, strides, _) = data_input(op), window(op)
    is_flat = [x.shape[1 + axis] == kernel[axis] == strides[axis] == 1 for axis in (0, 1)]
    if strides not in ((1, 1), (2, 2)) and not (any(is_flat) and max(strides) == 2):
        return False
    extras = np.subtract(kernel, strides) * is_valid(op)
    return bool((extras >= 0).all() and (np.multiply(x.shape[1:3], strides) + extras == op.output.shape[1:3]).all())
