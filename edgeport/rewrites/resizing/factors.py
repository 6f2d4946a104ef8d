"""Follow height and width through reshapes, which mix them with channels, heads and anchors.

Each axis is a product of factors, outermost first. A factor has its size in the source and its new size.
"""

from math import prod
from typing import NamedTuple

from edgeport.graph import Shape


class Misfit(Exception):
    """Why a layer cannot work at the new size. `at_any_size` if no other size would do either."""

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
    """The axes after a reshape that had this shape in the source."""
    waiting = [factor for axis in axes for factor in axis if factor != (1, 1)][::-1]
    result: list[Axis] = []
    for index, wanted in enumerate(shape):
        taken: list[Factor] = []
        takes_ones = index > 0 or wanted > 1  # The batch stays 1.
        while waiting and (wanted > 1 or (takes_ones and not taken and waiting[-1].old == 1)):
            factor = waiting.pop()
            while wanted % factor.old and factor.old % wanted:
                factor = total((factor, waiting.pop()))
            if factor.old > wanted:
                # Bands of rows are few and fixed, as in area attention; otherwise it is the block that is fixed.
                bands = bool(waiting) and waiting[-1].old != waiting[-1].new and shape[index + 1] > factor.old // wanted
                factor, inner = _split(factor, wanted, bands)
                waiting.append(inner)
            taken.append(factor)
            wanted //= factor.old
        result.append(tuple(taken))
    if waiting:
        result[-1] += tuple(waiting[::-1])
    return result


def _split(factor: Factor, outer: int, outer_is_fixed: bool) -> tuple[Factor, Factor]:
    inner = factor.old // outer
    fixed = outer if outer_is_fixed else inner
    if factor.new % fixed:
        raise Misfit(f"cuts a map into blocks of {fixed}, and the map would be {factor.new} long")
    rest = factor.new // fixed
    return Factor(outer, outer if outer_is_fixed else rest), Factor(inner, rest if outer_is_fixed else inner)
