"""SSDs that end in one operator which holds the priors and does all decoding: TFLite's and Caffe's."""

from dataclasses import replace

import numpy as np

from edgeport.graph import Array, Op
from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import Columns, HeadMatch, ProbedTail
from edgeport.heads.match.probe import Unrecognised
from edgeport.heads.match.tail import TFLITE_SSD
from edgeport.heads.record import Boxes, Scores


@detector_family("operator")
def _match(tail: ProbedTail) -> HeadMatch | None:
    """The tables hold the operator's first two inputs: box offsets, then scores."""
    op, tables = tail.decoder, tail.tables
    assert op is not None
    if not op.inputs[2].is_constant or "num_classes" not in op.options:
        raise Unrecognised(f"the priors of {op.kind} cannot be read")
    coder, priors = _tflite_priors(op) if op.kind == TFLITE_SSD else _caffe_priors(op)
    priors = priors * np.tile(tail.size[::-1], 3)
    box, scores = (np.flatnonzero(tables[0].outputs == index) for index in range(2))
    if len(box) < 4 or not len(scores) or tables[0].function(box) != "none":
        raise Unrecognised(f"{op.kind} does not read the last layers")
    function = tables[0].function(scores)
    if function is None:
        raise Unrecognised("its scores are neither a sigmoid nor a softmax of the last layers")
    background = int(op.options.get("background_label_id", 0))
    if op.kind == TFLITE_SSD:
        background = 0 if len(scores) > op.options["num_classes"] else -1
    rule = Scores(function, background=background if background >= 0 else None)
    if function != "softmax" and background == 0:
        rule, scores = replace(rule, background=None), scores[1:]
    columns: Columns = {"box": box[:4], "classes": scores}
    rows = [table.positions[..., 0].ravel() // len(box) for table in tables]
    return tail.as_family("ssd", coder, rule, [columns] * len(tables), [priors[at] for at in rows])


def _tflite_priors(op: Op) -> tuple[Boxes, Array]:
    options, anchors = op.options, op.inputs[2].real(op.inputs[2].value).reshape(-1, 4)
    if options["w_scale"] != options["h_scale"]:
        raise Unrecognised("its widths and heights have different variances")
    centres, sizes = anchors[:, 1::-1], anchors[:, :1:-1]
    gains = sizes / [options["x_scale"], options["y_scale"]]
    coder = Boxes("centre", order="yx", size="exp", rate=round(1 / options["w_scale"], 6))
    return coder, np.hstack([centres, gains, sizes])


def _caffe_priors(op: Op) -> tuple[Boxes, Array]:
    corners, variances = op.inputs[2].value.reshape(2, -1, 4)
    if op.options.get("variance_encoded_in_target"):
        variances = np.ones_like(variances)
    if op.options.get("code_type") != "CENTER_SIZE" or not op.options.get("share_location", True):
        raise Unrecognised("only CENTER_SIZE boxes that all classes share are decoded")
    if np.ptp(variances[:, 2:]) > 0:
        raise Unrecognised("its widths and heights have different variances")
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    coder = Boxes("centre", size="exp", rate=round(float(variances[0, 2]), 6))
    return coder, np.hstack([centres, sizes * variances[:, :2], sizes])
