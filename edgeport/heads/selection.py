"""Read the thresholds of the NMS that a graph ends in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from edgeport.graph import Graph, Op
from edgeport.heads.record import Selection
from edgeport.heads.ssd import CAFFE, TFLITE
from edgeport.heads.tail import LOOPS, inside

# Where each kind of NMS has its limit, IoU and score: inputs by number, options by name.
_PLACES: dict[str, tuple[int | str, int | str, int | str]] = {
    "NonMaxSuppression": (2, 3, 4),
    "NON_MAX_SUPPRESSION_V4": (2, 3, 4),
    "NON_MAX_SUPPRESSION_V5": (2, 3, 4),
    "FlexCombinedNonMaxSuppression": (3, 4, 5),
    TFLITE: ("max_detections", "nms_iou_threshold", "nms_score_threshold"),
    CAFFE: ("keep_top_k", "nms_threshold", "confidence_threshold"),
}
_LARGEST_LIMIT = 1000
# Below this, a source's threshold is there to measure mAP, and would flood a board with boxes.
_LOWEST_SCORE = 0.01


def is_end_to_end(graph: Graph, metadata: Mapping[str, str]) -> bool:
    """Whether a YOLO needs no NMS: its exporter says so, or it ends in TopK and nothing that filters."""
    if "end2end" in metadata:
        return metadata["end2end"].lower() == "true"
    kinds = {op.kind for op in graph.ops}
    return bool(kinds & {"TopK", "TOPK_V2"}) and kinds.isdisjoint({*_PLACES, *LOOPS, "NonZero", "WHERE"})


def read_selection(graph: Graph) -> Selection:
    ops = [each for op in graph.ops for each in (op, *inside(op, graph))]
    nms = next((op for op in ops if op.kind in _PLACES), None)
    if nms is None:
        return Selection()
    limit, iou, score = (_setting(nms, place) for place in _PLACES[nms.kind])
    filters = [_setting(op, 1) for op in ops if op.kind in ("Greater", "GREATER", "GreaterOrEqual", "GREATER_EQUAL")]
    found: dict[str, Any] = {}
    if limit is not None and 1 <= limit <= _LARGEST_LIMIT:
        found["limit"] = int(limit)
    if iou is not None and 0 < iou <= 1:
        found["iou"] = iou
    if scores := [value for value in (score, *filters) if value is not None and _LOWEST_SCORE <= value < 1]:
        found["score"] = scores[0]
    return replace(Selection(), **found)


def _setting(op: Op, place: int | str) -> float | None:
    if isinstance(place, str):
        return round(float(op.options[place]), 6) if place in op.options else None
    if place >= len(op.inputs) or not op.inputs[place].is_constant or op.inputs[place].size != 1:
        return None
    return round(float(op.inputs[place].real(op.inputs[place].value).item()), 6)
