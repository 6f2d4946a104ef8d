"""The parts of a detector's record. Every family is the same few formulas with other data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeport.graph import Array
from edgeport.heads.head import Function, Size, apply

Part = Literal["box", "objectness", "classes", "extra", "label"]
PARTS: tuple[Part, ...] = ("box", "objectness", "classes", "extra", "label")

Order = Literal["xy", "yx"]
Prior = tuple[float, ...]
"""x, y, gain_x, gain_y, width, height, in pixels. x and y are those of the first cell."""


@dataclass(frozen=True)
class View:
    """Where values lie in a flattened output: offset + cell * cell_step + anchor * anchor_step + k * value_step."""

    output: int
    count: int
    """Values for each anchor."""
    offset: int
    cell_step: int
    anchor_step: int = 0
    value_step: int = 1

    @classmethod
    def spanning(cls, output: int, positions: Array) -> "View | None":
        """The view of [cells, anchors, count] positions; None unless they are evenly spaced."""
        offset = int(positions[0, 0, 0])
        seconds = (positions[1:, 0, 0], positions[0, 1:, 0], positions[0, 0, 1:])
        cell, anchor, value = (int(second[0]) - offset if second.size else 0 for second in seconds)
        view = cls(output, positions.shape[2], offset, cell, anchor, value or 1)
        return view if np.array_equal(view.positions(*positions.shape[:2]), positions) else None

    def positions(self, cells: int, anchors: int) -> Array:
        cell, anchor, value = np.ogrid[:cells, :anchors, : self.count]
        return np.asarray(self.offset + cell * self.cell_step + anchor * self.anchor_step + value * self.value_step)

    def read(self, outputs: Sequence[Array], cells: int, anchors: int = 1) -> Array:
        """[cells * anchors, count]"""
        values = np.ravel(outputs[self.output])[self.positions(cells, anchors)]
        return np.asarray(values, np.float32).reshape(-1, self.count)


@dataclass(frozen=True)
class Level:
    """One grid of cells, each with the same number of anchors. Rows that are already decoded are a grid of 1 by N."""

    grid: Size
    stride: tuple[float, float]
    """Pixels from one cell to the next: down, then across."""
    anchors: int
    priors: tuple[Prior, ...]
    """One for each anchor or, where they follow no grid, for each anchor of each cell."""
    box: View
    classes: View
    objectness: View | None = None
    extra: View | None = None
    label: View | None = None
    """The class's number, in outputs that come after NMS. `classes` is then that class's score alone."""

    @property
    def cells(self) -> int:
        return self.grid[0] * self.grid[1]

    def views(self) -> Iterator[tuple[Part, View]]:
        return ((part, getattr(self, part)) for part in PARTS if getattr(self, part))

    def with_views(self, views: Mapping[Part, View]) -> "Level":
        """This level with these parts and no others."""
        return Level(self.grid, self.stride, self.anchors, self.priors, **{str(key): views[key] for key in views})

    def placed_priors(self) -> Array:
        """[cells * anchors, 6]: each row's prior, moved to its cell."""
        rows = self.cells * self.anchors
        priors = np.tile(np.array(self.priors, np.float32), (rows // len(self.priors), 1))
        down, across = np.divmod(np.arange(rows) // self.anchors, self.grid[1])
        priors[:, 0] += across * self.stride[1]
        priors[:, 1] += down * self.stride[0]
        return priors


@dataclass(frozen=True)
class Boxes:
    """How a row's box values t become a box, given its prior's point, gain and size.

    distances: corners = point - gain * t[:2] and point + gain * t[2:]; with bins, t is their softmax's mean index.
    centre:    centre = point + gain * centre(t[:2]), and size = prior's size * size(rate * t[2:]).
    corners:   corners = point + gain * t[:2] and point + gain * t[2:].
    """

    coding: Literal["distances", "centre", "corners"]
    bins: int = 1
    order: Order = "xy"
    """Which comes first in each pair of values."""
    centre: Function = "none"
    size: Function = "none"
    rate: float = 1.0

    def decode(self, values: Array, priors: Array, angles: Array | None = None) -> Array:
        """[rows, 4] as x1, y1, x2, y2. Distances run along a box's own axes, so its angle moves its centre."""
        point, gain = priors[:, :2], priors[:, 2:4]
        if self.bins > 1:
            values = apply("softmax", values.reshape(-1, 4, self.bins)) @ np.arange(self.bins, dtype=np.float32)
        first, second = (values[:, :2], values[:, 2:]) if self.order == "xy" else (values[:, 1::-1], values[:, :1:-1])
        if self.coding == "corners":
            return np.hstack([point + gain * first, point + gain * second])
        if self.coding == "centre":
            shift, size = gain * apply(self.centre, first), priors[:, 4:] * apply(self.size, self.rate * second)
        else:
            shift, size = gain * (second - first) / 2, gain * (first + second)
            if angles is not None:
                shift = shift * np.cos(angles) + shift[:, ::-1] * np.sin(angles) * np.array([-1, 1], np.float32)
        return np.hstack([point + shift - size / 2, point + shift + size / 2])


@dataclass(frozen=True)
class Scores:
    """score = objectness(t) ** objectness_power * classes(t) ** class_power"""

    classes: Function = "sigmoid"
    objectness: Function = "none"
    class_power: float = 1.0
    objectness_power: float = 1.0
    background: int | None = None
    """The value that takes part in the softmax and is no class. Later ones move down by one."""


@dataclass(frozen=True)
class Extra:
    """What a row holds besides its box and scores.

    mask:      coefficient = scale * t + shift.
    angle:     radians = scale * function(t) + shift.
    keypoints: position = point + gain * (scale * t[:2] + shift), and visibility = function(t[2]).
    """

    kind: Literal["mask", "keypoints", "angle"]
    scale: float = 1.0
    shift: float = 0.0
    function: Function = "none"
    dimensions: int = 1
    """Values for each keypoint: 2 or 3."""
    order: Order = "xy"

    def decode(self, values: Array, priors: Array) -> Array:
        """[rows, count], or [rows, points, 3] for keypoints."""
        if self.kind != "keypoints":
            return self.scale * apply(self.function, values) + self.shift
        values = values.reshape(len(values), -1, self.dimensions)
        offsets = values[..., :2] if self.order == "xy" else values[..., 1::-1]
        points = priors[:, None, :2] + priors[:, None, 2:4] * (self.scale * offsets + self.shift)
        seen = apply(self.function, values[..., 2:]) if self.dimensions == 3 else np.ones_like(values[..., :1])
        return np.concatenate([points, seen], axis=2)


@dataclass(frozen=True)
class Prototypes:
    """The maps that mask coefficients weigh. They cover the whole input."""

    grid: Size
    view: View


@dataclass(frozen=True)
class Selection:
    """Default thresholds: the source's own where its graph has them."""

    score: float = 0.25
    iou: float = 0.45
    limit: int = 300
    suppress: bool = True
    """False for a model that is trained to need no NMS."""
