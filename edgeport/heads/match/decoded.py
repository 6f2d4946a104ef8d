"""Fits a head to a tail that decodes its boxes: the box coding, strides, anchors and variances are measured."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from edgeport.graph import Array
from edgeport.heads.decode import apply
from edgeport.heads.match.evidence import Columns, HeadMatch, ProbedTail, build_level
from edgeport.heads.match.probe import AnchorTable, Unrecognised
from edgeport.heads.output_layout import OutputLayout
from edgeport.heads.record import Boxes, Extra, Function, Level, Order, Scores, Size

_TRIAL_ROWS = 96
_CENTRES: tuple[Function, ...] = ("none", "sigmoid", "tanh")
_SIZES: tuple[Function, ...] = ("exp", "sigmoid_squared", "none", "sigmoid")


def fit_decoded_head(tail: ProbedTail) -> HeadMatch:
    tables, size, mask_count, tolerance = tail.tables, tail.size, tail.mask_count, tail.tolerance
    finest = tables[0]
    columns, dimensions = _assign_columns(finest, mask_count)
    if any(table.lowest.shape[1] != finest.lowest.shape[1] for table in tables):
        raise Unrecognised("its levels hold different values")
    oriented = "extra" in columns and not dimensions and not mask_count
    in_pixels = bool(finest.observed[0][:, columns["box"][0]].max() > 2)
    layout = OutputLayout(order=_order(finest, columns["box"]), pixels=in_pixels)

    def boxes_of(table: AnchorTable, rows: slice) -> tuple[Array, Array, Array | None]:
        logits = table.logits(_box_channels(table, columns["box"]))[:, rows]
        observed = table.observed[:, rows]
        angles = observed[..., columns["extra"]] if oriented else None
        return logits, _in_pixels(observed[..., columns["box"]], layout, size), angles

    layout, coding = _choose_coding(*boxes_of(finest, slice(_TRIAL_ROWS)), layout, tolerance)
    levels = []
    for table in tables:
        priors, _ = _fit_priors(*boxes_of(table, slice(None)), layout, coding)
        scores, channels, probabilities = _read_scores(table, columns)
        channels["box"] = _box_channels(table, columns["box"])
        if "extra" in columns:
            channels["extra"] = np.sort(table.lowest[:, columns["extra"]])
        levels.append(build_level(table, channels, priors, size, tolerance))
    if not probabilities and coding.coding != "distances" and not levels[0].objectness:
        raise Unrecognised("its graph does not say whether its scores take a sigmoid or a softmax")
    extra, source_extra = None, None
    if dimensions:
        extra, source_extra = _keypoints(finest, levels[0], columns["extra"], dimensions, layout, size)
        layout = replace(layout, keypoint_order=source_extra.order)
    elif oriented:
        extra, source_extra = _angle(finest, columns["extra"]), Extra("angle")
    elif mask_count:
        extra = Extra("mask")
    head = tail.detector(_family(coding, levels[0]), coding, scores, levels, extra)
    return HeadMatch(head, tables, [columns] * len(tables), replace(layout, probabilities=probabilities), source_extra)


def _order(table: AnchorTable, columns: Array) -> Order:
    """Whether x comes first: x is what changes between horizontally adjacent cells."""
    first = table.observed[0][:, columns[0]]
    return "xy" if table.grid[1] > 1 and abs(first[table.anchors] - first[0]) > 1e-6 else "yx"


def _family(coding: Boxes, level: Level) -> str:
    if coding.coding == "distances":
        return "picodet" if level.box.output == level.classes.output and coding.bins == 8 else "yolov8"
    if level.objectness:
        return "yolox" if level.anchors == 1 and coding.centre == "none" else "yolov5"
    return "blazeface" if coding.size == "none" and level.extra else "ssd"


def _in_pixels(observed: Array, layout: OutputLayout, size: Size) -> Array:
    """Pairs of coordinates as x, y in pixels."""
    pairs = observed.reshape(*observed.shape[:-1], -1, 2)[..., :: 1 if layout.order == "xy" else -1].astype(np.float64)
    return np.asarray(pairs * (1 if layout.pixels else np.array(size[::-1]))).reshape(observed.shape)


def _choose_coding(
    logits: Array, observed: Array, angles: Array | None, layout: OutputLayout, tolerance: float
) -> tuple[OutputLayout, Boxes]:
    """Try every known box coding, against both centres and corners, and keep the best fit."""
    layouts = (replace(layout, boxes="centre"), replace(layout, boxes="corners"))
    trials = [(each, coding) for each in layouts for coding in _codings(logits, _centre_and_size(observed, each)[1])]
    errors = np.nan_to_num([_fit_priors(logits, observed, angles, *trial)[1] for trial in trials], nan=np.inf)
    if min(errors) > 2 * tolerance:
        raise Unrecognised("its boxes are coded in a way that edgeport does not know")
    return trials[int(np.argmin(errors))]


def _codings(logits: Array, sizes: Array) -> Iterator[Boxes]:
    bins = logits.shape[2] // 4
    yield from (Boxes("distances", bins, "xy"), Boxes("distances", bins, "yx"))
    if bins > 1:
        return
    for order, centre, function in product(("xy", "yx"), _CENTRES, _SIZES):
        coding = Boxes("centre", 1, "xy" if order == "xy" else "yx", centre, function)
        if function == "exp" and (sizes > 0).all():
            _, rates = _fit_line(logits[..., 2 if order == "xy" else 3], np.log(sizes[..., 0]))
            coding = replace(coding, rate=round(float(np.median(rates)), 4))
        yield coding


def _centre_and_size(observed: Array, layout: OutputLayout) -> tuple[Array, Array]:
    first, second = observed[..., :2], observed[..., 2:]
    return (first, second) if layout.boxes == "centre" else ((first + second) / 2, second - first)


def _fit_priors(
    logits: Array, observed: Array, angles: Array | None, layout: OutputLayout, coding: Boxes
) -> tuple[Array, float]:
    """The least-squares [rows, 6] priors that turn `logits` into `observed`, and the error relative to box size."""
    flat = logits.reshape(-1, logits.shape[2])
    unit_priors = np.broadcast_to(np.array([0.0, 0, 1, 1, 1, 1]), (len(flat), 6))
    unit = coding.decode(flat, unit_priors, None if angles is None else angles.reshape(-1, 1)).reshape(observed.shape)
    shifts, unit_sizes = _centre_and_size(unit, OutputLayout(boxes="corners"))
    centres, sizes = _centre_and_size(observed, layout)
    extents = (sizes * unit_sizes).sum(axis=0) / np.maximum((unit_sizes**2).sum(axis=0), 1e-12)
    if coding.coding == "distances":
        points, gains = (centres - extents * shifts).mean(axis=0), extents
    else:
        points, gains = _fit_line(shifts, centres)
    residual = np.abs(points + gains * shifts - centres).mean() + np.abs(extents * unit_sizes - sizes).mean()
    return np.hstack([points, gains, extents]), float(residual / max(np.abs(sizes).mean(), 1e-12))


def _fit_line(x: Array, y: Array) -> tuple[Array, Array]:
    """Least-squares intercepts and slopes along the first axis."""
    centred = x - x.mean(axis=0)
    slopes = (centred * y).sum(axis=0) / np.maximum((centred**2).sum(axis=0), 1e-12)
    return y.mean(axis=0) - slopes * x.mean(axis=0), slopes


def _keypoints(
    table: AnchorTable, level: Level, columns: Array, dimensions: int, layout: OutputLayout, size: Size
) -> tuple[Extra, Extra]:
    """How to decode the raw keypoints, and the tail's, which may be in pixels even beside normalised boxes."""
    order = _order(table, columns)
    x, y = columns[:2] if order == "xy" else columns[1::-1]
    observed, priors = table.observed[..., x], level.placed_priors()
    in_pixels = observed[0].max() > 2
    offsets = (observed * (1 if in_pixels else size[1]) - priors[:, 0]) / np.maximum(priors[:, 2], 1e-6)
    shift, scale = (float(value) for value in _fit_line(table.logits(table.lowest[:, [x]]).ravel(), offsets.ravel()))
    raw_order: Order = "xy" if table.lowest[0, x] < table.lowest[0, y] else "yx"
    extra = Extra("keypoints", _snap(scale), _snap(shift), dimensions=dimensions, order=raw_order)
    source_extra = replace(extra, scale=1 / size[1] if in_pixels and not layout.pixels else 1.0, shift=0.0, order=order)
    if dimensions == 2:
        return extra, source_extra
    logits = table.function(columns[2:3]) == "none"
    return replace(extra, function="sigmoid"), replace(source_extra, function="sigmoid" if logits else "none")


def _angle(table: AnchorTable, columns: Array) -> Extra:
    function: Function = "none" if table.function(columns) == "none" else "sigmoid"
    activated = apply(function, table.logits(table.lowest[:, columns]))
    shift, scale = _fit_line(activated.ravel(), table.observed[..., columns].ravel())
    return Extra("angle", round(float(scale), 5), round(float(shift), 5) + 0.0, function)


def _snap(value: float) -> float:
    """The nearest multiple of 0.5, if it is close."""
    half = float(np.round(value * 2)) / 2
    return (half if abs(value - half) < 0.05 else round(value, 4)) + 0.0


def position_columns(table: AnchorTable) -> Array:
    """Which columns hold positions: only those differ between cells when every input is zero."""
    blank = table.observed[0].reshape(table.cells, table.anchors, -1)[:, 0]
    return np.asarray(np.ptp(blank, axis=0) > 1e-6)


def _assign_columns(table: AnchorTable, mask_count: int) -> tuple[Columns, int]:
    """The columns of each part, and the number of values per keypoint (0 if there are none)."""
    is_position = position_columns(table)
    start = int(is_position.argmax())
    box = np.arange(start, start + 4)
    if box[-1] >= len(is_position):
        raise Unrecognised("its positions are not those of boxes")
    sources = list(zip(table.lowest[0].tolist(), table.highest[0].tolist(), strict=True))
    used = set(_box_channels(table, box)[0].tolist()) | {-1}
    # Some exports output the same values twice, raw and decoded.
    firsts = {source: column for column, source in reversed(list(enumerate(sources)))}
    rest = [c for c, source in enumerate(sources) if firsts[source] == c and c not in box and used.isdisjoint(source)]
    extra, dimensions = [column for column in rest if sources[column][0] in sources[start]], 0
    if points := [column for column in rest if is_position[column]]:
        dimensions = 3 if points[0] + 2 in rest and not is_position[points[0] + 2] else 2
        extra = list(range(points[0], points[0] + len(points) // 2 * dimensions))
    elif mask_count:
        extra = [column for column in rest if table.function(np.array([column])) == "none"][-mask_count:]
    scores = np.array([column for column in rest if column not in extra])
    if not len(scores):
        raise Unrecognised("it gives boxes and no scores")
    if not set(extra) <= set(rest) or (mask_count and len(extra) != mask_count):
        raise Unrecognised("the values beside its boxes are neither keypoints nor mask coefficients")
    if np.ptp(table.outputs[scores]):
        # An NMS for each class reads the scores in no particular order. Objectness, alone or not, comes first.
        owners = table.maps.owner(table.lowest[0, scores])
        scores = scores[np.lexsort((table.highest[0, scores], np.bincount(owners)[owners]))]
    columns: Columns = {"box": box, "classes": scores}
    box_map, first_map, last_map = table.maps.owner(table.lowest[0, [box[2], scores[0], scores[-1]]])
    single = sources[scores[0]][0] == sources[scores[0]][1]
    # One layer for boxes and scores is YOLOv5's, with objectness, unless its boxes are DFL bins, as PicoDet's are.
    beside_offsets = first_map == box_map and _box_channels(table, box).shape[1] == 4
    if len(scores) > 1 and single and (first_map != last_map or beside_offsets):
        columns |= {"objectness": scores[:1], "classes": scores[1:]}
    return columns | ({"extra": np.array(extra)} if extra else {}), dimensions


def _box_channels(table: AnchorTable, box: Array) -> Array:
    """The [anchors, 4 * bins] channels behind a box. The size columns name the layer: a centre may use an angle too."""
    lowest, highest = table.lowest[:, box], table.highest[:, box]
    owner = table.maps.owner(lowest[0, 2])
    ends = np.hstack([lowest, highest])
    ends = ends[:, table.maps.owner(ends[0]) == owner]
    first, count = ends.min(axis=1, keepdims=True), int(np.ptp(ends[0])) + 1
    if count < 4 or (count % 4 if table.anchors == 1 else (count - 1) % 3):
        raise Unrecognised("its boxes do not come from four values each")
    return np.asarray(first + (np.arange(count) if table.anchors == 1 else np.arange(4) * (count - 1) // 3))


def _read_scores(table: AnchorTable, columns: Columns) -> tuple[Scores, Columns, bool]:
    """The rule for scores, the channels that it reads, and whether the tail applies its functions."""
    lowest, highest = table.lowest[:, columns["classes"]], table.highest[:, columns["classes"]]
    if (lowest != highest).any():
        # The tail has multiplied objectness in: it is the channel that all classes share.
        shared, own = table.shared_and_own(columns["classes"])
        return Scores("sigmoid", "sigmoid"), {"objectness": shared, "classes": own}, True
    function = table.function(columns["classes"])
    if "objectness" in columns:
        channels: Columns = {"objectness": table.lowest[:, columns["objectness"]], "classes": lowest}
        return Scores("softmax" if function == "softmax" else "sigmoid", "sigmoid"), channels, function != "none"
    if function is None:
        return _without_background(table, lowest)
    if function == "softmax":
        return Scores("softmax", background=0), {"classes": lowest}, True
    return Scores("sigmoid"), {"classes": lowest}, function == "sigmoid"


def _without_background(table: AnchorTable, channels: Array) -> tuple[Scores, Columns, bool]:
    """Match a softmax whose background, the first or last value of each anchor, the tail has dropped."""
    all_channels = table.maps.channels_of(int(channels[0, 0]))
    count = channels.shape[1]
    if len(all_channels) == table.anchors * (count + 1):
        for group in (all_channels.reshape(table.anchors, -1), all_channels.reshape(-1, table.anchors).T):
            for background in (0, count):
                if np.array_equal(np.delete(group, background, axis=1), channels):
                    return Scores("softmax", background=background), {"classes": group}, True
    raise Unrecognised("its scores are neither a sigmoid nor a softmax of the last layers")
