"""Take detections from a model's input back to the picture that it was made from."""

from dataclasses import replace

import numpy as np

from edgeport.graph import Array
from edgeport.heads import Detections, Detector
from edgeport.samples import Placement


def without_masks(head: Detector) -> Detector:
    """The head without its masks, for when only boxes matter: masks take most of the decoding time."""
    return replace(head, extra=None, prototypes=None) if head.prototypes else head


def to_picture(detections: Detections, placement: Placement) -> Detections:
    """The same detections in the picture's pixels. Upright boxes are clipped to it."""
    boxes = placement.to_picture(detections.boxes.reshape(-1, 2, 2))
    if detections.angles is None:
        boxes = np.clip(boxes, 0, placement.size)
    detections = replace(detections, boxes=boxes.reshape(-1, 4))
    if detections.keypoints is not None:
        points = placement.to_picture(detections.keypoints[..., :2])
        detections = replace(detections, keypoints=np.concatenate([points, detections.keypoints[..., 2:]], axis=-1))
    return detections


def mask_in_picture(mask: Array, placement: Placement) -> Array:
    """Resize one mask to the picture. All the masks of a large photograph would not fit in memory together."""
    from PIL import Image

    (left, top), (width, height) = placement.offset, np.rint(np.multiply(placement.size, placement.scale)).astype(int)
    covered = Image.fromarray(mask[top : top + height, left : left + width] * np.uint8(255))
    return np.asarray(covered.resize(placement.size, Image.Resampling.BILINEAR)) > 127


def corners(box: Array, angle: float) -> Array:
    """[4, 2]: the corners of a box that is turned about its centre."""
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.asarray(centre + (half * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])) @ rotation)
