"""Semantic segmentation: a class for each pixel, from a grid of scores that is enlarged to the input's size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from edgeport.graph import Array, Shape
from edgeport.graph.resizing import Coordinates, Interpolation, resize_matrix
from edgeport.heads.decode import Detections
from edgeport.heads.record import HEAD_TYPES, MapHead, Size, Task, View

_TIE = 1e-6
"""Scores closer than this share of the largest are equal but for float rounding."""


@dataclass(frozen=True)
class Resize:
    size: Size
    interpolation: Interpolation = "bilinear"
    coordinates: Coordinates = "half_pixel"


@dataclass(frozen=True, kw_only=True)
class Segmenter(MapHead):
    kind = "segmenter"

    family: str = "segmenter"
    view: View
    coding: Literal["scores", "binary", "labels"] = "scores"
    """A cell holds a score for each class; one score, which is class 1 over `threshold`; or the class's number."""
    threshold: float = 0.0
    resizes: tuple[Resize, ...] = ()
    """The steps from `grid` to `size`."""

    @property
    def task(self) -> Task:
        return "semantic"

    @property
    def summary(self) -> str:
        return f"semantic segmentation, {self._classes}, {self.layout} layout"

    @property
    def firmware_steps(self) -> list[str]:
        choice = {"scores": ["ArgMax"], "binary": ["threshold"], "labels": []}[self.coding]
        return ["enlargement"] * bool(self.resizes) + choice

    @property
    def score_outputs(self) -> set[int]:
        """Only the differences between classes' scores matter, so a mask's is the only confidence."""
        return {self.view.output} if self.coding == "binary" else set()

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """All of `resizes` as two matrices: [input's height, grid's rows] and [input's width, grid's columns]."""
        matrices = [np.eye(cells, dtype=np.float32) for cells in self.grid]
        for step in self.resizes:
            matrices = [
                resize_matrix(len(matrix), length, step.interpolation, step.coordinates) @ matrix
                for matrix, length in zip(matrices, step.size, strict=True)
            ]
        return matrices[0], matrices[1]

    def resized(self, shapes: Sequence[Shape], size: Size) -> Self:
        grid, view = self.regridded(self.view, shapes, size)
        if (size, view) == (self.size, self.view):
            return self
        down, across = np.divide(size, self.size).tolist()
        steps = (
            replace(step, size=(round(step.size[0] * down), round(step.size[1] * across))) for step in self.resizes
        )
        return replace(self, size=size, grid=grid, view=view, resizes=tuple(steps))

    def enlarged(self, outputs: Sequence[Array]) -> Array:
        """[values for each cell, height, width]"""
        planes = self.read(self.view, outputs).transpose(2, 0, 1)
        return np.asarray(self.weights[0] @ planes @ self.weights[1].T) if self.resizes else planes

    def class_map(self, outputs: Sequence[Array]) -> Array:
        """[height, width] of uint8. Of classes that tie, the first wins."""
        values = self.enlarged(outputs)
        if self.coding == "labels":
            return np.asarray(np.rint(values[0]), np.uint8)
        tie = _TIE * max(values.max(), -values.min())
        if self.coding == "binary":
            return np.asarray(values[0] > self.threshold + tie, np.uint8)
        return np.asarray((values >= values.max(axis=0) - tie).argmax(axis=0), np.uint8)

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
        """The class map, and an entry for each class in it. No threshold applies."""
        return Detections.of_class_map(self.resized([output.shape for output in outputs], size).class_map(outputs))


HEAD_TYPES["semantic"] = Segmenter
