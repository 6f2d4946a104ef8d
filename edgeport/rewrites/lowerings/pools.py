"""Replace pools that are slow, that Vela refuses, or whose padding operator a runtime lacks.

RELU -> PADV2 -> MAX_POOL_2D    =>  RELU -> PAD -> MAX_POOL_2D
PADV2 with -inf -> MAX_POOL_2D  =>  for each axis: pools of the border windows and of the rest -> CONCATENATION
AVERAGE_POOL_2D (SAME, large)   =>  DEPTHWISE_CONV_2D -> a MUL that makes up for the padding
MAX_POOL_2D 5x5                 =>  MAX_POOL_2D 5x1 -> MAX_POOL_2D 1x5
"""

from itertools import groupby

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.simplifications.same_padding import is_rectified, neutral_padding
from edgeport.rewrites.views import keeps_quant
from edgeport.rewrites.windows import MAX_STRIDE, is_valid, own_margins, pad_margins

_MAX_SAME_KERNEL = 8
_MIN_KERNEL = 4


@rewrite("MAX_POOL_2D")
def pad_pool_with_zeros(op: Op, edit: Editor) -> Tensor | None:
    pad = neutral_padding(op, edit)
    if not pad or pad.type != "PADV2" or not is_rectified(pad.inputs[0], edit):
        return None
    return edit.clone(op, edit.op("PAD", *pad.inputs[:2]))


@rewrite("MAX_POOL_2D")
def max_pool_in_pieces(op: Op, edit: Editor) -> Tensor | None:
    kernel, strides, _ = window(op)
    if (pad := neutral_padding(op, edit)) and pad.type == "PADV2":
        x, margins = pad.inputs[0], pad_margins(pad)
    elif not is_valid(op) and max(strides) > MAX_STRIDE:
        x, margins = op.inputs[0], own_margins(op)
    else:
        return None
    if not margins or not keeps_quant(op):
        return None
    for axis, size, stride, (before, _) in zip((1, 2), kernel, strides, margins, strict=True):
        starts = range(-before, op.output.shape[axis] * stride - before, stride)
        windows = [range(max(start, 0), min(start + size, x.shape[axis])) for start in starts]
        if not all(windows):
            return None
        x = edit.concat([part for run in _runs(windows, size) for part in _pool_run(op, x, axis, run, edit)], axis)
    return x


def _runs(windows: list[range], kernel: int) -> list[list[range]]:
    """Group the windows that one pool can compute: all full-size ones, or identical ones that the border cuts."""
    return [list(run) for _, run in groupby(windows, key=lambda taken: len(taken) == kernel or taken)]


def _pool_run(op: Op, x: Tensor, axis: int, run: list[range], edit: Editor) -> list[Tensor]:
    step = run[1].start - run[0].start if len(run) > 1 else 0
    kernel, stride = ((size, 1) if axis == 1 else (1, size) for size in (len(run[0]), step or 1))
    part = edit.slice(x, axis, run[0].start, run[-1].stop)
    pooled = edit.pool("MAX_POOL_2D", part, kernel, stride, fused_activation_function=op.activation)
    return [pooled] * (1 if step else len(run))


@rewrite("AVERAGE_POOL_2D")
def average_pool_without_same(op: Op, edit: Editor) -> Tensor | None:
    x, (kernel, strides, _), margins = op.inputs[0], window(op), own_margins(op)
    if is_valid(op) or (max(kernel) <= _MAX_SAME_KERNEL and max(strides) <= MAX_STRIDE):
        return None
    if not any(map(any, margins)):
        return edit.clone(op, padding="VALID")
    if not x.is_float:
        return None
    coverage = []
    for axis, size, stride, (before, _) in zip((1, 2), kernel, strides, margins, strict=True):
        starts = np.arange(op.output.shape[axis]) * stride - before
        coverage.append((np.minimum(starts + size, x.shape[axis]) - np.maximum(starts, 0)) / size)
    weights = np.full((1, *kernel, x.shape[3]), 1 / np.prod(kernel))
    y = edit.conv(x, weights, stride=strides, depthwise=True)
    return edit.op("MUL", y, 1 / np.outer(*coverage)[None, :, :, None], fused_activation_function=op.activation)


@rewrite("MAX_POOL_2D")
def separate_max_pool(op: Op, edit: Editor) -> Tensor | None:
    kernel, strides, _ = window(op)
    if min(kernel) < _MIN_KERNEL or strides != (1, 1) or op.output.shape[1:3] == (1, 1) or not keeps_quant(op):
        return None
    return edit.clone(op, edit.clone(op, filter_width=1), filter_height=1)
