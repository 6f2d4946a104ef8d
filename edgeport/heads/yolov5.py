"""YOLOv5 exports that stop at their last layers, and so hold no anchors."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport.graph import Array
from edgeport.heads.head import Size
from edgeport.heads.names import recorded_names
from edgeport.heads.reading import Columns, Reading
from edgeport.heads.record import Boxes, Scores
from edgeport.heads.table import Table, Unrecognised
from edgeport.heads.undecoded import Convention, follow, grid_priors, runs_of, stride_of

_ANCHORS = 3
_COCO_CLASSES = 80
_DEFAULT_ANCHORS = np.array([[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]])


def read_raw_yolov5(tables: list[Table], size: Size, metadata: Mapping[str, str]) -> Reading:
    """One layer for each level, with a box, objectness and classes for each of three anchors."""
    unknown = Unrecognised("its graph does not decode boxes, and no known family has such outputs")
    finest, strides = tables[0], [stride_of(table, size) for table in tables]
    width, rest = divmod(finest.lowest.size, _ANCHORS)
    runs = [run for table in tables for run in runs_of(table)]
    alike = all(table.lowest.shape == finest.lowest.shape for table in tables) and len(runs) == len(tables)
    functions = {run.function for run in runs}
    if (
        rest
        or width < 6
        or not alike
        or finest.anchors not in (1, _ANCHORS)
        or functions not in ({"none"}, {"sigmoid"})
    ):
        raise unknown
    recorded, activated = _recorded_anchors(metadata, len(tables)), functions == {"sigmoid"}
    # Any feature pyramid has such shapes, so something else must speak for a detector.
    speaks = finest.anchors == _ANCHORS or activated or width - 5 in (_COCO_CLASSES, len(recorded_names(metadata)))
    if recorded is None and not (speaks and strides == [8, 16, 32]):
        raise unknown
    tables = [_by_anchor(table) for table in tables]
    anchors = (_DEFAULT_ANCHORS if recorded is None else recorded).reshape(-1, _ANCHORS, 2)
    columns: Columns = {"box": np.arange(4), "objectness": np.array([4]), "classes": np.arange(5, width)}
    priors = [
        grid_priors(table, size, -0.5, [(2 * stride, 2 * stride, *(4 * anchor)) for anchor in level])
        for table, stride, level in zip(tables, strides, anchors, strict=True)
    ]
    convention = Convention(
        "yolov5",
        Boxes("centre", centre="sigmoid", size="sigmoid_squared"),
        Scores("sigmoid", "sigmoid"),
        [columns] * len(tables),
        priors,
        probabilities=activated,
        assumed="YOLOv5's box decoding" + " and default anchors" * (recorded is None),
    )
    reading = follow(convention, tables, size, 1e-5)
    return replace(reading, form=replace(reading.form, boxes="sigmoid")) if activated else reading


def _recorded_anchors(metadata: Mapping[str, str], levels: int) -> Array | None:
    try:
        return np.array(json.loads(metadata["anchors"]), float).reshape(levels, _ANCHORS, 2)
    except (KeyError, TypeError, ValueError):
        return None


def _by_anchor(table: Table) -> Table:
    lowest, highest = table.lowest.reshape(_ANCHORS, -1), table.highest.reshape(_ANCHORS, -1)
    positions = table.positions.reshape(table.cells, _ANCHORS, -1)
    return replace(table, lowest=lowest, highest=highest, outputs=table.outputs[: lowest.shape[1]], positions=positions)
