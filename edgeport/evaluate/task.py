"""The base of `evaluate/tasks/`: how to score one kind of result, and how to compare two models' results."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, Protocol, TypeVar

from edgeport.evaluate.confidence import Figure
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import Scores
from edgeport.evaluate.teacher import Predictions
from edgeport.graph import Array
from edgeport.heads import Head
from edgeport.progress import Progress

H = TypeVar("H", bound=Head)


class DecodedComparison(Protocol):
    """Compares a float and a quantized model's decoded results, sample by sample."""

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None: ...

    @property
    def figure(self) -> Figure: ...

    @property
    def ruin(self) -> str:
        """What shows that the results have collapsed, as a clause; else empty."""


@dataclass(frozen=True)
class Task(ABC, Generic[H]):
    metric: ClassVar[str]
    """The name of the main score."""
    useless: ClassVar[float]
    """A model whose `similarity` to its source is below this has almost nothing in common with it."""

    head: H

    @abstractmethod
    def score(self, model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
        """On labelled data."""

    def score_against(
        self, model: Predictor, source: Predictor, data: Path, limit: int | None, progress: Progress
    ) -> Scores | None:
        """With the float source's results as the labels, if `data` has none. Otherwise, or if the task cannot, None."""
        return None

    @abstractmethod
    def similarity(self, own: Predictions, teacher: Predictions) -> float | None:
        """`metric`, from 0 to 100, with the teacher's results as the labels. None if the teacher finds nothing."""

    @property
    def compares_across_sizes(self) -> bool:
        """Whether `similarity` holds between models with different input sizes."""
        return True

    def comparison(self, size: tuple[int, int]) -> DecodedComparison | None:
        """For the agreement figure; None to take it from the output tensors."""
        return None

    def output_groups(self, count: int) -> list[list[int]]:
        """The outputs that are checked for a collapse, by index. A group has collapsed only if all of it has."""
        return [[index] for index in range(count)]
