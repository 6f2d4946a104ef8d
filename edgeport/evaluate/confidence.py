"""Agreement figures with 95% confidence intervals, and whether there are enough samples to quote them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeport.graph import Array

Measure = Literal[
    "detections", "top1", "positives", "decisions", "positions", "sequences", "values", "snr", "miou", "keypoints"
]

LIMITS: dict[Measure, float] = {
    "detections": 75,
    "top1": 75,
    "positives": 75,
    "decisions": 97,
    "positions": 75,
    "sequences": 90,
    "values": 75,
    "snr": 12,
    "miou": 70,
    "keypoints": 75,
}
"""Below these, agreement is poor. A sequence that differs is misread; a class that differs is often a near tie."""
ENOUGH_ANSWERS = 20
ENOUGH_SAMPLES = 4
_ENOUGH_MISSES = 4
_BEST_DECIBELS = 99.0
_Z = 1.96
_RESAMPLINGS = 200
_BLOCKS = 8
_STRAY_CLASS = 0.01

COUNTED_ITEMS = {
    "detections": "detections",
    "top1": "samples with a leading class",
    "positives": "scores above 0.5",
    "decisions": "decisions at 0.5",
    "positions": "positions outside the commonest class",
    "sequences": "samples with a sequence to read",
    "values": "values other than the commonest",
    "snr": "values",
    "miou": "pixels outside the commonest class",
    "keypoints": "confident keypoints",
}


@dataclass(frozen=True)
class Figure:
    measure: Measure
    value: float
    """Percent, or dB for "snr"."""
    interval: tuple[float, float]
    """The 95% confidence interval of `value`."""
    agreed: int = 0
    total: int = 0
    lacking: str = ""
    """Why the samples are too few to quote `value`; empty if they are enough."""

    @property
    def limit(self) -> float:
        return LIMITS[self.measure]

    @property
    def poor(self) -> bool:
        return not self.lacking and self.value < self.limit

    @property
    def decided(self) -> bool:
        """Whether more samples are unlikely to change the verdict."""
        return not self.lacking and not self.interval[0] < self.limit <= self.interval[1]


def match_rate(measure: Measure, counts: Sequence[tuple[int, int]], streamed: bool = False) -> Figure:
    """The percentage of matches, from each sample's counts of matching and of all decisions."""
    table = np.array(counts, np.float64).reshape(-1, 2)
    agreed, total = map(int, table.sum(axis=0))
    if not total:
        return Figure(measure, 0, (0, 100), lacking=_why_too_few(measure, 0, len(table)))
    value = 100 * agreed / total
    # Errors within a sample are correlated. The bootstrap allows for that, and the Wilson interval does not.
    sums = _bootstrap_sums(table, streamed)
    bounds = [
        *_wilson(agreed, total),
        *_percentile_interval(100 * sums[:, 0] / np.maximum(sums[:, 1], 1), sums[:, 1] > 0),
    ]
    clearly_poor = total - agreed >= _ENOUGH_MISSES and value < LIMITS[measure]
    enough_samples = len(table) >= (ENOUGH_SAMPLES if total > len(table) else ENOUGH_ANSWERS)
    clearly_good = enough_samples and min(bounds) >= LIMITS[measure]
    lacking = "" if clearly_poor or clearly_good else _why_too_few(measure, total, len(table))
    return Figure(measure, value, (min(bounds), max(bounds)), agreed, total, lacking)


def mean_iou(overlaps: Sequence[Array]) -> Figure:
    """The mean over classes of the IoU of two models' class maps, from each sample's [intersections, unions].

    A class with under 1% of the pixels outside the commonest is left out: a few stray pixels would count as much as
    the largest class.
    """
    table = np.array(overlaps, np.float64)
    totals = table.sum(axis=0)
    others = np.arange(totals.shape[1]) != totals[1].argmax()
    agreed, total = map(int, totals[:, others].sum(axis=1))
    table = table[..., totals[1] > _STRAY_CLASS * total]

    def mean(sums: Array) -> Array:
        both, either = sums[..., 0, :], sums[..., 1, :]
        return np.asarray(100 * (both / np.maximum(either, 1)).sum(axis=-1) / np.maximum((either > 0).sum(axis=-1), 1))

    value, resampled = float(mean(table.sum(axis=0))), mean(_bootstrap_sums(table, streamed=False))
    bounds = [value, *_percentile_interval(resampled, np.isfinite(resampled))]
    return Figure("miou", value, (min(bounds), max(bounds)), agreed, total, _why_too_few("miou", total, len(table)))


def signal_to_noise(energies: Sequence[tuple[float, float]], size: int, streamed: bool = False) -> Figure:
    """The SNR in dB, from each sample's sums of squares of signal and error over `size` values."""
    table = np.array(energies, np.float64).reshape(-1, 2)
    value, resampled = float(_decibels(table.sum(axis=0))), _decibels(_bootstrap_sums(table, streamed))
    bounds = [value, *_percentile_interval(resampled, np.isfinite(resampled))]
    lacking = _why_too_few("snr", size * len(table), len(table))
    if not table[:, 0].any():
        lacking = "the float output is zero on every sample"
    return Figure("snr", value, (min(bounds), max(bounds)), lacking=lacking)


def _why_too_few(measure: Measure, total: int, samples: int) -> str:
    if samples < ENOUGH_SAMPLES:
        return f"{samples} sample{' is' if samples == 1 else 's are'} too few"
    if total >= ENOUGH_ANSWERS:
        return ""
    if total == samples and measure in ("top1", "sequences", "snr"):
        return f"{samples} samples are too few; it takes {ENOUGH_ANSWERS}"
    return f"it takes {ENOUGH_ANSWERS} {COUNTED_ITEMS[measure]}, and {samples} samples give {total or 'none'}"


def _wilson(agreed: int, total: int) -> tuple[float, float]:
    centre = (agreed + _Z**2 / 2) / (total + _Z**2)
    half = _Z * (agreed * (total - agreed) / total + _Z**2 / 4) ** 0.5 / (total + _Z**2)
    return 100 * max(centre - half, 0), 100 * min(centre + half, 1)


def _bootstrap_sums(table: Array, streamed: bool) -> Array:
    """The columns' sums over bootstrap resamples of the rows.

    Neighbouring steps of a stream are far from independent, so those are resampled in long blocks.
    """
    if streamed:
        table = np.array([block.sum(axis=0) for block in np.array_split(table, min(_BLOCKS, len(table)))])
    rows = np.random.default_rng(0).integers(len(table), size=(_RESAMPLINGS, len(table)))
    return np.asarray(table[rows].sum(axis=1))


def _percentile_interval(values: Array, usable: Array) -> list[float]:
    return list(np.percentile(values[usable], [2.5, 97.5]).tolist()) if usable.any() else []


def _decibels(energies: Array) -> Array:
    """Within +-99. NaN counts as all noise."""
    ratio = np.nan_to_num((energies[..., 0] + 1e-30) / (energies[..., 1] + 1e-40), nan=1e-30)
    return np.asarray(np.clip(10 * np.log10(ratio + 1e-30), -_BEST_DECIBELS, _BEST_DECIBELS))
