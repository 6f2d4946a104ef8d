"""Decodes one level inside the graph, with operators that every Ethos-U runs.

Decoded values lie between 0 and 1 and are quantized like probabilities, so scores lose nothing by sharing a tensor.
"""

from dataclasses import replace

import numpy as np

from edgeport.graph import Array, Graph, Quant, Tensor
from edgeport.heads.decode import apply
from edgeport.heads.output_layout import OutputLayout
from edgeport.heads.record import Detector, Extra, Level, Order, Part, View
from edgeport.heads.surgery.builder import UNIT, PinnedBuilder, bounds, spanning
from edgeport.heads.surgery.classes import can_narrow, narrowed

_COEFFICIENT_RANGE = 8.0
_SIDES_TO_SHIFT = np.array([[-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
_SIDES_TO_SIZE = np.array([[1.0, 0, 1, 0], [0, 1, 0, 1]])
_CENTRE_TO_CORNERS = np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])


def extra_as_decoded(extra: Extra, layout: OutputLayout) -> Extra:
    """How to read the extras that `LevelDecoder` decodes."""
    if extra.kind == "mask":
        return Extra("mask", _COEFFICIENT_RANGE, -_COEFFICIENT_RANGE / 2)
    if extra.kind == "angle":
        return replace(extra, function="none") if extra.function == "sigmoid" else Extra("angle", 2 * np.pi, -np.pi)
    return Extra("keypoints", dimensions=extra.dimensions, order=layout.keypoint_order)


def _pair(have: Order, want: Order) -> Array:
    return np.array([0, 1] if have == want else [1, 0])


class LevelDecoder:
    """Gives each part of a level as [1, height, width, anchors * count]."""

    def __init__(self, build: PinnedBuilder, graph: Graph, head: Detector, level: Level, layout: OutputLayout) -> None:
        self._build, self._head, self._level, self._layout = build, head, level, layout
        self._maps, self._producers = graph.outputs, graph.producers()
        longest = max(head.size)
        self._unit = Quant.of(longest / 256, -128) if layout.pixels else UNIT
        self._reach = float(longest) if layout.pixels else 1.0
        priors = level.placed_priors() / (1 if layout.pixels else np.tile(head.size[::-1], 3))
        self._points, self._gains, self._sizes = (priors[:, at + _pair("xy", layout.order)] for at in (0, 2, 4))
        self._pair = _pair(head.boxes.order, layout.order)

    def part(self, part: Part, *, alone: bool) -> Tensor:
        """Class scores `alone` have objectness multiplied in and no background."""
        view, rule = getattr(self._level, part), self._head.scores
        self._build.sources = self._producers[self._maps[view.output]].sources
        if part in ("box", "extra"):
            if self._layout.boxes in ("raw", "sigmoid"):
                return self._build.function("none" if self._layout.boxes == "raw" else "sigmoid", self._take(view))
            return self._box() if part == "box" else self._extra(view)
        if not self._layout.probabilities:
            return self._take(view)
        function = rule.classes if part == "classes" else rule.objectness
        scores = self._build.function(function, self._take(view), view.count)
        return self._finish_scores(scores) if part == "classes" and alone else scores

    def _take(self, view: View, values: Array | None = None) -> Tensor:
        """Some of each anchor's values, from a convolution of their own where the map holds others too."""
        source = self._maps[view.output]
        channels = view.positions(1, self._level.anchors)[0][:, slice(None) if values is None else values].ravel()
        if np.array_equal(channels, np.arange(source.shape[3])):
            return source
        if can_narrow(self._producers[source]):
            self._build.ops.append(narrowed(self._producers[source], channels))
            return self._build.ops[-1].output
        return self._build.mix(source, np.eye(source.shape[3])[channels], source.quant)

    def _by_anchor(self, x: Tensor) -> Tensor:
        anchors = self._level.anchors
        return x if anchors == 1 else self._build.shaped(x, (1, self._level.cells, anchors, x.shape[3] // anchors))

    def _by_cell(self, x: Tensor) -> Tensor:
        return self._build.shaped(x, (1, *self._level.grid, x.size // self._level.cells))

    def _finish_scores(self, scores: Tensor) -> Tensor:
        build, background = self._build, self._head.scores.background
        if background is not None:
            kept = np.delete(np.eye(self._level.classes.count), background, axis=0)
            scores = self._by_cell(build.mix(self._by_anchor(scores), kept, UNIT))
        if self._level.objectness:
            objectness = self._by_anchor(self.part("objectness", alone=False))
            scores = self._by_cell(build.op("MUL", self._by_anchor(scores), objectness, quant=UNIT))
        return scores

    def _box(self) -> Tensor:
        build = self._build
        shift, size = self._from_distances() if self._head.boxes.coding == "distances" else self._from_offsets()
        box = build.join([self._by_anchor(self._place(shift, self._points)), self._by_anchor(size)])
        return self._by_cell(build.mix(box, _CENTRE_TO_CORNERS, self._unit) if self._layout.boxes == "corners" else box)

    def _place(self, shift: Tensor, points: Array) -> Tensor:
        """The points are stored in the result's own steps, from their lowest, which may lie before the edge."""
        steps = Quant.of(self._unit.scale, -128 - min(np.floor(points.min() / self._unit.scale), 0))
        return self._build.combine("ADD", shift, points, self._unit, steps)

    def _from_distances(self) -> tuple[Tensor, Tensor]:
        build, bins, anchors = self._build, self._head.boxes.bins, self._level.anchors
        sides, weights = self._take(self._level.box), np.ones(1)
        if bins > 1:
            sides, weights = build.function("softmax", sides, bins), np.arange(bins, dtype=float)
        gains = self._gains[:anchors].reshape(-1, 1)

        def matrix(sides_to_pair: Array) -> Array:
            return np.asarray(gains * np.kron(np.eye(anchors), np.kron(sides_to_pair[self._pair], weights)))

        # An anchor lies inside its box, so the box's centre is at most half the input away.
        limit = min(float(gains.max()) * (bins - 1) / 2 if bins > 1 else np.inf, self._reach / 2)
        shift = build.mix(sides, matrix(_SIDES_TO_SHIFT), spanning(-limit, limit))
        if self._head.task == "obb":
            shift = self._turn(shift, limit)
        return shift, build.mix(sides, matrix(_SIDES_TO_SIZE), self._unit)

    def _from_offsets(self) -> tuple[Tensor, Tensor]:
        build, coder, view = self._build, self._head.boxes, self._level.box
        shift = self._scaled(build.function(coder.centre, self._take(view, self._pair)), self._gains)
        size = self._take(view, self._pair + 2)
        if coder.size != "exp":
            return shift, build.combine("MUL", build.function(coder.size, size), self._sizes, self._unit)
        # The prior goes inside the exponential, whose one table then serves every anchor.
        logs = np.log(np.maximum(self._sizes / self._reach, 1e-4))
        scaled = self._scaled(size, np.full_like(logs, coder.rate), np.inf)
        size = build.op("EXP", build.combine("ADD", scaled, logs, spanning(-5.5, 0)), quant=UNIT)
        if self._layout.pixels:
            size = build.combine("MUL", size, np.full_like(logs, self._reach), self._unit)
        return shift, size

    def _scaled(self, x: Tensor, gains: Array, limit: float | None = None) -> Tensor:
        span, limit = bounds(x), limit or self._reach
        ends = None if span is None else np.clip(np.array(span) * np.abs(gains).max(), -limit, limit)
        return self._build.combine("MUL", x, gains, None if ends is None else spanning(*ends.tolist()))

    def _extra(self, view: View) -> Tensor:
        build, extra = self._build, self._head.extra
        assert extra is not None
        if extra.kind == "keypoints":
            return self._keypoints(view, extra)
        values = build.function(extra.function, self._take(view))
        shown = extra_as_decoded(extra, self._layout)
        if extra.function == "sigmoid":
            return values
        identity = np.eye(values.shape[3])
        return build.mix(values, identity * extra.scale / shown.scale, UNIT, (extra.shift - shown.shift) / shown.scale)

    def _keypoints(self, view: View, extra: Extra) -> Tensor:
        build, firsts = self._build, np.arange(0, view.count, extra.dimensions)
        order = self._layout.keypoint_order
        gains, points = (
            np.tile(xy[:, _pair(self._layout.order, order)], len(firsts)) for xy in (self._gains, self._points)
        )
        offsets = self._take(view, (firsts[:, None] + _pair(extra.order, order)).ravel())
        shift = self._scaled(offsets, gains * extra.scale)
        placed = self._place(shift, points + gains * extra.shift)
        if extra.dimensions == 2:
            return placed
        seen = build.function(extra.function, self._take(view, firsts + 2))
        woven = np.argsort(np.concatenate([(firsts[:, None] + [0, 1]).ravel(), firsts + 2]))
        both = build.join([self._by_anchor(placed), self._by_anchor(seen)])
        return self._by_cell(build.mix(both, np.eye(view.count)[woven], both.quant))

    def _turn(self, shift: Tensor, limit: float) -> Tensor:
        """The NPU has no sine, so that and the cosine are sums of sigmoids of the angle, fitted here."""
        build, extra, view = self._build, self._head.extra, self._level.extra
        assert extra is not None and view is not None
        shown, share = extra_as_decoded(extra, self._layout), np.linspace(0, 1, 256)
        slope, offsets = 2 * shown.scale, np.linspace(-0.2, 1.2, 16)
        basis = np.c_[apply("sigmoid", slope * (share[:, None] - offsets)), np.ones(256)]
        angles, aspect = shown.scale * share + shown.shift, self._gains[0, 0] / self._gains[0, 1]
        sign = 1 if self._layout.order == "xy" else -1
        wanted = np.c_[np.cos(angles), np.cos(angles), -sign * aspect * np.sin(angles), sign / aspect * np.sin(angles)]
        # A little damping keeps the weights small, and with them the rounding that they multiply.
        fit = np.linalg.solve(basis.T @ basis + 1e-3 * np.eye(17), basis.T @ wanted).T
        ramps = build.mix(self._extra(view), np.full((16, 1), slope), spanning(-6, 6), -slope * offsets)
        most = float(np.abs(wanted).max())
        factors = build.mix(build.function("sigmoid", ramps), fit[:, :16], spanning(-most, most), fit[:, 16])
        operands = build.mix(shift, np.eye(2)[[0, 1, 1, 0]], shift.quant)
        terms = build.op("MUL", operands, factors, quant=spanning(-limit, limit))
        return build.mix(terms, np.hstack([np.eye(2), np.eye(2)]), spanning(-limit * 1.4, limit * 1.4))
