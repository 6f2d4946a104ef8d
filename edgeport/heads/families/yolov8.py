"""YOLOv8 exports for NPUs, which stop at the DFL bins, the class scores and any mask coefficients."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import HeadMatch, ProbedTail, groups_match, name_groups
from edgeport.heads.record import Boxes, Extra, Function, Scores


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    widths = [[len(group.columns) for group in level] for level in tail.groups]
    masks: list[tuple[Function, int]] = [("none", tail.mask_count)] if tail.mask_count else []
    fits = any(groups_match(tail.groups[0], ("none", 64), (scores, None), *masks) for scores in ("none", "sigmoid"))
    if not (fits and tail.is_pyramid and all(level == widths[0] for level in widths)):
        return None
    return tail.as_family(
        "yolov8",
        Boxes("distances", 16),
        Scores(),
        name_groups(tail.groups, "box", "classes", "extra"),
        tail.grid_priors(0.5),
        Extra("mask") if masks else None,
        probabilities=tail.groups[0][1].function == "sigmoid",
        assumed="YOLOv8's box decoding",
    )
