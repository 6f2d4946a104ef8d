"""Heads whose graph leaves boxes as raw offsets. Their decoding is the convention of the family with that structure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeport.graph import Array
from edgeport.heads.detector import Detector
from edgeport.heads.form import Form
from edgeport.heads.head import Function, Size
from edgeport.heads.reading import Columns, Reading, level_of
from edgeport.heads.record import Boxes, Extra, Scores
from edgeport.heads.table import Table


class Run(NamedTuple):
    """Neighbouring columns that come from one layer."""

    function: Function | None
    columns: Array


@dataclass(frozen=True)
class Convention:
    family: str
    boxes: Boxes
    scores: Scores
    columns: list[Columns]
    priors: list[Array]
    """[rows, 6] for each level."""
    extra: Extra | None = None
    probabilities: bool = True
    assumed: str = ""


def runs_of(table: Table) -> list[Run]:
    owners = table.maps.owner(table.lowest[0])
    runs = np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)
    return [Run(table.function(columns), columns) for columns in runs]


def read_undecoded(tables: list[Table], size: Size, coefficients: int) -> Reading | None:
    runs = [runs_of(table) for table in tables]
    kinds = [sorted((str(run.function), len(run.columns)) for run in level) for level in runs]
    if all(kind == kinds[0] for kind in kinds):
        families: Sequence[Callable[[list[Table], list[list[Run]], Size], Convention | None]]
        families = [_yolov8] if coefficients else [_yolov8, _yolox, _fastestdet, _yunet, _blazeface, _ultraface]
        for family in families:
            found = family(tables, runs, size)
            if found and (found.family != "yolov8" or len(found.columns[0].get("extra", ())) == coefficients):
                return follow(found, tables, size, 1e-5)
    return None


def follow(convention: Convention, tables: list[Table], size: Size, slack: float) -> Reading:
    levels = tuple(
        level_of(table, {part: table.lowest[:, at] for part, at in columns.items()}, priors, size, slack)
        for table, columns, priors in zip(tables, convention.columns, convention.priors, strict=True)
    )
    head = Detector(
        family=convention.family,
        names=("",) * (levels[0].classes.count - (convention.scores.background is not None)),
        size=size,
        boxes=convention.boxes,
        scores=convention.scores,
        levels=levels,
        extra=convention.extra,
    )
    return Reading(
        head, tables, convention.columns, Form(probabilities=convention.probabilities), assumed=convention.assumed
    )


def stride_of(table: Table, size: Size) -> float:
    return float(2 ** np.round(np.log2(max(size) / max(table.grid))))


def grid_priors(
    table: Table, size: Size, offset: float, shapes: Sequence[Sequence[float]] | None = None, *, tiling: bool = False
) -> Array:
    """Priors `offset` of the way into each cell. `shapes` has each anchor's gains and size, by default the stride.

    With `tiling`, the cells divide the input evenly even where it is no multiple of the stride.
    """
    stride = stride_of(table, size)
    steps = np.divide(size, table.grid) if tiling else stride
    points = ((np.indices(table.grid).reshape(2, -1).T + offset) * steps)[:, ::-1]
    rest = np.broadcast_to(stride if shapes is None else shapes, (table.cells, table.anchors, 4)).reshape(-1, 4)
    return np.hstack([points.repeat(table.anchors, axis=0), rest])


def _is_pyramid(tables: list[Table], size: Size) -> bool:
    """Two or more levels with one anchor to a cell, each with twice the stride of the last."""
    strides = np.array([stride_of(table, size) for table in tables])
    return len(tables) > 1 and all(table.anchors == 1 for table in tables) and (strides[1:] == 2 * strides[:-1]).all()


def _matches(runs: list[Run], *pattern: tuple[Function, int | None]) -> bool:
    return len(runs) == len(pattern) and all(
        run.function == function and count in (None, len(run.columns))
        for run, (function, count) in zip(runs, pattern, strict=True)
    )


def _yolov8(tables: list[Table], runs: list[list[Run]], size: Size) -> Convention | None:
    """Exports made for NPUs stop at the bins of each side, the class scores and any mask coefficients."""
    box, *rest = runs[0]
    scored = rest and rest[0].function in ("none", "sigmoid") and all(run.function == "none" for run in rest[1:])
    if not (_is_pyramid(tables, size) and _matches([box], ("none", 64)) and scored and len(rest) <= 2):
        return None
    if any([len(run.columns) for run in level] != [len(run.columns) for run in runs[0]] for level in runs):
        return None
    parts: Columns = {"box": box.columns, "classes": rest[0].columns}
    return Convention(
        "yolov8",
        Boxes("distances", 16),
        Scores(),
        [parts | ({"extra": rest[1].columns} if rest[1:] else {})] * len(tables),
        [grid_priors(table, size, 0.5) for table in tables],
        Extra("mask") if rest[1:] else None,
        rest[0].function == "sigmoid",
        assumed="YOLOv8's box decoding",
    )


def _yolox(tables: list[Table], runs: list[list[Run]], size: Size) -> Convention | None:
    if not (_is_pyramid(tables, size) and _matches(runs[0], ("none", 4), ("sigmoid", 1), ("sigmoid", None))):
        return None
    return Convention(
        "yolox",
        Boxes("centre", size="exp"),
        Scores("sigmoid", "sigmoid"),
        [{"box": box.columns, "objectness": there.columns, "classes": which.columns} for box, there, which in runs],
        [grid_priors(table, size, 0) for table in tables],
        assumed="YOLOX's box decoding",
    )


def _fastestdet(tables: list[Table], runs: list[list[Run]], size: Size) -> Convention | None:
    if [table.anchors for table in tables] != [1]:
        return None
    if not _matches(runs[0], ("sigmoid", 1), ("none", 4), ("softmax", None)):
        return None
    (there, box, which), stride = runs[0], stride_of(tables[0], size)
    return Convention(
        "fastestdet",
        Boxes("centre", centre="tanh", size="sigmoid"),
        Scores("softmax", "sigmoid", class_power=0.4, objectness_power=0.6),
        [{"box": box.columns, "objectness": there.columns, "classes": which.columns}],
        [grid_priors(tables[0], size, 0, [(stride, stride, size[1], size[0])])],
        assumed="FastestDet's box decoding",
    )


def _yunet(tables: list[Table], runs: list[list[Run]], size: Size) -> Convention | None:
    """Converters shuffle its twelve outputs. Class and objectness count alike, so width alone tells the parts apart."""
    runs = [sorted(level, key=lambda run: len(run.columns)) for level in runs]
    if not (_is_pyramid(tables, size) and _matches(runs[0], ("sigmoid", 1), ("sigmoid", 1), ("none", 4), ("none", 10))):
        return None
    return Convention(
        "yunet",
        Boxes("centre", size="exp"),
        Scores("sigmoid", "sigmoid", class_power=0.5, objectness_power=0.5),
        [
            {"box": box.columns, "objectness": there.columns, "classes": which.columns, "extra": points.columns}
            for which, there, box, points in runs
        ],
        [grid_priors(table, size, 0) for table in tables],
        Extra("keypoints", dimensions=2),
        assumed="YuNet's box and landmark decoding",
    )


def _blazeface(tables: list[Table], runs: list[list[Run]], size: Size) -> Convention | None:
    """MediaPipe's face, palm and pose detectors: offsets and sizes in pixels, from the centres of cells."""
    runs = [sorted(level, key=lambda run: len(run.columns)) for level in runs]
    if [table.anchors for table in tables] not in ([2, 6], [2, 2, 6]) or len(runs[0]) != 2:
        return None
    score, values = runs[0]
    if len(score.columns) != 1 or score.function is None or values.function != "none":
        return None
    if len(values.columns) < 6 or len(values.columns) % 2:
        return None
    return Convention(
        "blazeface",
        Boxes("centre"),
        Scores(),
        [{"box": at.columns[:4], "classes": there.columns, "extra": at.columns[4:]} for there, at in runs],
        [grid_priors(table, size, 0.5, [(1, 1, 1, 1)]) for table in tables],
        Extra("keypoints", dimensions=2),
        score.function == "sigmoid",
        assumed="MediaPipe's anchors and box decoding",
    )


def _ultraface(tables: list[Table], runs: list[list[Run]], size: Size) -> Convention | None:
    sides = ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))
    runs = [sorted(level, key=lambda run: len(run.columns)) for level in runs]
    if [(table.anchors, stride_of(table, size)) for table in tables] != [(3, 8), (2, 16), (2, 32), (3, 64)]:
        return None
    if not _matches(runs[0], ("softmax", 2), ("none", 4)):
        return None
    shapes = [np.minimum(np.array(level)[:, None], size[::-1]) for level in sides]
    return Convention(
        "ultraface",
        Boxes("centre", size="exp", rate=0.2),
        Scores("softmax", background=0),
        [{"box": box.columns, "classes": which.columns} for which, box in runs],
        [
            grid_priors(table, size, 0.5, np.hstack([0.1 * shape, shape]).tolist(), tiling=True)
            for table, shape in zip(tables, shapes, strict=True)
        ],
        assumed="UltraFace's default prior boxes",
    )
