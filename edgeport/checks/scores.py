"""Rules about confidence scores that quantization has ruined. They hold without a recognised head too."""

import math
from collections.abc import Iterator

import numpy as np

from edgeport.checks.subject import HEAVY_LAYERS, QUANTIZED_TYPES, Subject, about, named
from edgeport.findings import Observation, rule
from edgeport.graph import Graph, Op, Tensor, data_input
from edgeport.graph.ops import CONVERSIONS, COPIES, RESIZES, moving
from edgeport.heads import recorded_head
from edgeport.text import listed, short

_FEWEST_SCORE_STEPS = 32
_CONFIDENT = 0.7
_JOINING = moving("join")
_KEEPS_VALUES = COPIES - {"PAD", "PADV2"} | RESIZES | _JOINING | CONVERSIONS
"""Operators whose outputs hold only real values that their inputs hold."""


@rule("warning", phase="scores")
def shared_score_scale(subject: Subject) -> Iterator[Observation]:
    """Boxes in pixels and scores from 0 to 1 share one tensor, and so one scale.

    A scale that reaches 640 has steps of about 2.5, so every score rounds to 0 or to a value over 1, and the detector
    finds nothing or everything. The model still compiles and runs, which makes this hard to find on a board.

    Convert the float model with `edgeport convert`, which keeps boxes and scores in separate outputs, or divide the
    boxes by the image size before they are joined to the scores.
    """
    scores: set[Tensor] = set()
    post_processing = _post_processing_tensors(subject.graph)
    for op in subject.graph.ops:
        if op.is_a("LOGISTIC", "SOFTMAX"):
            scores.update(op.outputs)
        elif op.type in _KEEPS_VALUES and not scores.isdisjoint(op.inputs):
            quant = None if not op.outputs or op.output.is_float else op.output.quant
            if op.type not in _JOINING or quant is None or quant.scale * _FEWEST_SCORE_STEPS <= 1:
                scores.update(op.outputs)
            elif op.output in post_processing:
                values = "can only be 0" if quant.scale > 2 else f"can only be 0, {quant.scale:.3g}, and so on"
                yield about(
                    [op],
                    f"{named(op)} puts boxes and scores on one scale, with steps of {quant.scale:.3g}. "
                    f"A score from 0 to 1 {values}, so detections are lost.",
                    "Convert the float model, which keeps them apart: `edgeport convert SOURCE --calib SAMPLES`. "
                    "Or divide the boxes by the image size before the concatenation.",
                )


@rule("warning", phase="scores")
def low_logit_range(subject: Subject) -> Iterator[Observation]:
    """A tensor of class logits cannot hold a value that would be a confident score.

    Calibration saw no object at this level of the detector, so the range stops near 0: with a zero point of 127, no
    score can pass 0.5. Objects of that size are then missed, while the other levels work.

    Calibrate on samples that hold objects of every size. `edgeport convert` also keeps room for confident scores when
    the samples have none.
    """
    graph, producers = subject.graph, subject.graph.producers()
    final_ops = [producers[tensor] for tensor in _origins(graph, _score_outputs(graph)) if tensor in producers]
    logits = _origins(graph, [op.inputs[0] for op in final_ops if op.type == "LOGISTIC"])
    # Without a LOGISTIC, logits are recognised as a convolution with no activation and an almost all negative range.
    logits += [op.output for op in final_ops if _is_linear_feature_map(op) and _is_mostly_negative(op.output)]
    confident_logit = math.log(_CONFIDENT / (1 - _CONFIDENT))
    ceilings = {tensor: ceiling for tensor in logits if (ceiling := _real_range(tensor)[1]) < confident_logit}
    # Name a range where it arises, not again at each operator that copies it.
    copying = [op for op in graph.ops if op.type in _KEEPS_VALUES and not ceilings.keys().isdisjoint(op.inputs)]
    copies = {tensor for op in copying for tensor in op.outputs}
    ceilings = {tensor: ceiling for tensor, ceiling in ceilings.items() if tensor not in copies}
    if ceilings:
        highest = max(ceilings.values())
        yield about(
            [producers[tensor] for tensor in ceilings if tensor in producers],
            f"The range of the logits in {listed((short(tensor.name) for tensor in ceilings), most=2)} ends at "
            f"{highest:.2f}, so a score there can never be above {1 / (1 + math.exp(min(-highest, 50))):.2f}.",
            "Convert the float model, on samples that hold objects of every size: "
            "`edgeport convert SOURCE --calib SAMPLES`",
            (f"{tensor.name}: logits up to {ceiling:.2f}" for tensor, ceiling in ceilings.items()),
        )


def _score_outputs(graph: Graph) -> list[Tensor]:
    """Those that the file's record says hold scores, or else all. A box's DFL bins look just like class logits."""
    head = recorded_head(graph)
    return [output for index, output in enumerate(graph.outputs) if head is None or index in head.score_outputs]


def _origins(graph: Graph, copies: list[Tensor]) -> list[Tensor]:
    """`copies`, and every tensor from which they took their values unchanged."""
    tensors = dict.fromkeys(copies)
    for op in reversed(graph.ops):
        if op.type in _KEEPS_VALUES and op.inputs and not tensors.keys().isdisjoint(op.outputs):
            tensors.update(dict.fromkeys(op.inputs if op.type in _JOINING else [data_input(op)]))
    return [tensor for tensor in tensors if not tensor.is_constant]


def _post_processing_tensors(graph: Graph) -> set[Tensor]:
    """The tensors that reach an output without passing any weights."""
    tensors = set(graph.outputs)
    for op in reversed(graph.ops):
        if op.type not in HEAVY_LAYERS and not tensors.isdisjoint(op.outputs):
            tensors.update(op.inputs)
    return tensors


def _is_linear_feature_map(op: Op) -> bool:
    return op.type == "CONV_2D" and op.activation == "NONE" and math.prod(op.output.shape[1:3]) > 1


def _is_mostly_negative(tensor: Tensor) -> bool:
    low, high = _real_range(tensor)
    return -low > 8 * high


def _real_range(tensor: Tensor) -> tuple[float, float]:
    if tensor.quant is None or tensor.dtype not in QUANTIZED_TYPES:
        return -math.inf, math.inf
    limits, quant = np.iinfo(tensor.dtype), tensor.quant
    return (limits.min - quant.zero_point) * quant.scale, (limits.max - quant.zero_point) * quant.scale
