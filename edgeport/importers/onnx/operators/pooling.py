"""Max, average and Lp pooling."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from edgeport.graph import Array, OpType, Tensor
from edgeport.graph.shapes import same_padding
from edgeport.importers.onnx.operators.arithmetic import raised
from edgeport.importers.onnx.operators.convolution import NO_PADS, Pads, Window, from_nhwc, to_nhwc
from edgeport.importers.onnx.registry import Ints, Node, Unsupported, operator

_Pool = Callable[..., Tensor]

_LOWEST = float(np.finfo(np.float32).min)
_LARGEST_PADDED_AVERAGE = 8  # Vela leaves larger kernels on the CPU unless their padding is VALID.


def _up_to_three_axes(pool: _Pool) -> _Pool:
    """A 3-D pool, as in PyTorch's local response norm, is a 1-D one over depth and then a 2-D one."""

    @wraps(pool)
    def separated(b: Node, x: Tensor, **options: Any) -> Tensor:
        if len(x.shape) != 5:
            return pool(b, x, **options)

        def only(*axes: int) -> dict[str, Any]:
            lists = {name: values for name, values in options.items() if isinstance(values, tuple)}
            return options | {
                name: [v for i, v in enumerate(values) if i % 3 in axes] for name, values in lists.items()
            }

        batch, channels, depth, height, width = x.shape
        columns = b.move_axis(b.reshape(x, (batch * channels, depth, height * width)), 1, 2)
        planes = b.reshape(b.move_axis(pool(b, columns, **only(0)), 1, 2), (batch * channels, -1, height, width))
        y = pool(b, planes, **only(1, 2))
        return b.reshape(y, (batch, channels, *y.shape[1:]))

    return separated


@operator("MaxPool", limits="Up to 3-D; no indices output")
@_up_to_three_axes
def max_pool(
    b: Node, x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> Tensor:
    image = to_nhwc(b, x)
    declared = Window.over(image, kernel_shape, **geometry)

    margins = _rounded_up if ceil_mode else attrgetter("pads")

    window = replace(declared, pads=margins(declared))
    y = window.padded(b, image, _LOWEST)
    if window.spans == window.kernel:
        y = b.pool("MAX_POOL_2D", y, window.kernel, window.strides)
        declared.record_rule(b, y, _LOWEST, margins)
        return from_nhwc(b, y, len(x.shape))
    # TFLite's pools have no dilation: take the greatest of shifted views, one axis at a time, and then the strides.
    for axis, (span, dilation) in enumerate(zip(window.spans, window.dilations, strict=True), 1):
        reach = y.shape[axis] - span + 1
        y, *views = (b.slice(y, axis, tap, tap + reach) for tap in range(0, span, dilation))
        for view in views:
            y = b.op("MAXIMUM", y, view)
    if window.strides != (1, 1):
        y = b.pool("MAX_POOL_2D", y, 1, window.strides)
        declared.record_rule(b, y, None, margins)
    return from_nhwc(b, y, len(x.shape))


@operator("AveragePool", limits="Up to 3-D")
@_up_to_three_axes
def average_pool(
    b: Node, x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    image = to_nhwc(b, x)
    declared = Window.over(image, kernel_shape, **geometry)

    margins = _rounded_up if ceil_mode else attrgetter("pads")

    def beyond_same(window: Window) -> Pads:
        pairs = zip(margins(window), replace(window, auto_pad="SAME_UPPER").at(window.sizes).pads, strict=True)
        return tuple((own[0] - same[0], own[1] - same[1]) for own, same in pairs)

    window = replace(declared, pads=margins(declared))
    counted_pads = declared.pads if count_include_pad else NO_PADS
    dense = window.spans == window.kernel
    same = tuple(same_padding(*axis) for axis in zip(window.sizes, window.kernel, window.strides, strict=True))
    is_same = window.pads == same and (same != NO_PADS or window.auto_pad == "SAME_UPPER")
    if dense and is_same and not count_include_pad and max(window.kernel) <= _LARGEST_PADDED_AVERAGE:
        y = b.pool("AVERAGE_POOL_2D", image, window.kernel, window.strides, "SAME")
        declared.record_rule(b, y, None, beyond_same)
        return from_nhwc(b, y, len(x.shape))
    # Padding can change with the size only if its zeros count, so that the divisor stays the same everywhere.
    adapts = bool(count_include_pad) and not ceil_mode and window.auto_pad.startswith("SAME")
    if dense and window.pads == NO_PADS:
        y = b.pool("AVERAGE_POOL_2D", image, window.kernel, window.strides)
    else:
        # The NPU pads a convolution's input for nothing, and copies a pool's.
        taps = np.full((1, *window.kernel, image.shape[3]), 1 / np.prod(window.kernel), np.float32)
        padded = window.padded(b, image)
        y = b.conv(padded, taps, stride=window.strides, dilation=window.dilations, padding="VALID", depthwise=True)
    declared.record_rule(b, y, 0.0 if adapts else None, margins)
    share = np.outer(*(_counted_share(window, axis, counted_pads[axis], y.shape[axis + 1]) for axis in (0, 1)))
    if (share != 1).any():
        y = b.op("MUL", y, 1 / share[None, :, :, None])
    return from_nhwc(b, y, len(x.shape))


@operator("LpPool", limits="Up to 3-D; no `ceil_mode`")
def lp_pool(b: Node, x: Tensor, *, kernel_shape: Ints, p: int = 2, ceil_mode: int = 0, **window: Any) -> Tensor:
    if ceil_mode:
        raise Unsupported("it rounds its size up")
    mean = average_pool(b, raised(b, b.op("ABS", x), p), kernel_shape=kernel_shape, count_include_pad=1, **window)
    return raised(b, b.scale(mean, prod(kernel_shape)), 1 / p)


@operator("GlobalLpPool")
def global_lp_pool(b: Node, x: Tensor, *, p: int = 2) -> Tensor:
    return raised(b, _global(b, "SUM", raised(b, b.op("ABS", x), p)), 1 / p)


@operator("GlobalAveragePool")
def global_average_pool(b: Node, x: Tensor) -> Tensor:
    return _global(b, "MEAN", x)


@operator("GlobalMaxPool")
def global_max_pool(b: Node, x: Tensor) -> Tensor:
    return _global(b, "REDUCE_MAX", x)


def _global(b: Node, type: OpType, x: Tensor) -> Tensor:
    flat = x if len(x.shape) <= 4 else b.reshape(x, (*x.shape[:3], -1))
    y = from_nhwc(b, b.reduce(type, to_nhwc(b, flat), (1, 2)), len(flat.shape))
    return b.reshape(y, (*x.shape[:2], *[1] * (len(x.shape) - 2)))


def _rounded_up(window: Window) -> Pads:
    """Padding for `ceil_mode`: extend the far side for one more, partial window, unless it would be all padding."""
    pads = []
    for size, span, stride, (before, after) in zip(
        window.sizes, window.spans, window.strides, window.pads, strict=True
    ):
        last = -(-(before + size + after - span) // stride) * stride
        needed = last + span - before - size
        pads.append((before, after if last >= before + size else needed))
    return tuple(pads)


def _counted_share(window: Window, axis: int, counted_pads: tuple[int, int], outputs: int) -> Array:
    """For each output along an axis, the share of the kernel's taps that ONNX divides by."""
    starts = np.arange(outputs) * window.strides[axis] - window.pads[axis][0]
    taps = starts[:, None] + np.arange(window.kernel[axis]) * window.dilations[axis]
    counted = (taps >= -counted_pads[0]) & (taps < window.sizes[axis] + counted_pads[1])
    return np.asarray(np.maximum(counted.sum(axis=1), 1) / window.kernel[axis])
