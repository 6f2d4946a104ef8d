"""How well the int8 model agrees with the float one, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from edgeport.evaluate.outputs import OutputComparison
from edgeport.evaluate.tasks import ClassComparison, DetectionComparison
from edgeport.graph import Array, Graph
from edgeport.graph.layout import image_shape
from edgeport.heads import Classifier, Detector, Head
from edgeport.manifest import Json
from edgeport.progress import Progress, silent
from edgeport.runtime import Runner
from edgeport.samples import Sample

_ENOUGH_ANSWERS = 20
_POOR_PERCENT = 75
_POOR_DECIBELS = 12
_OUTPUTS_KEPT = 3


@dataclass(frozen=True)
class Agreement:
    measure: Literal["detections", "top1", "snr"]
    """Detections found again, samples given the same class, or the worst output's signal-to-noise ratio."""
    samples: int
    agreed: int
    total: int
    """The detections that either model makes, or the samples; 0 for "snr"."""
    snr: dict[str, float]
    """Each output's signal-to-noise ratio in dB, by name."""
    ruin: str
    """What shows that the model has collapsed, as a clause such as "its boxes no longer lie ..."; else empty."""
    measured: bool = True
    """False for generated samples: they show a collapse, but nothing of accuracy."""
    first_outputs: Sequence[tuple[list[Array], list[Array]]] = field(default=(), repr=False, compare=False)
    """The float and the int8 model's real outputs for the first few samples, for the report to draw."""

    @property
    def collapsed(self) -> bool:
        return bool(self.ruin)

    @property
    def value(self) -> float | None:
        """Percent, or dB for "snr"; None if it was not measured."""
        if not self.measured:
            return None
        return min(self.snr.values()) if self.measure == "snr" else 100 * self.agreed / self.total

    @property
    def poor(self) -> bool:
        """Whether the model works, but so much worse than in float that the user should hear of it."""
        if self.value is None or self.collapsed:
            return False
        if self.measure == "snr":
            return self.value < _POOR_DECIBELS
        return self.total >= _ENOUGH_ANSWERS and self.value < _POOR_PERCENT

    def __str__(self) -> str:
        samples = "1 sample" if self.samples == 1 else f"{self.samples} samples"
        if self.value is None:
            return "not measured"
        if self.measure == "detections":
            return f"{self.value:.1f}% of detections match ({self.agreed} of {self.total}, in {samples})"
        if self.measure == "top1":
            return f"{self.value:.1f}% get the same class ({self.agreed} of {samples})"
        worst = " on the worst output" if len(self.snr) > 1 else ""
        return f"{self.value:.1f} dB signal to noise{worst} ({samples})"

    def to_json(self) -> Json:
        record: Json = {"summary": str(self), "measured": self.measured, "collapsed": self.collapsed}
        if self.value is None:
            return record
        record |= {"measure": self.measure, "value": round(self.value, 2), "samples": self.samples}
        return record | {"snr_db": {name: round(decibels, 1) for name, decibels in self.snr.items()}}


def agreement(
    float_graph: Graph,
    int8_graph: Graph,
    head: Head | None,
    samples: Sequence[Sample],
    generated: bool = False,
    progress: Progress = silent,
) -> Agreement:
    """Run both graphs on the same real input values. `head` decodes the outputs of either."""
    producers = float_graph.producers()
    # Where a detector sees nothing, its boxes can be far outside the range that they are given.
    clipped = any(tensor.span for tensor in float_graph.outputs)
    pairs = zip(float_graph.outputs, int8_graph.outputs, strict=True)
    outputs = [OutputComparison(*pair, producers, clipped) for pair in pairs]
    task: DetectionComparison | ClassComparison | None = None
    if isinstance(head, Detector):
        shape = image_shape(float_graph.inputs[0].shape)
        task = DetectionComparison(head, shape[:2] if shape else head.size)
    elif isinstance(head, Classifier):
        task = ClassComparison(head)

    run_float, run_int8 = Runner(float_graph), Runner(int8_graph)
    kept = []
    for done, sample in enumerate(samples, 1):
        expected, got = run_float.real(*sample), run_int8.real(*sample)
        for output, wanted, given in zip(outputs, expected, got, strict=True):
            output.add(wanted, given)
        if done <= _OUTPUTS_KEPT:
            kept.append((expected, got))
        if task:
            task.add(expected, got)
        progress("Comparing with float", done, len(samples))

    groups = _unscored_parts(head) if isinstance(head, Detector) else [[index] for index in range(len(outputs))]
    ruined = [outputs[group[0]].name for group in groups if group and all(outputs[index].ruined for index in group)]
    ruin = (task.ruin if task else "") or (f"its output `{ruined[0]}` is mostly error" if ruined else "")
    snr = {output.name: output.decibels for output in outputs}
    if task and task.total:
        return Agreement(task.measure, len(samples), task.agreed, task.total, snr, ruin, not generated, kept)
    return Agreement("snr", len(samples), 0, 0, snr, ruin, not generated, kept)


def _unscored_parts(head: Detector) -> list[list[int]]:
    """The outputs for boxes, for extras, and for prototypes. One level alone may be noise where nothing is found.

    Scores are judged once they are decoded, so outputs that hold any are left out.
    """
    scores = {view.output for level in head.levels for view in (level.classes, level.objectness) if view}
    parts = (
        [level.box for level in head.levels],
        [level.extra for level in head.levels],
        [head.prototypes.view if head.prototypes else None],
    )
    return [sorted({view.output for view in views if view} - scores) for views in parts]
