"""What scoring on labelled data returns. Every figure runs from 0 to 100."""

from dataclasses import asdict, dataclass, field
from typing import ClassVar, NamedTuple

from edgeport.findings import Finding
from edgeport.manifest import Json
from edgeport.text import count


@dataclass(frozen=True)
class ClassScore:
    name: str
    labels: int
    """How many objects or samples of the class the data has."""
    score: float
    """Average precision (over IoU 0.5 to 0.95 for boxes), or the share of the class's samples that were recognised."""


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
    }

    samples: int
    metrics: dict[str, float]
    """`map` and `map50`, perhaps also after `mask_` or `keypoint_`; `centre_map`; or `top1`, and perhaps `top5`."""
    classes: list[ClassScore]
    """The classes that the data has labels for."""
    confusion: list[list[int]] | None = None
    """A confusion matrix: a row for each of `classes`, a column for each, and a last column for all others."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def headline(self) -> float:
        """mAP50-95 of the boxes, mAP of the centres, or top-1."""
        return next(iter(self.metrics.values()))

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
        return f"{summary} ({count(self.samples, 'labelled sample')})"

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
