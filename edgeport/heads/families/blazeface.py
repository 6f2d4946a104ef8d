"""MediaPipe's face, palm and pose detectors: offsets and sizes in pixels, from the centres of cells."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import HeadMatch, ProbedTail
from edgeport.heads.record import Boxes, Extra, Scores


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    levels = tail.groups_by_width
    if tail.anchors not in ([2, 6], [2, 2, 6]) or len(levels[0]) != 2:
        return None
    score, offsets = levels[0]
    width = len(offsets.columns)
    if len(score.columns) != 1 or score.function is None or offsets.function != "none" or width < 6 or width % 2:
        return None
    return tail.as_family(
        "blazeface",
        Boxes("centre"),
        Scores(),
        [{"box": box.columns[:4], "classes": classes.columns, "extra": box.columns[4:]} for classes, box in levels],
        tail.grid_priors(0.5, [1] * len(levels)),
        Extra("keypoints", dimensions=2),
        probabilities=score.function == "sigmoid",
        assumed="MediaPipe's anchors and box decoding",
    )
