"""UltraFace exported without decoding: an SSD with fixed, square priors."""

import numpy as np

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import HeadMatch, ProbedTail, groups_match, name_groups
from edgeport.heads.record import Boxes, Scores

_PRIOR_SIDES = ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    fits = groups_match(tail.groups_by_width[0], ("softmax", 2), ("none", 4))
    if not fits or (tail.anchors, tail.strides) != ([3, 2, 2, 3], [8, 16, 32, 64]):
        return None
    sizes = [np.minimum(np.array(sides)[:, None], tail.size[::-1]) for sides in _PRIOR_SIDES]
    return tail.as_family(
        "ultraface",
        Boxes("centre", size="exp", rate=0.2),
        Scores("softmax", background=0),
        name_groups(tail.groups_by_width, "classes", "box"),
        tail.grid_priors(0.5, [np.hstack([0.1 * size, size]) for size in sizes], tiling=True),
        assumed="UltraFace's default prior boxes",
    )
