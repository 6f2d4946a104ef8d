"""Observers accumulate statistics over batches of samples: activations' histograms, and layer inputs' moments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import gcd

import numpy as np

from edgeport.errors import NonFiniteWeights
from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.chains import Chain
from edgeport.graph.shapes import padding_before, window
from edgeport.quantize.activation_functions import chain_results, float_chain
from edgeport.quantize.vjp import Values

# A bin is a float32's sign, exponent and first four mantissa bits: sixteen bins to an octave, at any magnitude.
_DROPPED_BITS = 19
BIN_WIDTH = 1 / 16
"""The greatest width of a bin, relative to its values."""
_BINS = 1 << (32 - _DROPPED_BITS)
CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << _DROPPED_BITS - 1)).view(np.float32)
_ZERO_BINS = [0, _BINS // 2]
_VALUES_PER_SAMPLE = 2**13
"""A histogram subsamples about this many values. Its minimum and maximum cover them all."""
_SMOOTHING_BINS = 2.0
_ENOUGH_GRADIENTS = 50
"""A bin with this many gradients has full weight when costs are smoothed."""


def bins_of(values: Array) -> Array:
    return np.right_shift(values.view(np.uint32), _DROPPED_BITS, dtype=np.intp)


@dataclass(frozen=True)
class Distribution:
    """A histogram's occupied bins in ascending order. `costs` are the counts weighted by squared gradients."""

    low: float
    high: float
    values: Array
    counts: Array
    costs: Array | None

    def mapped(self, results: Array) -> "Distribution":
        """The distribution of a function's results, given those for `low`, each of `values`, and `high`."""
        order = np.argsort(results[1:-1], kind="stable")
        costs = None if self.costs is None else self.costs[order]
        values = results[1:-1][order].astype(np.float64)
        return Distribution(float(results.min()), float(results.max()), values, self.counts[order], costs)


class Histogram:
    """Logarithmic bins, so it needs no range in advance. Arrays have a leading axis of samples."""

    def __init__(self) -> None:
        self.low = np.inf
        self.high = -np.inf
        self._counts, self._gradient_counts, self._represented, self._costs = np.zeros((4, _BINS), np.float32)

    def add(self, values: Array) -> None:
        # np.minimum keeps a NaN, where min() would drop it.
        self.low = float(np.minimum(self.low, values.min()))
        self.high = float(np.maximum(self.high, values.max()))
        # A step that shares no factor with the size visits every channel and column.
        step = next(step for step in count(values[0].size // _VALUES_PER_SAMPLE or 1) if gcd(step, values[0].size) == 1)
        self._counts += step * np.bincount(bins_of(values.ravel()[::step]), minlength=_BINS)

    def add_gradients(self, values: Array, gradients: Array, multiples: Array) -> None:
        """For a subset of the added samples. `multiples` says how many samples each one represents."""
        for sample, gradient, times in zip(values, gradients, multiples, strict=True):
            bins = bins_of(sample.ravel())
            counts = np.bincount(bins, minlength=_BINS)
            self._gradient_counts += counts
            self._represented += times * counts
            self._costs += times * np.bincount(bins, np.square(gradient, dtype=np.float64).ravel(), _BINS)

    def distribution(self) -> Distribution:
        all_counts = np.maximum(self._counts, self._gradient_counts)
        bins = np.flatnonzero(all_counts)
        bins = bins[np.argsort(CENTRES[bins])]
        values = np.clip(np.where(np.isin(bins, _ZERO_BINS), 0, CENTRES[bins]).astype(np.float64), self.low, self.high)
        counts, represented, costs = (
            row[bins].astype(np.float64) for row in (all_counts, self._represented, self._costs)
        )
        if not 0 < costs.sum() < np.inf:
            return Distribution(self.low, self.high, values, counts, None)
        # Few samples have gradients, so the cost per value is smoothed over neighbouring bins.
        kernel = np.exp(-np.minimum(np.abs(np.arange(1 - len(bins), len(bins))) / _SMOOTHING_BINS, 200))
        trust = np.minimum(self._gradient_counts[bins], _ENOUGH_GRADIENTS)
        smoothed = np.convolve(kernel, trust * costs / np.maximum(represented, 1), "valid")
        unit_costs = smoothed / np.convolve(kernel, trust, "valid")
        return Distribution(self.low, self.high, values, counts, counts * unit_costs)


class HistogramObserver:
    """Observes `tensors`. The distribution after an activation function is derived from the one before it."""

    def __init__(self, graph: Graph, tensors: Sequence[Tensor]) -> None:
        self._graph = graph
        readers, outputs, derived = graph.consumers(), set(graph.outputs), set[Tensor]()
        self._chains: list[Chain] = []
        self._histograms: dict[Tensor, Histogram] = {}
        self._input_of: dict[Tensor, Tensor] = {}
        """Maps where a gradient is read (after the activation function, if any) to the observed tensor."""
        for tensor in tensors:
            if tensor in derived:
                continue
            self._histograms[tensor] = Histogram()
            chain = float_chain(tensor, readers, outputs)
            self._input_of[chain.output if chain else tensor] = tensor
            if chain:
                self._chains.append(chain)
                derived.update(op.output for op in chain.ops)
        self._requested = set(tensors)
        self.needs = list(self._histograms)

    def add_gradients(self, values: Values, gradients: Iterable[tuple[Tensor, Array]], multiples: Array) -> None:
        for result, gradient in gradients:
            if tensor := self._input_of.get(result):
                self._histograms[tensor].add_gradients(values[tensor], gradient, multiples)

    def add(self, values: Values) -> None:
        for tensor, histogram in self._histograms.items():
            histogram.add(values[tensor])
        self._require_finite(self._histograms)

    def distributions(self) -> dict[Tensor, Distribution]:
        distributions = {tensor: histogram.distribution() for tensor, histogram in self._histograms.items()}
        for chain in self._chains:
            source = distributions[chain.input]
            results = chain_results(chain, np.concatenate([[source.low], source.values, [source.high]]))
            for op, result in zip(chain.ops, results, strict=True):
                if op.output in self._requested:
                    distributions[op.output] = source.mapped(result)
        self._require_finite(distributions)
        return distributions

    def _require_finite(self, observed: Mapping[Tensor, Histogram | Distribution]) -> None:
        if tensors := {tensor for tensor, each in observed.items() if not np.isfinite(each.high - each.low)}:
            op = next(op for op in self._graph.ops if tensors.intersection((*op.inputs, *op.outputs)))
            raise NonFiniteWeights(
                f"On the calibration samples, {op.label} ({op.kind}) meets values that are NaN or infinite.",
                "Check the samples' scale (--mean, --std), and that training did not diverge.",
                layers=op.sources,
            )


class Moments:
    """The mean and covariance of a layer's input windows, by group: one, or one for each depthwise channel."""

    def __init__(self, with_covariance: bool) -> None:
        self.count = 0
        self._with_covariance = with_covariance
        self._origin = self._sum = self._products = np.zeros((), np.float32)

    def add(self, rows: Array) -> None:
        """`rows` is [groups, rows, depth]."""
        if self.count == 0:
            # Products are taken about a first estimate of the mean, or float32 would lose a small variance.
            self._origin = rows.mean(axis=1, keepdims=True)
        rows = rows - self._origin
        self.count += rows.shape[1]
        self._sum = self._sum + rows.sum(axis=1, keepdims=True)
        if self._with_covariance:
            products = rows.transpose(0, 2, 1) @ rows
            products += self._products
            self._products = products

    @property
    def mean(self) -> Array:
        """[groups, depth]"""
        return np.asarray(self._origin + self._sum / self.count)[:, 0]

    @property
    def covariance(self) -> Array | None:
        """[groups, depth, depth]"""
        if not self._with_covariance:
            return None
        offset = self._sum / self.count
        return np.asarray(self._products / self.count - offset.transpose(0, 2, 1) * offset)


def patches(op: Op, values: Array, most: int, rng: np.random.Generator) -> Array:
    """Up to `most` of the windows that `op` reads from a stack of its inputs, as [groups, rows, depth]."""
    if op.type == "FULLY_CONNECTED":
        rows = values.reshape(-1, op.inputs[1].shape[1])
        return rows[None, rng.choice(len(rows), min(most, len(rows)), replace=False)]
    images = values.reshape(-1, *op.inputs[0].shape[1:])
    grid = (len(images), *op.output.shape[1:3])
    positions = int(np.prod(grid))
    image, *corners = np.unravel_index(np.sort(rng.choice(positions, min(most, positions), replace=False)), grid)
    taps, inside = [], []
    sizes = images.shape[1:3]
    axes = zip(corners, sizes, padding_before(op, sizes), *window(op), strict=True)
    for corner, size, before, kernel, stride, dilation in axes:
        unclipped = corner[:, None] * stride + np.arange(kernel) * dilation - before
        taps.append(np.clip(unclipped, 0, size - 1))
        inside.append(taps[-1] == unclipped)
    windows: Array = images[image[:, None, None], taps[0][:, :, None], taps[1][:, None, :]]
    windows[~(inside[0][:, :, None] & inside[1][:, None, :])] = 0
    if op.type == "DEPTHWISE_CONV_2D":
        return windows.reshape(len(windows), -1, windows.shape[3]).transpose(2, 0, 1)
    return windows.reshape(1, len(windows), -1)
