"""Follow height and width through reshapes, which mix them with channels, heads and anchors.

Each axis is a product of factors, outermost first. A factor has its size in the source and its new size.
"""

from math import prod
from typing import NamedTuple

from edgeport.graph import Shape


class CannotResize(Exception):
    """A layer cannot work at the new size. `at_any_size` means that no other size would work either."""

    def __init__(self, reason: str, at_any_size: bool = False) -> None:
        self.reason = reason
        self.at_any_size = at_any_size


class Factor(NamedTuple):
    old: int
    new: int


Axis = tuple[Factor, ...]


def total(axis: Axis) -> Factor:
    return Factor(prod(factor.old for factor in axis), prod(factor.new for factor in axis))


def regroup(axes: list[Axis], shape: Shape) -> list[Axis]:
    """Distribute the factors over the axes of a reshape's output, whose shape in the source graph was `shape`."""
    pending = [factor for axis in axes for factor in axis if factor != (1, 1)][::-1]
    result: list[Axis] = []
    for index, remaining in enumerate(shape):
        taken: list[Factor] = []
        takes_ones = index > 0 or remaining > 1  # The batch stays 1.
        while pending and (remaining > 1 or (takes_ones and not taken and pending[-1].old == 1)):
            factor = pending.pop()
            while remaining % factor.old and factor.old % remaining:
                factor = total((factor, pending.pop()))
            if factor.old > remaining:
                # Area attention keeps the number of bands of rows. Any other split keeps the size of the block.
                next_changes = bool(pending) and pending[-1].old != pending[-1].new
                bands = next_changes and shape[index + 1] > factor.old // remaining
                factor, inner = _split(factor, remaining, bands)
                pending.append(inner)
            taken.append(factor)
            remaining //= factor.old
        result.append(tuple(taken))
    if pending:
        result[-1] += tuple(pending[::-1])
    return result


def _split(factor: Factor, outer: int, outer_is_fixed: bool) -> tuple[Factor, Factor]:
    inner = factor.old // outer
    fixed = outer if outer_is_fixed else inner
    if factor.new % fixed:
        raise CannotResize(f"cuts a map into blocks of {fixed}, and the map would be {factor.new} long")
    rest = factor.new // fixed
    return Factor(outer, outer if outer_is_fixed else rest), Factor(inner, rest if outer_is_fixed else inner)
