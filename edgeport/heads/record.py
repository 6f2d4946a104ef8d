"""A head's record: the data, stored as JSON, that says how to read a model's outputs.

Field names are the JSON keys, so they cannot change. docs/detectors.md describes each.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from math import prod
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast, get_args, get_origin

import numpy as np

from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph import Array, Shape
from edgeport.heads.decode import Detections, decode_boxes, decode_detections, decode_extras, decode_rows
from edgeport.manifest import Json

if TYPE_CHECKING:
    from edgeport.heads.output_layout import OutputLayout


Size = tuple[int, int]
"""(height, width)"""
Task = Literal["detect", "segment", "pose", "obb", "classify", "semantic", "keypoints"]
Function = Literal["none", "sigmoid", "softmax", "tanh", "exp", "square", "sigmoid_squared"]
Part = Literal["box", "objectness", "classes", "extra", "label"]
PARTS: tuple[Part, ...] = ("box", "objectness", "classes", "extra", "label")

Order = Literal["xy", "yx"]
Prior = tuple[float, ...]
"""x, y, gain_x, gain_y, width, height, in pixels. x and y are those of the first cell."""

_TASKS: dict[str, Task] = {"mask": "segment", "keypoints": "pose", "angle": "obb"}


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
        neighbours = (positions[1:, 0, 0], positions[0, 1:, 0], positions[0, 0, 1:])
        cell, anchor, value = (int(neighbour[0]) - offset if neighbour.size else 0 for neighbour in neighbours)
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
    """One per anchor, shared by all cells. Priors that follow no grid are listed for every cell."""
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
        """This level with exactly these views."""
        return Level(self.grid, self.stride, self.anchors, self.priors, **{str(key): views[key] for key in views})

    def placed_priors(self) -> Array:
        """[cells * anchors, 6]: each row's prior, moved to its cell."""
        rows = self.cells * self.anchors
        priors = np.tile(np.array(self.priors, np.float32), (rows // len(self.priors), 1))
        row, column = np.divmod(np.arange(rows) // self.anchors, self.grid[1])
        priors[:, 0] += column * self.stride[1]
        priors[:, 1] += row * self.stride[0]
        return priors


@dataclass(frozen=True)
class Boxes:
    """How an anchor's box values t become a box, given its prior's point, gain and size.

    distances: corners = point - gain * t[:2] and point + gain * t[2:]; with bins, t is their DFL expectation.
    centre:    centre = point + gain * centre(t[:2]), and size = prior's size * size(rate * t[2:]).
    corners:   corners = point + gain * t[:2] and point + gain * t[2:].
    """

    coding: Literal["distances", "centre", "corners"]
    bins: int = 1
    order: Order = "xy"
    """Whether x or y comes first in each pair."""
    centre: Function = "none"
    size: Function = "none"
    rate: float = 1.0

    decode = decode_boxes


@dataclass(frozen=True)
class Scores:
    """score = objectness(t) ** objectness_power * classes(t) ** class_power"""

    classes: Function = "sigmoid"
    objectness: Function = "none"
    class_power: float = 1.0
    objectness_power: float = 1.0
    background: int | None = None
    """The index of the softmax's background, which is no class. Later indices move down by one."""


@dataclass(frozen=True)
class Extra:
    """What an anchor predicts besides its box and scores.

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

    decode = decode_extras


@dataclass(frozen=True)
class Prototypes:
    """The mask prototypes, which the coefficients combine. They cover the whole input."""

    grid: Size
    view: View


@dataclass(frozen=True)
class NmsConfig:
    """Default score and IoU thresholds and the most detections: the source's own where it has them."""

    score: float = 0.25
    iou: float = 0.45
    limit: int = 300
    suppress: bool = True
    """False for a model that is trained to need no NMS."""


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    """How to read a model's outputs. Its JSON form is a stored format: see docs/detectors.md."""

    kind: ClassVar[str]
    """The kind of result. It names the head's file in `evaluate/tasks/` and its templates in `emit/firmware/`."""

    family: str
    names: tuple[str, ...]
    """One for each class; a class's number where the source gives no name."""
    class_ids: tuple[int, ...] | None = None
    """Each class's number in the source model, if only some were kept."""
    assumed: str = field(default="", compare=False)
    """What the outputs are taken for, as a noun phrase, where the graph does not prove it. It is not stored."""

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    def summary(self) -> str:
        """A few words on what the outputs hold; empty if their shape says it all."""
        return ""

    @property
    def _classes(self) -> str:
        return "1 class" if len(self.names) == 1 else f"{len(self.names)} classes"

    @property
    def firmware_steps(self) -> list[str]:
        """The work on the outputs that is left to the CPU, for the report."""
        return []

    @property
    @abstractmethod
    def score_outputs(self) -> set[int]:
        """The outputs that hold confidence scores or their logits, by index."""

    def resized(self, shapes: Sequence[Shape], size: Size) -> Self:
        """This head at another input size, at which the outputs have `shapes`."""
        return self

    @classmethod
    def from_json(cls, record: Json) -> Self:
        return cast(Self, _from_json(cls, record))

    def to_json(self) -> Json:
        """The task, then every field but those declared with `compare=False`."""
        values = asdict(self)
        stored = {each.name: values[each.name] for each in fields(self) if each.compare}
        return dict(json.loads(json.dumps({"task": self.task} | stored)))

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


@dataclass(frozen=True, kw_only=True)
class MapHead(Head):
    """A head whose outputs are whole feature maps, NHWC or NCHW, on one grid that covers the input."""

    size: Size
    """The input's."""
    grid: Size
    layout: str = "raw"

    def read(self, view: View, outputs: Sequence[Array]) -> Array:
        """[rows, columns, count]"""
        values = np.asarray(outputs[view.output], np.float32)
        return (
            values.reshape(*self.grid, -1)
            if view.value_step == 1
            else values.reshape(-1, *self.grid).transpose(1, 2, 0)
        )

    def regridded(self, view: View, shapes: Sequence[Shape], size: Size) -> tuple[Size, View]:
        """The grid and the view of a map, at an input size at which the outputs have `shapes`."""
        shape, grid = shapes[view.output], size if self.grid == self.size else self.grid
        if size != self.size and self.grid != self.size:
            sides = [side for side in shape if side > 1]
            grid = (sides[0], sides[1]) if view.value_step == 1 else (sides[-2], sides[-1])
        count = prod(shape) // prod(grid)
        steps = (count, 0, 1) if view.value_step == 1 else (1, 0, prod(grid))
        return grid, View(view.output, count, 0, *steps)


@dataclass(frozen=True, kw_only=True)
class Detector(Head):
    kind = "detector"

    size: Size
    """The input size that `levels` describe."""
    boxes: Boxes
    scores: Scores
    levels: tuple[Level, ...]
    extra: Extra | None = None
    prototypes: Prototypes | None = None
    selection: NmsConfig = field(default_factory=NmsConfig)
    layout: str = "raw"
    original: "OutputLayout | None" = field(default=None, compare=False)
    """The source's own outputs, if they can be rebuilt on the NPU. It is not stored."""

    @property
    def task(self) -> Task:
        return _TASKS[self.extra.kind] if self.extra else "detect"

    @property
    def summary(self) -> str:
        return f"{self.family} {self.task}, {self._classes}, {self.layout} layout"

    @property
    def firmware_steps(self) -> list[str]:
        return ["decoding" if self.layout == "raw" else "thresholds", *["NMS"] * self.selection.suppress]

    @property
    def score_outputs(self) -> set[int]:
        return {view.output for level in self.levels for view in (level.classes, level.objectness) if view}

    @property
    def centres_only(self) -> bool:
        """Whether the model gives no sizes, so that each box only marks a cell."""
        return self.boxes.rate == 0

    def resized(self, shapes: Sequence[Shape], size: Size) -> Self:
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
        """This head after the outputs are reordered: output `i` becomes `numbers[i]`."""

        def moved(view: View) -> View:
            return replace(view, output=numbers[view.output])

        levels = tuple(level.with_views({part: moved(view) for part, view in level.views()}) for level in self.levels)
        prototypes = self.prototypes and replace(self.prototypes, view=moved(self.prototypes.view))
        return replace(self, levels=levels, prototypes=prototypes)

    rows = decode_rows
    decode = decode_detections


HEAD_TYPES: dict[str, type[Head]] = {}
"""The record class of each task that is not a detector's. The file that defines the class adds it here."""


def head_from_json(record: Json) -> Head:
    """The inverse of `Head.to_json`."""
    try:
        return HEAD_TYPES.get(record["task"], Detector).from_json(record)
    except (KeyError, TypeError, ValueError) as error:
        raise UnreadableModel("The record of the model's head is damaged.", "Convert the model again.") from error


def _from_json(kind: Any, value: Any) -> Any:
    """Rebuild a value of the annotated type `kind`: a record class, a tuple, an optional one of those, or a scalar."""
    if get_origin(kind) is UnionType:
        return value and _from_json(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(_from_json(get_args(kind)[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{each.name: _from_json(each.type, value[each.name]) for each in fields(kind) if each.compare})
    return value


def _regrid(level: Level, grid: Size, old: Size, new: Size) -> Level:
    """A level for a new input size. Priors keep their size in pixels, and strides that tiled the input still do."""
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
