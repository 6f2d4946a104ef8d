"""Fits a head to a tail that decodes its boxes: the box coding, strides, anchors and variances are measured."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from edgeport.graph import Array
from edgeport.heads.decode import apply
from edgeport.heads.match.columns import Roles, box_channels, find_roles, read_scores
from edgeport.heads.match.evidence import HeadMatch, ProbedTail, build_level
from edgeport.heads.match.probe import AnchorTable, Unrecognised
from edgeport.heads.output_layout import OutputLayout
from edgeport.heads.record import Boxes, Extra, Function, Level, Order, Size

_TRIAL_ROWS = 96
_CENTRES: tuple[Function, ...] = ("none", "sigmoid", "tanh")
_SIZES: tuple[Function, ...] = ("exp", "sigmoid_squared", "none", "sigmoid")


def fit_decoded_head(tail: ProbedTail) -> HeadMatch:
    tables, size, coefficients, tolerance = tail.tables, tail.size, tail.mask_count, tail.tolerance
    finest = tables[0]
    roles = find_roles(finest, coefficients)
    if any(table.lowest.shape[1] != finest.lowest.shape[1] for table in tables):
        raise Unrecognised("its levels hold different values")
    columns = roles.columns
    turned = "extra" in columns and not roles.dimensions and not coefficients
    layout = OutputLayout(
        order=_order(finest, columns["box"]), pixels=bool(finest.seen[0][:, columns["box"][0]].max() > 2)
    )

    def boxes_of(table: AnchorTable, rows: slice) -> tuple[Array, Array, Array | None]:
        fed = table.fed(box_channels(table, columns["box"]))[:, rows]
        seen = table.seen[:, rows]
        return fed, _in_pixels(seen[..., columns["box"]], layout, size), seen[..., columns["extra"]] if turned else None

    layout, coder = _choose_coding(*boxes_of(finest, slice(_TRIAL_ROWS)), layout, tolerance)
    levels = []
    for table in tables:
        priors, _ = _fit_priors(*boxes_of(table, slice(None)), layout, coder)
        scores, channels, probabilities = read_scores(table, columns)
        channels["box"] = box_channels(table, columns["box"])
        if "extra" in columns:
            channels["extra"] = np.sort(table.lowest[:, columns["extra"]])
        levels.append(build_level(table, channels, priors, size, tolerance))
    if not probabilities and coder.coding != "distances" and not levels[0].objectness:
        raise Unrecognised("its graph does not say whether its scores take a sigmoid or a softmax")
    extra, source_extra = None, None
    if roles.dimensions:
        extra, source_extra = _keypoints(finest, levels[0], roles, layout, size)
        layout = replace(layout, keypoint_order=source_extra.order)
    elif turned:
        extra, source_extra = _angle(finest, columns["extra"]), Extra("angle")
    elif coefficients:
        extra = Extra("mask")
    head = tail.detector(_family(coder, levels[0]), coder, scores, levels, extra)
    return HeadMatch(head, tables, [columns] * len(tables), replace(layout, probabilities=probabilities), source_extra)


def _order(table: AnchorTable, columns: Array) -> Order:
    """x is what changes from the first cell to the one beside it."""
    first = table.seen[0][:, columns[0]]
    return "xy" if table.grid[1] > 1 and abs(first[table.anchors] - first[0]) > 1e-6 else "yx"


def _family(coder: Boxes, level: Level) -> str:
    if coder.coding == "distances":
        return "yolov8"
    if level.objectness:
        return "yolox" if level.anchors == 1 and coder.centre == "none" else "yolov5"
    return "blazeface" if coder.size == "none" and level.extra else "ssd"


def _in_pixels(seen: Array, layout: OutputLayout, size: Size) -> Array:
    """Pairs of coordinates as x, y in pixels."""
    pairs = seen.reshape(*seen.shape[:-1], -1, 2)[..., :: 1 if layout.order == "xy" else -1].astype(np.float64)
    return np.asarray(pairs * (1 if layout.pixels else np.array(size[::-1]))).reshape(seen.shape)


def _choose_coding(
    fed: Array, seen: Array, angles: Array | None, layout: OutputLayout, tolerance: float
) -> tuple[OutputLayout, Boxes]:
    forms = (replace(layout, boxes="centre"), replace(layout, boxes="corners"))
    trials = [(layout, coder) for layout in forms for coder in _codings(fed, _centre_and_size(seen, layout)[1])]
    errors = np.nan_to_num([_fit_priors(fed, seen, angles, *trial)[1] for trial in trials], nan=np.inf)
    if min(errors) > 2 * tolerance:
        raise Unrecognised("its boxes are coded in a way that edgeport does not know")
    return trials[int(np.argmin(errors))]


def _codings(fed: Array, sizes: Array) -> Iterator[Boxes]:
    bins = fed.shape[2] // 4
    yield from (Boxes("distances", bins, "xy"), Boxes("distances", bins, "yx"))
    if bins > 1:
        return
    for order, centre, function in product(("xy", "yx"), _CENTRES, _SIZES):
        coder = Boxes("centre", 1, "xy" if order == "xy" else "yx", centre, function)
        if function == "exp" and (sizes > 0).all():
            _, rates = _line(fed[..., 2 if order == "xy" else 3], np.log(sizes[..., 0]))
            coder = replace(coder, rate=round(float(np.median(rates)), 4))
        yield coder


def _centre_and_size(seen: Array, layout: OutputLayout) -> tuple[Array, Array]:
    first, second = seen[..., :2], seen[..., 2:]
    return (first, second) if layout.boxes == "centre" else ((first + second) / 2, second - first)


def _fit_priors(
    fed: Array, seen: Array, angles: Array | None, layout: OutputLayout, coder: Boxes
) -> tuple[Array, float]:
    """The [rows, 6] priors that best turn `fed` into `seen`, and what is left unexplained, relative to box size."""
    flat = fed.reshape(-1, fed.shape[2])
    unit_priors = np.broadcast_to(np.array([0.0, 0, 1, 1, 1, 1]), (len(flat), 6))
    unit = coder.decode(flat, unit_priors, None if angles is None else angles.reshape(-1, 1)).reshape(seen.shape)
    shifts, unit_sizes = _centre_and_size(unit, OutputLayout(boxes="corners"))
    centres, sizes = _centre_and_size(seen, layout)
    extents = (sizes * unit_sizes).sum(axis=0) / np.maximum((unit_sizes**2).sum(axis=0), 1e-12)
    if coder.coding == "distances":
        points, gains = (centres - extents * shifts).mean(axis=0), extents
    else:
        points, gains = _line(shifts, centres)
    missed = np.abs(points + gains * shifts - centres).mean() + np.abs(extents * unit_sizes - sizes).mean()
    return np.hstack([points, gains, extents]), float(missed / max(np.abs(sizes).mean(), 1e-12))


def _line(x: Array, y: Array) -> tuple[Array, Array]:
    """Least-squares intercepts and slopes along the first axis."""
    centred = x - x.mean(axis=0)
    slopes = (centred * y).sum(axis=0) / np.maximum((centred**2).sum(axis=0), 1e-12)
    return y.mean(axis=0) - slopes * x.mean(axis=0), slopes


def _keypoints(table: AnchorTable, level: Level, roles: Roles, layout: OutputLayout, size: Size) -> tuple[Extra, Extra]:
    """How raw keypoints are read, and how the tail's are: some exports leave them in pixels beside normalised boxes."""
    columns = roles.columns["extra"]
    order = _order(table, columns)
    x, y = columns[:2] if order == "xy" else columns[1::-1]
    seen, priors = table.seen[..., x], level.placed_priors()
    in_pixels = seen[0].max() > 2
    offsets = (seen * (1 if in_pixels else size[1]) - priors[:, 0]) / np.maximum(priors[:, 2], 1e-6)
    shift, scale = (float(value) for value in _line(table.fed(table.lowest[:, [x]]).ravel(), offsets.ravel()))
    raw_order: Order = "xy" if table.lowest[0, x] < table.lowest[0, y] else "yx"
    extra = Extra("keypoints", _snap(scale), _snap(shift), dimensions=roles.dimensions, order=raw_order)
    shown = replace(extra, scale=1 / size[1] if in_pixels and not layout.pixels else 1.0, shift=0.0, order=order)
    if roles.dimensions == 2:
        return extra, shown
    logits = table.function(columns[2:3]) == "none"
    return replace(extra, function="sigmoid"), replace(shown, function="sigmoid" if logits else "none")


def _angle(table: AnchorTable, columns: Array) -> Extra:
    function: Function = "none" if table.function(columns) == "none" else "sigmoid"
    shift, scale = _line(apply(function, table.fed(table.lowest[:, columns])).ravel(), table.seen[..., columns].ravel())
    return Extra("angle", round(float(scale), 5), round(float(shift), 5) + 0.0, function)


def _snap(value: float) -> float:
    half = float(np.round(value * 2)) / 2
    return (half if abs(value - half) < 0.05 else round(value, 4)) + 0.0
