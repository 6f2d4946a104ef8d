"""Operators that choose among a tensor's values."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from edgeport.graph import Tensor
from edgeport.importers.onnx.registry import Node, integers, operator


@operator("Split", limits="Constant sizes")
def split(
    b: Node, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int = 0, split: Sequence[int] = ()
) -> list[Tensor]:
    length, parts = x.shape[axis], len(b.outputs)
    even = [min(index * -(-length // parts), length) for index in range(parts + 1)]
    bounds = [0, *accumulate(integers(sizes or split, "its sizes"))] if sizes or split else even
    if bounds[-1] != length:
        raise ValueError(f"its parts add up to {bounds[-1]}")
    return [b.slice(x, axis, begin, end) for begin, end in pairwise(bounds)]


@operator("Slice", limits="Constant bounds")
def slice_(
    b: Node,
    x: Tensor,
    begin: Tensor | None = None,
    end: Tensor | None = None,
    along: Tensor | None = None,
    step: Tensor | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
) -> Tensor:
    begins, stops = integers(begin or starts, "its bounds"), integers(end or ends, "its bounds")
    steps = integers(step or [1] * len(begins), "its steps")
    for axis, *bounds in zip(
        integers(along or axes or range(len(begins)), "its axes"), begins, stops, steps, strict=True
    ):
        x = take_range(b, x, axis, range(x.shape[axis])[slice(*bounds)])
    return x


def take_range(b: Node, x: Tensor, axis: int, positions: range) -> Tensor:
    if not positions:
        return b.slice(x, axis, 0, 0)
    if positions.step > 0 or len(positions) == 1:
        return b.slice(x, axis, positions[0], positions[-1] + 1, positions.step if len(positions) > 1 else 1)
    return b.op("REVERSE_V2", take_range(b, x, axis, positions[::-1]), b.indices([axis % len(x.shape)]))
