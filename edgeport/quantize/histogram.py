"""A histogram that needs no range in advance, and knows how much the values in each bin matter."""

from dataclasses import dataclass
from itertools import count
from math import gcd

import numpy as np

from edgeport.graph import Array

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
