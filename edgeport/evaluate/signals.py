"""How much of a float signal survives in its integer twin, summed over samples."""

from collections import Counter
from zlib import crc32

import numpy as np

from edgeport.graph import Array

# Probabilities are compared as log-odds within these bounds: int8 resolves nothing beyond them, and nobody asks it to.
_LEAST_PROBABILITY = 1 / 128
_HARMLESS_LOG_ODDS = 0.3
_ENOUGH_VALUES = 8
_ENOUGH_SAMPLES = 4
_VALUES_KEPT = 256
_HARMLESS_PROBABILITY = 0.1
_HARMLESS_VARIATION = 1e-3
_ONE_WILD_IN = 50


class Signal:
    """Running sums for one tensor. An error of up to `slack`, such as the output's own rounding, is not damage."""

    def __init__(self, slack: float = 0.0, probabilities: bool = False) -> None:
        self._slack = _HARMLESS_LOG_ODDS if probabilities else slack
        self._probabilities = probabilities
        self._samples = 0
        self._sum = self._squares = np.zeros(())
        self._damage = 0.0
        self._seen: list[tuple[int, Array]] = []
        """For each sample, a checksum of the integer model's values, and some of the float model's."""

    def add(self, expected: Array, got: Array) -> None:
        self._seen.append((crc32(got.tobytes()), expected.ravel()[:: expected.size // _VALUES_KEPT + 1].copy()))
        expected, got = (self._comparable(values.astype(np.float64).ravel()) for values in (expected, got))
        self._samples += 1
        self._sum, self._squares = self._sum + expected, self._squares + expected**2
        self._damage += float(np.mean(np.maximum(np.abs(got - expected) - self._slack, 0) ** 2))

    @property
    def constant(self) -> bool:
        """Whether the integer model gives one answer to samples that the float model tells apart.

        A few samples may get another: a wild one that has set the scales is the only one that they still resolve.
        """
        checksum, count = Counter(checksum for checksum, _ in self._seen).most_common(1)[0]
        if count < max(_ENOUGH_SAMPLES, self._samples - 1 - self._samples // _ONE_WILD_IN):
            return False
        expected = np.stack([values for other, values in self._seen if other == checksum])
        if self._probabilities:
            return bool(np.ptp(expected, axis=0).max() > _HARMLESS_PROBABILITY)
        return bool(expected.var(axis=0).mean() > _HARMLESS_VARIATION**2 * np.mean(expected**2) + 1e-12)

    @property
    def ruined(self) -> bool:
        """Whether the error rivals what the signal has to say. A signal that says nothing cannot be ruined."""
        damage, means, squares = self._damage / self._samples, self._sum / self._samples, self._squares / self._samples
        power = float(squares.mean())
        if not np.isfinite(damage):
            return True
        if self._samples * means.size < _ENOUGH_VALUES:
            return damage > (2.0 if self._probabilities else power / 4)
        if damage <= (1e-6 if self._probabilities else power / 400):
            return False
        spread, between_samples = power - float(means.mean()) ** 2, power - float((means**2).mean())
        # Much of the spread can be a fixed pattern, such as biases, that a model blind to its input still gets right.
        blind = self._samples >= _ENOUGH_SAMPLES and damage > max(0.6 * between_samples, spread / 20)
        return blind or damage > spread / (3 if self._probabilities else 2)

    def _comparable(self, values: Array) -> Array:
        if not self._probabilities:
            return values
        bounded = np.clip(values, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.asarray(np.log(bounded / (1 - bounded)))
