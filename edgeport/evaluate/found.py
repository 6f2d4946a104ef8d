"""Detections as plain data, in the pixels of the picture that they were found in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeport.evaluate.placing import corners, to_picture
from edgeport.graph import Array
from edgeport.heads import Detections, Head
from edgeport.manifest import Json
from edgeport.samples import (
    Placement,
)


@dataclass(frozen=True)
class Found:
    """One object or, for a classifier, one of the five likeliest classes. Positions are in the picture's pixels."""

    index: int
    name: str
    score: float
    box: list[float] | None = None
    """x1, y1, x2, y2; for an oriented box, the upright one around it."""
    corners: list[list[float]] | None = None
    """An oriented box's four."""
    keypoints: list[list[float]] | None = None
    """x, y and visibility."""

    def to_json(self) -> Json:
        record = {"class" if key == "index" else key: value for key, value in vars(self).items()}
        return {key: value for key, value in record.items() if value is not None}


def describe(detections: Detections, placement: Placement, head: Head) -> list[Found]:
    def rounded(values: Array) -> Any:
        return np.round(values.astype(np.float64), 2).tolist()

    placed, found = to_picture(detections, placement), []
    for row, index in enumerate(placed.classes.tolist()):
        one = Found(index, head.names[index], round(float(placed.scores[row]), 4))
        if placed.angles is not None:
            turned = placement.to_picture(corners(detections.boxes[row], placed.angles[row]))
            one = replace(one, box=rounded(np.hstack([turned.min(0), turned.max(0)])), corners=rounded(turned))
        elif head.task != "classify":
            one = replace(one, box=rounded(placed.boxes[row]))
        found.append(one if placed.keypoints is None else replace(one, keypoints=rounded(placed.keypoints[row])))
    return found
