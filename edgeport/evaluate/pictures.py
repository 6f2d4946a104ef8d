"""Map detections from a model's input back to the original picture, and draw them on it."""

import colorsys
import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edgeport.graph import Array
from edgeport.heads import Detections, Detector, Head, HeatMapPose
from edgeport.heads.decode import NO_CLASS
from edgeport.heads.keypoints import coco_indices
from edgeport.samples import Placement

_SMALLEST_SIDE = 480
_OPACITY = 110
_VISIBLE = 0.5
# COCO's 17 keypoints, joined into face, arms, trunk and legs.
_BODY = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 12, 6), (11, 13, 15), (12, 14, 16))

Colour = tuple[int, int, int]


def without_masks(head: Detector) -> Detector:
    """The head without its masks, for when only boxes matter: masks take most of the decoding time."""
    return replace(head, extra=None, prototypes=None) if head.prototypes else head


def to_picture(detections: Detections, placement: Placement) -> Detections:
    """The same detections in the picture's pixels. Upright boxes are clipped to it."""
    if detections.class_map is not None:
        return Detections.of_class_map(class_map_in_picture(detections.class_map, placement))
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
    # Where the picture was cropped, this reaches outside the mask, and Pillow fills that with zeros.
    covered = Image.fromarray(mask * np.uint8(255)).crop((left, top, left + width, top + height))
    return np.asarray(covered.resize(placement.size, Image.Resampling.BILINEAR)) > 127


def class_map_in_picture(class_map: Array, placement: Placement) -> Array:
    """Each of the picture's pixels takes the class at its centre, or `NO_CLASS` if it was cropped off."""
    indices = []
    for length, scale, start, room in zip(
        placement.size, placement.scale, placement.offset, class_map.shape[::-1], strict=True
    ):
        places = start + (2 * np.arange(length) + 1) * round(length * scale) // (2 * length)
        indices.append(np.where((places >= 0) & (places < room), places, room))
    return np.asarray(np.pad(class_map, (0, 1), constant_values=NO_CLASS)[np.ix_(indices[1], indices[0])])


def corners(box: Array, angle: float) -> Array:
    """[4, 2]: the corners of a box that is turned about its centre."""
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.asarray(centre + (half * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])) @ rotation)


def draw(picture: Array, detections: Detections, placement: Placement, head: Head) -> bytes:
    """A JPEG file of an RGB picture with its boxes, masks, keypoints or class map; for a classifier, its best class.

    `detections` are as the head decodes them, and `placement` as `samples.fit` gives it. Small pictures are enlarged.
    """
    from PIL import Image, ImageDraw

    zoom = max(1, _SMALLEST_SIDE // max(placement.size))
    placement = placement.for_size((placement.size[0] * zoom, placement.size[1] * zoom))
    canvas = Image.fromarray(picture).resize(placement.size, Image.Resampling.BILINEAR)
    in_picture = to_picture(detections, placement)
    worst_first = range(len(in_picture))[: 1 if head.task == "classify" else None][::-1]
    for index in worst_first if in_picture.class_map is not None else ():
        tint = (in_picture.class_map == in_picture.classes[index]) * np.uint8(_OPACITY)
        canvas.paste(_colour(in_picture.classes[index]), mask=Image.fromarray(tint))
    for index in worst_first if detections.masks is not None else ():
        tint = mask_in_picture(detections.masks[index], placement) * np.uint8(_OPACITY)  # type: ignore[index]
        canvas.paste(_colour(detections.classes[index]), mask=Image.fromarray(tint))

    pen, width = ImageDraw.Draw(canvas), max(2, max(placement.size) // 300)
    size, visible = 7 * width, head.visible if isinstance(head, HeatMapPose) else _VISIBLE
    for index in worst_first:
        colour = _colour(in_picture.classes[index])
        outline = corners(in_picture.boxes[index], 0)
        if detections.angles is not None:
            outline = placement.to_picture(corners(detections.boxes[index], detections.angles[index]))
        if in_picture.class_map is not None:
            outline = np.array([[0, (index + 1) * (size + width)]])  # The names form a legend in the corner.
        elif head.task != "classify":
            pen.line(outline[[0, 1, 2, 3, 0]].ravel().tolist(), colour, width, joint="curve")
        if in_picture.keypoints is not None:
            points = in_picture.keypoints[index]
            for bone in _bones(points[:, 2] > visible):
                pen.line(points[bone, :2].ravel().tolist(), "white", width)
            for x, y, _ in points[points[:, 2] > visible].tolist():
                pen.circle((x, y), 1.5 * width, colour)
        score = format(in_picture.scores[index], ".2f" if in_picture.class_map is None else ".0%")
        label = " ".join([*head.names[in_picture.classes[index]].split(), score])
        left, top = np.maximum(outline.min(axis=0) - (0, size + width), 0).tolist()
        pen.rectangle((left, top, left + pen.textlength(label, font_size=size) + 2 * width, top + size + width), colour)
        pen.text((left + width, top), label, "black", font_size=size)
    file = io.BytesIO()
    canvas.save(file, "JPEG", quality=90)
    return file.getvalue()


def class_map_png(class_map: Array, placement: Placement) -> bytes:
    """A palette PNG of the picture's size whose values are the classes, as labelled masks are stored."""
    from PIL import Image

    mask, file = Image.fromarray(class_map_in_picture(class_map, placement)), io.BytesIO()
    mask.putpalette([part for index in range(NO_CLASS) for part in _colour(index)] + [0, 0, 0])
    mask.save(file, "PNG")
    return file.getvalue()


def _bones(seen: Array) -> Sequence[list[int]]:
    """The pairs of keypoints to join, for a model that has COCO's."""
    own = {index: number for number, index in enumerate(coco_indices(len(seen))) if seen[number]}
    return [[own[a], own[b]] for limb in _BODY for a, b in pairwise(limb) if a in own and b in own]


def _colour(class_index: int) -> Colour:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + 0.618 * class_index) % 1, 0.7, 1))
    return red, green, blue
