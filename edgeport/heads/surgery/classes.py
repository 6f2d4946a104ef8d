"""Keeps some of a head's classes, and drops the weights of the others."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import ABSENT, Array, Builder, Graph, Op, Quant, Tensor
from edgeport.graph.ops import CONVERSIONS, RESIZES, op_types
from edgeport.heads.kinds.classifier import Classifier
from edgeport.heads.kinds.segmenter import Segmenter
from edgeport.heads.record import Detector, Head, Level, View

_LEAVE_OUT = "Leave out --classes."
_CHANNELWISE = (
    CONVERSIONS
    | RESIZES
    | op_types("ADD", "AVERAGE_POOL_2D", "LOG_SOFTMAX", "LOGISTIC", "MAX_POOL_2D", "MEAN", "RELU", "RESHAPE", "SOFTMAX")
)


def select_classes(graph: Graph, head: Head | None, classes: Sequence[str | int]) -> tuple[Graph, Head]:
    """Keep `classes`, given by name or number, in that order. The graph is raw, and float or int8."""
    has_scores = isinstance(head, Segmenter) and head.coding == "scores" and head.view.value_step == 1
    if isinstance(head, Segmenter) and not has_scores and head.layout == "original" and len(head.names) > 2:
        raise UsageError("--classes cannot change this segmenter's own outputs.", "Use --outputs raw.")
    if head is None or not (has_scores or isinstance(head, Detector | Classifier)):
        raise UsageError("--classes needs a score for each class, in outputs that edgeport recognises.", _LEAVE_OUT)
    kept = np.array(list(dict.fromkeys(_number(head.names, name) for name in classes)), int)
    if not len(kept):
        raise UsageError("--classes names no class.", "Give names or numbers, such as --classes person,car.")
    graph = graph.copy()
    if isinstance(head, Detector):
        if head.scores.classes == "softmax" or head.centres_only:
            raise UsageError(
                "This detector's classes share a softmax, so dropping some would change the scores of the rest.",
                "Leave out --classes, and ignore the other classes after decoding.",
            )
        head = replace(head, levels=tuple(_narrow_level(graph, level, kept) for level in head.levels))
    elif len(kept) < 2:
        raise UsageError("The model needs two classes or more to choose between.", "Name another in --classes.")
    else:
        graph.outputs = [_narrow_scores(graph, graph.outputs[0], len(head.names), kept)]
    graph.prune()
    ids = np.array(head.class_ids or range(len(head.names)))[kept].tolist()
    return graph, replace(head, names=tuple(head.names[index] for index in kept), class_ids=tuple(ids))


def _number(names: Sequence[str], label: str | int) -> int:
    text, folded = str(label).strip(), [name.casefold() for name in names]
    if isinstance(label, str) and text.casefold() in folded:
        return names.index(text) if text in names else folded.index(text.casefold())
    if text.isdecimal() and int(text) < len(names):
        return int(text)
    numbers = f"a number from 0 to {len(names) - 1}"
    if all(name.isdecimal() for name in names):
        raise UsageError(f"There is no class {text!r}: the model records no names.", f"Give {numbers}.")
    likely = difflib.get_close_matches(text, names) or names[:3]
    raise UsageError(f"There is no class {text!r}.", f"Give a name, such as {' or '.join(likely)}, or {numbers}.")


def _narrow_level(graph: Graph, level: Level, kept: Array) -> Level:
    """Drop classes from a level's layer. Its other channels, such as YOLOv5's boxes, stay."""
    number = level.classes.output
    channels = {part: view.positions(1, level.anchors)[0] for part, view in level.views() if view.output == number}
    channels["classes"] = channels["classes"][:, kept]
    order = np.hstack(list(channels.values()))
    graph.outputs[number] = _narrow(graph, graph.producers().get(graph.outputs[number]), order.ravel())
    offsets = np.cumsum([0, *(indices.shape[1] for indices in channels.values())]).tolist()
    views = {
        part: View(number, indices.shape[1], offset, order.size, order.shape[1] * (level.anchors > 1))
        for (part, indices), offset in zip(channels.items(), offsets, strict=False)
    }
    return level.with_views(dict(level.views()) | views)


def _narrow_scores(graph: Graph, scores: Tensor, count: int, kept: Array) -> Tensor:
    """Drop classes from the last layer, or from each of those that are summed, and copy the operators after them."""
    op = graph.producers().get(scores)
    operands = op.inputs[: 2 if op.type == "ADD" else 1] if op and op.type in _CHANNELWISE else []
    if op is None or not operands or any(x.shape[-1:] != (count,) for x in operands):
        return _narrow(graph, op if scores.shape[-1] == count else None, kept)
    axis = len(scores.shape) - 1 - scores.shape[::-1].index(count)
    shape = (*scores.shape[:axis], len(kept), *scores.shape[axis + 1 :])
    inputs = [*(_narrow_scores(graph, x, count, kept) for x in operands), *op.inputs[len(operands) :]]
    narrow = replace(op, inputs=inputs, outputs=[replace(scores, shape=shape, signature=None)], options={**op.options})
    if op.type == "RESHAPE":
        narrow.inputs[1:], narrow.options["new_shape"] = [Builder().indices(shape)], shape
    graph.ops.insert(graph.ops.index(op), narrow)
    return narrow.output


def _narrow(graph: Graph, layer: Op | None, channels: Array) -> Tensor:
    if layer is None or not can_narrow(layer):
        raise UsageError("The model's class scores do not come from a layer whose weights can be dropped.", _LEAVE_OUT)
    op = narrowed(layer, channels)
    graph.ops.insert(graph.ops.index(layer), op)
    return op.output


def narrowed(op: Op, channels: Array) -> Op:
    """A CONV_2D or FULLY_CONNECTED that computes only those of `op`'s channels, in that order."""
    source, *constants = op.inputs
    output = replace(op.output, shape=(*op.output.shape[:-1], len(channels)), signature=None)
    inputs = [source, *(_rows(tensor, channels) for tensor in constants)]
    return replace(op, inputs=inputs, outputs=[output], options=dict(op.options))


def can_narrow(op: Op | None) -> bool:
    if op is None or not op.is_a("CONV_2D", "FULLY_CONNECTED") or not all(t.is_constant for t in op.inputs[1:]):
        return False
    return op.type == "FULLY_CONNECTED" or op.inputs[0].shape[3] == op.inputs[1].shape[3]


def _rows(tensor: Tensor, channels: Array) -> Tensor:
    if tensor is ABSENT:
        return tensor
    quant = tensor.quant
    if quant and len(quant.scales) > 1:
        quant = Quant.of(np.take(quant.scales, channels), np.take(quant.zero_points, channels), quant.axis)
    data = tensor.value[channels]
    return replace(tensor, shape=data.shape, data=data, quant=quant, signature=None)
