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

_LARGEST_BOX = 1e4
"""As a multiple of the input's size."""


def require_same_rows(
    rows: Rows, expected: Rows, size: Size, tolerance: float, tried_on: str, anchors: Array | None = None
) -> None:
    """Raise Unrecognised, naming the part, if two decodings differ. `anchors` is a mask of the rows to compare."""
    for part, errors in _errors(rows, expected, size).items():
        error = (errors if anchors is None else errors[anchors]).max(initial=0)
        if not error <= tolerance:
            raise Unrecognised(
                f"edgeport's decoding does not reproduce its {part}: {tried_on} they differ by up to {error:.1%}, "
                f"and {tolerance:.1%} is allowed"
            )


def stable_anchors(rows: Rows, perturbed: Sequence[Rows], size: Size, tolerance: float) -> Array:
    """A mask of the anchors that stay within `tolerance` when the input changes slightly, and whose boxes are sane.

    Untrained weights can give logits in the millions. Float rounding then decides a sigmoid or a softmax, and an
    exponential overflows, so two correct runtimes disagree.
    """
    stable = np.abs(rows.boxes).max(axis=1) < _LARGEST_BOX * max(size)
    for other in perturbed:
        for errors in _errors(rows, other, size).values():
            stable &= errors <= tolerance
    return np.asarray(stable)


def _errors(rows: Rows, expected: Rows, size: Size) -> dict[str, Array]:
    """Each anchor's largest error in each part. Positions are compared relative to their size."""
    edges = np.array(size[::-1] * 2)
    with np.errstate(all="ignore"):
        scale = max(size) + np.abs(rows.boxes[:, 2:] - rows.boxes[:, :2]).max(axis=1, keepdims=True)
        boxes = [np.abs(own - expected.boxes) / scale for own in (rows.boxes, np.clip(rows.boxes, 0, edges))]
        errors = {
            "boxes": np.minimum(*(error.max(axis=1) for error in boxes)),
            "scores": np.abs(rows.scores - expected.scores),
        }
        if rows.extras is not None and expected.extras is not None:
            units = np.array([max(size), max(size), 1]) if rows.extras.ndim == 3 else 1 + np.abs(rows.extras).max()
            errors["keypoints, angles or mask coefficients"] = np.abs(rows.extras - expected.extras) / units
    return {part: error.reshape(len(error), -1).max(axis=1) for part, error in errors.items()}


def has_detections(rows: Rows, detections: Array, size: Size, tolerance: float) -> bool:
    """Whether each of an operator's detections is among `rows`, clipped to the image or not."""
    boxes = rows.boxes / np.tile(size[::-1], 2)
    for label, score, *box in detections.tolist():
        near = boxes[np.abs(rows.scores[:, int(label)] - score) < tolerance]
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
    """DetectionOutput's result in the same format, without its padding."""
    rows = output.reshape(-1, 7)[:, 1:]
    rows, background = rows[rows[:, 1] > 0], op.options.get("background_label_id", 0)
    rows[:, 0] -= (rows[:, 0] > background) & (background >= 0)
    return rows
