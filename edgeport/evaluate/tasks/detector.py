"""A detector's results: its mAP is in `evaluate/detection.py`, and its agreement with float here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeport.evaluate.confidence import Figure, match_rate
from edgeport.evaluate.detection import score_detector
from edgeport.evaluate.outputs import Signal
from edgeport.evaluate.pictures import without_masks
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import Scores
from edgeport.evaluate.task import Task
from edgeport.evaluate.teacher import Predictions
from edgeport.graph import Array
from edgeport.heads import Detector
from edgeport.heads.nms import box_iou
from edgeport.progress import Progress

_MATCH_IOU = 0.5
_BEST_ANCHORS = 10


class Detection(Task[Detector]):
    metric, useless = "mAP", 5.0

    def score(self, model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
        return score_detector(model, self.head, data, limit, progress)

    def similarity(self, own: Predictions, teacher: Predictions) -> float | None:
        return own.average_precision(teacher)

    @property
    def compares_across_sizes(self) -> bool:
        return not self.head.centres_only  # Boxes of one cell do not overlap from one size to another.

    def comparison(self, size: tuple[int, int]) -> "DetectionComparison":
        return DetectionComparison(self.head, size)

    def output_groups(self, count: int) -> list[list[int]]:
        """The outputs for boxes, for extras and for prototypes. One level alone may be noise where it detects nothing.

        Outputs with scores are judged after decoding instead.
        """
        levels, prototypes = self.head.levels, self.head.prototypes
        parts = (
            [level.box for level in levels],
            [level.extra for level in levels],
            [prototypes.view] if prototypes else [],
        )
        return [sorted({view.output for view in views if view} - self.head.score_outputs) for views in parts]


class DetectionComparison:
    """Matches each model's detections with the other's. A score that barely crosses the threshold still matches."""

    def __init__(self, head: Detector, size: tuple[int, int]) -> None:
        self._head, self._size = without_masks(head), size
        self._counts: list[tuple[int, int]] = []
        self._scores = Signal(probabilities=True)
        self._ious: list[float] = []

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        head = self._head.resized([output.shape for output in expected], self._size)
        threshold = max(head.selection.score, 0.25)
        reference, candidate = (
            head.decode(outputs, self._size, score=threshold * 0.6) for outputs in (expected, actual)
        )
        overlaps = box_iou(reference.boxes[:, None], candidate.boxes)
        # A centre that moves to a neighbouring cell is the same detection.
        near = overlaps > 0 if head.centres_only else overlaps >= _MATCH_IOU
        same = near & (reference.classes[:, None] == candidate.classes)
        recalled = same.any(axis=1)[reference.scores > threshold]
        spurious = (candidate.scores > threshold) & ~same.any(axis=0)
        self._counts.append((int(recalled.sum()), len(recalled) + int(spurious.sum())))

        # Anchor by anchor, there is something to compare even where nothing is detected.
        float_rows, quantized_rows = head.rows(expected), head.rows(actual)
        self._scores.add(float_rows.scores, quantized_rows.scores)
        best = np.argsort(-float_rows.scores.max(axis=1), kind="stable")[:_BEST_ANCHORS]
        best = best[(float_rows.boxes[best, 2:] - float_rows.boxes[best, :2]).min(axis=1) >= 2]
        self._ious += box_iou(float_rows.boxes[best], quantized_rows.boxes[best]).tolist()

    @property
    def figure(self) -> Figure:
        return match_rate("detections", self._counts)

    @property
    def ruin(self) -> str:
        if self._scores.collapsed:
            return "its scores no longer follow the float model's"
        if self._ious and np.median(self._ious) < _MATCH_IOU:
            return "its boxes no longer lie where the float model's do"
        return ""
