"""What convolutions and pools share: TFLite's NHWC layout, and ONNX's ways of saying where a window slides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Shape, Tensor
from edgeport.graph.model import PaddingRule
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
    auto_pad: str = "NOTSET"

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
        """Tell the operator that wrote `y` how to pad at other sizes. A stride or a computed Pad changes that."""
        op = b.history.producers[y]
        outer = b.history.padding_rules.get(next(iter(b.input_names), ""))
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
