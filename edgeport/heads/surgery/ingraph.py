"""Decodes one level inside the graph, with operators that every Ethos-U runs.

Decoded values lie between 0 and 1 and are quantized like probabilities, so scores lose nothing by sharing a tensor.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edgeport.graph import Array, Builder, Graph, Quant, Tensor
from edgeport.graph.schema import OpType
from edgeport.heads.decode import apply
from edgeport.heads.output_layout import OutputLayout
from edgeport.heads.record import Detector, Extra, Function, Level, Order, Part, View
from edgeport.heads.surgery.classes import can_narrow, narrowed

_UNIT = Quant.of(1 / 256, -128)
"""0 to 1: the fixed output scale of LOGISTIC and SOFTMAX."""

# Vela's softmax needs about 16 bytes of SRAM for each value.
_SOFTMAX_VALUES = 2**14
_MOST_BINS = 32
"""With more, 8 bits are too few for the sum of the exponentials."""
_LEAST_EXPONENT = -6.5
"""Below this, an exponential rounds to 0 in 8 bits."""
_COEFFICIENT_RANGE = 8.0
_SIDES_TO_SHIFT = np.array([[-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
_SIDES_TO_SIZE = np.array([[1.0, 0, 1, 0], [0, 1, 0, 1]])
_CENTRE_TO_CORNERS = np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])


def quant_for(low: float, high: float) -> Quant:
    """The int8 scale and zero point for a range, widened to include 0."""
    low, high = min(low, 0.0), max(high, 1e-6)
    return Quant.of((high - low) / 255, round(-128 - 255 * low / (high - low)))


def _real_range(tensor: Tensor) -> tuple[float, float] | None:
    if tensor.quant is None:
        return None
    low, high = tensor.quant.dequantize(np.array([-128, 127])).tolist()
    return low, high


class FixedRangeBuilder(Builder):
    """Builds operators with known output ranges, so that the same code can extend a float graph or an int8 one."""

    def pointwise(self, x: Tensor, matrix: Array, quant: Quant | None, bias: ArrayLike = 0.0) -> Tensor:
        """A 1x1 convolution with an [outputs, inputs] matrix."""
        weights = matrix.astype(np.float32)[:, None, None, :]
        biases = np.broadcast_to(np.asarray(bias, np.float32), len(matrix)).copy()
        if x.is_float or x.quant is None:
            return self.conv(x, weights, biases, quant=quant)
        weight_quant = Quant.of(np.maximum(np.abs(matrix).max(axis=1), 1e-9) / 127)
        bias_quant = Quant.of(np.array(weight_quant.scales) * x.quant.scale)
        stored_bias = self.constant(bias_quant.quantize(biases, "int32"), bias_quant)
        return self.conv(x, self.constant(weight_quant.quantize(weights), weight_quant), stored_bias, quant=quant)

    def combine(
        self, type: OpType, x: Tensor, values: Array, quant: Quant | None, constant_quant: Quant | None = None
    ) -> Tensor:
        """ADD or MUL with [cells, channels] constants."""
        data = values.astype(np.float32).reshape(x.shape)
        data = data[:, :1, :1].copy() if (data == data[:, :1, :1]).all() else data
        constant_quant = constant_quant or quant_for(float(data.min()), float(data.max()))
        return self.op(
            type, x, self.constant(data if x.is_float else constant_quant.quantize(data), constant_quant), quant=quant
        )

    def function(self, function: Function, x: Tensor, width: int = 1) -> Tensor:
        """Apply one of the record's functions. A softmax runs over each group of `width` channels."""
        if function == "none":
            return x
        if function == "softmax":
            return self._softmax(x, width)
        if function == "tanh":
            return self.op("TANH", x, quant=Quant.of(1 / 128))
        sigmoid = self.op("LOGISTIC", x, quant=_UNIT)
        return sigmoid if function == "sigmoid" else self.op("MUL", sigmoid, sigmoid, quant=_UNIT)

    def join(self, tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
        """Concatenate, first requantizing the inputs to one scale as TFLM requires."""
        if len(tensors) == 1:
            return tensors[0]
        ranges = [span for tensor in tensors if (span := _real_range(tensor))]
        quant = tensors[0].quant if len(ranges) == len(tensors) else None
        if not tensors[0].is_float and any(tensor.quant != quant for tensor in tensors):
            quant = quant_for(float(np.min(ranges)), float(np.max(ranges)))
            tensors = [self.op("QUANTIZE", tensor, quant=quant) for tensor in tensors]
        return self.concat(tensors, axis, quant=quant if all(t.quant == quant for t in tensors) else None)

    def shaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.reshape(x, shape, quant=x.quant)

    def bin_probabilities(self, x: Tensor, bins: int) -> Tensor:
        """A softmax over each group of `bins` channels, by lookup tables and convolutions.

        Vela's own takes 29 passes, most of them in 32 bits. Here the sum of the exponentials has only 8 bits, so the
        probabilities first add up to 1 within a few percent. One step of Newton's method then removes that error.
        """
        if bins > _MOST_BINS:
            return self._softmax(x, bins)
        rows = self.shaped(x, (1, x.shape[1], x.size // x.shape[1] // bins, bins))
        largest = rows
        while (count := largest.shape[3]) > 1:  # By halving, which takes a third of REDUCE_MAX's cycles or fewer.
            half = -(-count // 2)
            largest = self.op("MAXIMUM", self.slice(largest, 3, 0, half), self.slice(largest, 3, count - half, count))
        below = self.op("SUB", rows, largest, quant=quant_for(_LEAST_EXPONENT, 0))
        # ELU plus 1 is the exponential here. Unlike EXP and DIV, ELU and RSQRT are int8 kernels of TFLite Micro.
        less_one = self.op("ELU", below, quant=quant_for(-1, 0))
        powers = self.combine("ADD", less_one, np.ones(rows.shape), quant_for(0, 1))
        total = self.pointwise(powers, np.ones((1, bins)), quant_for(0, bins))
        root = self.op("RSQRT", total, quant=quant_for(0, 1))
        rough = self.op("MUL", powers, self.op("MUL", root, root, quant=quant_for(0, 1)), quant=_UNIT)
        correction = self.pointwise(rough, -np.ones((1, bins)), quant_for(0, 1.25), bias=2.0)
        return self.shaped(self.op("MUL", rough, correction, quant=_UNIT), x.shape)

    def _softmax(self, x: Tensor, width: int) -> Tensor:
        """Vela's own softmax, in slices of a few rows so that it does not set peak SRAM."""
        height = x.shape[1]
        grouped = self.shaped(x, (1, height, x.size // height // width, width))
        step = max(_SOFTMAX_VALUES * height // (x.size // width * max(width, 16)), 1)
        pieces = [
            self.softmax(
                self.slice(grouped, 1, top, min(top + step, height)) if step < height else grouped, quant=_UNIT
            )
            for top in range(0, height, step)
        ]
        return self.shaped(self.join(pieces, 1), x.shape)


def extra_as_decoded(extra: Extra, layout: OutputLayout) -> Extra:
    """How to read the extras that `LevelDecoder` decodes."""
    if extra.kind == "mask":
        return Extra("mask", _COEFFICIENT_RANGE, -_COEFFICIENT_RANGE / 2)
    if extra.kind == "angle":
        return replace(extra, function="none") if extra.function == "sigmoid" else Extra("angle", 2 * np.pi, -np.pi)
    return Extra("keypoints", dimensions=extra.dimensions, order=layout.keypoint_order)


def _pair(source: Order, target: Order) -> Array:
    """The indices that put a pair of coordinates in the `target` order."""
    return np.array([0, 1] if source == target else [1, 0])


class LevelDecoder:
    """Gives each part of a level as [1, height, width, anchors * count]."""

    def __init__(
        self, build: FixedRangeBuilder, graph: Graph, head: Detector, level: Level, layout: OutputLayout
    ) -> None:
        self._build, self._head, self._level, self._layout = build, head, level, layout
        self._maps, self._producers = graph.outputs, graph.producers()
        longest = max(head.size)
        self._unit = Quant.of(longest / 256, -128) if layout.pixels else _UNIT
        self._extent = float(longest) if layout.pixels else 1.0
        priors = level.placed_priors() / (1 if layout.pixels else np.tile(head.size[::-1], 3))
        self._points, self._gains, self._sizes = (priors[:, at + _pair("xy", layout.order)] for at in (0, 2, 4))
        self._pair = _pair(head.boxes.order, layout.order)

    def part(self, part: Part, *, final_scores: bool) -> Tensor:
        """With `final_scores`, class scores are multiplied by objectness and lose their background."""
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
        return self._finish_scores(scores) if part == "classes" and final_scores else scores

    def _take(self, view: View, values: Array | None = None) -> Tensor:
        """Select some of each anchor's values, with a narrowed copy of the layer if it computes others too."""
        source = self._maps[view.output]
        channels = view.positions(1, self._level.anchors)[0][:, slice(None) if values is None else values].ravel()
        if np.array_equal(channels, np.arange(source.shape[3])):
            return source
        if can_narrow(self._producers[source]):
            self._build.ops.append(narrowed(self._producers[source], channels))
            return self._build.ops[-1].output
        return self._build.pointwise(source, np.eye(source.shape[3])[channels], source.quant)

    def _by_anchor(self, x: Tensor) -> Tensor:
        anchors = self._level.anchors
        return x if anchors == 1 else self._build.shaped(x, (1, self._level.cells, anchors, x.shape[3] // anchors))

    def _by_cell(self, x: Tensor) -> Tensor:
        return self._build.shaped(x, (1, *self._level.grid, x.size // self._level.cells))

    def _finish_scores(self, scores: Tensor) -> Tensor:
        build, background = self._build, self._head.scores.background
        if background is not None:
            kept = np.delete(np.eye(self._level.classes.count), background, axis=0)
            scores = self._by_cell(build.pointwise(self._by_anchor(scores), kept, _UNIT))
        if self._level.objectness:
            objectness = self._by_anchor(self.part("objectness", final_scores=False))
            scores = self._by_cell(build.op("MUL", self._by_anchor(scores), objectness, quant=_UNIT))
        return scores

    def _box(self) -> Tensor:
        build = self._build
        shift, size = self._from_distances() if self._head.boxes.coding == "distances" else self._from_offsets()
        box = build.join([self._by_anchor(self._place(shift, self._points)), self._by_anchor(size)])
        return self._by_cell(
            build.pointwise(box, _CENTRE_TO_CORNERS, self._unit) if self._layout.boxes == "corners" else box
        )

    def _place(self, shift: Tensor, points: Array) -> Tensor:
        """Add the anchor points. They use the result's scale, with a zero point that allows negative ones."""
        constant_quant = Quant.of(self._unit.scale, -128 - min(np.floor(points.min() / self._unit.scale), 0))
        return self._build.combine("ADD", shift, points, self._unit, constant_quant)

    def _from_distances(self) -> tuple[Tensor, Tensor]:
        build, bins, anchors = self._build, self._head.boxes.bins, self._level.anchors
        sides, weights = self._take(self._level.box), np.ones(1)
        if bins > 1:
            sides, weights = build.bin_probabilities(sides, bins), np.arange(bins, dtype=float)
        gains = self._gains[:anchors].reshape(-1, 1)

        def matrix(sides_to_pair: Array) -> Array:
            return np.asarray(gains * np.kron(np.eye(anchors), np.kron(sides_to_pair[self._pair], weights)))

        # An anchor lies inside its box, so the box's centre is at most half the input away.
        limit = min(float(gains.max()) * (bins - 1) / 2 if bins > 1 else np.inf, self._extent / 2)
        shift = build.pointwise(sides, matrix(_SIDES_TO_SHIFT), quant_for(-limit, limit))
        if self._head.task == "obb":
            shift = self._rotate(shift, limit)
        return shift, build.pointwise(sides, matrix(_SIDES_TO_SIZE), self._unit)

    def _from_offsets(self) -> tuple[Tensor, Tensor]:
        build, coder, view = self._build, self._head.boxes, self._level.box
        shift = self._scaled(build.function(coder.centre, self._take(view, self._pair)), self._gains)
        size = self._take(view, self._pair + 2)
        if coder.size != "exp":
            return shift, build.combine("MUL", build.function(coder.size, size), self._sizes, self._unit)
        # The prior goes inside the exponential, whose one lookup table then serves every anchor.
        logs = np.log(np.maximum(self._sizes / self._extent, 1e-4))
        scaled = self._scaled(size, np.full_like(logs, coder.rate), np.inf)
        size = build.op("EXP", build.combine("ADD", scaled, logs, quant_for(-5.5, 0)), quant=_UNIT)
        if self._layout.pixels:
            size = build.combine("MUL", size, np.full_like(logs, self._extent), self._unit)
        return shift, size

    def _scaled(self, x: Tensor, gains: Array, limit: float | None = None) -> Tensor:
        """x * gains, whose range is clipped to `limit`, by default the input's size."""
        span, limit = _real_range(x), limit or self._extent
        ends = None if span is None else np.clip(np.array(span) * np.abs(gains).max(), -limit, limit)
        return self._build.combine("MUL", x, gains, None if ends is None else quant_for(*ends.tolist()))

    def _extra(self, view: View) -> Tensor:
        build, extra = self._build, self._head.extra
        assert extra is not None
        if extra.kind == "keypoints":
            return self._keypoints(view, extra)
        values = build.function(extra.function, self._take(view))
        decoded = extra_as_decoded(extra, self._layout)
        if extra.function == "sigmoid":
            return values
        identity = np.eye(values.shape[3])
        return build.pointwise(
            values, identity * extra.scale / decoded.scale, _UNIT, (extra.shift - decoded.shift) / decoded.scale
        )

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
        visibility = build.function(extra.function, self._take(view, firsts + 2))
        interleaved = np.argsort(np.concatenate([(firsts[:, None] + [0, 1]).ravel(), firsts + 2]))
        both = build.join([self._by_anchor(placed), self._by_anchor(visibility)])
        return self._by_cell(build.pointwise(both, np.eye(view.count)[interleaved], both.quant))

    def _rotate(self, shift: Tensor, limit: float) -> Tensor:
        """Rotate by the box's angle. The NPU has no sine or cosine, so both are fitted as sums of sigmoids."""
        build, extra, view = self._build, self._head.extra, self._level.extra
        assert extra is not None and view is not None
        decoded, share = extra_as_decoded(extra, self._layout), np.linspace(0, 1, 256)
        slope, offsets = 2 * decoded.scale, np.linspace(-0.2, 1.2, 16)
        basis = np.c_[apply("sigmoid", slope * (share[:, None] - offsets)), np.ones(256)]
        angles, aspect = decoded.scale * share + decoded.shift, self._gains[0, 0] / self._gains[0, 1]
        sign = 1 if self._layout.order == "xy" else -1
        targets = np.c_[np.cos(angles), np.cos(angles), -sign * aspect * np.sin(angles), sign / aspect * np.sin(angles)]
        # Ridge regression keeps the weights small, so that they amplify rounding less.
        fit = np.linalg.solve(basis.T @ basis + 1e-3 * np.eye(17), basis.T @ targets).T
        ramps = build.pointwise(self._extra(view), np.full((16, 1), slope), quant_for(-6, 6), -slope * offsets)
        most = float(np.abs(targets).max())
        factors = build.pointwise(build.function("sigmoid", ramps), fit[:, :16], quant_for(-most, most), fit[:, 16])
        operands = build.pointwise(shift, np.eye(2)[[0, 1, 1, 0]], shift.quant)
        terms = build.op("MUL", operands, factors, quant=quant_for(-limit, limit))
        return build.pointwise(terms, np.hstack([np.eye(2), np.eye(2)]), quant_for(-limit * 1.4, limit * 1.4))
