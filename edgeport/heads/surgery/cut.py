"""Chooses where to cut a graph: at a recognised head's feature maps, or else before its post-processing."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from edgeport.graph import OPAQUE, Array, Graph, Op, Tensor, data_input
from edgeport.graph.ops import COMPARISONS, moving, op_types
from edgeport.heads.match import tail
from edgeport.heads.match.recognise import Recognised
from edgeport.heads.match.whole import Cut
from edgeport.heads.record import Detector, Part
from edgeport.heads.surgery.ingraph import quant_for
from edgeport.runtime import Runner

# Below -10 a sigmoid is under 0.00005. The range reaches 4 even if no calibration image scores that high.
_LOGIT_RANGE = (-10.0, 4.0)
# Box logits that share an output with scores need finer steps. At -7 a sigmoid is still under mAP's threshold of 0.001.
_LOGIT_RANGE_WITH_BOXES = (-7.0, 4.0)
_CONFIDENT_LOGIT = 1.0
_NAMES = {"box": "box", "objectness": "objectness", "classes": "class", "mask": "mask", "keypoints": "keypoints"}
_POST_PROCESSING = {
    *op_types("ARG_MAX", "ARG_MIN", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TOPK_V2", "UNIQUE", "WHERE"),
    "ArgMax", "ArgMin", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT", "Compress", "EfficientNMS_TRT", "NonZero", "TopK",
    "FlexCombinedNonMaxSuppression", "NonMaxSuppression", "Unique", tail.CAFFE_SSD, tail.TFLITE_SSD, *tail.LOOPS,
}  # fmt: skip
_SPLITS = moving("slice", "split")
_DEEPEST_ARG_MAX = 127
_MIXED_RANGES = 16
"""A concatenation whose widest input is this many times its narrowest leaves that one under 4 bits."""


def cut_raw(graph: Graph, result: Recognised) -> tuple[Graph, Detector]:
    """End the graph at the head's feature maps: by level for YOLOv8-style heads, else in the source's order."""
    head = result.head
    parts: dict[int, list[Part]] = {}
    ranks: dict[int, tuple[int, int]] = {}
    for number, (level, table) in enumerate(zip(head.levels, result.match.tables, strict=True)):
        for part, view in level.views():
            parts.setdefault(view.output, []).append(part)
            columns = result.match.columns[number].get(part, np.zeros(1, int))
            end = 0 if head.boxes.coding == "distances" else int(table.outputs[columns[0]])
            ranks.setdefault(view.output, (end, number))
    order = sorted(parts, key=ranks.__getitem__) + ([len(result.maps) - 1] if head.prototypes else [])
    strides = [round(level.stride[1]) for level in head.levels]
    suffixes = strides if len(set(strides)) == len(strides) else range(len(strides))
    cut = graph.copy([result.maps[index] for index in order])
    cut.signatures = []
    _round_once_before_concatenations(cut)
    for index, output in zip(order, cut.outputs, strict=True):
        if index in parts:
            _label(output, parts[index], suffixes[ranks[index][1]], head)
        else:
            output.name = "prototypes"
    return cut, head.renumbered({index: number for number, index in enumerate(order)})


def cut_at_maps(graph: Graph, proposal: Cut) -> Graph:
    """End the graph where a `@graph_family` proposes."""
    cut = graph.copy(list(proposal.maps.values()))
    cut.signatures = []
    for (name, maps), output in zip(proposal.maps.items(), cut.outputs, strict=True):
        output.name = name
        if output.is_float and maps in proposal.score_logits:
            output.logit_range = _LOGIT_RANGE
    return cut


def _round_once_before_concatenations(graph: Graph) -> None:
    """Drop the scale of an activation or sum that only a concatenation reads, so that it takes the concatenation's.

    The source requantizes from one scale to the other, which on the NPU would cost a copy.
    """
    readers = graph.consumers()
    for op in graph.ops:
        if op.is_a("ADD", "MUL", "STRIDED_SLICE") and op.output.is_float and op.output not in graph.outputs:
            only, *others = readers[op.output]
            if not others and only.type == "CONCATENATION" and only.output.quant:
                op.output.quant = None


def _label(output: Tensor, parts: list[Part], suffix: int, head: Detector) -> None:
    """Name an output by its part and level, and set its logit range if all of it goes through sigmoids."""
    kind = head.extra.kind if parts == ["extra"] and head.extra else parts[0]
    output.name = f"{_NAMES.get(kind, kind) if len(parts) == 1 else 'level'}_{suffix}"
    through_sigmoid = {
        "box": head.boxes.centre == "sigmoid" and head.boxes.size.startswith("sigmoid"),
        "objectness": True,
        "classes": head.scores.classes == "sigmoid",
    }
    if output.is_float and all(through_sigmoid.get(part) for part in parts):
        output.logit_range = logit_range = _LOGIT_RANGE_WITH_BOXES if "box" in parts else _LOGIT_RANGE
        # A quantizer that saw no object at this level has capped its scores. The layer itself computes higher ones.
        if output.quant and output.quant.dequantize(np.array(127)) < _CONFIDENT_LOGIT:
            output.quant = quant_for(*logit_range)


def post_processing(graph: Graph, inputs: Sequence[Array], named: Collection[str]) -> tuple[list[Op], list[Op]]:
    """For a model with no known head: the operators that force a cut, and all those that the cut removes.

    Both are empty for an ordinary model. No layer is ever removed. The cut falls on `named` tensors, if any.
    """
    network = tail.body(graph)
    after = [op for op in graph.ops if op not in network]
    if not network or any(_hides_layers(op, graph) for op in after):
        return [], []
    split = _downstream(after, [op for op in after if op.type in _SPLITS or _has_constant_operand(op)])
    joined = tail.upstream(after, [op for op in after if op.is_a("CONCATENATION", "PACK")])
    causes = [op for op in after if _selects(op, graph) or (op.type == "EXP" and op in joined and op in split)]
    causes += _mixed_concatenations(graph, after, inputs)
    if not causes:
        return [], []
    unquantizable = [
        op for op in after if op.type in (OPAQUE, "EXP", *COMPARISONS) or not all(map(tail.holds_reals, op.outputs))
    ]
    removed = _downstream(after, causes + unquantizable)
    readers, producers, outputs = graph.consumers(), graph.producers(), set(graph.outputs)
    # The steps that lead up to them go too: half-decoded boxes are no better in int8 than decoded ones.
    for op in reversed(after):
        only_for_removed = all(tensor not in outputs and removed.issuperset(readers[tensor]) for tensor in op.outputs)
        unnamed = bool(named) and any(tensor.name not in named for tensor in op.outputs)
        repeats = op.type in tail.MOVES and any(reader in removed for reader in readers[data_input(op)])
        decodes = op in split and op.type in tail.MOVES | tail.ARITHMETIC and not _is_bias(op, network, producers)
        if only_for_removed and (decodes or repeats or unnamed or op.type in tail.CLIPS | {"REDUCE_MAX", "SHAPE"}):
            removed.add(op)
    return causes, [op for op in after if op in removed]


def only_selection_follows(graph: Graph, ends: Sequence[Tensor]) -> bool:
    """Whether each output is one of `ends` or a result of NMS or TopK, so that decoding can replace it."""
    selection = _downstream(
        graph.ops, [op for op in graph.ops if op.kind in _POST_PROCESSING or op.type == "REDUCE_MAX"]
    )
    selected = {tensor for op in selection for tensor in op.outputs}
    return all(tensor in selected or tensor in ends for tensor in graph.outputs)


def tensors_before(graph: Graph, removed: Sequence[Op]) -> list[Tensor]:
    """The outputs of the graph without `removed`: those of its own that are left, then what `removed` reads."""
    removed_set = set(removed)
    kept = {tensor for op in graph.ops if op not in removed_set for tensor in op.outputs}
    read = {tensor for op in removed for tensor in op.inputs}
    cut_points = [tensor for op in graph.ops for tensor in op.outputs if tensor in read]
    return [tensor for tensor in dict.fromkeys([*graph.outputs, *cut_points]) if tensor in kept]


def _selects(op: Op, graph: Graph) -> bool:
    """Whether it is NMS, TopK or the like. A last ArgMax counts only if it has too many classes for the NPU."""
    if op.type == "ARG_MAX" and op.output in graph.outputs:
        axis = int(op.inputs[1].value.item()) % len(op.inputs[0].shape)
        return op.inputs[0].shape[axis] > _DEEPEST_ARG_MAX
    return op.kind in _POST_PROCESSING


def _hides_layers(op: Op, graph: Graph) -> bool:
    """A loop or branch with layers inside is part of the network, as a recurrent one is."""
    return any(map(tail.is_learned, tail.inside(op, graph)))


def _has_constant_operand(op: Op) -> bool:
    return op.type in tail.ARITHMETIC and any(tensor.is_constant for tensor in op.inputs)


def _is_bias(op: Op, network: set[Op], producers: Mapping[Tensor, Op]) -> bool:
    return op.type == "ADD" and any(producers.get(tensor) in network for tensor in op.inputs)


def _downstream(ops: Sequence[Op], starts: Iterable[Op]) -> set[Op]:
    reached, written = set(starts), set[Tensor]()
    for op in ops:
        if op in reached or not written.isdisjoint(op.inputs):
            reached.add(op)
            written.update(op.outputs)
    return reached


def _mixed_concatenations(graph: Graph, after: Sequence[Op], inputs: Sequence[Array]) -> list[Op]:
    """Float concatenations of very different ranges, such as boxes in pixels beside scores."""
    blocked = _downstream(graph.ops, [op for op in graph.ops if op.type == OPAQUE])
    joins = [op for op in after if op.type == "CONCATENATION" and op not in blocked and op.output.is_float]
    tensors = [tensor for op in joins for tensor in op.inputs if not tensor.is_constant]
    if not tensors:
        return []
    values = Runner(graph, tensors).real(*inputs)
    # Scores reach 1 on real input, however small they are on this one.
    peak = {tensor: float(np.abs(value).max(initial=1)) for tensor, value in zip(tensors, values, strict=True)}
    by_op = {op: [peak[tensor] for tensor in op.inputs if tensor in peak] for op in joins}
    return [op for op, peaks in by_op.items() if peaks and max(peaks) > _MIXED_RANGES * min(peaks)]
