"""Works out which columns of a decoded table hold the box, scores and extras, and which channels feed them."""

from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array
from edgeport.heads.match.evidence import Columns
from edgeport.heads.match.probe import AnchorTable, Unrecognised
from edgeport.heads.record import Scores


@dataclass(frozen=True)
class Roles:
    """Which columns show each part. It is the same for every level."""

    columns: Columns
    dimensions: int = 0
    """Values for each keypoint, if the extras are keypoints."""


def placed(table: AnchorTable) -> Array:
    """For each column, whether it holds a position: only those differ between cells that were fed the same."""
    blank = table.seen[0].reshape(table.cells, table.anchors, -1)[:, 0]
    return np.asarray(np.ptp(blank, axis=0) > 1e-6)


def find_roles(table: AnchorTable, coefficients: int) -> Roles:
    """`coefficients` is the number of mask prototypes."""
    moving = placed(table)
    start = int(moving.argmax())
    box = np.arange(start, start + 4)
    if box[-1] >= len(moving):
        raise Unrecognised("its positions are not those of boxes")
    sources = list(zip(table.lowest[0].tolist(), table.highest[0].tolist(), strict=True))
    used = set(box_channels(table, box)[0].tolist()) | {-1}
    # Some exports show the same values twice, as they are and decoded.
    firsts = {source: column for column, source in reversed(list(enumerate(sources)))}
    rest = [c for c, source in enumerate(sources) if firsts[source] == c and c not in box and used.isdisjoint(source)]
    extra, dimensions = [column for column in rest if sources[column][0] in sources[start]], 0
    if points := [column for column in rest if moving[column]]:
        dimensions = 3 if points[0] + 2 in rest and not moving[points[0] + 2] else 2
        extra = list(range(points[0], points[0] + len(points) // 2 * dimensions))
    elif coefficients:
        extra = [column for column in rest if table.function(np.array([column])) == "none"][-coefficients:]
    scores = np.array([column for column in rest if column not in extra])
    if not len(scores):
        raise Unrecognised("it gives boxes and no scores")
    if not set(extra) <= set(rest) or (coefficients and len(extra) != coefficients):
        raise Unrecognised("the values beside its boxes are neither keypoints nor mask coefficients")
    if np.ptp(table.outputs[scores]):
        # An NMS for each class reads the scores in no particular order. Objectness, alone or not, comes first.
        owners = table.maps.owner(table.lowest[0, scores])
        scores = scores[np.lexsort((table.highest[0, scores], np.bincount(owners)[owners]))]
    columns: Columns = {"box": box, "classes": scores}
    box_map, first_map, last_map = table.maps.owner(table.lowest[0, [box[2], scores[0], scores[-1]]])
    single = sources[scores[0]][0] == sources[scores[0]][1]
    if len(scores) > 1 and single and (first_map != last_map or first_map == box_map):
        columns |= {"objectness": scores[:1], "classes": scores[1:]}
    return Roles(columns | ({"extra": np.array(extra)} if extra else {}), dimensions)


def box_channels(table: AnchorTable, box: Array) -> Array:
    """[anchors, 4 * bins]. The last two columns, unlike a turned box's centre, depend on nothing else."""
    lowest, highest = table.lowest[:, box], table.highest[:, box]
    owner = table.maps.owner(lowest[0, 2])
    ends = np.hstack([lowest, highest])
    ends = ends[:, table.maps.owner(ends[0]) == owner]
    first, count = ends.min(axis=1, keepdims=True), int(np.ptp(ends[0])) + 1
    if count < 4 or (count % 4 if table.anchors == 1 else (count - 1) % 3):
        raise Unrecognised("its boxes do not come from four values each")
    return np.asarray(first + (np.arange(count) if table.anchors == 1 else np.arange(4) * (count - 1) // 3))


def read_scores(table: AnchorTable, columns: Columns) -> tuple[Scores, Columns, bool]:
    """The rule for scores, the channels that it reads, and whether the tail applies its functions."""
    lowest, highest = table.lowest[:, columns["classes"]], table.highest[:, columns["classes"]]
    if (lowest != highest).any():
        # The tail has multiplied objectness in: it is the channel that all classes share.
        shared, own = (lowest, highest) if (lowest == lowest[:, :1]).all() else (highest, lowest)
        return Scores("sigmoid", "sigmoid"), {"objectness": shared[:, :1], "classes": own}, True
    function = table.function(columns["classes"])
    if "objectness" in columns:
        channels: Columns = {"objectness": table.lowest[:, columns["objectness"]], "classes": lowest}
        return Scores("softmax" if function == "softmax" else "sigmoid", "sigmoid"), channels, function != "none"
    if function is None:
        return _without_background(table, lowest)
    if function == "softmax":
        return Scores("softmax", background=0), {"classes": lowest}, True
    return Scores("sigmoid"), {"classes": lowest}, function == "sigmoid"


def _without_background(table: AnchorTable, shown: Array) -> tuple[Scores, Columns, bool]:
    """A softmax over one value more than the tail shows: the first of each anchor's, or the last."""
    everything = table.maps.channels_of(int(shown[0, 0]))
    count = shown.shape[1]
    if len(everything) == table.anchors * (count + 1):
        for group in (everything.reshape(table.anchors, -1), everything.reshape(-1, table.anchors).T):
            for background in (0, count):
                if np.array_equal(np.delete(group, background, axis=1), shown):
                    return Scores("softmax", background=background), {"classes": group}, True
    raise Unrecognised("its scores are neither a sigmoid nor a softmax of the last layers")
