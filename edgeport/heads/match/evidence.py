"""What a family is given (`ProbedTail`), what it returns (`HeadMatch`), and the helpers that build one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeport.graph import Array, Op
from edgeport.heads.match.probe import AnchorTable
from edgeport.heads.match.settings import class_names
from edgeport.heads.output_layout import OutputLayout
from edgeport.heads.record import Boxes, Detector, Extra, Function, Level, Part, Prior, Scores, Size

Columns = dict[Part, Array]
"""The indices of a table's columns, or of the feature maps' channels, that hold each part."""


@dataclass(frozen=True)
class HeadMatch:
    """A recognised head, and where each of its parts lies in the source's own outputs."""

    head: Detector
    """Decodes the tail's inputs."""
    tables: list[AnchorTable]
    columns: list[Columns]
    """For each level, the columns of its table that hold each part."""
    layout: OutputLayout
    source_extra: Extra | None = None
    """How to read the extra columns, where the tail changes them."""
    assumed: str = ""
    """What is taken from a family's convention, because the graph does not hold it."""


class ColumnGroup(NamedTuple):
    """Adjacent columns that come from one layer, and the function that the tail applies to them."""

    function: Function | None
    columns: Array


@dataclass(frozen=True)
class ProbedTail:
    tables: list[AnchorTable]
    """One for each level, finest first."""
    size: Size
    mask_count: int
    """The number of mask prototypes, or 0."""
    metadata: Mapping[str, str]
    decoder: Op | None
    """The operator that holds the priors and decodes the boxes, for an SSD that ends in one."""
    tolerance: float
    """The precision of the graph's constants, as a fraction of the input size."""

    @cached_property
    def groups(self) -> list[list[ColumnGroup]]:
        """Each level's columns, grouped by layer, in the order of the outputs."""
        levels = []
        for table in self.tables:
            layers = table.maps.owner(table.lowest[0])
            groups = np.split(np.arange(len(layers)), np.flatnonzero(np.diff(layers)) + 1)
            levels.append([ColumnGroup(table.function(columns), columns) for columns in groups])
        return levels

    @property
    def groups_by_width(self) -> list[list[ColumnGroup]]:
        """The same, narrowest first, for families whose outputs converters shuffle."""
        return [sorted(level, key=lambda group: len(group.columns)) for level in self.groups]

    @property
    def strides(self) -> list[float]:
        """Each level's stride, to the nearest power of two."""
        return [float(2 ** np.round(np.log2(max(self.size) / max(table.grid)))) for table in self.tables]

    @property
    def anchors(self) -> list[int]:
        return [table.anchors for table in self.tables]

    @property
    def is_pyramid(self) -> bool:
        """Whether there are several levels with one anchor per cell, each with twice the stride of the last."""
        return set(self.anchors) == {1} and {coarse / fine for fine, coarse in pairwise(self.strides)} == {2}

    def grid_priors(self, offset: float, shapes: Sequence[ArrayLike] = (), *, tiling: bool = False) -> list[Array]:
        """Each level's [rows, 6] priors, placed at `offset` (0.5 is the centre) in each cell.

        `shapes` has each level's gains and sizes, [anchors, 4], by default its stride. With `tiling`, the cells
        divide the input evenly even where it is no multiple of the stride.
        """
        priors = []
        for table, stride, shape in zip(self.tables, self.strides, shapes or self.strides, strict=True):
            steps = np.divide(self.size, table.grid) if tiling else stride
            points = ((np.indices(table.grid).reshape(2, -1).T + offset) * steps)[:, ::-1]
            extents = np.broadcast_to(shape, (table.cells, table.anchors, 4)).reshape(-1, 4)
            priors.append(np.hstack([points.repeat(table.anchors, axis=0), extents]))
        return priors

    def as_family(
        self,
        family: str,
        boxes: Boxes,
        scores: Scores,
        columns: list[Columns],
        priors: list[Array],
        extra: Extra | None = None,
        *,
        probabilities: bool = True,
        assumed: str = "",
    ) -> HeadMatch:
        """The match for a tail that leaves boxes undecoded. `probabilities` says whether it activates the scores."""
        tolerance = self.tolerance if self.decoder else 1e-5
        levels = [
            build_level(table, {part: table.lowest[:, at] for part, at in parts.items()}, prior, self.size, tolerance)
            for table, parts, prior in zip(self.tables, columns, priors, strict=True)
        ]
        head = self.detector(family, boxes, scores, levels, extra)
        return HeadMatch(head, self.tables, columns, OutputLayout(probabilities=probabilities), assumed=assumed)

    def detector(self, family: str, boxes: Boxes, scores: Scores, levels: list[Level], extra: Extra | None) -> Detector:
        names = class_names(self.metadata, levels[0].classes.count - (scores.background is not None))
        return Detector(
            family=family, names=names, size=self.size, boxes=boxes, scores=scores, levels=tuple(levels), extra=extra
        )


def groups_match(groups: list[ColumnGroup], *pattern: tuple[Function, int | None]) -> bool:
    """Whether the groups have these functions and widths. A width of None matches any."""
    return len(groups) == len(pattern) and all(
        group.function == function and width in (None, len(group.columns))
        for group, (function, width) in zip(groups, pattern, strict=True)
    )


def name_groups(levels: list[list[ColumnGroup]], *parts: Part) -> list[Columns]:
    """Each level's columns, given the part that each of its groups holds."""
    return [{part: group.columns for part, group in zip(parts, level, strict=False)} for level in levels]


def build_level(table: AnchorTable, channels: Columns, priors: Array, size: Size, tolerance: float) -> Level:
    """A level with these [rows, 6] priors. If they follow a grid, only the first cell's and the stride are kept."""
    (height, width), max_error = table.grid, tolerance * max(size)
    cells: Array = priors.reshape(height, width, table.anchors, 6).astype(np.float64)
    stride = (_stride(cells[..., 1], size[0], tolerance), _stride(cells[..., 0].swapaxes(0, 1), size[1], tolerance))
    cells[..., 0] -= np.arange(width)[:, None] * stride[1]
    cells[..., 1] -= np.arange(height)[:, None, None] * stride[0]
    cells = cells.reshape(table.cells, table.anchors, 6)
    typical = cells.mean(axis=0)
    if np.abs(cells - typical).max() <= max_error:
        # Undo the rounding of constants: points lie on half strides, and gains are one or two strides.
        strides = np.array(stride[::-1] * 3)
        steps = typical / strides
        exact = strides * np.hstack([np.round(steps[:, :2] * 2) / 2, np.clip(np.round(steps[:, 2:]), 1, [2, 2, 1, 1])])
        allowed = np.hstack([np.full((table.anchors, 2), max_error), exact[:, 2:] * tolerance * 2])
        cells = np.where(np.abs(typical - exact) <= allowed, exact, typical)
    rounded: list[Prior] = list(map(tuple, (cells.reshape(-1, 6).round(4) + 0.0).tolist()))
    views = {part: table.maps.view(indices) for part, indices in channels.items()}
    return Level(table.grid, stride, table.anchors, tuple(rounded), **views)


def _stride(positions: Array, length: int, tolerance: float) -> float:
    """The step of `positions` along their first axis, snapped to a likely stride since constants are rounded."""
    count = len(positions)
    step = np.polyfit(np.arange(count), positions.reshape(count, -1).mean(axis=1), 1)[0] if count > 1 else 0
    if step <= 0:
        return length / count
    likely = (2.0 ** np.round(np.log2(step)), length / count)
    nearest = min(likely, key=lambda stride: abs(stride - step))
    return float(nearest if abs(nearest - step) * (count - 1) <= 2 * tolerance * length else round(step, 4))
