"""Warnings about samples, and about how they are fed to the model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Array
from edgeport.samples.files import Skipped
from edgeport.samples.pictures import narrow_bit_depths
from edgeport.samples.scaling import IMAGENET, RAW, SIGNED, UNIT, Scaling
from edgeport.text import count, first_few

_ENOUGH_SAMPLES = 8
_ENOUGH_CONTRAST = 72


@rule("warning")
def skipped_samples(skipped: Sequence[Skipped]) -> Iterator[Observation]:
    """Some files among the samples cannot be read, and were left out.

    The others were used. Such files are usually downloads or copies that were cut short. `--verbose` lists them all.
    """
    if skipped:
        files_were = "1 file was" if len(skipped) == 1 else f"{len(skipped)} files were"
        names = first_few([file.path.name for file in skipped])
        details = tuple(f"{file.path.name} {file.reason}" for file in skipped)
        yield Observation(f"{files_were} unreadable, and skipped: {names}.", "Replace or remove them.", details=details)


@rule("warning")
def guessed_preprocessing(guess: Scaling, from_weights: bool, colour: bool, imagenet: bool) -> Iterator[Observation]:
    """Nothing says how the model wants its pixels scaled, so edgeport guessed.

    The scaling is built into the converted model. If it is wrong, the model runs and agrees with its float self, yet
    gives poor answers. The first layer's weights tell raw pixels from scaled ones well, 0..1 from -1..1 less well,
    and RGB from BGR not at all. Look at the code that trained the model: it computes (pixel - mean) / std, and
    `--mean` and `--std` take those numbers in pixel units. Add `--bgr` if it read pictures with OpenCV and did not
    swap their channels.
    """
    basis = "as its first layer's weights suggest" if from_weights else "which is the most common"
    scaled = "with ImageNet's mean and deviation" if guess == IMAGENET else f"to {guess}"
    choices = [f"{scaling} is {scaling.options}" for scaling in (UNIT, SIGNED, RAW) if scaling != guess]
    if colour and guess != IMAGENET:
        choices.insert(0 if imagenet else len(choices), f"ImageNet's is {IMAGENET.options}")
    if colour:
        choices.append("--bgr for OpenCV's order")
    fix = f"Confirm that with {guess.options}, or give what training used ({'; '.join(choices)})."
    message = f"The model does not say how it wants its pixels; they are scaled {scaled}, {basis}."
    # Weights cannot tell 0..1 from ImageNet's scaling, so for such a model the latter is the command to try.
    likeliest = IMAGENET if imagenet and guess == UNIT else guess
    if likeliest != guess:
        message += " It looks like an ImageNet classifier, and those from PyTorch take ImageNet's scaling."
    yield Observation(message, fix, rerun=tuple(likeliest.options.split()))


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
            rerun=tuple(evidence.options.split()),
        )


@rule("warning")
def rescaled_samples(bounds: tuple[float, float], expected: Scaling, read_as: Scaling | None) -> Iterator[Observation]:
    """Float samples are not in the range that the model takes.

    Float arrays should hold the model's own input values. If they are plainly pictures in another scaling, such as
    0..255 for a model that takes 0..1, edgeport rescales them. Otherwise it clips them.
    """
    low, high = bounds
    action = f"read as pictures in {read_as}, and rescaled" if read_as else "clipped to that"
    yield Observation(
        f"The samples lie in {low:.3g}..{high:.3g} and the model takes {expected}, so they were {action}.",
        "Save pictures as uint8, or correct --mean and --std.",
    )


@rule("warning")
def clipped_samples(name: str, values: Array, clipped: Array) -> Iterator[Observation]:
    """The samples lie far outside what the model's quantized input can hold.

    Arrays of the input's own integer type are fed as they are. Any others are real values, which are quantized with
    the input's scale and zero point, so they must be scaled as they were in training.
    """
    if np.linalg.norm(clipped - values) > 0.3 * np.linalg.norm(values):
        yield Observation(
            f"The samples for `{name}` lie in {values.min():.3g}..{values.max():.3g}, "
            f"and that input makes {clipped.min():.3g}..{clipped.max():.3g} of them.",
            "Scale the samples as training did.",
        )


@rule("warning")
def unlikely_picture(inputs: str, from_arrays: bool = False) -> Iterator[Observation]:
    """Pictures are fed to an input whose shape is more like a spectrogram's.

    A model of sound or sensor data accepts a grey picture of the right size, but its ranges and its answers then mean
    nothing. Such a model needs its own features, as a `.npy` or `.npz` file. `--input-kind` says which it takes.
    """
    feeding = "its samples are read as pixels" if from_arrays else "it is given pictures"
    fix = "Add --input-kind data to feed them unscaled" if from_arrays else "Give its real input values as a .npy file"
    yield Observation(
        f"The model takes {inputs}, which looks like features of sound or sensor data, yet {feeding}.",
        f"{fix} or, if it does take pictures, confirm that with --input-kind picture.",
    )


@rule("info", always_shown=True)
def assumed_input_kind(inputs: str, picture: bool, basis: str) -> Iterator[Observation]:
    """Nothing proves whether the input is a picture or other data, so edgeport guessed.

    A grey picture and a spectrogram can have the same shape. A picture model is converted to take pixels minus 128,
    with its scaling built in, and can be calibrated on generated pictures. Any other model takes its own values,
    quantized with the input's scale and zero point, and needs real samples. `--input-kind picture` or
    `--input-kind data` settles it.
    """
    if picture:
        yield Observation(
            f"The input {inputs} is taken to be a picture, going by {basis}.",
            "If it is a spectrogram or other data, use --input-kind data, with its real values as samples. "
            "--input-kind picture confirms the guess.",
        )
    else:
        yield Observation(
            f"The input {inputs} is taken to be data and not a picture, going by {basis}.",
            "If it is a picture, use --input-kind picture; float samples then need the --mean and --std that made "
            "them. --input-kind data confirms the guess.",
        )


@rule("warning")
def unusable_samples(names: Sequence[str], total: int, fault: str) -> Iterator[Observation]:
    """A few calibration samples would spoil the int8 ranges, and were left out.

    A blank picture shows the model nothing. An outlier, such as -9999 for a missing value, stretches the input's
    range until all real values round to the same few steps. The other samples were used, so such a value is clipped
    on the device. `--keep-samples` calibrates on all of them. `--verbose` lists those that were left out.
    """
    if names:
        yield Observation(
            f"Left out {len(names)} of {total} calibration samples, for {fault}: {first_few(names)}.",
            "Correct or remove such samples. If they are real inputs that the model must handle, add --keep-samples.",
            details=tuple(names),
        )


@rule("warning")
def faint_samples(contrast: float) -> Iterator[Observation]:
    """Every calibration picture is dark or has little contrast.

    Ranges that are set from such pictures alone would clip ordinary ones, and agreement would not show that. So half
    of them are stretched to full contrast, which gives a model for both kinds. If the camera never gives more, as at
    night or in a thermal image, `--keep-samples` calibrates on them as they are, and the ranges are finer.
    """
    if contrast < _ENOUGH_CONTRAST:
        yield Observation(
            f"No calibration picture has more than about {contrast:.0f} of 255 levels of contrast. Half of them "
            "were stretched to full contrast, so that the model does not clip ordinary pictures.",
            "Add well-lit pictures or, if the device sees only faint ones, calibrate for those with --keep-samples.",
        )


@rule("warning")
def dark_pictures(bit_depths: Mapping[Path, int]) -> Iterator[Observation]:
    """16-bit pictures hold 10- or 12-bit data, and come out nearly black.

    edgeport takes 65535 as white in a 16-bit file. Many cameras save their 10 or 12 bits without shifting them up, so
    white is 1023 or 4095, which becomes 4 or 16 of 255. Save the pictures as the 8-bit pixels that the model gets on
    the device.
    """
    if bit_depths:
        bits = max(bit_depths.values())
        names = [path.name for path in bit_depths]
        yield Observation(
            f"{bits}-bit data in 16-bit pictures comes out nearly black, as 65535 is taken for white: "
            f"{first_few(names)}.",
            f"Save them as 8-bit pictures (value >> {bits - 8}), or multiply their values by {1 << (16 - bits)}.",
            details=tuple(names),
        )


@rule("warning")
def poor_samples(total: int, varied: bool) -> Iterator[Observation]:
    """The calibration samples are too few, or all the same.

    Each tensor's int8 range is set from its values on the samples, and whatever falls outside is clipped on the
    device. A hundred samples from the real sensor, with the things that the model should find, are plenty.
    """
    fix = "Give about 100 real, varied samples with --calib."
    if total > 1 and not varied:
        yield Observation(f"All {total} calibration samples are the same, so real inputs may be clipped.", fix)
    elif total < _ENOUGH_SAMPLES:
        yield Observation(f"Calibration has only {count(total, 'sample')}, so real inputs may be clipped.", fix)


@rule("warning")
def unlabelled_pictures(pictures: Sequence[Path], total: int) -> Iterator[Observation]:
    """Some pictures have no label file, so they count as holding nothing.

    That is how YOLO data sets mark background pictures. If their labels are only missing, whatever the model finds in
    them counts as false, and mAP comes out too low.
    """
    if pictures:
        names = [picture.name for picture in pictures]
        yield Observation(
            f"{len(pictures)} of {total} pictures have no label file, and count as empty: {first_few(names)}.",
            "Label or remove them; an empty label file says that a picture is background.",
            details=tuple(names),
        )


@rule("warning")
def pictures_without_masks(pictures: Sequence[Path], total: int) -> Iterator[Observation]:
    """Some pictures have no mask, so they are left out of a segmenter's score.

    That is as it should be for a data set such as Pascal VOC, which has masks for only some of its pictures. Otherwise
    a mask is missing, is not a PNG file, or does not have its picture's name.
    """
    if pictures:
        names = [picture.name for picture in pictures]
        yield Observation(
            f"{len(pictures)} of {total} pictures have no mask, and are not scored: {first_few(names)}.",
            "If that is not meant, give each a PNG mask with the picture's name.",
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
        yield Observation(f"The model has no class for these labels, which are not scored: {first_few(left_out)}.", fix)
    if renamed:
        yield Observation(f"Classes with different names are matched by number: {first_few(renamed)}.", fix)
    elif counts:
        yield Observation("The data has {} classes and the model {}; they are matched by number.".format(*counts), fix)


def about_pictures(readable: Iterable[Path], skipped: Sequence[Skipped]) -> list[Finding]:
    """Warnings about the image files that `eval` and `run` read."""
    return skipped_samples(skipped) + dark_pictures(narrow_bit_depths(readable))
