"""One measure of quality, from 0 to 100, by which builds of different sizes and for different boards compare."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.tasks import task_of
from edgeport.evaluate.teacher import Predictions
from edgeport.heads import Classifier, Detector
from edgeport.manifest import Resize
from edgeport.model import Model
from edgeport.samples import calibration
from edgeport.samples.calibration import sample_files
from edgeport.samples.files import readable_pictures
from edgeport.samples.lazy import spread
from edgeport.samples.pictures import SUFFIXES
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.plan import Plan
from edgeport.search.sizes import input_spec, is_usable, source_size

_PICTURES = 64
_GROWTH, _LARGE = 5 / 3, 512
"""A detector with no side as long as `_LARGE` is also tried at this many times its size."""
_KEEPS_DETECTIONS, _FINDS_MORE = 0.8, 1.15
"""The recall of its own detections, and the growth in their number, at which a larger size suits a detector."""


class Quality:
    """The task's metric on `--data`. Without labels, the source is the teacher: its results stand for labels."""

    def __init__(self, evaluate: Evaluator) -> None:
        job, self._head = evaluate.job, evaluate.network.head
        self._source = Evaluator(
            evaluate.network, replace(job, layout="raw" if isinstance(self._head, Detector) else None)
        )
        self._labelled = job.options.data is not None
        self._teacher_size: tuple[int, int] | None = None
        self._teachers: dict[tuple[tuple[int, int] | None, Resize | None], Predictions] = {}
        self._scores: dict[tuple[Evaluator, Plan], float | None] = {}

    @property
    def measure(self) -> str:
        """What the figure is, as a phrase."""
        name = task_of(self._head).metric if self._head else "top-1"
        if self._labelled:
            return f"{name} on the labelled data"
        source = "the quantized source" if self._source.network.graph.is_quantized else "the float source"
        if not self._pictures:
            return f"agreement with {source}"
        size = self._teacher_size and " at {}x{}".format(*self._teacher_size)
        return f"{name} against {source}{size or ' at its own size'}"

    def __call__(self, evaluate: Evaluator, candidate: Candidate) -> float | None:
        """None where nothing can measure it, as with generated samples."""
        if (key := (evaluate, candidate.plan)) not in self._scores:
            self._scores[key] = self._score(evaluate, candidate)
        return self._scores[key]

    def is_useless(self, evaluate: Evaluator, candidate: Candidate) -> bool:
        """Whether the build's results have almost nothing in common with the source's. Labels do not show that."""
        if self._labelled or not self._pictures or (quality := self(evaluate, candidate)) is None:
            return False
        assert self._head is not None
        guessing = 100 / max(len(self._head.names), 2) if isinstance(self._head, Classifier) else 0
        return quality < max(task_of(self._head).useless, guessing)

    def grow_teacher(self) -> int:
        """Let the teacher label the pictures at a larger size, if that suits it. Returns the longest side to try.

        A detector is often exported smaller than it was trained. Labels will show that. Without them it shows when the
        float model, at a larger size, still finds what it found before and is sure of more.
        """
        height, width = source_size(self._source) or (0, 0)
        larger = (round(height * _GROWTH / 32) * 32, round(width * _GROWTH / 32) * 32)
        if isinstance(self._head, Detector) and max(height, width) < _LARGE and is_usable(self._source, larger):
            if self._labelled or not self._pictures:
                return max(larger if self._labelled else (height, width))
            own, grown = self._teacher(None), self._teacher(larger)
            if grown.recall(own) >= _KEEPS_DETECTIONS and grown.confident_count >= _FINDS_MORE * own.confident_count:
                self._teacher_size = larger
                return max(larger)
        return max(height, width)

    @cached_property
    def _pictures(self) -> list[Path]:
        """Some of the calibration pictures, for a model whose results can be compared across sizes."""
        network, job = self._source.network, self._source.job
        spec = input_spec(self._source)
        if not (self._head and task_of(self._head).compares_across_sizes and spec.takes_pictures):
            return []
        unscreened = replace(job.options, keep_samples=True)
        samples = calibration(
            job.options.calib, job.name, spec.graph, network.source_metadata, unscreened, network.family, 1
        )
        files = sample_files(samples.origin, spec) if samples.origin else []
        return list(
            readable_pictures(spread([file for file in files if file.suffix.lower() in SUFFIXES], _PICTURES))[0]
        )

    def _score(self, evaluate: Evaluator, candidate: Candidate) -> float | None:
        if scores := evaluate.scores(candidate.plan):
            return scores.headline
        if not (self._head and self._pictures):
            return self._agreement(evaluate, candidate)
        preprocessing = candidate.model.preprocessing
        teacher = self._teacher(self._teacher_size, preprocessing.resize if preprocessing else None)
        return task_of(self._head).similarity(self._predict(candidate.model), teacher)

    def _teacher(self, size: tuple[int, int] | None, resize: Resize | None = None) -> Predictions:
        """`resize` is the build's: where a board stretches pictures, other results than a letterbox's are no error."""
        model = self._source.lowered(Plan(input_size=size))
        if model.preprocessing:
            resize = resize or model.preprocessing.resize
            model = replace(model, preprocessing=replace(model.preprocessing, resize=resize))
        if (key := (size, resize)) not in self._teachers:
            self._teachers[key] = self._predict(model)
        return self._teachers[key]

    def _predict(self, model: Model) -> Predictions:
        return Predictions.of(Predictor.of(model.graph, model.head, model.preprocessing), self._pictures)

    def _agreement(self, evaluate: Evaluator, candidate: Candidate) -> float | None:
        """The share of decisions that match; or for a signal, 100 less the error in percent of the signal."""
        if candidate.model.graph.inputs[0].size != self._source.network.graph.inputs[0].size:
            return None
        if (accuracy := evaluate.accuracy(candidate.plan)) is None:
            # A quantized source keeps its arithmetic. Only a detector's decoding may round differently.
            return None if isinstance(self._head, Detector) else 100.0
        if (value := accuracy.agreement.value) is None:
            return None
        return max(100 * (1 - float(10 ** (-value / 20))), 0) if accuracy.agreement.measure == "snr" else value
