"""Instance masks from prototypes and coefficients."""

import numpy as np

from edgeport.graph import Array
from edgeport.heads.head import Size


def draw_masks(prototypes: Array, coefficients: Array, boxes: Array, size: Size) -> Array:
    """[n, height, width]: the pixels inside each box where its bilinearly enlarged sum of prototypes is positive."""
    down, across = (_enlarger(*lengths) for lengths in zip(prototypes.shape[:2], size, strict=True))
    logits = np.tensordot(coefficients, prototypes, (1, 2))
    masks = np.zeros((len(boxes), *size), bool)
    bounds = np.ceil(np.clip(boxes - 0.5, 0, size[::-1] * 2)).astype(int)
    for mask, logit, (left, top, right, bottom) in zip(masks, logits, bounds, strict=True):
        mask[top:bottom, left:right] = down[top:bottom] @ logit @ across[left:right].T > 0
    return masks


def _enlarger(short: int, long: int) -> Array:
    """[long, short]: linear interpolation between pixel centres."""
    positions = np.clip((np.arange(long) + 0.5) * short / long - 0.5, 0, short - 1)
    return np.asarray(np.maximum(1 - np.abs(positions[:, None] - np.arange(short)), 0), np.float32)
