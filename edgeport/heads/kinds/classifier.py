"""One vector of class scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeport.graph import Array
from edgeport.heads.decode import Detections, apply
from edgeport.heads.record import HEAD_TYPES, Function, Head, Size, Task


@dataclass(frozen=True, kw_only=True)
class Classifier(Head):
    kind = "classifier"

    family: str = "classifier"
    function: Function = "none"
    """What turns the output into probabilities."""
    guessed: bool = field(default=False, compare=False)
    """Whether only the model's shape suggests that its output is logits. It is not stored."""

    @property
    def task(self) -> Task:
        return "classify"

    @property
    def score_outputs(self) -> set[int]:
        return {0}

    def decode(
        self,
        outputs: Sequence[Array],
        size: Size,
        *,
        score: float | None = None,
        iou: float | None = None,
        limit: int | None = None,
        every_class: bool = False,
    ) -> Detections:
        """The best classes, five unless `limit` says otherwise, each with the whole input as its box."""
        scores = apply(self.function, np.ravel(outputs[0]).astype(np.float32))
        best = np.argsort(-scores, kind="stable")[: 5 if limit is None else limit]
        if score is not None:
            best = best[scores[best] > score]
        return Detections(np.tile(np.array([0, 0, size[1], size[0]], np.float32), (len(best), 1)), scores[best], best)


HEAD_TYPES["classify"] = Classifier
