"""A segmenter's mean IoU: against labelled masks, or against the float model's class maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.evaluate.confidence import Figure, mean_iou
from edgeport.evaluate.pictures import class_map_in_picture
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import ClassScore, Scores
from edgeport.evaluate.task import Task
from edgeport.evaluate.teacher import Predictions
from edgeport.graph import Array
from edgeport.heads import Segmenter
from edgeport.heads.decode import NO_CLASS
from edgeport.progress import Progress
from edgeport.samples import from_pictures
from edgeport.samples.labels import match_classes
from edgeport.samples.labels.masks import IGNORED, find_masks, read_mask

_VALUES = 256
_OTHER_PROPORTIONS = 0.05


class Segmentation(Task[Segmenter]):
    metric, useless = "mean IoU", 20.0

    def score(self, model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
        masks, stored = find_masks(data, limit), np.zeros((_VALUES, _VALUES), np.int64)
        if not all(masks.files.values()):
            stem = next(iter(masks.files)).stem
            raise BadSamples(
                f"None of the pictures of {data} has a mask.",
                f"The mask of images/{stem}.jpg is masks/{stem}.png, with a class number for each pixel. Without "
                "masks, `edgeport eval --float SOURCE` scores against the float model.",
            )
        results = model.on_pictures(list(masks.files), progress)
        for file, (outputs, placement) in zip(filter(None, masks.files.values()), results, strict=True):
            labels = read_mask(file)
            (height, width), size = labels.shape, placement.size
            if abs(width * size[1] / (height * size[0]) - 1) > _OTHER_PROPORTIONS:
                raise BadSamples(
                    f"The mask {file} is {width}x{height}, and its picture {size[0]}x{size[1]}.",
                    "Give each mask its picture's size, as the picture is displayed.",
                )
            class_map = class_map_in_picture(self.head.class_map(outputs), placement.for_size((width, height)))
            stored += _confusion(labels, class_map)

        labels_of = {value: masks.mapping.get(value, value) for value in np.flatnonzero(stored.any(axis=1)).tolist()}
        if len(self.head.names) == 2 and not masks.mapping and set(labels_of) <= {0, IGNORED}:
            labels_of[IGNORED] = 1  # A binary mask that was saved as black and white.
        used = set(labels_of.values()) - {IGNORED}
        if not used:
            raise BadSamples(f"Every pixel in the masks of {data} is ignored.", "Check their values: 255 is no class.")
        classes, findings = match_classes(used, masks.names, "model", self.head.names, self.head.class_ids)
        confusion, names = np.zeros_like(stored), list(self.head.names)
        for value, label in labels_of.items():
            if label in classes:
                index = classes[label]
                confusion[index] += stored[value]
                names[index] = masks.names.get(label, names[index]) if names[index].isdecimal() else names[index]
        metrics, rows = _metrics(confusion, names)
        findings = [*masks.findings, *from_pictures([], model.input_spec).findings, *findings]
        return Scores(samples=len(masks.files), metrics=metrics, classes=rows, findings=findings)

    def score_against(
        self, model: Predictor, source: Predictor, data: Path, limit: int | None, progress: Progress
    ) -> Scores | None:
        masks = find_masks(data, limit)
        if any(masks.files.values()):
            return None
        own, teacher = (Predictions.of(each, list(masks.files), progress) for each in (model, source))
        metrics, rows = _metrics(_pooled_confusion(own, teacher), self.head.names)
        metrics = {f"{name}_against_float": value for name, value in metrics.items()}
        return Scores(samples=len(masks.files), metrics=metrics, classes=rows, findings=masks.findings)

    def similarity(self, own: Predictions, teacher: Predictions) -> float | None:
        return mean_iou([_overlaps(_pooled_confusion(own, teacher))]).value

    def comparison(self, size: tuple[int, int]) -> "ClassMapComparison":
        return ClassMapComparison(self.head)


class ClassMapComparison:
    ruin = ""
    """A collapse shows in the scores' own tensor."""

    def __init__(self, head: Segmenter) -> None:
        self._head = head
        self._overlaps: list[Array] = []

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        self._overlaps.append(_overlaps(_confusion(self._head.class_map(expected), self._head.class_map(actual))))

    @property
    def figure(self) -> Figure:
        return mean_iou(self._overlaps)


def _confusion(labels: Array, predicted: Array) -> Array:
    """Counts of pixels, by label and by predicted class."""
    pairs = labels.astype(np.int32) * _VALUES + predicted
    return np.bincount(pairs.ravel(), minlength=_VALUES**2).reshape(_VALUES, _VALUES)


def _pooled_confusion(own: Predictions, teacher: Predictions) -> Array:
    confusion = np.zeros((_VALUES, _VALUES), np.int64)
    for predicted, labels in zip(own.by_picture, teacher.by_picture, strict=True):
        assert predicted.class_map is not None
        assert labels.class_map is not None
        confusion += _confusion(labels.class_map, predicted.class_map)
    confusion[NO_CLASS] = 0
    return confusion


def _overlaps(confusion: Array) -> Array:
    """[2, classes]: each class's intersection and union."""
    both = np.diag(confusion)
    return np.stack([both, confusion.sum(axis=0) + confusion.sum(axis=1) - both])[:, :NO_CLASS]


def _metrics(confusion: Array, names: Sequence[str]) -> tuple[dict[str, float], list[ClassScore]]:
    """The mean is over the classes that the labels have."""
    (both, either), pixels = _overlaps(confusion).tolist(), confusion.sum(axis=1).tolist()
    rows = [ClassScore(name, pixels[at], 100 * both[at] / either[at]) for at, name in enumerate(names) if pixels[at]]
    return {"miou": float(np.mean([row.score for row in rows])), "pixel_accuracy": 100 * sum(both) / sum(pixels)}, rows
