"""Score a model on labelled data. A classifier's top-1 accuracy is computed here, and mAP in `detection.py`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgeport.errors import UsageError
from edgeport.evaluate.detection import score_detector
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import ClassScore, Scores
from edgeport.findings import Observation, rule
from edgeport.graph import Array, Graph
from edgeport.graph.layout import image_shape
from edgeport.heads import Detector, Head
from edgeport.manifest import Preprocessing
from edgeport.progress import Progress, silent
from edgeport.runtime import Kernels
from edgeport.samples.labels import match_classes, read_examples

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
    options_to_check = {3: "--mean, --std and --bgr", 1: "--mean and --std"}.get(channels, "scaling of its input")
    if chance and scores.samples >= _ENOUGH_SAMPLES:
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
    if isinstance(model.head, Detector):
        return score_detector(model, model.head, data, limit, progress)
    if model.head:
        return score_classifier(model, model.head.names, data, limit, progress)
    first_output = model.graph.outputs[0]
    if first_output.size not in (1, *first_output.shape):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in model.graph.outputs)
        raise UsageError(
            f"edgeport cannot score outputs of shape {shapes}: they are not a classifier's or a known detector's.",
            "`edgeport run` writes them out for a script of your own.",
        )
    is_class_number = first_output.size == 1 and not (first_output.is_float or first_output.quant)
    count = _MOST_CLASSES if is_class_number else max(2, first_output.size)
    return score_classifier(model, [str(number) for number in range(count)], data, limit, progress)


def score_classifier(
    model: Predictor, names: Sequence[str], data: Path, limit: int | None, progress: Progress
) -> Scores:
    examples = read_examples(data, model.input_spec, limit)
    class_ids = model.head.class_ids if model.head else None
    classes, class_findings = match_classes(set(examples.labels), examples.names, examples.numbering, names, class_ids)
    scored = [(index, classes[label]) for index, label in enumerate(examples.labels) if label in classes]
    pair_counts: Counter[tuple[int, int]] = Counter()
    top5_hits = 0
    for done, (index, label_index) in enumerate(scored):
        progress("Scoring", done, len(scored))
        output = model.predict(examples.samples.samples[index], examples.samples.preprocessing)[0]
        ranking = _ranking(output, model)
        pair_counts[label_index, ranking[0]] += 1
        top5_hits += label_index in ranking[:5]
    progress("Scoring", len(scored), len(scored))

    counts = Counter(label_index for _, label_index in scored)
    present = sorted(counts)
    titles = {
        index: examples.names.get(label, names[index]) if names[index].isdecimal() else names[index]
        for label, index in classes.items()
    }
    confusion = [[pair_counts[label_index, predicted] for predicted in present] for label_index in present]
    metrics = {"top1": 100 * sum(pair_counts[label_index, label_index] for label_index in present) / len(scored)}
    if len(names) > 5:
        metrics["top5"] = 100 * top5_hits / len(scored)
    return Scores(
        samples=len(scored),
        metrics=metrics,
        classes=[ClassScore(titles[c], counts[c], 100 * pair_counts[c, c] / counts[c]) for c in present],
        confusion=[[*row, counts[label_index] - sum(row)] for label_index, row in zip(present, confusion, strict=True)],
        findings=[*examples.samples.findings, *class_findings],
    )


def _ranking(output: Array, model: Predictor) -> list[int]:
    """Class indices, likeliest first. A single float is a binary score, and a single integer a class index."""
    values = np.ravel(output)
    if values.size > 1:
        return list(np.argsort(-values.astype(np.float64), kind="stable").tolist())
    if values.dtype.kind != "f":
        return [int(values[0])]
    last = next((op for op in reversed(model.graph.ops) if not op.is_a("RESHAPE", "QUANTIZE", "DEQUANTIZE")), None)
    is_logit = last is not None and last.is_a("FULLY_CONNECTED", "CONV_2D") and last.activation == "NONE"
    return [int(values[0] > (0 if is_logit else 0.5))]
