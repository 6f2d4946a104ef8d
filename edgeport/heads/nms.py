"""Greedy non-maximum suppression (NMS), for upright and oriented boxes."""

import numpy as np

from edgeport.graph import Array


def nms(boxes: Array, classes: Array, angles: Array | None, iou: float, limit: int) -> Array:
    """Indices of the first `limit` boxes that no earlier kept box of their class overlaps by more than `iou`."""
    shapes, overlap = (boxes, box_iou) if angles is None else (_gaussians(boxes, angles), _prob_iou)
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    while len(kept) < limit and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        same_class = np.flatnonzero(alive & (classes == classes[best]))
        alive[same_class[overlap(shapes[best], shapes[same_class]) > iou]] = False
    return np.array(kept, np.int64)


def box_iou(first: Array, second: Array) -> Array:
    """Intersection over union of boxes along the last axis. The other axes broadcast."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    intersection = np.maximum(sides, 0).prod(axis=-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (first, second))
    return np.asarray(intersection / np.maximum(areas - intersection, 1e-9))


def _gaussians(boxes: Array, angles: Array) -> Array:
    """Each box as a Gaussian with the same mean and covariance: x, y, xx, yy, xy."""
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    along, across = ((boxes[:, 2:] - boxes[:, :2]).astype(np.float64) ** 2 / 12 + 1e-9).T
    cos, sin = np.cos(angles), np.sin(angles)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.stack([x, y, xx, yy, (along - across) * cos * sin], axis=1)


def _prob_iou(box: Array, others: Array) -> Array:
    """ProbIoU, the usual overlap of oriented boxes: one minus the Hellinger distance."""

    def determinant(gaussian: Array) -> Array:
        return np.asarray(np.maximum(gaussian[..., 2] * gaussian[..., 3] - gaussian[..., 4] ** 2, 1e-18))

    mean, (dx, dy) = (box + others) / 2, (others - box)[:, :2].T
    mean_term = (mean[:, 3] * dx**2 + mean[:, 2] * dy**2 - 2 * mean[:, 4] * dx * dy) / (8 * determinant(mean))
    covariance_term = np.log(determinant(mean) / np.sqrt(determinant(box) * determinant(others))) / 2
    return np.asarray(1 - np.sqrt(1 - np.exp(-np.maximum(mean_term + covariance_term, 0))))
