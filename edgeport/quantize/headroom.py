"""Room beyond the calibrated extremes, for tensors of which calibration saw few values.

After N values, a new one exceeds the largest with a chance of 1 / N. A sensor model's tensors are so small that N is a
few hundred, and clipping then costs far more than rounding. If the tail falls off as exp(-x / b), the two errors'
sum over a range R is least with b * ln(12 * 255**2 * b / (N * R)) of headroom, which vanishes as N grows.
"""

import numpy as np

from edgeport.graph import Array
from edgeport.quantize.observers import Distribution

_TAIL_VALUES = 12
_MOST_HEADROOM = 0.5
"""At each end, as a share of the range."""


def expected_bounds(observed: Distribution) -> tuple[float, float]:
    """The range that int8 should cover for new samples. An end that needs no headroom is given as 0."""
    width = observed.high - observed.low
    below = _headroom(-observed.values, observed.counts, width) if observed.low < 0 else 0.0
    above = _headroom(observed.values[::-1], observed.counts[::-1], width) if observed.high > 0 else 0.0
    return observed.low - below if below else 0.0, observed.high + above if above else 0.0


def _headroom(descending: Array, counts: Array, width: float) -> float:
    last = min(int(np.searchsorted(np.cumsum(counts), _TAIL_VALUES)), len(counts) - 1)
    decay = float(np.average(descending[: last + 1] - descending[last], weights=counts[: last + 1]))
    if decay <= 0:
        return 0.0
    return float(np.clip(decay * np.log(12 * 255**2 * decay / (counts.sum() * width)), 0, _MOST_HEADROOM * width))
