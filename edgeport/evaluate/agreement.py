"""How well the int8 model agrees with the float one, with no labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, floor

from edgeport.evaluate.confidence import COUNTED_ITEMS, ENOUGH_SAMPLES, LIMITS, Figure, Measure
from edgeport.evaluate.outputs import OutputComparison
from edgeport.evaluate.over_time import ErrorOverTime, error_over_time
from edgeport.evaluate.tasks import task_of
from edgeport.graph import Array, Graph
from edgeport.graph.layout import picture_input
from edgeport.graph.states import state_pairs
from edgeport.heads import Classifier, Detector, Head
from edgeport.manifest import Json
from edgeport.progress import Progress, silent
from edgeport.runtime import Runner
from edgeport.samples import Sample
from edgeport.samples.lazy import spread
from edgeport.samples.sequences import Recording, within_steps
from edgeport.samples.streaming import real_outputs, recordings_of
from edgeport.text import count

_OUTPUTS_KEPT = 3
_BATCH = 16
_VALUES_COMPUTED = 2**29
"""Limits how many calibration samples a large model is run on again, but never below `_MIN_SAMPLES`."""
_MIN_SAMPLES = 48
_ENOUGH_TO_REFUSE = 40
_LEAST_STEPS, _MOST_STEPS = 3072, 8192
_STATE_STRIDE = 8
"""A stream's states are large and decide nothing, so their SNR is taken from one step in so many."""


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
    sequences: int = 0
    """For a streaming model: how many sequences `samples` are the steps of. Each model fed back its own state."""
    mean_iou: float = 0.0
    """The value for "miou", whose `agreed` and `total` count the pixels outside the commonest class."""
    over_time: ErrorOverTime | None = field(default=None, repr=False, compare=False)
    """For a streaming model: the error along those sequences, for the report to plot."""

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
        return self.mean_iou if self.measure == "miou" else 100 * self.agreed / self.total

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
        low, high = floor(round(self.interval[0], 6)), ceil(round(self.interval[1], 6))
        return f"{origin}; {low} to {high}{self.unit} at 95% confidence"

    def __str__(self) -> str:
        samples = "1 sample" if self.samples == 1 else f"{self.samples} samples"
        if self.sequences:
            samples = f"{count(self.samples, 'step')} of {count(self.sequences, 'sequence')}, state fed back"
        if self.value is None:
            return f"not measured: {self.lacking}" if self.lacking else "not measured"
        where = f" in `{self.output}`" if self.output and len(self.snr) > 1 else ""
        if self.measure == "snr":
            return f"{self.value:.1f} dB signal to noise{where} ({samples})"
        if self.measure == "miou":
            return f"{self.value:.1f}% mean IoU with the float model's class maps ({samples})"
        if self.measure in ("top1", "sequences"):
            answer = "class" if self.measure == "top1" else "sequence of classes"
            counts = f"{self.agreed} of {self.total}" + (f", in {samples}" if self.sequences else " samples")
            return f"{self.value:.1f}% get the same {answer}{where} ({counts})"
        counts = f"{self.agreed:,} of {self.total:,}, in {samples}"
        return f"{self.value:.1f}% of {COUNTED_ITEMS[self.measure]} match{where} ({counts})"

    def to_json(self) -> Json:
        record: Json = {"summary": str(self), "measured": self.measured, "collapsed": self.collapsed}
        if self.value is None:
            return record
        record |= {"measure": self.measure, "value": round(self.value, 2), "samples": self.samples}
        record |= {"interval": self.interval and [round(bound, 2) for bound in self.interval]}
        record |= {"calibration_samples": self.calibration_samples}
        record |= {"sequences": self.sequences} if self.sequences else {}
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

    This gives a figure however little the samples show. `judge_agreement` does not. If the samples are steps of
    sequences, each graph runs over those sequences and feeds back its own state.
    """
    recordings = recordings_of(samples)
    comparison = _Comparison(float_graph, int8_graph, head, streamed=bool(recordings))
    if recordings:
        comparison.add_sequences(recordings, progress)
    else:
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
    values = sum(tensor.size for tensor in float_graph.tensors() if not tensor.is_constant)
    comparison = _Comparison(float_graph, int8_graph, head, streamed=bool(recordings_of(calibrating)))
    if seen := recordings_of(calibrating):
        # Recordings differ from each other far more than steps do, so there is no stopping early.
        steps = min(max(_VALUES_COMPUTED // values, _LEAST_STEPS), _MOST_STEPS)
        unseen = within_steps(recordings_of(held_out), steps)
        unseen_steps = sum(len(recording.steps) for recording in unseen)
        seen = within_steps(seen, steps - unseen_steps) if unseen_steps < steps // 2 else []
        comparison.add_sequences([*unseen, *seen], progress)
        return comparison.judged(unseen_steps)
    comparison.add(held_out, progress)
    extra_samples = spread(calibrating, max(_VALUES_COMPUTED // values, _MIN_SAMPLES))
    # Batches are interleaved, since sorted samples are often grouped by class.
    batches = -(-len(extra_samples) // _BATCH)
    for start in range(batches):
        if comparison.decided:
            break
        # The report draws the first outputs beside the first held-out samples, or else the first of these.
        comparison.add(extra_samples[start::batches], progress, keep=not held_out and batches == 1)
    return comparison.judged(len(held_out))


class _Comparison:
    """Runs both graphs, and accumulates the comparison of their outputs."""

    def __init__(self, float_graph: Graph, int8_graph: Graph, head: Head | None, streamed: bool) -> None:
        producers = float_graph.producers()
        # Where a detector sees nothing, its boxes can be far outside the range that they are given.
        clipped = isinstance(head, Detector) or any(tensor.logit_range for tensor in float_graph.outputs)
        classifier = head if isinstance(head, Classifier) else None
        pairs = zip(float_graph.outputs, int8_graph.outputs, strict=True)
        self._all = [OutputComparison(*pair, producers, clipped, classifier, streamed) for pair in pairs]
        self._states = {output.name for _, output in state_pairs(float_graph)}
        # In a stream, whatever is wrong with a state shows in the results, and a state may drift without harm.
        results = [output for output in self._all if output.name not in self._states]
        self.outputs = results if streamed and results else self._all
        """Those that are judged."""
        self._groups = [[output] for output in self.outputs]
        picture, task = picture_input(float_graph), task_of(head) if head else None
        self._decoded = task.comparison((picture.height, picture.width)) if task and picture else None
        if task and self._decoded:
            groups = task.output_groups(len(self._all))
            self._groups = [[self._all[index] for index in group] for group in groups if group]
        self._float_graph, self._int8_graph = float_graph, int8_graph
        self._run_float, self._run_int8 = Runner(float_graph), Runner(int8_graph)
        self._kept: list[tuple[list[Array], list[Array]]] = []
        self._count = 0
        self._lengths: list[int] = []

    def add(self, samples: Sequence[Sample], progress: Progress, keep: bool = True) -> None:
        results = ((self._run_float.real(*sample), self._run_int8.real(*sample)) for sample in samples)
        self._compare(results, self._count + len(samples), progress, keep)

    def add_sequences(self, recordings: Sequence[Recording], progress: Progress) -> None:
        total = self._count + sum(len(recording.steps) for recording in recordings)
        for recording in recordings:
            expected = real_outputs(self._float_graph, self._run_float, recording)
            actual = real_outputs(self._int8_graph, self._run_int8, recording)
            self._compare(zip(expected, actual, strict=True), total, progress, keep=True)
            self._lengths.append(len(recording.steps))

    def _compare(
        self, results: Iterable[tuple[list[Array], list[Array]]], total: int, progress: Progress, keep: bool
    ) -> None:
        for expected, actual in results:
            for output, float_values, quantized_values in zip(self._all, expected, actual, strict=True):
                if self._count % _STATE_STRIDE == 0 or output in self.outputs:
                    output.add(float_values, quantized_values)
            if keep and len(self._kept) < _OUTPUTS_KEPT:
                self._kept.append((expected, actual))
            if self._decoded:
                self._decoded.add(expected, actual)
            self._count += 1
            progress("Comparing with float", self._count, total)

    @property
    def decided(self) -> bool:
        """Whether more samples are unlikely to change the verdict."""
        if self._count < ENOUGH_SAMPLES:
            return False
        if self._ruin():
            # An output that waits for a rare event is rightly constant until a sample holds one.
            waiting = not self._decoded and any(output.constant for output in self.outputs)
            return self._count >= _ENOUGH_TO_REFUSE and not waiting
        if self._decoded:
            return self._decoded.figure.decided
        return all(output.figure.decided and output.varied for output in self.outputs)

    def weakest(self) -> tuple[str, Figure]:
        """The figure to quote, and its output: a poor one if there is one, and a result rather than a state."""
        if self._decoded:
            return "", self._decoded.figure

        def rank(entry: tuple[str, Figure]) -> tuple[bool, bool, bool, float]:
            name, figure = entry
            return not figure.poor, name in self._states, bool(figure.lacking), figure.value / figure.limit

        return min(((output.name, output.figure) for output in self.outputs), key=rank)

    def result(self, output: str, figure: Figure, measured: bool) -> Agreement:
        snr = {each.name: each.snr.value for each in self._all}
        counts = self._count, figure.agreed, figure.total
        result = Agreement(figure.measure, *counts, snr, self._ruin(), measured, self._kept, output, figure.interval)
        over_time = error_over_time({each.name: each.energies for each in self.outputs}, output, self._lengths)
        result = replace(result, mean_iou=figure.value if figure.measure == "miou" else 0.0)
        return replace(result, sequences=len(self._lengths), over_time=over_time)

    def judged(self, held_out: int) -> Agreement:
        """The result, with no figure if the samples are too few. The first `held_out` were kept out of calibration."""
        output, figure = self.weakest()
        result = self.result(output, figure, measured=not figure.lacking)
        return replace(result, lacking=figure.lacking, calibration_samples=result.samples - held_out)

    def _ruin(self) -> str:
        if self._decoded and self._decoded.ruin:
            return self._decoded.ruin
        for output in self.outputs:
            if not output.finite:
                return output.ruin
        for outputs in self._groups:
            constant = [output for output in outputs if output.constant]
            if constant or all(output.ruin for output in outputs):
                return (constant or outputs)[0].ruin
        return ""
