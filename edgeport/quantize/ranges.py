"""Choose the parameters that a set of tensors shares, for the least squared error in what their readers compute."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Quant
from edgeport.graph.chains import Chain
from edgeport.quantize.activation_functions import chain_results
from edgeport.quantize.observers import BIN_WIDTH, Distribution

_FRACTIONS = 2.0 ** (-np.arange(0, 160) / 16)
"""Candidate bounds, as fractions of the widest."""
_NUDGES = 2.0 ** (np.arange(-12, 17) / 48)
"""Candidate scales, as multiples of the one that the best bounds give."""

_INT16_HEADROOM = 2.0
_OUTPUT_HEADROOM = 2.0


@dataclass(frozen=True)
class RangeConstraint:
    """One tensor's claim on a shared range."""

    seen: Distribution
    chain: Chain | None = None
    """The activation that reads it. Error is counted after that: what a SiLU flattens costs nothing to clip."""
    keep_low: bool = False
    keep_high: bool = False
    """The extremes are the answer, as with a detector's rare high logits, and must not be clipped."""
    logit_range: tuple[float, float] | None = None
    relative: bool = False
    """It is a normalisation's factor, so error counts as a ratio: one flat sample must not set the range."""

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.seen.low, self.seen.high
        return (low, high) if self.logit_range is None else (self.logit_range[0], max(high, self.logit_range[1]))


def widest(constraints: Sequence[RangeConstraint]) -> tuple[float, float]:
    """The range that clips nothing. Like every range, it holds zero."""
    return min(0.0, *(d.bounds[0] for d in constraints)), max(0.0, *(d.bounds[1] for d in constraints))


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
    must_low = min([0.0] + [d.bounds[0] for d in constraints if d.keep_low or d.logit_range])
    must_high = max([0.0] + [d.bounds[1] for d in constraints if d.keep_high or d.logit_range])
    lows = np.unique(np.minimum(np.append(low * _FRACTIONS, 0), must_low))
    highs = np.unique(np.maximum(np.append(high * _FRACTIONS, 0), must_high))[::-1]
    weighed = all(constraint.seen.costs is not None for constraint in constraints)
    curves = [_Curve(constraint, low, high, clip_penalty, weighed) for constraint in constraints]
    noise = ((highs[None, :] - lows[:, None]) / (255 if dtype == "int8" else 32767)) ** 2 / 12
    row, column = np.unravel_index(np.argmin(sum(curve.estimate(lows, highs, noise) for curve in curves)), noise.shape)
    low, high = float(lows[row]), float(highs[column])
    if dtype != "int8" or must_low or must_high or low == high:
        return parameters(low, high, dtype)
    # Values pile up, as at a SiLU's minimum or in a picture's flat areas, so it matters where the levels fall.
    scales = np.tile((high - low) / 255 * _NUDGES, 2)
    below = np.clip(np.floor(-low / scales) + np.repeat([0, low < 0], len(_NUDGES)), 0, 255)
    best = np.argmin(sum(curve.error(scales[:, None], below[:, None]) for curve in curves))
    return Quant.of(max(scales[best], 1e-12), int(below[best]) - 128)


def without_idle_tails(seen: Distribution) -> Distribution:
    """An output's values, less those far beyond all that matter, such as a detector's boxes where it sees nothing."""
    if seen.costs is None:
        return seen
    low, high = (
        _OUTPUT_HEADROOM * bound for bound in real_range(least_error([RangeConstraint(seen)], "int8", 1.0), "int8")
    )
    return replace(seen, low=max(seen.low, low), high=min(seen.high, high))


class _Curve:
    """A constraint's values, their counts, and what its activation makes of them."""

    def __init__(
        self, constraint: RangeConstraint, low: float, high: float, clip_penalty: float, weighed: bool
    ) -> None:
        self.clip_penalty = clip_penalty
        seen = constraint.seen
        # Every scale stores zero exactly.
        self.values = seen.values[seen.values != 0]
        self.counts = (seen.costs if weighed and seen.costs is not None else seen.counts)[seen.values != 0]
        self._grid = self._results = np.linspace(
            2 * low, 2 * high + 1e-30, 8193 if constraint.chain or constraint.relative else 2
        )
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
        """For each row's scale and number of levels below zero."""
        nearest = np.rint(self.values / scales)
        levels = np.clip(nearest, -below, 255 - below)
        exact = (self._at(levels * scales) - self.results) ** 2
        # A bin that spans much of a step says nothing about where in the step its values lie.
        inside = np.where(np.abs(nearest) * BIN_WIDTH < 0.4, exact, self.gains * scales**2 / 12)
        return np.asarray(np.where(levels == nearest, inside, self.clip_penalty * exact) @ self.counts)

    def _at(self, values: Array) -> Array:
        return np.asarray(np.interp(values, self._grid, self._results))
