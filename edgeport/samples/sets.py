"""Pictures or arrays as a model's samples: pixels for a model that takes pictures, and real values for any other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgeport.errors import BadSamples
from edgeport.findings import Finding
from edgeport.graph import Array, Graph
from edgeport.graph.features import feature_scalings, scaled_sample
from edgeport.graph.layout import ImageShape
from edgeport.manifest import Preprocessing
from edgeport.samples import checks
from edgeport.samples.input_spec import InputSpec
from edgeport.samples.lazy import Lazy, Sample, spread
from edgeport.samples.pictures import fit, input_values
from edgeport.samples.scaling import RAW, SIGNED, UNIT, Scaling, is_imagenet_classifier, usual_scalings
from edgeport.samples.sequences import Recording

_MINUS_128 = Scaling((128.0,), (1.0,))
_INSPECTED = 8
_MOST_CLIPPED = 0.25


@dataclass(frozen=True)
class SampleSet:
    samples: Sequence[Sample]
    """uint8 RGB or grey pixels, NHWC, if there is `preprocessing`; otherwise the inputs' real values."""
    preprocessing: Preprocessing | None
    findings: list[Finding] = field(default_factory=list)
    """Warnings about the samples and their preprocessing."""

    def inputs(self, graph: Graph) -> Sequence[Sample]:
        """The samples as real input values of a graph that has their preprocessing built in."""
        if self.preprocessing is None:
            return self.samples
        built_in = replace(self.preprocessing, built_in=True)
        return Lazy(self.samples, lambda sample: [input_values(sample[0], built_in, graph.inputs[0])])


# The public functions call their `InputSpec` `intake`, as they did when they were released.
def picture_shape(intake: InputSpec) -> ImageShape:
    if intake.options.input_kind == "data":
        raise BadSamples(
            "The samples are pictures, and the model's input is said to be other data.",
            "Give its input values as a .npy or .npz file, or leave out --input-kind data.",
        )
    if intake.shape is None:
        raise BadSamples(
            f"The model takes {intake.describe_inputs()}, not a picture.",
            "Give its input values as a .npy file, or as a .npz file with one array for each input.",
        )
    return intake.shape


def from_pictures(pictures: Sequence[Array], intake: InputSpec) -> SampleSet:
    shape, preprocessing = picture_shape(intake), intake.preprocessing()
    samples = Lazy(pictures, lambda picture: [fit(picture, shape, preprocessing)[0]])
    unlikely = [] if intake.takes_pictures else checks.unlikely_picture(intake.describe_inputs())
    return SampleSet(samples, preprocessing, [*unlikely, *_scaling_findings(intake, None)])


def from_arrays(arrays: Sequence[Sample], intake: InputSpec) -> SampleSet:
    """uint8 arrays are pixels. Float arrays are input values, and are converted back to pixels if they are pictures."""
    if intake.shape is None:
        return _as_values(arrays, intake)
    order = (0, 2, 3, 1) if intake.shape.channels_first else (0, 1, 2, 3)
    values = Lazy(arrays, lambda sample: sample[0].transpose(order))
    extremes, inputs = _extremes(values), intake.describe_inputs()
    unlikely = [] if intake.takes_pictures else checks.unlikely_picture(inputs, from_arrays=True)
    if unlikely and values[0].dtype != np.uint8 and not _are_scaled_pixels(extremes, values):
        return _as_values(arrays, intake)
    if values[0].dtype.kind in "iu" and extremes.min() >= (-128 if values[0].dtype == np.int8 else 0):
        stored_as = _MINUS_128 if values[0].dtype == np.int8 else RAW
        if stored_as.pixels(extremes).max() <= 255:
            pixels = Lazy(values, _to_pixels(stored_as, bgr=False))
            return SampleSet(pixels, intake.preprocessing(), unlikely + _scaling_findings(intake, None))

    inferred, stated = _infer_scaling(extremes, values), intake.stated
    if stated is None and inferred is None:
        if intake.options.input_kind:
            raise BadSamples(
                f"The samples lie in {extremes.min():.3g}..{extremes.max():.3g}, which is no usual scaling of pixels.",
                "Give the --mean and --std that made them, or save the pictures as uint8.",
            )
        sample_set = _as_values(arrays, intake)
        guessed = checks.assumed_input_kind(inputs, False, "samples that are no usual scaling of pixels")
        return replace(sample_set, findings=sample_set.findings + guessed)
    if stated is None:
        assert inferred is not None
        read_as, findings = inferred, _scaling_findings(intake, inferred)
        if not intake.known_picture and not _gives_whole_pixels(inferred, values):
            findings += checks.assumed_input_kind(inputs, True, f"its shape and samples in {inferred}")
    elif _in_pixel_range(stated, extremes) and not (
        inferred and _coverage(inferred, extremes) > 1.8 * _coverage(stated, extremes)
    ):
        read_as, findings = stated, _scaling_findings(intake, None)
    else:
        read_as = inferred or stated
        if inferred is None and intake.graph.inputs[0].is_float:
            _require_mostly_within(stated, extremes, values)
        findings = checks.rescaled_samples((float(extremes.min()), float(extremes.max())), stated, inferred)
    preprocessing = intake.preprocessing(inferred)
    return SampleSet(Lazy(values, _to_pixels(read_as, preprocessing.bgr)), preprocessing, unlikely + findings)


def real_sequences(recordings: Sequence[Recording], input_spec: InputSpec) -> tuple[list[Recording], list[Finding]]:
    """The sequences as real values, with warnings about those that the model's input would clip."""
    sample_sets = [_as_values(recording.steps, input_spec) for recording in recordings]
    real = [replace(recording, steps=each.samples) for recording, each in zip(recordings, sample_sets, strict=True)]
    return real, next((each.findings for each in sample_sets if each.findings), [])


def as_pictures(sample_set: SampleSet, input_spec: InputSpec) -> Sequence[Array] | None:
    """Array samples as pixels [height, width, channels]; None if they are other data.

    Blank float pictures show no scaling and so stay values. A known picture model's likely scaling then reads them.
    """
    if sample_set.preprocessing:
        return Lazy(sample_set.samples, lambda sample: sample[0][0])
    if input_spec.shape is None or not input_spec.known_picture:
        return None
    order = (0, 2, 3, 1) if input_spec.shape.channels_first else (0, 1, 2, 3)
    values = Lazy(sample_set.samples, lambda sample: sample[0].transpose(order))
    if not _in_pixel_range(input_spec.guess, _extremes(values)):
        return None
    return Lazy(Lazy(values, _to_pixels(input_spec.guess, bgr=False)), lambda sample: sample[0][0])


def input_kind_findings(input_spec: InputSpec) -> list[Finding]:
    """Warn that the input's kind (picture or data) is a guess, in a run with no real samples to confirm it."""
    if input_spec.shape is None or input_spec.known_picture:
        return []
    short, long = sorted(input_spec.shape[:2])
    if input_spec.takes_pictures or (short >= 16 and long <= 2 * short):
        return checks.assumed_input_kind(input_spec.describe_inputs(), input_spec.takes_pictures, "its shape alone")
    return []


def _as_values(arrays: Sequence[Sample], input_spec: InputSpec) -> SampleSet:
    scalings = feature_scalings(input_spec.graph)

    def real(sample: Sample) -> Sample:
        inputs = input_spec.graph.inputs
        readings = {i: each for i, each in scalings.items() if inputs[i].is_float or sample[i].dtype != inputs[i].dtype}
        # Integers of a quantized input's own type are what it stores.
        return [
            tensor.real(array)
            if array.dtype == tensor.dtype
            else array.astype("f4" if tensor.quant else tensor.dtype, copy=False)
            for tensor, array in zip(inputs, scaled_sample(sample, readings), strict=True)
        ]

    samples, findings = Lazy(arrays, real), []
    for position, tensor in enumerate(input_spec.graph.inputs):
        if tensor.quant and not tensor.is_float:
            values = np.concatenate([sample[position].ravel() for sample in spread(samples, _INSPECTED)])
            findings += checks.clipped_samples(tensor.name, values, tensor.real(tensor.stored(values)))
    return SampleSet(samples, None, findings)


def _scaling_findings(input_spec: InputSpec, inferred: Scaling | None) -> list[Finding]:
    if used := input_spec.stated or inferred:
        chosen_by_user = inferred or input_spec.options.std
        return checks.suspect_preprocessing(used, input_spec.evidence) if chosen_by_user else []
    shape = picture_shape(input_spec)
    imagenet = is_imagenet_classifier(input_spec.graph, shape)
    return checks.guessed_preprocessing(
        input_spec.guess, input_spec.evidence is not None, shape.channels == 3, imagenet
    )


def _require_mostly_within(stated: Scaling, extremes: Array, values: Sequence[Array]) -> None:
    """Refuse samples that converting to 0..255 pixels would largely clip. A resize's overshoot is allowed."""
    pixels = (stated.pixels(value) for value in spread(values, _INSPECTED))
    if np.mean([np.mean((sample < -1.5) | (sample > 256.5)) for sample in pixels]) > _MOST_CLIPPED:
        raise BadSamples(
            f"The samples lie in {extremes.min():.4g}..{extremes.max():.4g}, and pixels scaled with {stated.options} "
            f"lie in {stated}.",
            "Save pictures as uint8, or give the --mean and --std that made the samples. For a spectrogram or other "
            "data, leave both out and use --input-kind data.",
        )


def _to_pixels(scaling: Scaling, bgr: bool) -> Callable[[Array], Sample]:
    def convert(values: Array) -> Sample:
        pixels = np.clip(np.rint(scaling.pixels(values)), 0, 255).astype(np.uint8)
        return [pixels[..., ::-1] if bgr else pixels]

    return convert


def _extremes(values: Sequence[Array]) -> Array:
    """[2, channels]: each channel's least and greatest value."""
    low, high = np.inf, -np.inf
    for value in values:
        low, high = np.minimum(low, value.min((0, 1, 2))), np.maximum(high, value.max((0, 1, 2)))
    return np.array([low, high], np.float64)


def _in_pixel_range(scaling: Scaling, extremes: Array) -> bool:
    pixels = scaling.pixels(extremes)
    return bool(pixels.min() > -1.5 and pixels.max() < 256.5)


def _coverage(scaling: Scaling, extremes: Array) -> float:
    """The share of black to white that the values span."""
    return float(np.ptp(scaling.pixels(extremes))) / 255


def _gives_whole_pixels(scaling: Scaling, values: Sequence[Array]) -> bool:
    pixels = (scaling.pixels(value) for value in spread(values, _INSPECTED))
    return all(np.abs(sample - np.rint(sample)).max() < 0.15 for sample in pixels)


def _are_scaled_pixels(extremes: Array, values: Sequence[Array]) -> bool:
    """Whether the values are bytes scaled to 0..1 or -1..1, which features of sound or sensors hardly ever are."""
    return min(values[0].shape[1:3]) >= 16 and any(
        _in_pixel_range(scaling, extremes)
        and _coverage(scaling, extremes) > 0.1
        and _gives_whole_pixels(scaling, values)
        for scaling in (UNIT, SIGNED)
    )


def _infer_scaling(extremes: Array, values: Sequence[Array]) -> Scaling | None:
    """The mean and std that turned 0..255 pixels into these values; None if no scaling clearly fits."""
    holding = [scaling for scaling in usual_scalings(extremes.shape[1]) if _in_pixel_range(scaling, extremes)]
    candidates = [scaling for scaling in holding if _coverage(scaling, extremes) > 0.1]
    if (spans := extremes[1] - extremes[0]).all():
        # A data set's own mean and deviation, such as MNIST's or CIFAR-10's, if it has both black and white.
        mean, std = (np.round(numbers, 4) + 0.0 for numbers in (-extremes[0] * 255 / spans, 255 / spans))
        candidates.append(Scaling(tuple(mean.tolist()), tuple(std.tolist())))
    exact = next((scaling for scaling in candidates if _gives_whole_pixels(scaling, values)), None)
    # Pictures that were resized as floats lie between whole pixels, but still fill a usual range.
    return exact or next((scaling for scaling in holding if _coverage(scaling, extremes) > 0.75), None)
