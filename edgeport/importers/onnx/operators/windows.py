"""What convolutions and pools share: TFLite's NHWC layout, and ONNX's ways of saying where a window slides."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgeport.graph import Shape, Tensor
from edgeport.graph.shapes import same_padding
from edgeport.importers.onnx.registry import Node, Unsupported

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


def planar(values: Sequence[int], default: int = 1) -> Shape:
    """A value for each spatial axis, as (height, width)."""
    return (default, default, *values)[-2:]


@dataclass(frozen=True)
class Window:
    """A kernel's way over an NHWC tensor. Each field is for (height, width)."""

    sizes: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @classmethod
    def over(
        cls,
        x: Tensor,
        kernel: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
        pads: Sequence[int],
        auto_pad: str,
    ) -> "Window":
        axes = x.shape[1:3], planar(kernel), planar(strides), planar(dilations)
        befores, afters = planar(pads[: len(pads) // 2], 0), planar(pads[len(pads) // 2 :], 0)
        pairs = NO_PADS if auto_pad == "VALID" else tuple(zip(befores, afters, strict=True))
        if auto_pad.startswith("SAME"):
            pairs = tuple(same_padding(*axis) for axis in zip(*axes, strict=True))
        if auto_pad == "SAME_LOWER":
            pairs = tuple((after, before) for before, after in pairs)
        return cls(*axes, pairs)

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
