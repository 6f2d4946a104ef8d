"""The NumPy decoder: turns a detector's outputs into boxes, scores, masks, keypoints and angles.

The classes of `record.py` offer these functions as methods, so this file imports them for annotations only.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgeport.graph import Array
from edgeport.graph.resizing import resize_matrix
from edgeport.heads.nms import nms

if TYPE_CHECKING:
    from edgeport.heads.record import Boxes, Detector, Extra, Function, Part, Size

NO_CLASS = 255
_MOST_CANDIDATES = 30_000


@dataclass(frozen=True)
class Detections:
    """The detections in one input, best first, in pixels of the model's input."""

    boxes: Array
    """[n, 4] as x1, y1, x2, y2, not clipped to the input. An oriented box is given unrotated."""
    scores: Array
    classes: Array
    """Indices into the head's `names`."""
    masks: Array | None = None
    """[n, height, width] of bool."""
    keypoints: Array | None = None
    """[n, points, 3] as x, y and visibility, which is 1 where the model gives none."""
    angles: Array | None = None
    """Radians about the box's centre, from the x axis towards the y axis."""
    class_map: Array | None = None
    """A segmenter's [height, width] of uint8, with `NO_CLASS` where the model did not see the picture."""

    @classmethod
    def of_class_map(cls, class_map: Array) -> Detections:
        """An entry for each class in the map: the box around its pixels, and as its score, its share of all pixels."""
        shares = np.bincount(class_map.ravel(), minlength=NO_CLASS)[:NO_CLASS] / class_map.size
        classes = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        boxes = np.zeros((len(classes), 4), np.float32)
        for box, index in zip(boxes, classes, strict=True):
            columns, rows = (np.flatnonzero((class_map == index).any(axis=axis)) for axis in (0, 1))
            box[:] = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
        return cls(boxes, shares[classes], classes, class_map=class_map)

    def __len__(self) -> int:
        return len(self.scores)


class Rows(NamedTuple):
    """One row for every anchor, before thresholds and NMS, level by level and cell by cell."""

    boxes: Array
    scores: Array
    extras: Array | None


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


def decode_boxes(boxes: Boxes, values: Array, priors: Array, angles: Array | None = None) -> Array:
    """[rows, 4] as x1, y1, x2, y2. An oriented box's distances are rotated by its angle."""
    point, gain = priors[:, :2], priors[:, 2:4]
    if boxes.bins > 1:
        values = apply("softmax", values.reshape(-1, 4, boxes.bins)) @ np.arange(boxes.bins, dtype=np.float32)
    first, second = (values[:, :2], values[:, 2:]) if boxes.order == "xy" else (values[:, 1::-1], values[:, :1:-1])
    if boxes.coding == "corners":
        return np.hstack([point + gain * first, point + gain * second])
    if boxes.coding == "centre":
        shift, size = gain * apply(boxes.centre, first), priors[:, 4:] * apply(boxes.size, boxes.rate * second)
    else:
        shift, size = gain * (second - first) / 2, gain * (first + second)
        if angles is not None:
            shift = shift * np.cos(angles) + shift[:, ::-1] * np.sin(angles) * np.array([-1, 1], np.float32)
    return np.hstack([point + shift - size / 2, point + shift + size / 2])


def decode_extras(extra: Extra, values: Array, priors: Array) -> Array:
    """[rows, count], or [rows, points, 3] for keypoints."""
    if extra.kind != "keypoints":
        return extra.scale * apply(extra.function, values) + extra.shift
    values = values.reshape(len(values), -1, extra.dimensions)
    offsets = values[..., :2] if extra.order == "xy" else values[..., 1::-1]
    points = priors[:, None, :2] + priors[:, None, 2:4] * (extra.scale * offsets + extra.shift)
    visibility = apply(extra.function, values[..., 2:]) if extra.dimensions == 3 else np.ones_like(values[..., :1])
    return np.concatenate([points, visibility], axis=2)


def decode_rows(head: Detector, outputs: Sequence[Array]) -> Rows:
    """Decode every anchor."""
    priors = np.concatenate([level.placed_priors() for level in head.levels])
    extras = head.extra.decode(_read(head, "extra", outputs), priors) if head.extra else None
    boxes = head.boxes.decode(_read(head, "box", outputs), priors, extras if head.task == "obb" else None)
    return Rows(boxes, _scores(head, outputs), extras)


def decode_detections(
    head: Detector,
    outputs: Sequence[Array],
    size: Size,
    *,
    score: float | None = None,
    iou: float | None = None,
    limit: int | None = None,
    every_class: bool = False,
) -> Detections:
    head = head.resized([output.shape for output in outputs], (size[0], size[1]))
    boxes, scores, extras = head.rows(outputs)
    passed = scores > (head.selection.score if score is None else score)
    if not every_class:
        passed &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    rows, classes = np.nonzero(passed)
    order = np.argsort(-scores[rows, classes], kind="stable")[:_MOST_CANDIDATES]
    limit = head.selection.limit if limit is None else limit
    if head.selection.suppress:
        angles = extras[rows[order], 0] if extras is not None and head.task == "obb" else None
        iou = head.selection.iou if iou is None else iou
        order = order[nms(boxes[rows[order]], classes[order], angles, iou, limit)]
    rows, classes = rows[order[:limit]], classes[order[:limit]]
    detections = Detections(boxes[rows], scores[rows, classes], classes)
    if extras is None:
        return detections
    if head.prototypes:
        grid = head.prototypes.grid
        maps = head.prototypes.view.read(outputs, grid[0] * grid[1]).reshape(*grid, -1)
        return replace(detections, masks=draw_masks(maps, extras[rows], detections.boxes, head.size))
    return (
        replace(detections, angles=extras[rows, 0])
        if head.task == "obb"
        else replace(detections, keypoints=extras[rows])
    )


def _read(head: Detector, part: Part, outputs: Sequence[Array]) -> Array:
    return np.concatenate([getattr(level, part).read(outputs, level.cells, level.anchors) for level in head.levels])


def _scores(head: Detector, outputs: Sequence[Array]) -> Array:
    rule = head.scores
    scores = apply(rule.classes, _read(head, "classes", outputs))
    if rule.background is not None:
        scores = np.delete(scores, rule.background, axis=1)
    if head.levels[0].label:
        return np.asarray(scores * (np.rint(_read(head, "label", outputs)) == np.arange(len(head.names))))
    if head.levels[0].objectness:
        objectness = apply(rule.objectness, _read(head, "objectness", outputs))
        scores = np.maximum(scores, 0) ** rule.class_power * np.maximum(objectness, 0) ** rule.objectness_power
    return scores


def draw_masks(prototypes: Array, coefficients: Array, boxes: Array, size: Size) -> Array:
    """[n, height, width]: where the weighted sum of prototypes, upsampled bilinearly, is positive inside each box."""
    down, across = (resize_matrix(prototypes.shape[axis], size[axis], "bilinear", "half_pixel") for axis in (0, 1))
    logits = np.tensordot(coefficients, prototypes, (1, 2))
    masks = np.zeros((len(boxes), *size), bool)
    bounds = np.ceil(np.clip(boxes - 0.5, 0, size[::-1] * 2)).astype(int)
    for mask, logit, (left, top, right, bottom) in zip(masks, logits, bounds, strict=True):
        mask[top:bottom, left:right] = down[top:bottom] @ logit @ across[left:right].T > 0
    return masks
