"""Score a model without labels: the float source, at the size it was trained for, labels the pictures itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeport.evaluate.pictures import to_picture, without_masks
from edgeport.evaluate.predictor import Predictor
from edgeport.graph import Array
from edgeport.heads import Detections, Detector
from edgeport.heads.nms import box_iou
from edgeport.progress import Progress, silent

COMPARED_SIZE = (256, 256)
_LABEL_SCORE = 0.3
"""The teacher's detections above this are the labels."""
_LOWEST_SCORE, _MOST_DETECTIONS = 0.02, 100
_CONFIDENT = 0.5
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Predictions:
    """A model's decoded results, each in its picture scaled to `COMPARED_SIZE`."""

    by_picture: list[Detections]

    @classmethod
    def of(cls, model: Predictor, pictures: Sequence[Path], progress: Progress = silent) -> "Predictions":
        assert model.head is not None
        head = without_masks(model.head) if isinstance(model.head, Detector) else model.head
        score, limit = (None, 1) if head.task == "classify" else (_LOWEST_SCORE, _MOST_DETECTIONS)
        return cls(
            [
                to_picture(
                    head.decode(outputs, model.size, score=score, limit=limit), placement.for_size(COMPARED_SIZE)
                )
                for outputs, placement in model.on_pictures(pictures, progress)
            ]
        )

    @property
    def confident_count(self) -> int:
        return sum(int((detections.scores > _CONFIDENT).sum()) for detections in self.by_picture)

    def same_class(self, teacher: "Predictions") -> float:
        """The percentage of pictures to which a classifier gives the teacher's class."""
        pairs = zip(self.by_picture, teacher.by_picture, strict=True)
        return 100 * float(np.mean([own.classes[0] == label.classes[0] for own, label in pairs]))

    def average_precision(self, teacher: "Predictions") -> float | None:
        """AP50-95 in percent, with the classes pooled as the pictures are few. None if the teacher sees nothing."""
        label_count = sum(int((labels.scores > _LABEL_SCORE).sum()) for labels in teacher.by_picture)
        if not label_count:
            return None
        hits = np.hstack([_hits(*pair) for pair in zip(self.by_picture, teacher.by_picture, strict=True)])
        hits = hits[:, np.argsort(-np.concatenate([own.scores for own in self.by_picture]), kind="stable")]
        precision = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        return 100 * float((envelope * hits).sum(axis=1).mean()) / label_count

    def recall(self, teacher: "Predictions") -> float:
        """The share of the teacher's confident detections that this model finds too."""
        pairs = zip(self.by_picture, teacher.by_picture, strict=True)
        return sum(int(_hits(own, labels, _CONFIDENT)[0].sum()) for own, labels in pairs) / max(
            teacher.confident_count, 1
        )


def _hits(own: Detections, labels: Detections, label_score: float = _LABEL_SCORE) -> Array:
    """[IoU thresholds, detections]: whether each detection, best first, matches a label that is still free."""
    hits = np.zeros((len(_IOU_THRESHOLDS), len(own)), bool)
    free = np.tile(labels.scores > label_score, (len(_IOU_THRESHOLDS), 1))
    for index in range(len(own) if len(labels) else 0):
        overlaps = free * (box_iou(own.boxes[index], labels.boxes) * (labels.classes == own.classes[index]))
        hits[:, index] = overlaps.max(axis=1) >= _IOU_THRESHOLDS
        free[hits[:, index], overlaps.argmax(axis=1)[hits[:, index]]] = False
    return hits
