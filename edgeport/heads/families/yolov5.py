"""Raw YOLOv5: one layer per level, with a box, objectness and classes for each of three anchors."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport.graph import Array
from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import Columns, HeadMatch, ProbedTail
from edgeport.heads.match.probe import AnchorTable
from edgeport.heads.match.settings import recorded_names
from edgeport.heads.record import Boxes, Scores

_ANCHORS = 3
_COCO_CLASSES = 80
_DEFAULT_ANCHORS = np.array([[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]])


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    finest, (group, *others) = tail.tables[0], tail.groups[0]
    width, remainder = divmod(finest.lowest.size, _ANCHORS)
    if others or remainder or width < 6 or set(tail.anchors) not in ({1}, {_ANCHORS}):
        return None
    recorded, activated = _recorded_anchors(tail.metadata, len(tail.tables)), group.function == "sigmoid"
    # Any feature pyramid has such shapes, so there must be another sign that this is a detector.
    likely = finest.anchors == _ANCHORS or activated or width - 5 in (_COCO_CLASSES, len(recorded_names(tail.metadata)))
    if group.function not in ("none", "sigmoid") or (recorded is None and not (likely and tail.strides == [8, 16, 32])):
        return None
    tail = replace(tail, tables=[_by_anchor(table) for table in tail.tables])
    anchors = (_DEFAULT_ANCHORS if recorded is None else recorded).reshape(-1, _ANCHORS, 2)
    columns: Columns = {"box": np.arange(4), "objectness": np.array([4]), "classes": np.arange(5, width)}
    shapes = [np.c_[np.full((_ANCHORS, 2), 2 * stride), 4 * anchors[at]] for at, stride in enumerate(tail.strides)]
    match = tail.as_family(
        "yolov5",
        Boxes("centre", centre="sigmoid", size="sigmoid_squared"),
        Scores("sigmoid", "sigmoid"),
        [columns] * len(tail.tables),
        tail.grid_priors(-0.5, shapes),
        probabilities=activated,
        assumed="YOLOv5's box decoding" + " and default anchors" * (recorded is None),
    )
    return replace(match, layout=replace(match.layout, boxes="sigmoid")) if activated else match


def _recorded_anchors(metadata: Mapping[str, str], levels: int) -> Array | None:
    try:
        return np.array(json.loads(metadata["anchors"]), float).reshape(levels, _ANCHORS, 2)
    except (KeyError, TypeError, ValueError):
        return None


def _by_anchor(table: AnchorTable) -> AnchorTable:
    lowest, highest = table.lowest.reshape(_ANCHORS, -1), table.highest.reshape(_ANCHORS, -1)
    positions = table.positions.reshape(table.cells, _ANCHORS, -1)
    return replace(table, lowest=lowest, highest=highest, outputs=table.outputs[: lowest.shape[1]], positions=positions)
