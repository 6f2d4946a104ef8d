"""Score a model on labelled data."""

from collections.abc import Iterator
from pathlib import Path

from edgeport.errors import UsageError
from edgeport.evaluate.classification import score_classifier
from edgeport.evaluate.detection import score_detector
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import Scores
from edgeport.findings import Observation, rule
from edgeport.graph import Graph
from edgeport.graph.layout import image_shape
from edgeport.heads import Detector, Head
from edgeport.manifest import Preprocessing
from edgeport.progress import Progress, silent
from edgeport.runtime import Kernels

_MOST_CLASSES = 2**16
_ENOUGH_SAMPLES = 20


@rule("warning")
def no_better_than_chance(scores: Scores, channels: int = 3) -> Iterator[Observation]:
    """The model scores about what guessing would.

    A trained model seldom does that by itself. Usually it is fed values in a scale or channel order that it was not
    trained on, or its classes are in another order than the labels'. `--float` scores the source beside a converted
    model: if that does as badly, quantization is not the cause.
    """
    commonest = 100 * max(row.labels for row in scores.classes) / scores.samples
    chance = scores.metrics["map50"] < 5 if "map50" in scores.metrics else scores.headline <= commonest < 100
    feeding = {3: "--mean, --std and --bgr", 1: "--mean and --std"}.get(channels, "scaling of its input")
    if chance and scores.samples >= _ENOUGH_SAMPLES:
        yield Observation(
            "The score is hardly better than guessing.",
            f"Check the source model's {feeding}, and the order of its classes (--names FILE).",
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
    if isinstance(model.head, Detector):
        return score_detector(model, model.head, data, limit, progress)
    if model.head:
        return score_classifier(model, model.head.names, data, limit, progress)
    first = model.graph.outputs[0]
    if first.size not in (1, *first.shape):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in model.graph.outputs)
        raise UsageError(
            f"edgeport cannot score outputs of shape {shapes}: they are not a classifier's or a known detector's.",
            "`edgeport run` writes them out for a script of your own.",
        )
    is_class_number = first.size == 1 and not (first.is_float or first.quant)
    count = _MOST_CLASSES if is_class_number else max(2, first.size)
    return score_classifier(model, [str(number) for number in range(count)], data, limit, progress)
