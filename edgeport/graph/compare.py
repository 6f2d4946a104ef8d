"""Judge whether two runs gave the same result."""

import numpy as np

from edgeport.graph.model import Array

FLOAT_NOISE = 1e-5
"""What float32 sums may lose, relative to the size of their terms."""


def same_result(
    actual: Array,
    expected: Array,
    tolerance: float,
    *,
    floor: float = 0.0,
    where: Array | None = None,
    per_value: bool = False,
) -> bool:
    """Whether the norm of the error is within `tolerance` times the norm of `expected`, plus `floor` and rounding.

    NaN never passes, and an infinity matches only itself. `where` is a mask of the values to compare. `per_value`
    holds each value to the tolerance, so that scores cannot hide behind the box coordinates that share their tensor.
    """
    if actual.shape != expected.shape:
        return False
    if where is not None:
        actual, expected = actual[where], expected[where]
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite]):
        return False
    actual, expected = actual[finite].astype(np.float32, copy=False), expected[finite].astype(np.float32, copy=False)
    if per_value:
        magnitudes = np.abs(expected[:: expected.size // 4096 | 1])
        typical = float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 0.0
        allowed = floor + max(tolerance * typical, FLOAT_NOISE * rms(expected))
        return bool(np.isclose(actual, expected, rtol=tolerance, atol=allowed).all())
    allowed = floor + (tolerance * rms(expected) + FLOAT_NOISE) * expected.size**0.5
    return bool(np.linalg.norm(np.subtract(actual, expected, dtype=np.float64)) <= allowed)


def rms(values: Array) -> float:
    """The root mean square of the finite values; 0 if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(np.square(finite, dtype=np.float64)))) if finite.size else 0.0
