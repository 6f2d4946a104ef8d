"""A histogram that needs no range in advance."""

import numpy as np

from edgeport.graph import Array

# A bin is a float32's sign, exponent and first four mantissa bits: sixteen bins to an octave, at any magnitude.
_DROPPED_BITS = 19
BIN_WIDTH = 1 / 16
"""At most this share of the values in it."""
_BINS = 1 << (32 - _DROPPED_BITS)
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << _DROPPED_BITS - 1)).view(np.float32)
_ZERO_BINS = [0, _BINS // 2]


class Histogram:
    def __init__(self) -> None:
        self.low = np.inf
        self.high = -np.inf
        self._counts = np.zeros(_BINS, np.float32)

    def add(self, values: Array) -> None:
        # np.minimum keeps a NaN, where min() would drop it.
        self.low = float(np.minimum(self.low, values.min()))
        self.high = float(np.maximum(self.high, values.max()))
        self._counts += np.bincount(values.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    def points(self) -> tuple[Array, Array]:
        """Values in ascending order, and how often each was seen. Zero is left out: every scale stores it exactly."""
        used = np.setdiff1d(np.flatnonzero(self._counts), _ZERO_BINS)
        used = used[np.argsort(_CENTRES[used])]
        return np.clip(_CENTRES[used].astype(np.float64), self.low, self.high), self._counts[used].astype(np.float64)
