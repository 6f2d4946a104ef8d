"""A single-person pose model's keypoints: OKS against labels, or the share that match the float model's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.evaluate.confidence import Figure, match_rate
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import ClassScore, Scores
from edgeport.evaluate.task import Task
from edgeport.evaluate.teacher import COMPARED_SIZE, Predictions
from edgeport.graph import Array
from edgeport.heads import HeatMapPose
from edgeport.heads.keypoints import COCO_KEYPOINTS, COCO_SIGMAS, coco_indices
from edgeport.progress import Progress
from edgeport.samples import from_pictures
from edgeport.samples.files import readable_pictures
from edgeport.samples.labels import Scene, Scenes, Thing, read_scenes
from edgeport.samples.labels.detection import has_label_files, listed_pictures
from edgeport.samples.lazy import spread

_NEAR = 0.05
"""Two keypoints match within this share of the longer side."""
_STILL_SEEN = 0.6
"""A keypoint whose confidence falls a little below the threshold still matches."""


class Pose(Task[HeatMapPose]):
    metric, useless = "keypoint accuracy", 20.0

    def score(self, model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
        """COCO's object keypoint similarity (OKS), with the labelled person who fits best: the model chooses one."""
        count, indices = self.head.heat.count, coco_indices(self.head.heat.count)
        labelled = self._labelled(data, limit)
        if labelled is None:
            raise BadSamples(
                f"{data} has no labelled keypoints like the model's {count}.",
                "Give YOLO pose labels or COCO's person_keypoints .json file. Without them, "
                "`edgeport eval --float SOURCE` scores against the float model.",
            )
        scenes = [(scene, people) for scene in labelled.scenes if (people := self._people(scene))]
        sigmas = np.take(COCO_SIGMAS, indices) if indices else np.full(count, 1 / count)
        results, best = model.on_pictures([scene.path for scene, _ in scenes], progress), []
        for (scene, persons), (outputs, placement) in zip(scenes, results, strict=True):
            found = placement.for_size(scene.size).to_picture(self.head.keypoints(outputs)[:, :2])
            similarities = np.array([_similarities(found, *person, sigmas) for person in persons])
            best.append(similarities[np.nanmean(similarities, axis=1).argmax()])
        table = 100 * np.array(best)
        rows = self._rows(np.nansum(table, axis=0), np.isfinite(table).sum(axis=0))
        findings = [*labelled.findings, *from_pictures([], model.input_spec).findings]
        metrics = {"oks": float(np.nanmean(table, axis=1).mean())}
        return Scores(samples=len(scenes), metrics=metrics, classes=rows, findings=findings)

    def score_against(
        self, model: Predictor, source: Predictor, data: Path, limit: int | None, progress: Progress
    ) -> Scores | None:
        if self._labelled(data, limit):
            return None
        pictures = list(readable_pictures(spread(listed_pictures(data)[0], limit))[0])
        same, counted = self._pooled_matches(*(Predictions.of(each, pictures, progress) for each in (model, source)))
        if not counted.any():
            raise BadSamples(f"Neither model finds a keypoint in the pictures of {data}.", "Give pictures of people.")
        metrics = {"keypoints_against_float": float(100 * same.sum() / counted.sum())}
        return Scores(samples=len(pictures), metrics=metrics, classes=self._rows(100 * same, counted))

    def similarity(self, own: Predictions, teacher: Predictions) -> float | None:
        same, counted = self._pooled_matches(own, teacher)
        return float(100 * same.sum() / counted.sum()) if counted.any() else None

    def comparison(self, size: tuple[int, int]) -> "KeypointComparison":
        return KeypointComparison(self.head)

    def output_groups(self, count: int) -> list[list[int]]:
        """Heat maps are flat where nobody is in sight, so they are judged with the other maps."""
        return [list(range(count))]

    def _labelled(self, data: Path, limit: int | None) -> Scenes | None:
        """None unless there are labels with the model's keypoints, or with COCO's if those include them."""
        count = self.head.heat.count
        counts = dict.fromkeys((count, len(COCO_KEYPOINTS) if coco_indices(count) else count))
        readings = (read_scenes(data, each, limit) for each in counts) if has_label_files(data) else ()
        return next((labelled for labelled in readings if any(map(self._people, labelled.scenes))), None)

    def _people(self, scene: Scene) -> list[tuple[Thing, Array]]:
        return [(thing, points) for thing in scene.things if (points := self._points(thing))[:, 2].any()]

    def _points(self, thing: Thing) -> Array:
        """[the model's keypoints, 3]. A visibility of 0 means not labelled."""
        points, count = np.reshape(thing.keypoints or (), (-1, 3)), self.head.heat.count
        if len(points) == len(COCO_KEYPOINTS) and (indices := coco_indices(count)):
            points = points[indices]
        return points if len(points) == count and not thing.ignored else np.zeros((count, 3))

    def _pooled_matches(self, own: Predictions, teacher: Predictions) -> Array:
        totals, nobody = np.zeros((2, self.head.heat.count), int), np.zeros((self.head.heat.count, 3))
        for pair in zip(teacher.by_picture, own.by_picture, strict=True):
            expected, actual = (
                each.keypoints[0] if each.keypoints is not None and len(each) else nobody for each in pair
            )
            totals += _matches(expected, actual, max(COMPARED_SIZE), self.head.visible)
        return totals

    def _rows(self, sums: Array, counts: Array) -> list[ClassScore]:
        names = [COCO_KEYPOINTS[index] for index in coco_indices(len(counts))] or list(map(str, range(len(counts))))
        rows = zip(names, sums.tolist(), counts.tolist(), strict=True)
        return [ClassScore(name, count, total / count) for name, total, count in rows if count]


class KeypointComparison:
    def __init__(self, head: HeatMapPose) -> None:
        self._head = head
        self._counts: list[tuple[int, int]] = []

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        head = self._head
        same, counted = _matches(head.keypoints(expected), head.keypoints(actual), max(head.size), head.visible)
        self._counts.append((int(same.sum()), int(counted.sum())))

    @property
    def figure(self) -> Figure:
        return match_rate("keypoints", self._counts)

    @property
    def ruin(self) -> str:
        figure = self.figure
        if not figure.lacking and figure.interval[1] < Pose.useless:
            return f"only {figure.agreed} of {figure.total} keypoints lie where the float model's do"
        return ""


def _matches(expected: Array, actual: Array, side: int, visible: float) -> Array:
    """[2, points]: whether each keypoint matches, and whether it counts: either model sees both it and a person.

    With nobody in sight, the least change moves the centre, and all the keypoints with it.
    """
    somebody = max(expected[:, 2].mean(), actual[:, 2].mean()) > visible
    counted = somebody & (np.maximum(expected[:, 2], actual[:, 2]) > visible)
    near = np.linalg.norm(expected[:, :2] - actual[:, :2], axis=1) <= _NEAR * side
    return np.stack([counted & near & (np.minimum(expected[:, 2], actual[:, 2]) > _STILL_SEEN * visible), counted])


def _similarities(found: Array, person: Thing, points: Array, sigmas: Array) -> Array:
    """Each keypoint's term of the OKS; NaN where it is not labelled."""
    left, top, right, bottom = person.box
    area = max(person.area or (right - left) * (bottom - top), 1.0)
    squares = ((found - points[:, :2]) ** 2).sum(axis=1)
    return np.where(points[:, 2] > 0, np.exp(-squares / (2 * area * (2 * sigmas) ** 2)), np.nan)
