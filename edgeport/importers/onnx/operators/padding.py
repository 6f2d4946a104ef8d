"""Padding."""

from collections.abc import Sequence

import numpy as np

from edgeport.graph import Shape, Tensor
from edgeport.graph.model import PaddingRule
from edgeport.importers.onnx.registry import Node, Unsupported, integers, known, operator

_REFLECT = 0  # TFLite's MirrorPadMode.


@operator("Pad", limits="Constant amounts and value")
def pad(
    b: Node,
    x: Tensor,
    amounts: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    pairs = np.zeros((len(x.shape), 2), np.int64)
    pairs[integers(axes or range(len(x.shape)), "its axes")] = np.reshape(
        integers(amounts or pads, "its amounts"), (2, -1)
    ).T
    number = known(fill, "its value").item() if fill and fill.size else value
    if amounts and amounts in b.history.formulas and len(x.shape) == 4:
        _record_rule(
            b, x.shape, amounts, integers(axes or range(4), "its axes"), number if mode == "constant" else None
        )
    added = np.maximum(pairs, 0)
    if mode == "constant" and added.any():
        x = b.op("PADV2", x, b.indices(added), np.array(number, x.dtype)) if number else b.pad(x, added.tolist())
    for axis, (before, after) in enumerate(pairs.tolist()):
        x = b.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    if mode == "constant" or not added.any():
        return x
    if mode == "reflect" and (added.max(axis=1) < x.shape).all():
        return b.op("MIRROR_PAD", x, b.indices(added), mode=_REFLECT)
    for axis, (before, after) in enumerate(added.tolist()):
        x = _extended(b, x, axis, before, after, mode)
    return x


def _record_rule(b: Node, shape: Shape, amounts: Tensor, axes: list[int], fill: float | None) -> None:
    """Exports of TensorFlow-style layers compute SAME padding from the input's shape. The next window inherits that."""
    formula = b.history.formulas[amounts]

    def margins_at(size: Shape) -> list[tuple[int, int]]:
        pairs = np.zeros((4, 2), np.int64)
        pairs[axes] = formula(shape, (*shape[:2], *size)).reshape(2, -1).T
        return [(before, after) for before, after in pairs[2:].tolist()]

    b.history.padding_rules[b.output_names[0]] = PaddingRule(shape[2:], margins_at, fill)


def _extended(b: Node, x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """TFLite has no other mode, so these join slices of the input."""
    length = x.shape[axis]
    if mode == "edge":
        first, last = b.slice(x, axis, 0, 1), b.slice(x, axis, length - 1, length)
        return b.concat([b.repeat(first, axis, before), x, b.repeat(last, axis, after)], axis)
    if mode == "wrap" and max(before, after) <= length:
        return b.concat([b.slice(x, axis, length - before, length), x, b.slice(x, axis, 0, after)], axis)
    if mode not in ("reflect", "wrap"):
        raise Unsupported(f"it has the mode {mode}")
    positions = np.pad(np.arange(length), (before, after), "wrap" if mode == "wrap" else "reflect")
    return b.op("GATHER", x, b.indices(positions), axis=axis) if before or after else x
