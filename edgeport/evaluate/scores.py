"""What scoring on labelled data returns. Every figure runs from 0 to 100."""

from dataclasses import asdict, dataclass, field
from typing import ClassVar, NamedTuple

from edgeport.findings import Finding
from edgeport.manifest import Json
from edgeport.text import count

_CHANCE_PRECISION = 5


@dataclass(frozen=True)
class ClassScore:
    name: str
    labels: int
    """How many objects, samples or pixels of the class the data has."""
    score: float


@dataclass(frozen=True, kw_only=True)
class Scores:
    TITLES: ClassVar = {
        "map": "box mAP50-95",
        "map50": "box mAP50",
        "mask_map": "mask mAP50-95",
        "mask_map50": "mask mAP50",
        "keypoint_map": "keypoint mAP50-95",
        "keypoint_map50": "keypoint mAP50",
        "centre_map": "centre mAP",
        "top1": "top-1",
        "top5": "top-5",
        "miou": "mean IoU",
        "pixel_accuracy": "pixel accuracy",
        "miou_against_float": "mean IoU with float",
        "pixel_accuracy_against_float": "pixels as in float",
        "oks": "mean OKS",
        "keypoints_against_float": "keypoints as in float",
    }
    CLASS_MEASURES: ClassVar = {
        "map": ("AP50-95", "Average precision (AP50-95) by class"),
        "centre_map": ("centre AP", "Average precision of centres by class"),
        "top1": ("right %", "Top-1 accuracy by class"),
        "miou": ("IoU", "IoU by class, whose labels are pixels"),
        "miou_against_float": ("IoU with float", "IoU with the float model by class"),
        "oks": ("OKS", "Object keypoint similarity (OKS) by keypoint"),
        "keypoints_against_float": ("as in float %", "Matches with the float model by keypoint"),
    }
    """By the main metric: what the scores of `classes` are, as a column's heading and as a table's."""

    samples: int
    metrics: dict[str, float]
    """By the keys of `TITLES`, with the main one first."""
    classes: list[ClassScore]
    """The classes that the data has labels for."""
    confusion: list[list[int]] | None = None
    """A confusion matrix: a row for each of `classes`, a column for each, and a last column for all others."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def headline(self) -> float:
        """The main metric's value."""
        return next(iter(self.metrics.values()))

    @property
    def class_measure(self) -> tuple[str, str]:
        return self.CLASS_MEASURES[next(iter(self.metrics))]

    @property
    def at_chance(self) -> bool:
        """Whether the model does no better than always giving the commonest class, or finds next to nothing."""
        labels = [row.labels for row in self.classes]
        if (right := self.metrics.get("top1", self.metrics.get("pixel_accuracy"))) is not None:
            return right <= 100 * max(labels) / sum(labels) < 100
        return self.metrics.get("map50", self.headline) < _CHANCE_PRECISION

    def to_json(self) -> Json:
        record: Json = {name: round(value, 3) for name, value in self.metrics.items()}
        record["samples"] = self.samples
        record["classes"] = [asdict(row) | {"score": round(row.score, 3)} for row in self.classes]
        if self.confusion is not None:
            record["confusion"] = self.confusion
        return record | {"findings": [finding.to_json() for finding in self.findings]}


class ClassRow(NamedTuple):
    name: str
    labels: int
    score: float
    float_score: float | None

    @property
    def difference(self) -> float | None:
        return None if self.float_score is None else self.score - self.float_score


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    """A model's scores, and its float source's on the same data if that was named."""

    float_scores: Scores | None = None

    def __str__(self) -> str:
        summary = f"{self.TITLES[next(iter(self.metrics))]} {self.headline:.2f}"
        if float_scores := self.float_scores:
            summary += f", {self.headline - float_scores.headline:+.2f} against float's {float_scores.headline:.2f}"
        labelled = not next(iter(self.metrics)).endswith("against_float")
        return f"{summary} ({count(self.samples, 'labelled sample' if labelled else 'sample')})"

    def table(self) -> list[ClassRow]:
        """Each class's score beside the float model's."""
        float_scores = {row.name: row.score for row in self.float_scores.classes} if self.float_scores else {}
        return [ClassRow(row.name, row.labels, row.score, float_scores.get(row.name)) for row in self.classes]

    def to_json(self) -> Json:
        record = super().to_json()
        if self.float_scores:
            record["float"] = self.float_scores.to_json()
            for entry, row in zip(record["classes"], self.table(), strict=True):
                if row.float_score is not None:
                    entry |= {"float": round(row.float_score, 3), "difference": round(row.score - row.float_score, 3)}
        return record
