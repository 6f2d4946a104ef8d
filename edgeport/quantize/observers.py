"""A histogram that needs no range in advance, and knows how much the values in each bin matter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from math import gcd

import numpy as np

from edgeport.errors import NonFiniteWeights
from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.chains import Chain, chain_from
from edgeport.graph.shapes import same_padding, window
from edgeport.quantize.activation_functions import chain_results
from edgeport.quantize.vjp import Values

# A bin is a float32's sign, exponent and first four mantissa bits: sixteen bins to an octave, at any magnitude.
_DROPPED_BITS = 19
BIN_WIDTH = 1 / 16
"""At most this share of the values in it."""
_BINS = 1 << (32 - _DROPPED_BITS)
CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << _DROPPED_BITS - 1)).view(np.float32)
_ZERO_BINS = [0, _BINS // 2]
_COUNTED = 2**13
"""Of each sample, about this many values are counted. The extremes are of all."""
_REACH = 2.0
"""In bins: how far a bin borrows its cost from."""
_TRUSTED = 50
"""A bin with this many gradients has its full say in its neighbours' costs."""


def bins_of(values: Array) -> Array:
    return np.right_shift(values.view(np.uint32), _DROPPED_BITS, dtype=np.intp)


@dataclass(frozen=True)
class Distribution:
    """A tensor's values in ascending order, how often each was seen, and the cost of an error in all of those."""

    low: float
    high: float
    values: Array
    counts: Array
    costs: Array | None

    def mapped(self, results: Array) -> "Distribution":
        """That of a function of the tensor, given its results for `low`, each of `values`, and `high`."""
        order = np.argsort(results[1:-1], kind="stable")
        costs = None if self.costs is None else self.costs[order]
        values = results[1:-1][order].astype(np.float64)
        return Distribution(float(results.min()), float(results.max()), values, self.counts[order], costs)


class Histogram:
    def __init__(self) -> None:
        self.low = np.inf
        self.high = -np.inf
        self._counts, self._tried, self._weighed, self._costs = np.zeros((4, _BINS), np.float32)

    def add(self, values: Array) -> None:
        """A stack of samples."""
        # np.minimum keeps a NaN, where min() would drop it.
        self.low = float(np.minimum(self.low, values.min()))
        self.high = float(np.maximum(self.high, values.max()))
        # A step that shares no factor with the size visits every channel and column.
        step = next(step for step in count(values[0].size // _COUNTED or 1) if gcd(step, values[0].size) == 1)
        self._counts += step * np.bincount(bins_of(values.ravel()[::step]), minlength=_BINS)

    def weigh(self, values: Array, gradients: Array, stands_for: Array) -> None:
        """Samples that were picked among those added, each in the place of so many."""
        for sample, gradient, times in zip(values, gradients, stands_for, strict=True):
            bins = bins_of(sample.ravel())
            counts = np.bincount(bins, minlength=_BINS)
            self._tried += counts
            self._weighed += times * counts
            self._costs += times * np.bincount(bins, np.square(gradient, dtype=np.float64).ravel(), _BINS)

    def distribution(self) -> Distribution:
        seen = np.maximum(self._counts, self._tried)
        used = np.flatnonzero(seen)
        used = used[np.argsort(CENTRES[used])]
        values = np.clip(np.where(np.isin(used, _ZERO_BINS), 0, CENTRES[used]).astype(np.float64), self.low, self.high)
        counts, weighed, costs = (row[used].astype(np.float64) for row in (seen, self._weighed, self._costs))
        if not 0 < costs.sum() < np.inf:
            return Distribution(self.low, self.high, values, counts, None)
        # Few samples have gradients, so each bin borrows from its neighbours, and the rare ones most of all.
        near = np.exp(-np.minimum(np.abs(np.arange(1 - len(used), len(used))) / _REACH, 200))
        say = np.minimum(self._tried[used], _TRUSTED)
        each = np.convolve(near, say * costs / np.maximum(weighed, 1), "valid") / np.convolve(near, say, "valid")
        return Distribution(self.low, self.high, values, counts, counts * each)


class HistogramObserver:
    """What an activation function gives follows from its input, so only that is counted."""

    def __init__(self, graph: Graph, tensors: Sequence[Tensor]) -> None:
        self._graph = graph
        readers, outputs, derived = graph.consumers(), set(graph.outputs), set[Tensor]()
        self._chains: list[Chain] = []
        self._histograms: dict[Tensor, Histogram] = {}
        self._subjects: dict[Tensor, Tensor] = {}
        """Each counted tensor, by the one at which its errors are judged: its activation's result, or itself."""
        for tensor in tensors:
            if tensor in derived:
                continue
            self._histograms[tensor] = Histogram()
            chain = chain_from(tensor, readers, outputs)
            if chain and all(op.output.is_float for op in chain.ops):
                self._chains.append(chain)
                derived.update(op.output for op in chain.ops)
                self._subjects[chain.output] = tensor
            else:
                self._subjects[tensor] = tensor
        self._wanted = set(tensors)
        self.needs = list(self._histograms)

    def weigh(self, values: Values, gradients: Iterable[tuple[Tensor, Array]], stands_for: Array) -> None:
        for result, gradient in gradients:
            if tensor := self._subjects.get(result):
                self._histograms[tensor].weigh(values[tensor], gradient, stands_for)

    def add(self, values: Values) -> None:
        for tensor, histogram in self._histograms.items():
            histogram.add(values[tensor])
        self._require_finite(
            tensor for tensor, seen in self._histograms.items() if not np.isfinite(seen.high - seen.low)
        )

    def distributions(self) -> dict[Tensor, Distribution]:
        found = {tensor: histogram.distribution() for tensor, histogram in self._histograms.items()}
        for chain in self._chains:
            source = found[chain.input]
            results = chain_results(chain, np.concatenate([[source.low], source.values, [source.high]]))
            for op, result in zip(chain.ops, results, strict=True):
                if op.output in self._wanted:
                    found[op.output] = source.mapped(result)
        self._require_finite(tensor for tensor, seen in found.items() if not np.isfinite(seen.high - seen.low))
        return found

    def _require_finite(self, broken: Iterable[Tensor]) -> None:
        if tensors := set(broken):
            op = next(op for op in self._graph.ops if tensors.intersection((*op.inputs, *op.outputs)))
            raise NonFiniteWeights(
                f"On the calibration samples, {op.label} ({op.kind}) meets values that are NaN or infinite.",
                "Check the samples' scale (--mean, --std), and that training did not diverge.",
                layers=op.sources,
            )


class Moments:
    """Both have a leading axis of groups: one for a convolution, one for each channel of a depthwise one."""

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
    for corner, size, kernel, stride, dilation in zip(corners, images.shape[1:3], *window(op), strict=True):
        before = same_padding(size, kernel, stride, dilation)[0] if op.options.get("padding", "SAME") == "SAME" else 0
        wanted = corner[:, None] * stride + np.arange(kernel) * dilation - before
        taps.append(np.clip(wanted, 0, size - 1))
        inside.append(taps[-1] == wanted)
    windows: Array = images[image[:, None, None], taps[0][:, :, None], taps[1][:, None, :]]
    windows[~(inside[0][:, :, None] & inside[1][:, None, :])] = 0
    if op.type == "DEPTHWISE_CONV_2D":
        return windows.reshape(len(windows), -1, windows.shape[3]).transpose(2, 0, 1)
    return windows.reshape(1, len(windows), -1)
