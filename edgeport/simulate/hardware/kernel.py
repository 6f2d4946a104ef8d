"""A kernel's geometry, and the windows of the input that it covers."""

from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, output_shape, zero_point
from edgeport.simulate.hardware.commands import Command


@dataclass(frozen=True)
class Kernel:
    """Each pair is (height, width). `size` counts taps."""

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]

    @classmethod
    def of(cls, command: Command) -> "Kernel":
        def axis(name: str, stride_low: int, stride_high: int, dilated: int) -> tuple[int, int, int]:
            stride = 1 + command.bits("KERNEL_STRIDE", stride_low) + 2 * command.bits("KERNEL_STRIDE", stride_high, 3)
            dilation = 1 + command.bits("KERNEL_STRIDE", dilated)
            return command[f"KERNEL_{name}_M1"] // dilation + 1, stride, dilation

        return cls(*zip(axis("HEIGHT", 1, 9, 4), axis("WIDTH", 0, 6, 3), strict=True))

    @property
    def span(self) -> tuple[int, int]:
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1

    def windows(self, padded: Array) -> Array:
        """A view of [samples, out height, out width, kernel height, kernel width, depth]."""
        every = np.lib.stride_tricks.sliding_window_view(padded, self.span, axis=(1, 2))
        (down, across), (rows, columns) = self.stride, self.dilation
        return np.moveaxis(every[:, ::down, ::across, :, ::rows, ::columns], 3, 5)


def padding(command: Command) -> list[tuple[int, int]]:
    sides = (("TOP", "BOTTOM"), ("LEFT", "RIGHT"))
    return [(command.bits(f"IFM_PAD_{near}", 0, 7), command.bits(f"IFM_PAD_{far}", 0, 8)) for near, far in sides]


def load_input(command: Command, bus: Bus, depth: int, dtype: type) -> Array:
    """The input less its zero point: upscaled, but not padded. Its size is whatever the output needs."""
    kernel = Kernel.of(command)
    height, width = (
        (size - 1) * stride + span - sum(pad)
        for size, stride, span, pad in zip(
            output_shape(command), kernel.stride, kernel.span, padding(command), strict=False
        )
    )
    upscale = command.choice("upscaling mode", command["IFM_UPSCALE"], {0: None, 1: "nearest", 2: "zeros"})
    stored = (-(-height // 2), -(-width // 2)) if upscale else (height, width)
    values: Array = bus.load(command, "IFM", (*stored, depth)).astype(dtype)
    values -= zero_point(command, "IFM")
    if upscale:
        values = values.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width]
    if upscale == "zeros":
        values[:, 1::2] = values[:, :, 1::2] = 0
    return values


def pad(command: Command, values: Array, fill: int = 0) -> Array:
    (top, bottom), (left, right) = padding(command)
    if not (top or bottom or left or right):
        return values
    samples, height, width, depth = values.shape
    padded = np.full((samples, top + height + bottom, left + width + right, depth), fill, values.dtype)
    padded[:, top : top + height, left : left + width] = values
    return padded
