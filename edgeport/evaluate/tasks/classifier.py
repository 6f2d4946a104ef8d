"""A classifier's top-1 accuracy and confusion matrix."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from edgeport.errors import UsageError
from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import ClassScore, Scores
from edgeport.evaluate.task import Task
from edgeport.evaluate.teacher import Predictions
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.states import state_pairs
from edgeport.heads import Classifier
from edgeport.progress import Progress
from edgeport.samples.labels import match_classes, read_examples
from edgeport.samples.labels.classification import Examples
from edgeport.samples.labels.recordings import read_labelled_recordings
from edgeport.samples.labels.sequences import read_labelled_sequences
from edgeport.samples.streaming import real_outputs

_MOST_CLASSES = 2**16


class Classification(Task[Classifier]):
    metric, useless = "top-1", 20.0

    def score(self, model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
        return score_classes(model, data, limit, progress)

    def similarity(self, own: Predictions, teacher: Predictions) -> float | None:
        return own.same_class(teacher)


def score_classes(model: Predictor, data: Path, limit: int | None, progress: Progress) -> Scores:
    examples = read_labelled_recordings(data, model.input_spec, limit)
    examples = examples or read_labelled_sequences(data, model.input_spec, limit)
    states = [state_out for _, state_out in state_pairs(model.graph)] if examples else []
    result = next((tensor for tensor in model.graph.outputs if tensor not in states), model.graph.outputs[0])
    names = model.head.names if model.head else _class_numbers(model.graph, result)
    return _score_examples(model, names, examples or read_examples(data, model.input_spec, limit), result, progress)


def _class_numbers(graph: Graph, output: Tensor) -> list[str]:
    """Names for the classes of an output that no head describes."""
    if output.size not in (1, *output.shape):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in graph.outputs)
        raise UsageError(
            f"edgeport cannot score outputs of shape {shapes}: they are not those of a model that edgeport can decode.",
            "`edgeport run` writes them out for a script of your own.",
        )
    is_class_number = output.size == 1 and not (output.is_float or output.quant)
    count = _MOST_CLASSES if is_class_number else max(2, output.size)
    return [str(number) for number in range(count)]


def _predictions(model: Predictor, examples: Examples, wanted: Sequence[int]) -> Iterator[list[Array]]:
    """The real outputs for the examples with these indices, which are in order."""
    if not examples.sequences:
        return (model.predict(examples.samples.samples[index], examples.samples.preprocessing) for index in wanted)
    labelled_steps = (
        outputs
        for recording, count in examples.sequences
        for outputs in islice(real_outputs(model.graph, model.call, recording), len(recording.steps) - count, None)
    )
    indices = set(wanted)
    return (outputs for index, outputs in enumerate(labelled_steps) if index in indices)


def _score_examples(
    model: Predictor, names: Sequence[str], examples: Examples, result: Tensor, progress: Progress
) -> Scores:
    class_ids = model.head.class_ids if model.head else None
    classes, class_findings = match_classes(set(examples.labels), examples.names, examples.numbering, names, class_ids)
    scored = [(index, classes[label]) for index, label in enumerate(examples.labels) if label in classes]
    pair_counts: Counter[tuple[int, int]] = Counter()
    top5_hits, is_logit = 0, _is_logit(model.graph, result)
    predictions = _predictions(model, examples, [index for index, _ in scored])
    for done, ((_, label_index), outputs) in enumerate(zip(scored, predictions, strict=True)):
        progress("Scoring", done, len(scored))
        ranking = _ranking(outputs[model.graph.outputs.index(result)], is_logit)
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


def _ranking(output: Array, is_logit: bool) -> list[int]:
    """Class indices, likeliest first. A single float is a binary score, and a single integer a class index."""
    values = np.ravel(output)
    if values.size > 1:
        return list(np.argsort(-values.astype(np.float64), kind="stable").tolist())
    if values.dtype.kind != "f":
        return [int(values[0])]
    return [int(values[0] > (0 if is_logit else 0.5))]


def _is_logit(graph: Graph, output: Tensor) -> bool:
    producers = graph.producers()
    last = producers.get(output)
    while last and last.is_a("RESHAPE", "QUANTIZE", "DEQUANTIZE"):
        last = producers.get(last.inputs[0])
    return last is not None and last.is_a("FULLY_CONNECTED", "CONV_2D") and last.activation == "NONE"
