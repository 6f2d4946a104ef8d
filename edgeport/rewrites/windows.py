"""Helpers for the padding of convolutions and pools, and the NPU's size limits."""

from collections.abc import Sequence

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import same_padding, window
from edgeport.rewrites.driver import Editor
from edgeport.rewrites.views import keeps_quant

MAX_STRIDE = 3
"""The largest stride that the NPU takes in one operation."""

BRICK = 16
"""The number of channels that the NPU stores together."""
_MIN_PIXELS = 64

Margins = list[tuple[int, int]]
"""(before, after) for height and for width."""


def is_large_map(x: Tensor) -> bool:
    """Whether a feature map is so large that a pass over it outweighs reading a convolution's scales from flash."""
    return len(x.shape) == 4 and x.shape[0] == 1 and x.shape[1] * x.shape[2] >= _MIN_PIXELS


def is_valid(op: Op) -> bool:
    return bool(op.options.get("padding", "SAME") == "VALID")


def same_margins(op: Op, x: Tensor) -> Margins:
    """What SAME padding would add if the operator read `x`."""
    return [same_padding(*axis) for axis in zip(x.shape[1:3], *window(op), strict=True)]


def own_margins(op: Op) -> Margins:
    return [(0, 0), (0, 0)] if is_valid(op) else same_margins(op, op.inputs[0])


def pad_margins(pad: Op) -> Margins | None:
    """What a padding operator adds; None if it pads more than the height and width of a feature map."""
    amounts = pad.inputs[1].value
    if len(amounts) != 4 or amounts[[0, 3]].any():
        return None
    return [(before, after) for before, after in amounts[1:3].tolist()]


def unpadded(op: Op, edit: Editor) -> tuple[Tensor, Margins]:
    """A convolution's input before any PAD, and the total zero padding from that PAD and the convolution's own."""
    x, implicit = op.inputs[0], own_margins(op)
    pad = edit.writer(x, "PAD")
    if not pad or not keeps_quant(pad) or not (margins := pad_margins(pad)):
        return x, implicit
    return pad.inputs[0], [(a + c, b + d) for (a, b), (c, d) in zip(margins, implicit, strict=True)]


def padded(x: Tensor, margins: Margins, edit: Editor) -> Tensor:
    return edit.pad(x, [(0, 0), *margins, (0, 0)]) if any(map(any, margins)) else x


def pad_or_crop(x: Tensor, before: Sequence[int], spans: Sequence[int], edit: Editor) -> Tensor:
    """Pad `x` by `before` at the top and left, then pad or crop the far sides to a height and width of `spans`."""
    after = [span - margin - size for span, margin, size in zip(spans, before, x.shape[1:3], strict=True)]
    if min(after) < 0:
        x = edit.crop(x, [range(size + min(cut, 0)) for size, cut in zip(x.shape, (0, *after, 0), strict=True)])
    return padded(x, [(start, max(end, 0)) for start, end in zip(before, after, strict=True)], edit)


def rewired(op: Op, old: Tensor, new: Tensor, edit: Editor) -> Tensor:
    """An operator's input with `new` in the place of `old`, which it reads directly or through a PAD."""
    pad = None if op.inputs[0] is old else edit.writer(op.inputs[0], "PAD")
    return edit.op("PAD", new, pad.inputs[1]) if pad else new
