"""Opaque operators: those that edgeport cannot convert. They are an error only if no cut removes them."""

from dataclasses import replace
from typing import Any

from flatbuffers import flexbuffers

from edgeport.graph import OPAQUE, Graph, Op, Shape, Tensor
from edgeport.graph.ops import DETECTION_POSTPROCESS, op_types

RANDOM = op_types("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL")
_REASONS = dict.fromkeys(
    RANDOM, "it draws random numbers; export the model with training=False, or from before its sampling"
)
_REASONS.update({"WHILE": "it is a loop that cannot be unrolled", "IF": "it is a branch on a computed value"})


def make_opaque(op: Op, reason: str = "") -> Op:
    """An opaque copy that keeps the operator's options, so that a remainder can restore it."""
    # Only this custom operator's options are known to be a FlexBuffer.
    custom = flexbuffers.Loads(op.custom_options) if op.custom_code == DETECTION_POSTPROCESS else {}
    options = {**op.options, **custom, "kind": op.kind, "reason": reason or _reason(op)}
    outputs = [replace(tensor, extra=dict(tensor.extra)) for tensor in op.outputs]
    if op.custom_code == DETECTION_POSTPROCESS:
        for tensor, shape in zip(outputs, _detection_shapes(options), strict=True):
            tensor.shape, tensor.signature = shape, None
    return replace(op, type=OPAQUE, outputs=outputs, options=options)


def litert_runs(op: Op, file: Graph) -> bool:
    if op.type == "CUSTOM":
        return op.custom_code == DETECTION_POSTPROCESS
    calls = any(option.endswith("subgraph_index") for option in op.options)
    return not calls or not any(inner.type == "CUSTOM" for subgraph in file.subgraphs for inner in subgraph.ops)


def computable(file: Graph) -> dict[str, Tensor]:
    """The activations that come before anything for which LiteRT has no kernel."""
    blocked: set[Tensor] = set()
    varying = dict.fromkeys(file.inputs)
    for op in file.ops:
        if not litert_runs(op, file) or not blocked.isdisjoint(op.inputs):
            blocked.update(op.outputs)
        elif any(tensor in varying for tensor in op.inputs):
            varying |= dict.fromkeys(op.outputs)
    return {tensor.name: tensor for tensor in varying}


def _reason(op: Op) -> str:
    if op.custom_code.startswith("Flex"):
        return "it is a TensorFlow operator with no TFLite form; if it is part of a layer, convert the Keras model"
    if op.custom_code:
        return "it is a custom operator"
    return _REASONS.get(op.type, "edgeport has no int8 form for it")


def _detection_shapes(options: dict[str, Any]) -> list[Shape]:
    """Boxes, classes, scores and their count, which files leave for the kernel to size."""
    count = options["max_detections"] * options["max_classes_per_detection"]
    return [(1, count, 4), (1, count), (1, count), (1,)]
