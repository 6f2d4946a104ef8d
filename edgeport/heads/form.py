"""Layouts of a detector's outputs, described without reference to the input's size."""

from dataclasses import dataclass
from typing import Literal

from edgeport.heads.record import Part


@dataclass(frozen=True)
class Sheet:
    """One output: a row for each anchor of its levels, with its parts side by side. No parts means the prototypes."""

    name: str
    parts: tuple[Part, ...]
    levels: tuple[int, ...]
    channels_first: bool = False
    anchors_first: bool = False
    """Whether rows go anchor by anchor, not cell by cell."""
    axes: Literal["rows", "grid", "anchor_grid"] = "rows"
    """The axes that count rows: [N], [height, width], or those two and one for anchors."""
    rank: int = 3
    """Axes of length 1 are added or dropped at the front to reach it."""


@dataclass(frozen=True)
class Form:
    """A set of outputs, and how far the graph decodes what they hold."""

    sheets: tuple[Sheet, ...]
    boxes: Literal["raw", "activated", "centre", "corners"] = "raw"
    """"activated" has the coding's functions applied and no more. Decoded boxes bring decoded extras."""
    order: Literal["xy", "yx"] = "xy"
    pixels: bool = False
    """Whether decoded boxes with an output of their own are in pixels. Beside scores they never are."""
    probabilities: bool = False
    """Whether scores have their functions applied."""
