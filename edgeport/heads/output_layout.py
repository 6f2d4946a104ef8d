"""Describes the layout of a detector's output tensors, independently of the input size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgeport.graph import Array, Shape, Tensor
from edgeport.heads.record import Boxes, Detector, Extra, Level, Order, Part, Prototypes, View

Axes = Literal["rows", "grid", "anchor_grid"]


@dataclass(frozen=True)
class OutputSpec:
    """One output tensor: a row per anchor, with `parts` side by side. With no parts, it holds the prototypes."""

    name: str
    parts: tuple[Part, ...]
    levels: tuple[int, ...]
    channels_first: bool = False
    anchors_first: bool = False
    """Whether rows go anchor by anchor, not cell by cell."""
    axes: Axes = "rows"
    """The axes that count rows: [N]; [height, width], with anchors side by side; or those two and one for anchors."""
    rank: int = 3
    """The shape is padded to this rank with leading 1s."""

    def shape(self, levels: Sequence[Level], widths: Mapping[Part, int]) -> Shape:
        first = levels[self.levels[0]]
        rows = {
            "rows": (sum(levels[index].cells * levels[index].anchors for index in self.levels),),
            "grid": first.grid,
            "anchor_grid": (first.anchors, *first.grid) if self.anchors_first else (*first.grid, first.anchors),
        }[self.axes]
        width = sum(widths[part] for part in self.parts) * (first.anchors if self.axes == "grid" else 1)
        shape = (width, *rows) if self.channels_first else (*rows, width)
        return (1,) * (self.rank - len(shape)) + shape

    def positions(self, levels: Sequence[Level], widths: Mapping[Part, int]) -> dict[tuple[int, Part], Array]:
        """Where each part of each level lies in the flattened output, as [cells, anchors, count]."""
        bounds = np.cumsum([widths[part] for part in self.parts])
        counts = np.cumsum([levels[index].cells * levels[index].anchors for index in self.levels])
        rows = levels[self.levels[0]].cells if self.axes == "grid" else counts[-1]
        table = np.arange(counts[-1] * bounds[-1]).reshape(rows, -1, order="F" if self.channels_first else "C")
        table = table.reshape(counts[-1], -1)
        positions = {}
        for index, block in zip(self.levels, np.split(table, counts[:-1]), strict=True):
            cells, anchors = levels[index].cells, levels[index].anchors
            block = block.reshape(anchors, cells, -1).swapaxes(0, 1) if self.anchors_first else block
            for part, at in zip(self.parts, np.split(block.reshape(cells, anchors, -1), bounds[:-1], 2), strict=True):
                positions[index, part] = at
        return positions


@dataclass(frozen=True)
class OutputLayout:
    """A detector's output tensors, and how far the graph has decoded their values."""

    specs: tuple[OutputSpec, ...] = ()
    boxes: Literal["raw", "sigmoid", "centre", "corners"] = "raw"
    """With "centre" and "corners", boxes and extras are decoded. "sigmoid" is YOLOv5's activated offsets."""
    order: Order = "xy"
    keypoint_order: Order = "xy"
    pixels: bool = False
    """Whether decoded boxes are in pixels, not fractions of the input."""
    probabilities: bool = False
    """Whether scores are probabilities, not logits."""
    background: bool = False
    """Whether a softmax's background is included in the classes."""

    @property
    def sheets(self) -> tuple[OutputSpec, ...]:
        """The released name of `specs`."""
        return self.specs


def head_for_layout(
    head: Detector, layout: OutputLayout, views: Sequence[Mapping[Part, View]], extra: Extra | None
) -> Detector:
    """The head that reads outputs in `layout`, given where each level's parts lie in them."""
    levels = [level.with_views(parts) for level, parts in zip(head.levels, views, strict=True)]
    boxes, scores = head.boxes, head.scores
    if layout.boxes == "sigmoid":
        boxes = replace(boxes, centre="none", size="square")
    elif layout.boxes != "raw":
        units = (1.0, 1.0) if layout.pixels else (float(head.size[1]), float(head.size[0]))
        boxes = Boxes(layout.boxes, order=layout.order)
        levels = [
            replace(level, stride=(0.0, 0.0), priors=((0.0, 0.0, *units, *units),) * level.anchors) for level in levels
        ]
    if layout.probabilities:
        background = scores.background if levels[0].classes.count > len(head.names) else None
        scores = replace(scores, classes="none", objectness="none", background=background)
    return replace(head, boxes=boxes, scores=scores, levels=tuple(levels), extra=extra or head.extra)


def prototypes_in(output: int, maps: Tensor, *, channels_first: bool = False) -> Prototypes:
    """The record for an output that holds the NHWC `maps`."""
    _, height, width, count = maps.shape
    steps = (1, 0, height * width) if channels_first else (count, 0, 1)
    return Prototypes((height, width), View(output, count, 0, *steps))
