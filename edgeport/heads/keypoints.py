"""COCO's 17 keypoints of a person, which most pose models find."""

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_KEYPOINTS = ("nose", *(f"{side} {part}" for part in _PAIRED for side in ("left", "right")))
COCO_SIGMAS = (0.026, *(sigma for sigma in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in range(2)))
"""How much the labels of each keypoint vary, relative to a person's size."""


def coco_indices(count: int) -> list[int]:
    """Which of them a model with so many keypoints has: all, or 13 without eyes and ears. Otherwise none."""
    return {17: list(range(17)), 13: [0, *range(5, 17)]}.get(count, [])
