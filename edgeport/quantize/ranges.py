"""Choose the range that a set of tensors shares, for the least squared error in what their readers compute."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array, Quant
from edgeport.graph.chains import Chain
from edgeport.quantize.histogram import Histogram
from edgeport.runtime import Runner

_FRACTIONS = 2.0 ** (-np.arange(0, 160) / 16)
"""Candidate bounds, as fractions of the widest."""

_CLIPPING_WEIGHT = 1.0
_INT16_HEADROOM = 2.0


@dataclass(frozen=True)
class Demand:
    """One tensor's claim on a shared range."""

    histogram: Histogram
    chain: Chain | None = None
    """The activation that reads it. Error is counted after that: what a SiLU flattens costs nothing to clip."""
    keep_low: bool = False
    keep_high: bool = False
    """The extremes are the answer, as with a detector's rare high logits, and must not be clipped."""
    span: tuple[float, float] | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.histogram.low, self.histogram.high
        return (low, high) if self.span is None else (self.span[0], max(high, self.span[1]))


def widest(demands: Sequence[Demand]) -> tuple[float, float]:
    """The range that clips nothing. Like every range, it holds zero."""
    return min(0.0, *(d.bounds[0] for d in demands)), max(0.0, *(d.bounds[1] for d in demands))


def least_error(demands: Sequence[Demand], levels: int = 255) -> tuple[float, float]:
    low, high = widest(demands)
    must_low = min([0.0] + [d.bounds[0] for d in demands if d.keep_low or d.span])
    must_high = max([0.0] + [d.bounds[1] for d in demands if d.keep_high or d.span])
    lows = np.unique(np.minimum(np.append(low * _FRACTIONS, 0), must_low))
    highs = np.unique(np.maximum(np.append(high * _FRACTIONS, 0), must_high))[::-1]
    rounding = ((highs[None, :] - lows[:, None]) / levels) ** 2 / 12
    error = sum(_error(demand, lows, highs, rounding) for demand in demands)
    row, column = np.unravel_index(np.argmin(error), rounding.shape)
    return float(lows[row]), float(highs[column])


def parameters(low: float, high: float, dtype: str) -> Quant:
    if dtype == "int16":
        return Quant.of((max(-low, high) or 1.0) * _INT16_HEADROOM / 32767, 0)
    scale = max((high - low or 1.0) / 255, 1e-12)
    return Quant.of(scale, int(np.clip(round(-128 - low / scale), -128, 127)))


def covered(quant: Quant, dtype: str) -> tuple[float, float]:
    limits = np.iinfo(dtype)
    return quant.scale * (limits.min - quant.zero_point), quant.scale * (limits.max - quant.zero_point)


def _error(demand: Demand, lows: Array, highs: Array, rounding: Array) -> Array:
    """For each pair of bounds: the error of clipping beyond them, plus that of rounding between them."""
    values, counts = demand.histogram.points()
    nudge = np.maximum(np.abs(values), (highs[0] - lows[0]) / 64) / 32 + 1e-30
    at_values, before, after, at_lows, at_highs = _response(
        demand.chain, values, values - nudge, values + nudge, lows, highs
    )
    below = (values < lows[:, None]) * (at_values - at_lows[:, None]) ** 2 @ counts
    above = (values > highs[:, None]) * (at_values - at_highs[:, None]) ** 2 @ counts
    gain = np.append(0, np.cumsum(counts * ((after - before) / (2 * nudge)) ** 2))
    inside = gain[np.searchsorted(values, highs, "right")][None, :] - gain[np.searchsorted(values, lows)][:, None]
    return np.asarray(_CLIPPING_WEIGHT * (below[:, None] + above[None, :]) + inside * rounding)


def _response(chain: Chain | None, *parts: Array) -> list[Array]:
    if chain is None:
        return list(parts)
    points = np.concatenate(parts)
    (results,) = Runner(chain.as_graph(len(points)), kernels="reference")(points)
    # A function such as a logarithm is not defined at every candidate, and those must not look cheap.
    results = np.nan_to_num(results.astype(np.float64), nan=1e15, posinf=1e15, neginf=-1e15)
    return np.split(results, np.cumsum([len(part) for part in parts[:-1]]))
