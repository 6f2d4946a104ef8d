"""Score a model on labelled data, with its head's task."""

from collections.abc import Iterator
from pathlib import Path

from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import Evaluation, Scores
from edgeport.evaluate.tasks import task_of
from edgeport.evaluate.tasks.classifier import score_classes
from edgeport.findings import Observation, rule
from edgeport.graph import Graph
from edgeport.graph.layout import image_shape
from edgeport.heads import Head
from edgeport.manifest import Preprocessing
from edgeport.progress import Progress, silent
from edgeport.runtime import Kernels

_ENOUGH_SAMPLES = 20


@rule("warning")
def no_better_than_chance(scores: Scores, channels: int = 3) -> Iterator[Observation]:
    """The model scores about what guessing would.

    A trained model seldom does that by itself. Usually it is fed values in a scale or channel order that it was not
    trained on, or its classes are in another order than the labels'. `--float` scores the source beside a converted
    model: if that does as badly, quantization is not the cause.
    """
    options_to_check = {3: "--mean, --std and --bgr", 1: "--mean and --std"}.get(channels, "scaling of its input")
    if scores.at_chance and scores.samples >= _ENOUGH_SAMPLES:
        yield Observation(
            "The score is hardly better than guessing.",
            f"Check the source model's {options_to_check}, and the order of its classes (--names FILE).",
        )


def picture_channels(graph: Graph, takes_pictures: bool) -> int:
    """3 for colour, 1 for grey, and 0 for a model of sound or other data."""
    shape = image_shape(graph.inputs[0].shape) if takes_pictures else None
    return shape.channels if shape else 0


def score_graph(
    graph: Graph,
    head: Head | None,
    preprocessing: Preprocessing | None,
    data: Path | str,
    *,
    limit: int | None = None,
    kernels: Kernels = "fast",
    progress: Progress = silent,
) -> Scores:
    """Score a float, integer or compiled graph in memory. `preprocessing` says whether the graph has it built in."""
    return score_model(Predictor.of(graph, head, preprocessing, kernels), Path(data), limit, progress)


def score_model(model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
    """A model without a head is taken for a classifier."""
    score = task_of(model.head).score if model.head else score_classes
    return score(model, data, limit, progress)


def evaluation(
    model: Predictor, source: Predictor | None, data: Path, limit: int | None, progress: Progress
) -> Evaluation:
    """The model's scores beside its float source's or, for pictures without labels, against that source's results."""
    if model.head and source and source.head and _same_results(model.head, source.head):
        against_float = task_of(model.head).score_against(model, source, data, limit, progress)
        if against_float:
            return Evaluation(**vars(against_float))
    scores = score_model(model, data, limit, progress)
    scores.findings.extend(
        no_better_than_chance(scores, picture_channels(model.graph, model.input_spec.takes_pictures))
    )
    if source is None:
        return Evaluation(**vars(scores))
    float_scores = score_model(source, data, limit, lambda _, *steps: progress("Scoring the float model", *steps))
    return Evaluation(**vars(scores), float_scores=float_scores)


def _same_results(head: Head, other: Head) -> bool:
    return (head.kind, head.class_ids) == (other.kind, other.class_ids)
