"""One person's keypoints, from a heat map for each and, in MoveNet, three more maps that guide and refine them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgeport.graph import Array, Shape
from edgeport.heads.decode import Detections, apply
from edgeport.heads.record import HEAD_TYPES, Function, MapHead, Order, Size, Task, View


@dataclass(frozen=True)
class Guide:
    """MoveNet's maps besides the heat maps. Lengths are in cells."""

    centre: View
    """A heat map of people's centres."""
    regression: View
    """At a centre: the way from there to each keypoint, roughly."""
    offsets: View
    """At a keypoint's cell: the way from there to the keypoint."""
    order: Order = "yx"
    """Which comes first in each pair of `regression` and `offsets`."""
    distance_bias: float = 1.8
    """A heat map's value counts as value / (distance from where its peak is expected + this)."""


@dataclass(frozen=True, kw_only=True)
class HeatMapPose(MapHead):
    kind = "pose"

    heat: View
    function: Function = "none"
    """What turns the values of `heat` and of the guide's `centre` into confidences."""
    shift: float = 0.0
    """Where a keypoint lies in its cell, before any offset. 0.5 is the middle."""
    guide: Guide | None = None
    decoded: bool = False
    """Whether the graph has found the peaks. `heat`'s output is then rows of y and x, as fractions, and confidence."""
    score: float = 0.2
    """The default threshold for the mean confidence."""
    visible: float = 0.3
    """A keypoint counts as seen if its confidence is over this."""

    @property
    def task(self) -> Task:
        return "keypoints"

    @property
    def summary(self) -> str:
        return f"{self.family} pose, {self.heat.count} keypoints, {self.layout} layout"

    @property
    def firmware_steps(self) -> list[str]:
        return [] if self.decoded else ["the search for each heat map's peak"]

    @property
    def score_outputs(self) -> set[int]:
        return {self.heat.output, self.guide.centre.output} if self.guide else {self.heat.output}

    def resized(self, shapes: Sequence[Shape], size: Size) -> Self:
        if self.decoded:
            return replace(self, size=size)

        def moved(view: View) -> View:
            return self.regridded(view, shapes, size)[1]

        (grid, heat), guide = self.regridded(self.heat, shapes, size), self.guide
        if guide:
            views = moved(guide.centre), moved(guide.regression), moved(guide.offsets)
            guide = Guide(*views, guide.order, guide.distance_bias)
        return replace(self, size=size, grid=grid, heat=heat, guide=guide)

    def keypoints(self, outputs: Sequence[Array]) -> Array:
        """[points, 3] as x, y and confidence, in the input's pixels. Of cells that tie, the first wins."""
        if self.decoded:
            return np.asarray(outputs[self.heat.output].reshape(-1, 3)[:, [1, 0, 2]] * (*self.size[::-1], 1))
        cells = np.indices(self.grid, np.float32).reshape(2, -1).T[:, ::-1]
        points, stride = np.arange(self.heat.count), np.divide(self.size, self.grid)[::-1]
        heat = apply(self.function, self.heat.read(outputs, len(cells)))
        if (guide := self.guide) is None:
            peaks = heat.argmax(axis=0)
            return np.column_stack([(cells[peaks] + self.shift) * stride, heat[peaks, points]])

        def nearest_peaks(values: Array, expected: Array) -> Array:
            distances = np.linalg.norm(cells[:, None] - expected, axis=2)
            return np.asarray((values / (distances + guide.distance_bias)).argmax(axis=0))

        def pairs(view: View) -> Array:
            return view.read(outputs, len(cells)).reshape(len(cells), -1, 2)[..., :: 1 if guide.order == "xy" else -1]

        middle = np.array([self.grid[::-1]], np.float32) // 2
        (centre,) = nearest_peaks(apply(self.function, guide.centre.read(outputs, len(cells))), middle)
        peaks = nearest_peaks(heat, cells[centre] + pairs(guide.regression)[centre])
        positions = cells[peaks] + self.shift + pairs(guide.offsets)[peaks, points]
        return np.column_stack([positions * stride, heat[peaks, points]])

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
        """One detection or none. Its score is the mean confidence, and its box encloses the keypoints that are seen."""
        points = self.resized([output.shape for output in outputs], size).keypoints(outputs)
        seen = points[points[:, 2] > self.visible, :2] if points[:, 2].max() > self.visible else points[:, :2]
        box, mean = np.hstack([seen.min(axis=0), seen.max(axis=0)]), points[:, 2].mean(keepdims=True)
        kept = mean >= (self.score if score is None else score)
        return Detections(box[None][kept], mean[kept], np.zeros(1, int)[kept], keypoints=points[None][kept])


HEAD_TYPES["keypoints"] = HeatMapPose
