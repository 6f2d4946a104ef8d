"""YOLOX exported without decoding: box offsets, objectness and class scores at each level."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import HeadMatch, ProbedTail, groups_match, name_groups
from edgeport.heads.record import Boxes, Scores


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    fits = groups_match(tail.groups[0], ("none", 4), ("sigmoid", 1), ("sigmoid", None))
    if not (fits and tail.is_pyramid):
        return None
    columns = name_groups(tail.groups, "box", "objectness", "classes")
    boxes, scores = Boxes("centre", size="exp"), Scores("sigmoid", "sigmoid")
    return tail.as_family("yolox", boxes, scores, columns, tail.grid_priors(0), assumed="YOLOX's box decoding")
