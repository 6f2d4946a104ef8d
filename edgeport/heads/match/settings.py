"""Reads what a source model records about its head: class names and NMS thresholds."""

import ast
from collections.abc import Mapping
from typing import Any

from edgeport.graph import Graph, Op
from edgeport.heads.match.tail import CAFFE_SSD, LOOPS, TFLITE_SSD, inside
from edgeport.heads.record import NmsConfig

# Where each kind of NMS has its limit, IoU and score: inputs by number, options by name.
_NMS_SETTINGS: dict[str, tuple[int | str, int | str, int | str]] = {
    "NonMaxSuppression": (2, 3, 4),
    "NON_MAX_SUPPRESSION_V4": (2, 3, 4),
    "NON_MAX_SUPPRESSION_V5": (2, 3, 4),
    "FlexCombinedNonMaxSuppression": (3, 4, 5),
    TFLITE_SSD: ("max_detections", "nms_iou_threshold", "nms_score_threshold"),
    CAFFE_SSD: ("keep_top_k", "nms_threshold", "confidence_threshold"),
}
_LARGEST_LIMIT = 1000
# Below this, a source's threshold is there to measure mAP, and would flood a board with boxes.
_LOWEST_SCORE = 0.01


def recorded_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """The `names` entry, a Python or JSON list or a dict by class number; empty if it is missing or neither."""
    try:
        names = ast.literal_eval(metadata.get("names", "[]"))
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=int)]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ()
    return tuple(map(str, names)) if isinstance(names, list | tuple) else ()


def class_names(metadata: Mapping[str, str], count: int) -> tuple[str, ...]:
    """The recorded names if there are `count` of them, else the classes' numbers."""
    names = recorded_names(metadata)
    return names if len(names) == count else tuple(map(str, range(count)))


def is_end_to_end(graph: Graph, metadata: Mapping[str, str]) -> bool:
    """Whether a YOLO needs no NMS: its exporter says so, or it ends in TopK without NMS."""
    if "end2end" in metadata:
        return metadata["end2end"].lower() == "true"
    kinds = {op.kind for op in graph.ops}
    return bool(kinds & {"TopK", "TOPK_V2"}) and kinds.isdisjoint({*_NMS_SETTINGS, *LOOPS, "NonZero", "WHERE"})


def read_nms_config(graph: Graph) -> NmsConfig:
    ops = [each for op in graph.ops for each in (op, *inside(op, graph))]
    nms = next((op for op in ops if op.kind in _NMS_SETTINGS), None)
    if nms is None:
        return NmsConfig()
    limit, iou, score = (_setting(nms, place) for place in _NMS_SETTINGS[nms.kind])
    filters = [_setting(op, 1) for op in ops if op.kind in ("Greater", "GREATER", "GreaterOrEqual", "GREATER_EQUAL")]
    settings: dict[str, Any] = {}
    if limit is not None and 1 <= limit <= _LARGEST_LIMIT:
        settings["limit"] = int(limit)
    if iou is not None and 0 < iou <= 1:
        settings["iou"] = iou
    if scores := [value for value in (score, *filters) if value is not None and _LOWEST_SCORE <= value < 1]:
        settings["score"] = scores[0]
    return NmsConfig(**settings)


def _setting(op: Op, place: int | str) -> float | None:
    if isinstance(place, str):
        return round(float(op.options[place]), 6) if place in op.options else None
    if place >= len(op.inputs) or not op.inputs[place].is_constant or op.inputs[place].size != 1:
        return None
    return round(float(op.inputs[place].real(op.inputs[place].value).item()), 6)
