"""SSDs that end in one operator which holds the priors and does all decoding: TFLite's and Caffe's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from edgeport.graph import Array, Builder, Op, Tensor
from edgeport.heads.detector import Rows
from edgeport.heads.head import Size
from edgeport.heads.reading import Columns, Reading
from edgeport.heads.record import Boxes, Scores
from edgeport.heads.table import Table, Unrecognised
from edgeport.heads.undecoded import Convention, follow
from edgeport.runtime import Runner

TFLITE, CAFFE = "TFLite_Detection_PostProcess", "DetectionOutput"


def prior_count(op: Op) -> int:
    return op.inputs[2].size // (4 if op.kind == TFLITE else 8)


def read_ssd(op: Op, tables: list[Table], size: Size, slack: float) -> Reading:
    """`tables` hold the operator's first two inputs: box offsets, then scores."""
    if not op.inputs[2].is_constant or "num_classes" not in op.options:
        raise Unrecognised(f"the priors of {op.kind} cannot be read")
    coder, priors = _tflite_priors(op) if op.kind == TFLITE else _caffe_priors(op)
    priors = priors * np.tile(size[::-1], 3)
    box, scores = (np.flatnonzero(tables[0].outputs == index) for index in range(2))
    if len(box) < 4 or not len(scores) or tables[0].function(box) != "none":
        raise Unrecognised(f"{op.kind} does not read the last layers")
    function = tables[0].function(scores)
    if function is None:
        raise Unrecognised("its scores are neither a sigmoid nor a softmax of the last layers")
    background = int(op.options.get("background_label_id", 0))
    if op.kind == TFLITE:
        background = 0 if len(scores) > op.options["num_classes"] else -1
    rule = Scores(function, background=background if background >= 0 else None)
    if function != "softmax" and background == 0:
        rule, scores = replace(rule, background=None), scores[1:]
    columns: Columns = {"box": box[:4], "classes": scores}
    rows = [table.positions[..., 0].ravel() // len(box) for table in tables]
    convention = Convention("ssd", coder, rule, [columns] * len(tables), [priors[at] for at in rows])
    return follow(convention, tables, size, slack)


def run_tflite_decoder(op: Op, values: Sequence[Array]) -> Array:
    """What LiteRT's own kernel finds with no score threshold, as rows of class, score, x1, y1, x2 and y2."""
    build, options = Builder(), flexbuffers.Loads(op.custom_options) | {"nms_score_threshold": 0.0}
    inputs = [build.input(tensor.name, tensor.shape) for tensor in op.inputs[:2]]
    inputs.append(build.constant(op.inputs[2].real(op.inputs[2].value)))
    outputs = [Tensor(tensor.name, ()) for tensor in op.outputs]
    build.ops.append(
        Op("CUSTOM", inputs, outputs, custom_code=TFLITE, custom_options=bytes(flexbuffers.Dumps(options)))
    )
    boxes, classes, scores, count = Runner(build.graph(*outputs), kernels="reference")(*values)
    return np.asarray(np.c_[classes[0], scores[0], boxes[0][:, [1, 0, 3, 2]]][: int(count[0])])


def caffe_detections(op: Op, output: Array) -> Array:
    """DetectionOutput's result in the same rows, without its padding."""
    rows = output.reshape(-1, 7)[:, 1:]
    rows, background = rows[rows[:, 1] > 0], op.options.get("background_label_id", 0)
    rows[:, 0] -= (rows[:, 0] > background) & (background >= 0)
    return rows


def has_detections(ours: Rows, detections: Array, size: Size, slack: float) -> bool:
    """Whether each of an operator's detections is one of our rows, clipped to the picture or not."""
    boxes = ours.boxes / np.tile(size[::-1], 2)
    for label, score, *box in detections.tolist():
        near = boxes[np.abs(ours.scores[:, int(label)] - score) < slack]
        errors = np.abs(np.vstack([near, np.clip(near, 0, 1)]) - box).max(axis=1)
        if not errors.min(initial=np.inf) <= 3 * slack * (1 + np.ptp(box)):
            return False
    return True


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
