"""What every head offers, and what decoding returns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeport.graph import Array
from edgeport.manifest import Json

Size = tuple[int, int]
"""(height, width)"""
Task = Literal["detect", "segment", "pose", "obb", "classify"]
Function = Literal["none", "sigmoid", "softmax", "tanh", "exp", "square", "sigmoid_squared"]


@dataclass(frozen=True)
class Detections:
    """What one input holds, best first, in the pixels of the model's input."""

    boxes: Array
    """[n, 4] as x1, y1, x2, y2, not clipped to the input. An oriented box is given before its turn."""
    scores: Array
    classes: Array
    """Indices into the head's `names`."""
    masks: Array | None = None
    """[n, height, width] of bool."""
    keypoints: Array | None = None
    """[n, points, 3] as x, y and visibility, which is 1 where the model gives none."""
    angles: Array | None = None
    """Radians about the box's centre, from the x axis towards the y axis."""

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """How to read a model's outputs. Its JSON form is a stored format: see docs/detectors.md."""

    family: str
    names: tuple[str, ...]
    """One for each class; a class's number where the source gives no name."""
    class_ids: tuple[int, ...] | None = None
    """Each class's number in the source model, if only some were kept."""

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @abstractmethod
    def to_json(self) -> Json: ...

    @abstractmethod
    def decode(
        self,
        outputs: Sequence[Array],
        size: Size,
        *,
        score: float | None = None,
        iou: float | None = None,
        limit: int | None = None,
        every_class: bool = False,
    ) -> Detections:
        """Read the outputs' real values. Thresholds default to the head's own.

        A box gets its best class or, with `every_class`, all that pass `score`, as mAP is usually measured.
        """


def apply(function: Function, values: Array) -> Array:
    """One of the record's functions. Softmax runs along the last axis."""
    if function == "none":
        return values
    if function == "tanh":
        return np.asarray(np.tanh(values))
    if function == "square":
        return values**2
    if function == "exp":
        return np.asarray(np.exp(np.minimum(values, 30)))
    if function == "softmax":
        powers = np.exp(values - values.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
    sigmoid = np.asarray(1 / (1 + np.exp(-np.maximum(values, -80))))
    return sigmoid if function == "sigmoid" else sigmoid**2
