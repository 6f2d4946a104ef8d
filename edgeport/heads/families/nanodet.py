"""NanoDet, NanoDet-Plus and the first PicoDet, exported without decoding: class probabilities and DFL bins."""

from edgeport.heads.families import detector_family
from edgeport.heads.match.evidence import Columns, HeadMatch, ProbedTail
from edgeport.heads.match.probe import AnchorTable
from edgeport.heads.record import Boxes, Scores

_BINS = (8, 11)
"""`reg_max` + 1 in the published configurations. YOLOv8 has 16."""
_PLUS_LEVELS = 4


@detector_family("raw")
def _match(tail: ProbedTail) -> HeadMatch | None:
    if not tail.is_pyramid:
        return None
    columns = [parts for table in tail.tables if (parts := _columns(table))]
    if len(columns) != len(tail.tables) or len({len(parts["box"]) for parts in columns}) > 1:
        return None
    # Only NanoDet-Plus measures from each cell's corner. It has a fourth level, and always one output.
    one_output = len({int(output) for table in tail.tables for output in table.outputs}) == 1
    if one_output and len(tail.tables) == _PLUS_LEVELS:
        family, offset, assumed = "nanodet-plus", 0.0, "NanoDet-Plus's box decoding (from each cell's corner)"
    else:
        family, offset, assumed = "nanodet", 0.5, "NanoDet's and PicoDet's box decoding (from each cell's centre)"
    boxes = Boxes("distances", len(columns[0]["box"]) // 4)
    return tail.as_family(family, boxes, Scores(), columns, tail.grid_priors(offset), assumed=assumed)


def _columns(table: AnchorTable) -> Columns | None:
    """One layer usually computes both parts, so they are told apart by the sigmoid on the classes."""
    box, classes = table.split_unchanged()
    fits = len(box) / 4 in _BINS and len(classes) and table.function(classes) == "sigmoid"
    return {"box": box, "classes": classes} if fits else None
