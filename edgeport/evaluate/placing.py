"""Take detections from a model's input back to the picture that it was made from."""

from dataclasses import replace

import numpy as np

from edgeport.graph import Array
from edgeport.heads import Detections, Detector
from edgeport.samples import Placement


def without_masks(head: Detector) -> Detector:
    """For when only boxes matter: drawing masks is most of the time that decoding takes."""
    return replace(head, extra=None, prototypes=None) if head.prototypes else head


def to_picture(found: Detections, placement: Placement) -> Detections:
    """The same detections in the picture's pixels. Upright boxes are clipped to it."""
    boxes = placement.to_picture(found.boxes.reshape(-1, 2, 2))
    if found.angles is None:
        boxes = np.clip(boxes, 0, placement.size)
    found = replace(found, boxes=boxes.reshape(-1, 4))
    if found.keypoints is not None:
        points = placement.to_picture(found.keypoints[..., :2])
        found = replace(found, keypoints=np.concatenate([points, found.keypoints[..., 2:]], axis=-1))
    return found


def mask_in_picture(mask: Array, placement: Placement) -> Array:
    """One mask at a time: those of a large photograph would not fit in memory together."""
    from PIL import Image

    (left, top), (width, height) = placement.offset, np.rint(np.multiply(placement.size, placement.scale)).astype(int)
    covered = Image.fromarray(mask[top : top + height, left : left + width] * np.uint8(255))
    return np.asarray(covered.resize(placement.size, Image.Resampling.BILINEAR)) > 127


def corners(box: Array, angle: float) -> Array:
    """[4, 2]: the corners of a box that is turned about its centre."""
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.asarray(centre + (half * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])) @ turn)
