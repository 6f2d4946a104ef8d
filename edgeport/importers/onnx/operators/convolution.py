"""Convolutions, and the sliding window and NHWC layout that pools and resizes share with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeport.graph import Shape, Tensor
from edgeport.graph.model import PaddingRule
from edgeport.graph.shapes import same_padding
from edgeport.importers.onnx.registry import UNKNOWN_FORM, Ints, Node, Unsupported, constant_value, operator

Pads = tuple[tuple[int, int], ...]
NO_PADS: Pads = ((0, 0), (0, 0))


def to_nhwc(b: Node, x: Tensor) -> Tensor:
    """NCHW or NCW. A 1-D signal becomes a picture one row high."""
    if len(x.shape) not in (3, 4):
        raise Unsupported(f"it is {len(x.shape) - 2}-D, and the NPU works on 1-D and 2-D data")
    x = b.move_axis(x, 1, -1)
    return b.reshape(x, (x.shape[0], *planar(x.shape[1:-1]), x.shape[-1]))


def from_nhwc(b: Node, y: Tensor, rank: int) -> Tensor:
    return b.move_axis(y if rank == 4 else b.reshape(y, (y.shape[0], *y.shape[2:])), -1, 1)


def planar(values: Ints, default: int = 1) -> Shape:
    """A value for each spatial axis, as (height, width)."""
    return (default, default, *values)[-2:]


@dataclass(frozen=True)
class Window:
    """The geometry of a sliding window over an NHWC tensor. Each field is (height, width)."""

    sizes: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Pads
    auto_pad: str = "NOTSET"

    @classmethod
    def over(
        cls, x: Tensor, kernel: Ints, strides: Ints = (), dilations: Ints = (), pads: Ints = (), **others: Any
    ) -> "Window":
        """The window that ONNX's attributes `strides`, `dilations`, `pads` and `auto_pad` describe."""
        auto_pad = others.pop("auto_pad", "NOTSET")
        if others:
            raise Unsupported(f"{UNKNOWN_FORM}: got an unexpected keyword argument {next(iter(others))!r}")
        axes = x.shape[1:3], planar(kernel), planar(strides), planar(dilations)
        befores, afters = planar(pads[: len(pads) // 2], 0), planar(pads[len(pads) // 2 :], 0)
        pairs = NO_PADS if auto_pad == "VALID" else tuple(zip(befores, afters, strict=True))
        return cls(*axes, pairs, auto_pad).at(x.shape[1:3])

    def at(self, sizes: Shape) -> "Window":
        """The same window over an input of this height and width."""
        if not self.auto_pad.startswith("SAME"):
            return replace(self, sizes=sizes)
        pairs = (same_padding(*axis) for axis in zip(sizes, self.kernel, self.strides, self.dilations, strict=True))
        lower = self.auto_pad == "SAME_LOWER"
        return replace(self, sizes=sizes, pads=tuple((high, low) if lower else (low, high) for low, high in pairs))

    def record_rule(
        self, b: Node, y: Tensor, fill: float | None, margins: Callable[["Window"], Pads] = lambda window: window.pads
    ) -> None:
        """Record on the producer of `y` how its padding depends on the input size, for `--input-size`."""
        op = b.context.producers[y]
        outer = b.context.padding_rules.get(next(iter(b.input_names), ""))
        if outer and margins(self) == self.pads == NO_PADS and self.auto_pad in ("NOTSET", "VALID"):
            # A max pool's padding may be spelled as minus infinity or as the lowest float.
            op.padding_rule = replace(outer, fill=outer.fill and max(outer.fill, float(np.finfo(np.float32).min)))
        elif self.strides != (1, 1):
            op.padding_rule = PaddingRule(self.sizes, lambda sizes: margins(self.at(sizes)), fill)

    @property
    def spans(self) -> Shape:
        """How many positions the dilated kernel covers."""
        return tuple((kernel - 1) * dilation + 1 for kernel, dilation in zip(self.kernel, self.dilations, strict=True))

    def padded(self, b: Node, x: Tensor, fill: float = 0.0) -> Tensor:
        if self.pads != NO_PADS:
            amounts = [(0, 0), *self.pads, (0, 0)]
            x = b.op("PADV2", x, b.indices(amounts), fill) if fill else b.pad(x, amounts)
        if any(size < span for size, span in zip(x.shape[1:3], self.spans, strict=True)):
            raise ValueError("the input is smaller than the kernel")
        return x


@operator("Conv", limits="1-D and 2-D; constant weights")
def conv(b: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, group: int = 1, **geometry: Any) -> Tensor:
    geometry.pop("kernel_shape", None)  # The weights give it.
    constant_value(weights, "its weights")
    image, filters = to_nhwc(b, x), to_nhwc(b, weights)
    if filters.shape[3] * group != image.shape[3]:
        raise ValueError(f"its weights are for {filters.shape[3] * group} channels")
    window = Window.over(image, filters.shape[1:3], **geometry)
    y = _convolve(b, image, filters, bias if bias and bias.is_constant else None, window)
    window.record_rule(b, y, 0.0)
    return from_nhwc(b, b.op("ADD", y, bias) if bias and not bias.is_constant else y, len(x.shape))


@operator("ConvTranspose", limits="1-D and 2-D; constant weights")
def conv_transpose(
    b: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Any,
) -> Tensor:
    image = to_nhwc(b, x)
    filters = _output_major(b, weights, group)
    window = Window.over(image, filters.shape[1:3], **geometry)
    extra = planar(output_padding, 0)
    axes = list(zip(window.sizes, window.strides, window.spans, extra, strict=True))
    full = [(size - 1) * stride + span + more for size, stride, span, more in axes]
    crops = NO_PADS if auto_pad == "VALID" else window.pads
    if output_shape or auto_pad.startswith("SAME"):
        same = [min(size * stride, whole) for (size, stride, *_), whole in zip(axes, full, strict=True)]
        output_sizes = planar(output_shape[2 - len(x.shape) :]) if output_shape else same
        halves = [
            (max(whole - size, 0) // 2, -(-max(whole - size, 0) // 2))
            for whole, size in zip(full, output_sizes, strict=True)
        ]
        starts = [pair[auto_pad != "SAME_UPPER"] for pair in halves]
        crops = tuple(
            (start, whole - size - start) for start, whole, size in zip(starts, full, output_sizes, strict=True)
        )
    # From here on, what to crop from the plain result; a negative amount adds positions that hold only the bias.
    window = replace(window, pads=tuple((low, high - more) for (low, high), more in zip(crops, extra, strict=True)))
    if bias:
        constant_value(bias, "its biases")
    native = group == 1 and window.strides != (1, 1) and window.spans == window.kernel
    y = _transposed(b, image, filters, bias, window) if native else _by_zero_insertion(b, image, filters, bias, window)
    return from_nhwc(b, y, len(x.shape))


def _output_major(b: Node, weights: Tensor, group: int) -> Tensor:
    """[in, out / group, ...] as [out, height, width, in / group]."""
    inputs, outputs, *kernel = constant_value(weights, "its weights").shape
    if group > 1:
        swapped = b.transpose(b.reshape(weights, (group, inputs // group, outputs, -1)), (0, 2, 1, 3))
        return to_nhwc(b, b.reshape(swapped, (group * outputs, inputs // group, *kernel)))
    return to_nhwc(b, b.move_axis(weights, 0, 1))


def _transposed(b: Node, image: Tensor, filters: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    """TRANSPOSE_CONV in the two shapes that Vela takes: SAME where that is what ONNX crops, else VALID and a slice."""
    axes = list(zip(window.sizes, window.kernel, window.strides, window.pads, strict=True))
    taps = [max(-high, stride - kernel, 0) for _, kernel, stride, (_, high) in axes]
    data = np.pad(filters.value, [(0, 0), (0, taps[0]), (0, taps[1]), (0, 0)])
    same = not any(taps) and window.pads == tuple(same_padding(size * s, k, s) for size, k, s, _ in axes)
    sizes = [size * s if same else (size - 1) * s + k + more for (size, k, s, _), more in zip(axes, taps, strict=True)]
    y = b.op(
        "TRANSPOSE_CONV",
        b.indices([image.shape[0], *sizes, len(data)]),
        b.constant(data, filters.quant),
        image,
        bias or np.zeros(len(data), np.float32),
        padding="SAME" if same else "VALID",
        stride_h=window.strides[0],
        stride_w=window.strides[1],
    )
    for axis, ((low, high), more) in enumerate(() if same else zip(window.pads, taps, strict=True), 1):
        y = b.slice(y, axis, low, y.shape[axis] - high - more)
    return y


def _by_zero_insertion(b: Node, image: Tensor, filters: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    """A transposed convolution as a plain one: insert zeros between the input's values, and flip the kernel."""
    batch, height, width, channels = image.shape
    down, across = window.strides
    if across > 1:
        image = b.pad(image, [(0, 0), (0, 0), (0, 0), (0, (across - 1) * channels)])
        image = b.reshape(image, (batch, height, width * across, channels))
    if down > 1:
        image = b.pad(image, [(0, 0), (0, 0), (0, (down - 1) * image.shape[2]), (0, 0)])
        image = b.reshape(image, (batch, height * down, width * across, channels))
    borders = []
    for axis, (span, stride, (low, high)) in enumerate(zip(window.spans, window.strides, window.pads, strict=True), 1):
        before, after = span - 1 - low, span - stride - high
        image = b.slice(image, axis, max(-before, 0), image.shape[axis] + min(after, 0))
        borders.append((max(before, 0), max(after, 0)))
    flipped = b.constant(np.ascontiguousarray(filters.value[:, ::-1, ::-1]), filters.quant)
    return _convolve(b, image, flipped, bias, replace(window, strides=(1, 1), pads=tuple(borders)))


def _convolve(b: Node, image: Tensor, filters: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    depthwise = filters.shape[3] == 1 < image.shape[3]
    weights = b.transpose(filters, (3, 1, 2, 0)) if depthwise else filters
    padded = window.padded(b, image)
    return b.conv(
        padded, weights, bias, stride=window.strides, dilation=window.dilations, padding="VALID", depthwise=depthwise
    )
