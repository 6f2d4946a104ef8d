"""Detect a collapsed tensor: one that quantization has made constant, or mostly error."""

from collections import Counter
from zlib import crc32

import numpy as np

from edgeport.graph import Array

# Probabilities are compared as log-odds within these bounds, beyond which int8 resolves nothing.
_LEAST_PROBABILITY = 1 / 128
_HARMLESS_LOG_ODDS = 0.3
_ENOUGH_VALUES = 8
_ENOUGH_SAMPLES = 4
_VALUES_KEPT = 256
_HARMLESS_PROBABILITY = 0.1
_HARMLESS_VARIATION = 1e-3
_ONE_OUTLIER_IN = 50


class Signal:
    """Running sums for one tensor. Errors up to `tolerance`, such as its own rounding, are ignored."""

    def __init__(self, tolerance: float = 0.0, probabilities: bool = False) -> None:
        self._tolerance = _HARMLESS_LOG_ODDS if probabilities else tolerance
        self._probabilities = probabilities
        self._samples = 0
        self._sum = self._squares = np.zeros(())
        self._squared_error = 0.0
        self._history: list[tuple[int, Array]] = []
        """For each sample, a checksum of the integer model's values, and some of the float model's."""

    def add(self, expected: Array, actual: Array) -> None:
        self._history.append((crc32(actual.tobytes()), expected.ravel()[:: expected.size // _VALUES_KEPT + 1].copy()))
        expected, actual = (self._comparable(values.astype(np.float64).ravel()) for values in (expected, actual))
        self._samples += 1
        self._sum, self._squares = self._sum + expected, self._squares + expected**2
        self._squared_error += float(np.mean(np.maximum(np.abs(actual - expected) - self._tolerance, 0) ** 2))

    @property
    def constant(self) -> bool:
        """Whether the quantized model gives the same output for samples that the float model tells apart.

        A few samples may differ: an outlier that has set the scales is the only one that they still resolve.
        """
        checksum, count = Counter(checksum for checksum, _ in self._history).most_common(1)[0]
        if count < max(_ENOUGH_SAMPLES, self._samples - 1 - self._samples // _ONE_OUTLIER_IN):
            return False
        expected = np.stack([values for other, values in self._history if other == checksum])
        if self._probabilities:
            return bool(np.ptp(expected, axis=0).max() > _HARMLESS_PROBABILITY)
        return bool(expected.var(axis=0).mean() > _HARMLESS_VARIATION**2 * np.mean(expected**2) + 1e-12)

    @property
    def collapsed(self) -> bool:
        """Whether the error is comparable to the float signal's variance. False if there is no signal to lose."""
        error, means, squares = (
            self._squared_error / self._samples,
            self._sum / self._samples,
            self._squares / self._samples,
        )
        power = float(squares.mean())
        if not np.isfinite(error):
            return True
        if self._samples * means.size < _ENOUGH_VALUES:
            return error > (2.0 if self._probabilities else power / 4)
        if error <= (1e-6 if self._probabilities else power / 400):
            return False
        variance, between_samples = power - float(means.mean()) ** 2, power - float((means**2).mean())
        # Much of the spread can be a fixed pattern, such as biases, that a model blind to its input still gets right.
        ignores_input = self._samples >= _ENOUGH_SAMPLES and error > max(0.6 * between_samples, variance / 20)
        return ignores_input or error > variance / (3 if self._probabilities else 2)

    def _comparable(self, values: Array) -> Array:
        if not self._probabilities:
            return values
        bounded = np.clip(values, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.asarray(np.log(bounded / (1 - bounded)))
