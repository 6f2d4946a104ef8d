"""A classifier's top-1 accuracy and confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeport.evaluate.predictor import Predictor
from edgeport.evaluate.scores import ClassScore, Scores
from edgeport.graph import Array
from edgeport.progress import Progress
from edgeport.samples.labels import match_classes, read_examples


def score_classifier(
    model: Predictor, names: Sequence[str], data: Path, limit: int | None, progress: Progress
) -> Scores:
    examples = read_examples(data, model.input_spec, limit)
    class_ids = model.head.class_ids if model.head else None
    classes, doubts = match_classes(set(examples.labels), examples.names, examples.numbering, names, class_ids)
    scored = [(index, classes[label]) for index, label in enumerate(examples.labels) if label in classes]
    outcomes: Counter[tuple[int, int]] = Counter()
    among_five = 0
    for done, (index, truth) in enumerate(scored):
        progress("Scoring", done, len(scored))
        output = model.predict(examples.samples.samples[index], examples.samples.preprocessing)[0]
        ranking = _ranking(output, model)
        outcomes[truth, ranking[0]] += 1
        among_five += truth in ranking[:5]
    progress("Scoring", len(scored), len(scored))

    counts = Counter(truth for _, truth in scored)
    present = sorted(counts)
    titles = {
        index: examples.names.get(label, names[index]) if names[index].isdecimal() else names[index]
        for label, index in classes.items()
    }
    confusion = [[outcomes[truth, answer] for answer in present] for truth in present]
    metrics = {"top1": 100 * sum(outcomes[truth, truth] for truth in present) / len(scored)}
    if len(names) > 5:
        metrics["top5"] = 100 * among_five / len(scored)
    return Scores(
        samples=len(scored),
        metrics=metrics,
        classes=[ClassScore(titles[c], counts[c], 100 * outcomes[c, c] / counts[c]) for c in present],
        confusion=[[*row, counts[truth] - sum(row)] for truth, row in zip(present, confusion, strict=True)],
        findings=[*examples.samples.findings, *doubts],
    )


def _ranking(output: Array, model: Predictor) -> list[int]:
    """Classes from the likeliest down. A single value says yes or no, or is a class's number if it is an integer."""
    values = np.ravel(output)
    if values.size > 1:
        return list(np.argsort(-values.astype(np.float64), kind="stable").tolist())
    if values.dtype.kind != "f":
        return [int(values[0])]
    last = next((op for op in reversed(model.graph.ops) if not op.is_a("RESHAPE", "QUANTIZE", "DEQUANTIZE")), None)
    is_logit = last is not None and last.is_a("FULLY_CONNECTED", "CONV_2D") and last.activation == "NONE"
    return [int(values[0] > (0 if is_logit else 0.5))]
