"""Choose the scale and zero point for tensors that share them, minimising squared error (an MSE range search)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Quant
from edgeport.graph.chains import Chain
from edgeport.quantize.activation_functions import chain_results
from edgeport.quantize.observers import BIN_WIDTH, Distribution

_FRACTIONS = 2.0 ** (-np.arange(0, 160) / 16)
"""Candidate bounds, as fractions of the widest."""
_SCALE_FACTORS = 2.0 ** (np.arange(-12, 17) / 48)
"""Candidate scales, as multiples of the one that the best bounds give."""

_INT16_HEADROOM = 2.0
_OUTPUT_HEADROOM = 2.0


@dataclass(frozen=True)
class RangeConstraint:
    """What one tensor needs from a shared range."""

    distribution: Distribution
    chain: Chain | None = None
    """The activation function that reads it. Error is measured after it, so a SiLU's flat tail is free to clip."""
    keep_low: bool = False
    keep_high: bool = False
    """These forbid clipping at one end, where the extremes are the result, as a detector's rare high logits are."""
    logit_range: tuple[float, float] | None = None
    relative: bool = False
    """Measure relative error. For a normalisation's factor, where one flat sample must not set the range."""

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.distribution.low, self.distribution.high
        if self.logit_range is None:
            return low, high
        # A sigmoid is symmetric: above minus the floor, it is as close to 1 as it is to 0 below the floor.
        floor, least_top = self.logit_range
        return floor, max(min(high, -floor), least_top)


def widest(constraints: Sequence[RangeConstraint]) -> tuple[float, float]:
    """The range that clips nothing. Like every range, it holds zero."""
    return min([0.0, *(c.bounds[0] for c in constraints)]), max([0.0, *(c.bounds[1] for c in constraints)])


def parameters(low: float, high: float, dtype: str) -> Quant:
    if dtype == "int16":
        return Quant.of((max(-low, high) or 1.0) * _INT16_HEADROOM / 32767, 0)
    scale = max((high - low or 1.0) / 255, 1e-12)
    return Quant.of(scale, int(np.clip(round(-128 - low / scale), -128, 127)))


def real_range(quant: Quant, dtype: str) -> tuple[float, float]:
    limits = np.iinfo(dtype)
    return quant.scale * (limits.min - quant.zero_point), quant.scale * (limits.max - quant.zero_point)


def least_error(constraints: Sequence[RangeConstraint], dtype: str, clip_penalty: float) -> Quant:
    """Search for bounds with rounding modelled as noise, then refine the scale with the real rounding error.

    A clipping error counts `clip_penalty` times as much as a rounding error.
    """
    low, high = widest(constraints)
    required_low = min([0.0] + [c.bounds[0] for c in constraints if c.keep_low or c.logit_range])
    required_high = max([0.0] + [c.bounds[1] for c in constraints if c.keep_high or c.logit_range])
    lows = np.unique(np.minimum(np.append(low * _FRACTIONS, 0), required_low))
    highs = np.unique(np.maximum(np.append(high * _FRACTIONS, 0), required_high))[::-1]
    use_costs = all(constraint.distribution.costs is not None for constraint in constraints)
    models = [_ErrorModel(constraint, low, high, clip_penalty, use_costs) for constraint in constraints]
    noise = ((highs[None, :] - lows[:, None]) / (255 if dtype == "int8" else 32767)) ** 2 / 12
    row, column = np.unravel_index(np.argmin(sum(model.estimate(lows, highs, noise) for model in models)), noise.shape)
    low, high = float(lows[row]), float(highs[column])
    if dtype != "int8" or required_low or required_high or low == high:
        return parameters(low, high, dtype)
    # Values pile up, as at a SiLU's minimum or in a picture's flat areas, so it matters where the levels fall.
    scales = np.tile((high - low) / 255 * _SCALE_FACTORS, 2)
    below = np.clip(np.floor(-low / scales) + np.repeat([0, low < 0], len(_SCALE_FACTORS)), 0, 255)
    best = np.argmin(sum(model.error(scales[:, None], below[:, None]) for model in models))
    return Quant.of(max(scales[best], 1e-12), int(below[best]) - 128)


def without_irrelevant_tails(distribution: Distribution) -> Distribution:
    """Narrow an output's bounds to the values that matter: a detector's boxes do not where it detects nothing."""
    if distribution.costs is None:
        return distribution
    low, high = real_range(least_error([RangeConstraint(distribution)], "int8", 1.0), "int8")
    low, high = max(distribution.low, _OUTPUT_HEADROOM * low), min(distribution.high, _OUTPUT_HEADROOM * high)
    return replace(distribution, low=low, high=high)


class _ErrorModel:
    """Predicts one tensor's quantization error, after its activation function, for candidate ranges."""

    def __init__(
        self, constraint: RangeConstraint, low: float, high: float, clip_penalty: float, use_costs: bool
    ) -> None:
        self.clip_penalty = clip_penalty
        distribution = constraint.distribution
        nonzero = distribution.values != 0  # Every scale stores zero exactly.
        weights = distribution.costs if use_costs and distribution.costs is not None else distribution.counts
        self.values, self.counts = distribution.values[nonzero], weights[nonzero]
        points = 8193 if constraint.chain or constraint.relative else 2
        self._grid = self._results = np.linspace(2 * low, 2 * high + 1e-30, points)
        if constraint.chain:
            results = chain_results(constraint.chain, self._grid)[-1]
            # Where a function such as a logarithm is not defined, its result saturates at the nearest that is.
            defined = np.isfinite(results)
            if defined.any():
                self._results = np.interp(self._grid, self._grid[defined], np.clip(results[defined], -1e15, 1e15))
        if constraint.relative:
            self._results = np.log(np.maximum(np.abs(self._results), 1e-15))
        self.results = self._at(self.values)
        half = np.maximum(np.abs(self.values) * BIN_WIDTH, (high - low) / 2048) / 2 + 1e-30
        self.gains = ((self._at(self.values + half) - self._at(self.values - half)) / (2 * half)) ** 2

    def estimate(self, lows: Array, highs: Array, noise: Array) -> Array:
        """For each pair of bounds: the error of clipping beyond them, plus that of `noise` between them."""
        below = (self.values < lows[:, None]) * (self.results - self._at(lows)[:, None]) ** 2 @ self.counts
        above = (self.values > highs[:, None]) * (self.results - self._at(highs)[:, None]) ** 2 @ self.counts
        gain = np.append(0, np.cumsum(self.counts * self.gains))
        inside = gain[np.searchsorted(self.values, highs, "right")] - gain[np.searchsorted(self.values, lows), None]
        return np.asarray(self.clip_penalty * (below[:, None] + above) + inside * noise)

    def error(self, scales: Array, below: Array) -> Array:
        """The error with real rounding, for each row's scale and number of levels below zero."""
        nearest = np.rint(self.values / scales)
        levels = np.clip(nearest, -below, 255 - below)
        exact = (self._at(levels * scales) - self.results) ** 2
        # A bin that spans much of a step says nothing about where in the step its values lie.
        inside = np.where(np.abs(nearest) * BIN_WIDTH < 0.4, exact, self.gains * scales**2 / 12)
        return np.asarray(np.where(levels == nearest, inside, self.clip_penalty * exact) @ self.counts)

    def _at(self, values: Array) -> Array:
        return np.asarray(np.interp(values, self._grid, self._results))
