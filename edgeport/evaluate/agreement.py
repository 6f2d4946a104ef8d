"""How well the int8 model agrees with the float one, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from edgeport.evaluate.confidence import COUNTED_ITEMS, ENOUGH_SAMPLES, LIMITS, Figure, Measure
from edgeport.evaluate.outputs import DetectionComparison, OutputComparison
from edgeport.graph import Array, Graph
from edgeport.graph.layout import image_shape
from edgeport.graph.states import state_pairs
from edgeport.heads import Classifier, Detector, Head
from edgeport.manifest import Json
from edgeport.progress import Progress, silent
from edgeport.runtime import Runner
from edgeport.samples import Sample
from edgeport.samples.lazy import spread

_OUTPUTS_KEPT = 3
_BATCH = 16
_VALUES_COMPUTED = 2**29
"""Limits how many calibration samples a large model is run on again, but never below `_MIN_SAMPLES`."""
_MIN_SAMPLES = 48
_ENOUGH_TO_REFUSE = 40


@dataclass(frozen=True)
class Agreement:
    measure: Measure
    """What `value` is, for the output that agrees least. docs/accuracy.md describes each."""
    samples: int
    agreed: int
    total: int
    """How many decisions were compared, such as the detections of either model; 0 for "snr"."""
    snr: dict[str, float]
    """Each output's signal-to-noise ratio in dB, by name."""
    ruin: str
    """What shows that the model has collapsed, as a clause such as "its boxes no longer lie ..."; else empty."""
    measured: bool = True
    """False for generated samples, which show a collapse but nothing of accuracy, and for too few."""
    first_outputs: Sequence[tuple[list[Array], list[Array]]] = field(default=(), repr=False, compare=False)
    """The float and the int8 model's real outputs for the first few samples, for the report to draw."""
    output: str = ""
    """The output that `value` is about; empty where it is about all, as a detector's is."""
    interval: tuple[float, float] | None = None
    """The 95% confidence interval of `value`."""
    lacking: str = ""
    """Why real samples were not enough to measure it."""
    calibration_samples: int = 0
    """How many of `samples` calibration had seen."""

    @property
    def collapsed(self) -> bool:
        return bool(self.ruin)

    @property
    def value(self) -> float | None:
        """Percent, or dB for "snr"; None if it was not measured."""
        if not self.measured:
            return None
        if self.measure == "snr":
            return self.snr.get(self.output, min(self.snr.values()))
        return 100 * self.agreed / self.total

    @property
    def poor(self) -> bool:
        """Whether the model works, but so much worse than in float that the user should hear of it."""
        if self.value is None or self.collapsed:
            return False
        return self.value < LIMITS[self.measure]

    @property
    def unit(self) -> str:
        return " dB" if self.measure == "snr" else "%"

    @property
    def certainty(self) -> str:
        """The confidence interval and the number of held-out samples, as text; empty if there is no figure."""
        if self.value is None or self.interval is None:
            return ""
        held_out = self.samples - self.calibration_samples
        origin = "held out" if held_out == self.samples else f"{held_out} held out" if held_out else "not held out"
        return f"{origin}; {self.interval[0]:.0f} to {self.interval[1]:.0f}{self.unit} at 95% confidence"

    def __str__(self) -> str:
        samples = "1 sample" if self.samples == 1 else f"{self.samples} samples"
        if self.value is None:
            return f"not measured: {self.lacking}" if self.lacking else "not measured"
        where = f" in `{self.output}`" if self.output and len(self.snr) > 1 else ""
        if self.measure == "snr":
            return f"{self.value:.1f} dB signal to noise{where} ({samples})"
        if self.measure in ("top1", "sequences"):
            answer = "class" if self.measure == "top1" else "sequence of classes"
            return f"{self.value:.1f}% get the same {answer}{where} ({self.agreed} of {self.total} samples)"
        counts = f"{self.agreed:,} of {self.total:,}, in {samples}"
        return f"{self.value:.1f}% of {COUNTED_ITEMS[self.measure]} match{where} ({counts})"

    def to_json(self) -> Json:
        record: Json = {"summary": str(self), "measured": self.measured, "collapsed": self.collapsed}
        if self.value is None:
            return record
        record |= {"measure": self.measure, "value": round(self.value, 2), "samples": self.samples}
        record |= {"interval": self.interval and [round(bound, 2) for bound in self.interval]}
        record |= {"calibration_samples": self.calibration_samples}
        return record | {"snr_db": {name: round(decibels, 1) for name, decibels in self.snr.items()}}


def agreement(
    float_graph: Graph,
    int8_graph: Graph,
    head: Head | None,
    samples: Sequence[Sample],
    generated: bool = False,
    progress: Progress = silent,
) -> Agreement:
    """Run both graphs on the same real input values. `head` decodes the outputs of either.

    This gives a figure however little the samples show. `judge_agreement` does not.
    """
    comparison = _Comparison(float_graph, int8_graph, head)
    comparison.add(samples, progress)
    output, figure = comparison.weakest()
    if figure.measure != "snr" and not figure.total:
        output, figure = min(((each.name, each.snr) for each in comparison.outputs), key=lambda pair: pair[1].value)
        return comparison.result(output, figure, measured=False)
    return comparison.result(output, figure, measured=not generated)


def judge_agreement(
    float_graph: Graph,
    int8_graph: Graph,
    head: Head | None,
    held_out: Sequence[Sample],
    calibrating: Sequence[Sample],
    progress: Progress = silent,
) -> Agreement:
    """Compare on the held-out samples, and then on as many calibration samples as it takes to decide."""
    comparison = _Comparison(float_graph, int8_graph, head)
    comparison.add(held_out, progress)
    values = sum(tensor.size for tensor in float_graph.tensors() if not tensor.is_constant)
    extra_samples = spread(calibrating, max(_VALUES_COMPUTED // values, _MIN_SAMPLES))
    # Batches are interleaved, since sorted samples are often grouped by class.
    batches = -(-len(extra_samples) // _BATCH)
    for start in range(batches):
        if comparison.decided:
            break
        # The report draws the first outputs beside the first held-out samples, or else the first of these.
        comparison.add(extra_samples[start::batches], progress, keep=not held_out and batches == 1)
    output, figure = comparison.weakest()
    result = comparison.result(output, figure, measured=not figure.lacking)
    return replace(result, lacking=figure.lacking, calibration_samples=result.samples - len(held_out))


class _Comparison:
    """Runs both graphs, and accumulates the comparison of their outputs."""

    def __init__(self, float_graph: Graph, int8_graph: Graph, head: Head | None) -> None:
        producers = float_graph.producers()
        # Where a detector sees nothing, its boxes can be far outside the range that they are given.
        clipped = any(tensor.logit_range for tensor in float_graph.outputs)
        classifier = head if isinstance(head, Classifier) else None
        pairs = zip(float_graph.outputs, int8_graph.outputs, strict=True)
        self.outputs = [OutputComparison(*pair, producers, clipped, classifier) for pair in pairs]
        self._states = {output.name for _, output in state_pairs(float_graph)}
        self._groups = [[index] for index in range(len(self.outputs))]
        self._detections = None
        if isinstance(head, Detector):
            shape = image_shape(float_graph.inputs[0].shape)
            self._detections = DetectionComparison(head, shape[:2] if shape else head.size)
            self._groups = [group for group in _unscored_parts(head) if group]
        self._run_float, self._run_int8 = Runner(float_graph), Runner(int8_graph)
        self._kept: list[tuple[list[Array], list[Array]]] = []
        self._count = 0

    def add(self, samples: Sequence[Sample], progress: Progress, keep: bool = True) -> None:
        total = self._count + len(samples)
        for sample in samples:
            expected, actual = self._run_float.real(*sample), self._run_int8.real(*sample)
            for output, float_values, quantized_values in zip(self.outputs, expected, actual, strict=True):
                output.add(float_values, quantized_values)
            if keep and len(self._kept) < _OUTPUTS_KEPT:
                self._kept.append((expected, actual))
            if self._detections:
                self._detections.add(expected, actual)
            self._count += 1
            progress("Comparing with float", self._count, total)

    @property
    def decided(self) -> bool:
        """Whether more samples are unlikely to change the verdict."""
        if self._count < ENOUGH_SAMPLES:
            return False
        if self._ruin():
            # An output that waits for a rare event is rightly constant until a sample holds one.
            waiting = not self._detections and any(output.constant for output in self.outputs)
            return self._count >= _ENOUGH_TO_REFUSE and not waiting
        if self._detections:
            return self._detections.figure.decided
        return all(output.figure.decided and output.varied for output in self.outputs)

    def weakest(self) -> tuple[str, Figure]:
        """The figure to quote, and its output: a poor one if there is one, and a result rather than a state."""
        if self._detections:
            return "", self._detections.figure

        def rank(entry: tuple[str, Figure]) -> tuple[bool, bool, bool, float]:
            name, figure = entry
            return not figure.poor, name in self._states, bool(figure.lacking), figure.value / figure.limit

        return min(((output.name, output.figure) for output in self.outputs), key=rank)

    def result(self, output: str, figure: Figure, measured: bool) -> Agreement:
        snr = {each.name: each.snr.value for each in self.outputs}
        counts = self._count, figure.agreed, figure.total
        return Agreement(figure.measure, *counts, snr, self._ruin(), measured, self._kept, output, figure.interval)

    def _ruin(self) -> str:
        if self._detections and self._detections.ruin:
            return self._detections.ruin
        for output in self.outputs:
            if not output.finite:
                return output.ruin
        for group in self._groups:
            outputs = [self.outputs[index] for index in group]
            constant = [output for output in outputs if output.constant]
            if constant or all(output.ruin for output in outputs):
                return (constant or outputs)[0].ruin
        return ""


def _unscored_parts(head: Detector) -> list[list[int]]:
    """The indices of the outputs for boxes, for extras and for prototypes, in groups that collapse only together.

    One level alone may be noise where nothing is detected. Outputs with scores are judged after decoding instead.
    """
    scores = {view.output for level in head.levels for view in (level.classes, level.objectness) if view}
    parts = (
        [level.box for level in head.levels],
        [level.extra for level in head.levels],
        [head.prototypes.view if head.prototypes else None],
    )
    return [sorted({view.output for view in views if view} - scores) for views in parts]
