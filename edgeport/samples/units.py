"""Refuse a `--mean` or `--std` that was copied from training code, where pixels are in 0..1 and not 0..255."""

import numpy as np

from edgeport.errors import UsageError
from edgeport.samples.scaling import IMAGENET, listed

Numbers = tuple[float, ...]

_LEAST_STD = 0.9
"""Raw pixels have a --std of 1, and no model wants them amplified."""
_LARGEST_FACTOR = 0.02
"""No data set deviates this little, but ncnn and Caffe multiply by 1 / std, such as 0.017 or 0.0039."""


class ScalingUnits(UsageError):
    """`--mean` or `--std` is in 0..1 units, and edgeport takes both in pixel units, 0..255.

    PyTorch's `Normalize(mean=0.485, std=0.229)` comes after a division by 255, so it is `--mean 123.675 --std 58.395`.
    Taken as given, the small numbers would feed the model values 255 times too large. It would still agree with its
    float self, which is fed the same, and be useless. The message has the values that were probably meant.
    `--force-scaling` uses the numbers as they are.
    """


def require_pixel_units(mean: Numbers | None, std: Numbers | None) -> None:
    meant_mean, meant_std = _in_pixel_units(mean, std)
    if (meant_mean, meant_std) == (mean, std):
        return
    given, meant = _options(mean, std), _options(meant_mean, meant_std)
    raise ScalingUnits(
        f"{given} is not in pixel units: the model is fed (pixel - mean) / std, with pixels in 0..255 and not 0..1.",
        f"Use {meant}. If training did apply these numbers to 0..255 pixels, insist with --force-scaling.",
        rerun=meant.split(),
    )


def _in_pixel_units(mean: Numbers | None, std: Numbers | None) -> tuple[Numbers | None, Numbers | None]:
    """What the numbers stand for; they come back unchanged if they are in pixel units already."""
    small_mean = mean is not None and 0 < max(map(abs, mean)) < 1
    if mean and small_mean:
        mean = tuple(255 * number for number in mean)
    if std and small_mean and set(std) == {1}:
        std = (255.0,)
    elif std and max(std) < _LARGEST_FACTOR:
        std = tuple(float(f"{1 / number:.4g}") for number in std)
    elif std and min(std) < _LEAST_STD:
        std = tuple(255 * number if number <= 1 else number for number in std)
    elif not small_mean:
        return mean, std
    # Half of ImageNet's normalisation is never meant alone.
    if (std is None and _equal(mean, IMAGENET.mean)) or (mean is None and _equal(std, IMAGENET.std)):
        return IMAGENET.mean, IMAGENET.std
    return mean, std


def _equal(numbers: Numbers | None, others: Numbers) -> bool:
    return numbers is not None and len(numbers) == len(others) and np.allclose(numbers, others)


def _options(mean: Numbers | None, std: Numbers | None) -> str:
    return " ".join(f"{flag} {listed(numbers)}" for flag, numbers in (("--mean", mean), ("--std", std)) if numbers)
