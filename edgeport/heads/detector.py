"""A detector's head: one decoder, driven by its record."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import Array, Shape
from edgeport.heads.form import Form
from edgeport.heads.head import Detections, Head, Size, Task, apply
from edgeport.heads.masks import draw_masks
from edgeport.heads.record import PARTS, Boxes, Extra, Level, Part, Prototypes, Scores, Selection, View
from edgeport.heads.suppress import suppress
from edgeport.manifest import Json

_TASKS: dict[str, Task] = {"mask": "segment", "keypoints": "pose", "angle": "obb"}
_MOST_CANDIDATES = 30_000


class Rows(NamedTuple):
    """Every anchor decoded, level by level, cell by cell."""

    boxes: Array
    scores: Array
    extras: Array | None


@dataclass(frozen=True, kw_only=True)
class Detector(Head):
    size: Size
    """The input that `levels` are laid over."""
    boxes: Boxes
    scores: Scores
    levels: tuple[Level, ...]
    extra: Extra | None = None
    prototypes: Prototypes | None = None
    selection: Selection = field(default_factory=Selection)
    layout: str = "raw"
    original: Form | None = field(default=None, compare=False)
    """The source's own outputs, if they can be rebuilt on the NPU. It is not stored."""

    @property
    def task(self) -> Task:
        return _TASKS[self.extra.kind] if self.extra else "detect"

    def to_json(self) -> Json:
        record = {"task": self.task} | asdict(self)
        del record["original"]
        return dict(json.loads(json.dumps(record)))

    @classmethod
    def from_json(cls, record: Json) -> "Detector":
        def level(entry: Json) -> Level:
            views = {part: entry[part] and View(**entry[part]) for part in PARTS}
            priors = tuple(map(tuple, entry["priors"]))
            return Level(tuple(entry["grid"]), tuple(entry["stride"]), entry["anchors"], priors, **views)

        prototypes = record["prototypes"]
        return cls(
            family=record["family"],
            names=tuple(record["names"]),
            class_ids=record["class_ids"] and tuple(record["class_ids"]),
            size=tuple(record["size"]),
            boxes=Boxes(**record["boxes"]),
            scores=Scores(**record["scores"]),
            levels=tuple(map(level, record["levels"])),
            extra=record["extra"] and Extra(**record["extra"]),
            prototypes=prototypes and Prototypes(tuple(prototypes["grid"]), View(**prototypes["view"])),
            selection=Selection(**record["selection"]),
            layout=record["layout"],
        )

    def resized(self, shapes: Sequence[Shape], size: Size) -> "Detector":
        """This raw head for the same network at another input size, at which its outputs have `shapes`."""
        if size == self.size:
            return self
        if self.layout != "raw":
            raise ValueError(f"the {self.layout} layout was made for an input of {self.size}, not {size}")

        def grid(view: View) -> Size:
            return shapes[view.output][1], shapes[view.output][2]

        levels = tuple(_regrid(level, grid(level.box), self.size, size) for level in self.levels)
        prototypes = self.prototypes and replace(self.prototypes, grid=grid(self.prototypes.view))
        return replace(self, size=size, levels=levels, prototypes=prototypes)

    def renumbered(self, numbers: Mapping[int, int] | Sequence[int]) -> "Detector":
        """This head with each output's number looked up in `numbers`."""

        def moved(view: View) -> View:
            return replace(view, output=numbers[view.output])

        levels = tuple(level.with_views({part: moved(view) for part, view in level.views()}) for level in self.levels)
        prototypes = self.prototypes and replace(self.prototypes, view=moved(self.prototypes.view))
        return replace(self, levels=levels, prototypes=prototypes)

    def rows(self, outputs: Sequence[Array]) -> Rows:
        """Decode everything, with no threshold."""
        priors = np.concatenate([level.placed_priors() for level in self.levels])
        extras = self.extra.decode(self._read("extra", outputs), priors) if self.extra else None
        boxes = self.boxes.decode(self._read("box", outputs), priors, extras if self.task == "obb" else None)
        return Rows(boxes, self._scores(outputs), extras)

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
        head = self.resized([output.shape for output in outputs], (size[0], size[1]))
        boxes, scores, extras = head.rows(outputs)
        passed = scores > (self.selection.score if score is None else score)
        if not every_class:
            passed &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        rows, classes = np.nonzero(passed)
        order = np.argsort(-scores[rows, classes], kind="stable")[:_MOST_CANDIDATES]
        limit = self.selection.limit if limit is None else limit
        if self.selection.suppress:
            angles = extras[rows[order], 0] if extras is not None and self.task == "obb" else None
            iou = self.selection.iou if iou is None else iou
            order = order[suppress(boxes[rows[order]], classes[order], angles, iou, limit)]
        rows, classes = rows[order[:limit]], classes[order[:limit]]
        found = Detections(boxes[rows], scores[rows, classes], classes)
        if extras is None:
            return found
        if head.prototypes:
            grid = head.prototypes.grid
            maps = head.prototypes.view.read(outputs, grid[0] * grid[1]).reshape(*grid, -1)
            return replace(found, masks=draw_masks(maps, extras[rows], found.boxes, head.size))
        return replace(found, angles=extras[rows, 0]) if self.task == "obb" else replace(found, keypoints=extras[rows])

    def _read(self, part: Part, outputs: Sequence[Array]) -> Array:
        return np.concatenate([getattr(level, part).read(outputs, level.cells, level.anchors) for level in self.levels])

    def _scores(self, outputs: Sequence[Array]) -> Array:
        rule = self.scores
        scores = apply(rule.classes, self._read("classes", outputs))
        if rule.background is not None:
            scores = np.delete(scores, rule.background, axis=1)
        if self.levels[0].label:
            return np.asarray(scores * (np.rint(self._read("label", outputs)) == np.arange(len(self.names))))
        if self.levels[0].objectness:
            objectness = apply(rule.objectness, self._read("objectness", outputs))
            scores = np.maximum(scores, 0) ** rule.class_power * np.maximum(objectness, 0) ** rule.objectness_power
        return scores


def _regrid(level: Level, grid: Size, old: Size, new: Size) -> Level:
    """Priors keep their size in pixels, as the convolutions' reach does. A stride that tiled the input does again."""
    if len(level.priors) != level.anchors:
        raise UsageError(
            f"This detector's prior boxes follow no grid, so they hold only at {old[0]}x{old[1]}.",
            "Leave out --input-size, or export the model at the size that you need.",
        )
    ratios = [
        1.0 if cells > 1 and np.log2(stride).is_integer() else new[axis] / grid[axis] / (old[axis] / cells)
        for axis, (stride, cells) in enumerate(zip(level.stride, level.grid, strict=True))
    ]
    priors = tuple((x * ratios[1], y * ratios[0], *rest) for x, y, *rest in level.priors)
    return replace(level, grid=grid, stride=(level.stride[0] * ratios[0], level.stride[1] * ratios[1]), priors=priors)
