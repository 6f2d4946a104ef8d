"""What recognition finds: a raw head, and where the source's own outputs show each of its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array
from edgeport.heads.detector import Detector
from edgeport.heads.form import Form
from edgeport.heads.head import Size
from edgeport.heads.record import Boxes, Extra, Level, Part, Prior, View
from edgeport.heads.table import Table

Columns = dict[Part, Array]


@dataclass(frozen=True)
class Reading:
    head: Detector
    """Reads the tail's inputs."""
    tables: list[Table]
    columns: list[Columns]
    """For each level, the columns of its table that show each part."""
    form: Form
    shown_extra: Extra | None = None
    """How to read the extra columns, where the tail changes them."""
    assumed: str = ""
    """What is taken from a family's convention, because the graph does not hold it."""


def shown(head: Detector, form: Form, views: Sequence[Mapping[Part, View]], extra: Extra | None) -> Detector:
    """The head that reads outputs of a `form`, given where each level's parts lie in them."""
    levels = [level.with_views(parts) for level, parts in zip(head.levels, views, strict=True)]
    boxes, scores = head.boxes, head.scores
    if form.boxes == "sigmoid":
        boxes = replace(boxes, centre="none", size="square")
    elif form.boxes != "raw":
        units = (1.0, 1.0) if form.pixels else (float(head.size[1]), float(head.size[0]))
        boxes = Boxes(form.boxes, order=form.order)
        levels = [
            replace(level, stride=(0.0, 0.0), priors=((0.0, 0.0, *units, *units),) * level.anchors) for level in levels
        ]
    if form.probabilities:
        background = scores.background if levels[0].classes.count > len(head.names) else None
        scores = replace(scores, classes="none", objectness="none", background=background)
    return replace(head, boxes=boxes, scores=scores, levels=tuple(levels), extra=extra or head.extra)


def level_of(table: Table, channels: Columns, priors: Array, size: Size, slack: float) -> Level:
    """A level from [rows, 6] priors: one for each anchor and a stride, if they follow the grid to within `slack`."""
    (down, across), tolerance = table.grid, slack * max(size)
    cells: Array = priors.reshape(down, across, table.anchors, 6).astype(np.float64)
    stride = (_stride(cells[..., 1], size[0], slack), _stride(cells[..., 0].swapaxes(0, 1), size[1], slack))
    cells[..., 0] -= np.arange(across)[:, None] * stride[1]
    cells[..., 1] -= np.arange(down)[:, None, None] * stride[0]
    cells = cells.reshape(table.cells, table.anchors, 6)
    typical = cells.mean(axis=0)
    if np.abs(cells - typical).max() <= tolerance:
        # Rounded constants blur what was exact: points lie on halves of a stride, and gains are one or two strides.
        strides = np.array(stride[::-1] * 3)
        steps = typical / strides
        exact = strides * np.hstack([np.round(steps[:, :2] * 2) / 2, np.clip(np.round(steps[:, 2:]), 1, [2, 2, 1, 1])])
        blur = np.hstack([np.full((table.anchors, 2), tolerance), exact[:, 2:] * slack * 2])
        cells = np.where(np.abs(typical - exact) <= blur, exact, typical)
    kept: list[Prior] = list(map(tuple, (cells.reshape(-1, 6).round(4) + 0.0).tolist()))
    views = {part: table.maps.view(found) for part, found in channels.items()}
    return Level(table.grid, stride, table.anchors, tuple(kept), **views)


def _stride(positions: Array, length: int, slack: float) -> float:
    """The step of positions along their first axis. Rounded constants blur it, so a likely value nearby wins."""
    count = len(positions)
    step = np.polyfit(np.arange(count), positions.reshape(count, -1).mean(axis=1), 1)[0] if count > 1 else 0
    if step <= 0:
        return length / count
    likely = (2.0 ** np.round(np.log2(step)), length / count)
    nearest = min(likely, key=lambda stride: abs(stride - step))
    return float(nearest if abs(nearest - step) * (count - 1) <= 2 * slack * length else round(step, 4))
