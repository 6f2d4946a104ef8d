"""Find the samples that cannot calibrate: blank pictures, fractions cast to integers, and outliers.

Each screen raises `BadSamples` if the set as a whole is unusable, and otherwise returns the few to leave out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Array, Tensor
from edgeport.samples.lazy import Sample
from edgeport.text import first_few

_INSIST = "If they are what the device will see, insist with --keep-samples."

_BLACK = 16
"""A set with no brighter pixel than this uses 4 of its 8 bits."""
_RGB565_WHITE = [31, 63, 31]
_FLAT = 8
"""The most grey levels that a flat picture spans once its noise is averaged away."""
_NOISE = 10
"""The largest standard deviation that passes for a sensor's noise."""
_DETAIL = 48
"""A step this large, and far outside the noise, is a detail however few pixels it has."""

_FEWEST_COMPARED = 8
_OUTLIER_RATIO = 16
"""A reading this many times beyond all others would take 4 of the input's 8 bits."""
_CERTAIN_RATIO = 1000
_LEFT_OUT_ONE_IN = 20


class Unusable(NamedTuple):
    indices: Sequence[int] = ()
    fault: str = ""


def blank_pictures(pictures: Sequence[Array], names: Sequence[str]) -> tuple[Unusable, float]:
    """Black or nearly flat ones among uint8 pictures [height, width, channels], and the greatest contrast of any.

    The pictures must not have a letterbox yet, since its border would pass for contrast.
    """
    levels, contrasts = np.zeros(256, bool), []
    peaks: Array = np.zeros(1, np.uint8)
    for picture in pictures:
        levels |= np.bincount(picture.ravel(), minlength=256) > 0
        peaks = np.maximum(peaks, picture.max(axis=0).max(axis=0))
        contrasts.append(_contrast(picture))
    used = np.flatnonzero(levels)
    # A cast truncates normalised values to 0, 1 or 2, and wraps the negative ones round to 255 or 254.
    if levels[1] and not levels[3:254].any():
        raise BadSamples(
            f"The calibration pictures hold only the values {', '.join(map(str, used))}, as 0..1 or normalised data "
            f"does when it is cast to uint8: {first_few(names)}.",
            f"Save 0..255 pixels (multiply 0..1 by 255 before the cast), or save the floats in a .npy file. {_INSIST}",
        )
    if peaks.tolist() == _RGB565_WHITE:
        raise BadSamples(
            "Red, green and blue end at 31, 63 and 31 in the calibration pictures, as RGB565 does when its fields are "
            f"saved unshifted: {first_few(names)}.",
            f"Save 0..255 pixels: shift red and blue left by 3 bits, and green by 2. {_INSIST}",
        )
    if used[-1] <= _BLACK:
        raise BadSamples(
            f"The calibration pictures are black or nearly so, with no pixel above {used[-1]} of 255: "
            f"{first_few(names)}.",
            f"Give pictures of real scenes; check the camera's exposure and how they were saved. {_INSIST}",
        )
    typical = float(np.median(contrasts))
    if typical <= _FLAT:
        flat = [name for name, contrast in zip(names, contrasts, strict=True) if contrast <= _FLAT]
        raise BadSamples(
            f"{len(flat)} of {len(names)} calibration pictures are black or nearly flat, so real scenes would be "
            f"clipped: {first_few(flat)}.",
            f"Give pictures of real scenes, with the things that the model should find. {_INSIST}",
            details=flat,
        )
    # In a dim set, the dimmest pictures are not blank.
    blank = np.flatnonzero(np.array(contrasts) <= min(_FLAT, typical / 8))
    return Unusable(blank.tolist(), "being black or nearly flat"), max(contrasts)


def _contrast(picture: Array) -> float:
    """The range of grey levels in a picture's most varied channel, with sensor noise averaged away."""
    planes = np.ascontiguousarray(picture.transpose(2, 0, 1))
    span, deviation = float(np.ptp(planes, axis=(1, 2)).max()), float(planes.std((1, 2), np.float32).max())
    if deviation > _NOISE or span > max(_DETAIL, 12 * deviation):
        return span
    side = int(np.clip(min(picture.shape[:2]) // 8, 1, 8))
    rows, columns = picture.shape[0] // side, picture.shape[1] // side
    blocks = planes[:, : rows * side, : columns * side].reshape(-1, rows, side, columns, side).mean((2, 4))
    return float(np.ptp(blocks, axis=(1, 2)).max())


def require_not_truncated(samples: Sequence[Sample], inputs: Sequence[Tensor], names: Sequence[str]) -> None:
    """Refuse 0..1 data that was cast to uint8, which leaves zeros and a few ones."""
    if len(inputs) > 1 or not inputs[0].is_float or samples[0][0].dtype != np.uint8:
        return
    if all(sample[0].max() <= 1 for sample in samples) and np.mean([sample[0].mean() for sample in samples]) < 0.1:
        raise BadSamples(
            f"The uint8 samples are 0 but for a few 1s, as 0..1 data is when it is cast to uint8: {first_few(names)}.",
            f"Save the values that the model takes as float32. {_INSIST}",
        )


def outliers(samples: Sequence[Sample], inputs: Sequence[Tensor], names: Sequence[str]) -> Unusable:
    """Samples with a value so far beyond all others that it alone would set an input's scale."""
    outlying: dict[int, float] = {}
    faults = []
    for position, tensor in enumerate(inputs):
        if tensor.is_float and len(samples) >= _FEWEST_COMPARED:
            readings, bound = _outlying_values(samples, position)
            if readings:
                outlying |= readings
                worst = max(readings.values(), key=abs)
                faults.append(f"a reading of {worst:g} in `{tensor.name}`, where the others stay within ±{bound:.3g}")
    indices, fault = sorted(outlying), " and ".join(faults)
    if len(outlying) > len(samples) // _LEFT_OUT_ONE_IN:
        named = [names[index] for index in indices]
        raise BadSamples(
            f"{len(outlying)} of {len(samples)} calibration samples would set the int8 scale alone, with {fault}: "
            f"{first_few(named)}.",
            f"Remove them, or fill in missing readings as the device will. {_INSIST}",
            details=named,
        )
    return Unusable(indices, fault)


def _outlying_values(samples: Sequence[Sample], position: int) -> tuple[dict[int, float], float]:
    """The outlier of each sample that has one, and the largest magnitude in the other samples.

    An outlier has an empty gap below it. A loud sound or a rare event has values of all sizes, and the
    heavier the tail of the other samples is, the wider the gap has to be.
    """

    def values(index: int) -> Array:
        return samples[index][position].astype(np.float64).ravel()

    peaks, usual = np.array([np.quantile(np.abs(values(index)), (1, 0.9)) for index in range(len(samples))]).T
    order = np.argsort(-peaks, kind="stable").tolist()
    for count in range(len(samples) * 3 // 4, 0, -1):
        suspects, least, bound = order[:count], peaks[order[count - 1]], float(peaks[order[count]])
        if bound == 0 or least < _OUTLIER_RATIO * bound:
            continue
        tail = bound / max(float(np.median(usual[order[count:]])), bound / _CERTAIN_RATIO)
        beyond = {index: np.unique(row[np.abs(row) > 2 * bound]) for index in suspects for row in [values(index)]}
        distinct = np.unique(np.concatenate(list(beyond.values())))
        gap = np.abs(distinct).min() / bound
        # A marker for missing values is the same number, however often it occurs.
        lone_or_marker = (count == 1 or len(distinct) <= 2) and gap >= max(_OUTLIER_RATIO, tail)
        glitches = gap >= _CERTAIN_RATIO and len(distinct) <= 2 * count
        other_units = count == 1 and least >= _CERTAIN_RATIO * bound and tail < _OUTLIER_RATIO
        if lone_or_marker or glitches or other_units:
            return {index: float(max(extreme, key=abs)) for index, extreme in beyond.items()}, bound
    return {}, 0.0
