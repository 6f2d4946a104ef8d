"""Warnings about samples, and about how they are fed to the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgeport.findings import Observation, rule
from edgeport.graph import Array
from edgeport.samples.files import Skipped
from edgeport.samples.scaling import IMAGENET, RAW, SIGNED, UNIT, Scaling

_CHOICES = "; ".join(f"{scaling} is {scaling.options}" for scaling in (UNIT, SIGNED, RAW))
_ENOUGH_SAMPLES = 8


@rule("warning")
def skipped_samples(skipped: Sequence[Skipped]) -> Iterator[Observation]:
    """Some files among the samples cannot be read, and were left out.

    The others were used. Such files are usually downloads or copies that were cut short. `--verbose` lists them all.
    """
    if skipped:
        count = "1 file was" if len(skipped) == 1 else f"{len(skipped)} files were"
        names = some([file.path.name for file in skipped])
        details = tuple(f"{file.path.name} {file.reason}" for file in skipped)
        yield Observation(f"{count} unreadable, and skipped: {names}.", "Replace or remove them.", details=details)


@rule("warning")
def guessed_preprocessing(guess: Scaling, from_weights: bool) -> Iterator[Observation]:
    """Nothing says how the model wants its pixels scaled, so edgeport guessed.

    The scaling is built into the converted model. If it is wrong, the model runs and agrees with its float self, yet
    gives poor answers. The first layer's weights tell raw pixels from scaled ones well, 0..1 from -1..1 less well,
    and RGB from BGR not at all. Look at the code that trained the model: it computes (pixel - mean) / std, and
    `--mean` and `--std` take those numbers in pixel units. Add `--bgr` if it read pictures with OpenCV and did not
    swap their channels.
    """
    basis = "as its first layer's weights suggest" if from_weights else "which is the most common"
    scaled = "with ImageNet's mean and deviation" if guess == IMAGENET else f"to {guess}"
    yield Observation(
        f"The model does not say how it wants its pixels; they are scaled {scaled}, {basis}.",
        f"Confirm that with {guess.options}, or give what training used ({_CHOICES}; --bgr for OpenCV's order).",
    )


@rule("warning")
def suspect_preprocessing(used: Scaling, evidence: Scaling | None) -> Iterator[Observation]:
    """The pixels' scaling is far from what the model's first layer seems to have been trained on.

    Raw 0..255 pixels where 0..1 is meant, or the reverse, is the most common reason for a model that runs and gives
    nonsense. `--mean` and `--std` are in pixel units, so PyTorch's `std=0.229` is `--std 58.4`. Float arrays are taken
    as the model's own input values; uint8 arrays are pixels. The evidence can mislead for a model without BatchNorm.
    """
    if evidence and used.is_raw != evidence.is_raw:
        yield Observation(
            f"The model is fed values in {used}, but its first layer's weights suggest {evidence}.",
            f"If it was trained on {evidence}, use {evidence.options}; both are in pixel units.",
        )


@rule("warning")
def rescaled_samples(seen: tuple[float, float], wanted: Scaling, read_as: Scaling | None) -> Iterator[Observation]:
    """Float samples are not in the range that the model takes.

    Float arrays should hold the model's own input values. If they are plainly pictures in another scaling, such as
    0..255 for a model that takes 0..1, edgeport rescales them. Otherwise it clips them.
    """
    action = f"read as pictures in {read_as}, and rescaled" if read_as else "clipped to that"
    yield Observation(
        f"The samples lie in {seen[0]:.3g}..{seen[1]:.3g} and the model takes {wanted}, so they were {action}.",
        "Save pictures as uint8, or correct --mean and --std.",
    )


@rule("warning")
def clipped_samples(name: str, values: Array, kept: Array) -> Iterator[Observation]:
    """The samples lie far outside what the model's quantized input can hold.

    Arrays of the input's own integer type are fed as they are. Any others are real values, which are quantized with
    the input's scale and zero point, so they must be scaled as they were in training.
    """
    if np.linalg.norm(kept - values) > 0.3 * np.linalg.norm(values):
        yield Observation(
            f"The samples for `{name}` lie in {values.min():.3g}..{values.max():.3g}, "
            f"and that input makes {kept.min():.3g}..{kept.max():.3g} of them.",
            "Scale the samples as training did.",
        )


@rule("warning")
def unlikely_picture(inputs: str) -> Iterator[Observation]:
    """Pictures are fed to an input whose shape is more like a spectrogram's.

    A model of sound or sensor data accepts a grey picture of the right size, but its ranges and its answers then mean
    nothing. Such a model needs its own features, as a `.npy` or `.npz` file.
    """
    yield Observation(
        f"The model takes {inputs}, which looks like features of sound or sensor data, yet it is given pictures.",
        "Give its real input values as a .npy file or, if it does take pictures, confirm that with --resize stretch.",
    )


@rule("warning")
def poor_samples(count: int, varied: bool) -> Iterator[Observation]:
    """The calibration samples are too few, or all the same.

    Each tensor's int8 range is set from what the samples make of it, and whatever falls outside is clipped on the
    device. A hundred samples from the real sensor, with the things that the model should find, are plenty.
    """
    fix = "Give about 100 real, varied samples with --calib."
    if count > 1 and not varied:
        yield Observation(f"All {count} calibration samples are the same, so real inputs may be clipped.", fix)
    elif count < _ENOUGH_SAMPLES:
        samples = "1 sample" if count == 1 else f"{count} samples"
        yield Observation(f"Calibration has only {samples}, so real inputs may be clipped.", fix)


@rule("warning")
def unlabelled_pictures(pictures: Sequence[Path], total: int) -> Iterator[Observation]:
    """Some pictures have no label file, so they count as holding nothing.

    That is how YOLO data sets mark background pictures. If their labels are only missing, whatever the model finds in
    them counts as false, and mAP comes out too low.
    """
    if pictures:
        names = [picture.name for picture in pictures]
        yield Observation(
            f"{len(pictures)} of {total} pictures have no label file, and count as empty: {some(names)}.",
            "Label or remove them; an empty label file says that a picture is background.",
            details=tuple(names),
        )


@rule("warning")
def unmatched_classes(
    left_out: Sequence[str], renamed: Sequence[str], counts: tuple[int, int] | None
) -> Iterator[Observation]:
    """The labels' classes are not the model's.

    Classes are matched by name where both sides have names, and otherwise by number. Labels of a class that the model
    lacks are left out of the score. `--names` takes the model's classes from a `data.yaml`, or from a text file with
    one on each line, in the model's order.
    """
    fix = "If that is not meant, list the model's classes with --names FILE."
    if left_out:
        yield Observation(f"The model has no class for these labels, which are not scored: {some(left_out)}.", fix)
    if renamed:
        yield Observation(f"Classes with different names are matched by number: {some(renamed)}.", fix)
    elif counts:
        yield Observation("The data has {} classes and the model {}; they are matched by number.".format(*counts), fix)


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
