"""FastestDet: one level of objectness, box offsets and a softmax over the classes."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import HeadMatch, ProbedTail, groups_match, name_groups
from edgeport.heads.record import Boxes, Scores


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    fits = groups_match(tail.groups[0], ("sigmoid", 1), ("none", 4), ("softmax", None))
    if not fits or tail.anchors != [1]:
        return None
    stride = tail.strides[0]
    return tail.as_family(
        "fastestdet",
        Boxes("centre", centre="tanh", size="sigmoid"),
        Scores("softmax", "sigmoid", class_power=0.4, objectness_power=0.6),
        name_groups(tail.groups, "objectness", "box", "classes"),
        tail.grid_priors(0, [(stride, stride, *tail.size[::-1])]),
        assumed="FastestDet's box decoding",
    )
