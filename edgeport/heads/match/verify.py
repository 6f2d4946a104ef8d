"""Compares edgeport's decoding with the source model's own."""

from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from edgeport.graph import Array, Builder, Op, Tensor
from edgeport.heads.decode import Rows
from edgeport.heads.match.probe import Unrecognised
from edgeport.heads.match.tail import TFLITE_SSD
from edgeport.heads.record import Size
from edgeport.runtime import Runner


def require_same_rows(ours: Rows, theirs: Rows, size: Size, tolerance: float, tried_on: str) -> None:
    """Raises Unrecognised, naming the part that two decodings differ in. Positions count as a share of the input."""
    edges = np.array(size[::-1] * 2)
    boxes = [np.abs(ours.boxes - theirs.boxes), np.abs(np.clip(ours.boxes, 0, edges) - theirs.boxes)]
    reach = max(size) + np.abs(ours.boxes[:, 2:] - ours.boxes[:, :2]).max(axis=1, keepdims=True)
    errors = {
        "boxes": min((error / reach).max() for error in boxes),
        "scores": np.abs(ours.scores - theirs.scores).max(),
    }
    if ours.extras is not None and theirs.extras is not None:
        units = np.array([max(size), max(size), 1]) if ours.extras.ndim == 3 else 1 + np.abs(ours.extras).max()
        errors["keypoints, angles or mask coefficients"] = (np.abs(ours.extras - theirs.extras) / units).max()
    for part, error in errors.items():
        if not error <= tolerance:
            raise Unrecognised(
                f"edgeport's decoding does not reproduce its {part}: {tried_on} they differ by up to {error:.1%}, "
                f"and {tolerance:.1%} is allowed"
            )


def has_detections(ours: Rows, detections: Array, size: Size, tolerance: float) -> bool:
    """Whether each of an operator's detections is one of our rows, clipped to the picture or not."""
    boxes = ours.boxes / np.tile(size[::-1], 2)
    for label, score, *box in detections.tolist():
        near = boxes[np.abs(ours.scores[:, int(label)] - score) < tolerance]
        errors = np.abs(np.vstack([near, np.clip(near, 0, 1)]) - box).max(axis=1)
        if not errors.min(initial=np.inf) <= 3 * tolerance * (1 + np.ptp(box)):
            return False
    return True


def run_tflite_decoder(op: Op, values: Sequence[Array]) -> Array:
    """What LiteRT's own kernel finds with no score threshold, as rows of class, score, x1, y1, x2 and y2."""
    build, options = Builder(), flexbuffers.Loads(op.custom_options) | {"nms_score_threshold": 0.0}
    inputs = [build.input(tensor.name, tensor.shape) for tensor in op.inputs[:2]]
    inputs.append(build.constant(op.inputs[2].real(op.inputs[2].value)))
    outputs = [Tensor(tensor.name, ()) for tensor in op.outputs]
    build.ops.append(
        Op("CUSTOM", inputs, outputs, custom_code=TFLITE_SSD, custom_options=bytes(flexbuffers.Dumps(options)))
    )
    boxes, classes, scores, count = Runner(build.graph(*outputs), kernels="reference")(*values)
    return np.asarray(np.c_[classes[0], scores[0], boxes[0][:, [1, 0, 3, 2]]][: int(count[0])])


def caffe_detections(op: Op, output: Array) -> Array:
    """DetectionOutput's result in the same rows, without its padding."""
    rows = output.reshape(-1, 7)[:, 1:]
    rows, background = rows[rows[:, 1] > 0], op.options.get("background_label_id", 0)
    rows[:, 0] -= (rows[:, 0] > background) & (background >= 0)
    return rows
