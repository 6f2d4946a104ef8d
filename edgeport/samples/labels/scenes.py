"""A detector's labelled pictures, whatever format their labels came in."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgeport.findings import Finding

Numbering = Literal["model", "coco", "alphabet"]
"""What a label's number means: the model's class number, a COCO category id, or a place among sorted names."""


@dataclass(frozen=True)
class Thing:
    """One labelled object, in its scene's pixels."""

    label: int
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2"""
    outline: list[list[float]] | dict[str, Any] | None = None
    """As COCO has it: polygons of x, y, x, y, or run lengths."""
    keypoints: list[float] | None = None
    """x, y and visibility for each point; visibility 0 means that it is not labelled."""
    area: float | None = None
    ignored: bool = False
    """A crowd, or an object marked difficult: finding it is neither right nor wrong."""

    def __post_init__(self) -> None:
        left, top, right, bottom = self.box
        if not (0 <= right - left < math.inf and 0 <= bottom - top < math.inf):
            raise ValueError(f"a box is {right - left:g} wide and {bottom - top:g} high")


@dataclass(frozen=True)
class Scene:
    path: Path
    size: tuple[int, int]
    """The width and height that the labels refer to. The file may have been resized since."""
    things: list[Thing]


@dataclass(frozen=True)
class Scenes:
    scenes: list[Scene]
    names: dict[int, str]
    """By label; empty if the data set does not name its classes."""
    numbering: Numbering
    findings: list[Finding] = field(default_factory=list)
