"""PicoDet with its alignment branch, decoded or raw: a score is the geometric mean of two sigmoids.

Without that branch, its raw export is NanoDet's, and its decoded one needs no family.
"""

from dataclasses import replace

import numpy as np

from edgeport.graph import Array
from edgeport.heads.decode import apply
from edgeport.heads.families import detector_family
from edgeport.heads.match.decoded import fit_decoded_head, position_columns
from edgeport.heads.match.evidence import Columns, HeadMatch, ProbedTail, build_level
from edgeport.heads.match.probe import AnchorTable
from edgeport.heads.output_layout import OutputLayout
from edgeport.heads.record import Boxes, Scores

_SCORES = Scores("sigmoid", "sigmoid", class_power=0.5, objectness_power=0.5)
"""The alignment branch is read as objectness."""
_BINS = 8


@detector_family("decoded")
def _match_decoded(tail: ProbedTail) -> HeadMatch | None:
    finest = tail.tables[0]
    classes = np.flatnonzero(~position_columns(finest))
    if not tail.is_pyramid or _score_channels(finest, classes) is None:
        return None
    match = fit_decoded_head(tail)
    return replace(match, head=replace(match.head, family="picodet", scores=_SCORES))


@detector_family("raw")
def _match_raw(tail: ProbedTail) -> HeadMatch | None:
    if not tail.is_pyramid:
        return None
    levels = []
    columns: list[Columns] = []
    for table, priors in zip(tail.tables, tail.grid_priors(0.5), strict=True):
        box, classes = table.split_unchanged()
        if len(box) != 4 * _BINS or (channels := _score_channels(table, classes)) is None:
            return None
        channels["box"] = table.lowest[:, box]
        levels.append(build_level(table, channels, priors, tail.size, 1e-5))
        columns.append({"box": box, "classes": classes})
    head = tail.detector("picodet", Boxes("distances", _BINS), _SCORES, levels, None)
    return HeadMatch(head, tail.tables, columns, OutputLayout(probabilities=True), assumed="PicoDet's box decoding")


def _score_channels(table: AnchorTable, classes: Array) -> Columns | None:
    """The channels behind these columns, if each is the geometric mean of its own sigmoid and a shared one."""
    if not len(classes) or (table.lowest[:, classes] == table.highest[:, classes]).any():
        return None
    shared, own = table.shared_and_own(classes)
    product = apply("sigmoid", table.logits(shared)) * apply("sigmoid", table.logits(own))
    fits = np.allclose(np.sqrt(product), table.observed[..., classes], atol=1e-3)
    return {"objectness": shared, "classes": own} if fits else None
