"""Compare a float model's detections with an integer model's."""

from collections.abc import Sequence

import numpy as np

from edgeport.evaluate.evidence import Figure, share
from edgeport.evaluate.placing import without_masks
from edgeport.evaluate.signals import Signal
from edgeport.graph import Array
from edgeport.heads import Detector

_SAME_OBJECT = 0.5
_BEST_ANCHORS = 10


class DetectionComparison:
    """Each model's detections are looked for in the other's. A score that only slips past the threshold is no miss."""

    def __init__(self, head: Detector, size: tuple[int, int]) -> None:
        self._head, self._size = without_masks(head), size
        self._counts: list[tuple[int, int]] = []
        self._scores = Signal(probabilities=True)
        self._overlaps: list[float] = []

    def add(self, expected: Sequence[Array], got: Sequence[Array]) -> None:
        head = self._head.resized([output.shape for output in expected], self._size)
        threshold = max(head.selection.score, 0.25)
        ours, theirs = (head.decode(outputs, self._size, score=threshold * 0.6) for outputs in (expected, got))
        same = (_overlap(ours.boxes[:, None], theirs.boxes) >= _SAME_OBJECT) & (ours.classes[:, None] == theirs.classes)
        found = same.any(axis=1)[ours.scores > threshold]
        invented = (theirs.scores > threshold) & ~same.any(axis=0)
        self._counts.append((int(found.sum()), len(found) + int(invented.sum())))

        # Anchor by anchor, there is something to compare even where nothing is detected.
        wanted, given = head.rows(expected), head.rows(got)
        self._scores.add(wanted.scores, given.scores)
        best = np.argsort(-wanted.scores.max(axis=1), kind="stable")[:_BEST_ANCHORS]
        best = best[(wanted.boxes[best, 2:] - wanted.boxes[best, :2]).min(axis=1) >= 2]
        self._overlaps += _overlap(wanted.boxes[best], given.boxes[best]).tolist()

    @property
    def figure(self) -> Figure:
        return share("detections", self._counts)

    @property
    def ruin(self) -> str:
        if self._scores.ruined:
            return "its scores no longer follow the float model's"
        if self._overlaps and np.median(self._overlaps) < _SAME_OBJECT:
            return "its boxes no longer lie where the float model's do"
        return ""


def _overlap(first: Array, second: Array) -> Array:
    """Intersection over union of boxes along the last axis."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (first, second))
    return np.asarray(shared / np.maximum(areas - shared, 1e-9))
