"""YOLOv8 exports for NPUs, which stop at the DFL bins, the class scores and any mask coefficients."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import Columns, HeadMatch, ProbedTail, groups_match
from edgeport.heads.record import Boxes, Extra, Function, Scores


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    box, *rest = tail.groups[0]
    widths = [[len(group.columns) for group in level] for level in tail.groups]
    masks: list[tuple[Function, int]] = [("none", tail.mask_count)] if tail.mask_count else []
    fits = any(groups_match([box, *rest], ("none", 64), (scores, None), *masks) for scores in ("none", "sigmoid"))
    if not (fits and tail.is_pyramid and all(level == widths[0] for level in widths)):
        return None
    parts: Columns = {"box": box.columns, "classes": rest[0].columns}
    return tail.as_family(
        "yolov8",
        Boxes("distances", 16),
        Scores(),
        [parts | ({"extra": rest[1].columns} if masks else {})] * len(tail.tables),
        tail.grid_priors(0.5),
        Extra("mask") if masks else None,
        probabilities=rest[0].function == "sigmoid",
        assumed="YOLOv8's box decoding",
    )
