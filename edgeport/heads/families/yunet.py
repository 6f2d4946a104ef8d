"""YuNet, a face detector with five landmarks. Its class and objectness scores are interchangeable."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import HeadMatch, ProbedTail, groups_match, name_groups
from edgeport.heads.record import Boxes, Extra, Scores


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    fits = groups_match(tail.groups_by_width[0], ("sigmoid", 1), ("sigmoid", 1), ("none", 4), ("none", 10))
    if not (fits and tail.is_pyramid):
        return None
    return tail.as_family(
        "yunet",
        Boxes("centre", size="exp"),
        Scores("sigmoid", "sigmoid", class_power=0.5, objectness_power=0.5),
        name_groups(tail.groups_by_width, "classes", "objectness", "box", "extra"),
        tail.grid_priors(0),
        Extra("keypoints", dimensions=2),
        assumed="YuNet's box and landmark decoding",
    )
