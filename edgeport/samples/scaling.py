"""Pixel normalisation (mean and std): the usual ones, how to infer a model's, and a check of the user's units."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import OPAQUE, Array, Graph
from edgeport.graph.layout import ImageShape
from edgeport.graph.ops import WEIGHTED, op_types
from edgeport.manifest import Preprocessing
from edgeport.runtime import Runner
from edgeport.samples.pictures import fit
from edgeport.samples.synthetic import generated_picture

Numbers = tuple[float, ...]

_LEAST_STD = 0.9
"""Raw pixels have a --std of 1, and no model wants them amplified."""
_LARGEST_FACTOR = 0.02
"""No data set deviates this little, but ncnn and Caffe multiply by 1 / std, such as 0.017 or 0.0039."""


@dataclass(frozen=True)
class Scaling:
    """value = (pixel - mean) / std, with one number each or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def pixels(self, values: Array) -> Array:
        return np.asarray(values * np.array(self.std) + np.array(self.mean))

    @property
    def bounds(self) -> tuple[float, float]:
        values = (np.array([[0], [255]]) - self.mean) / self.std
        return float(values.min()), float(values.max())

    @property
    def is_raw(self) -> bool:
        """Whether values keep about the size of pixels."""
        return max(self.std) < 8

    @property
    def options(self) -> str:
        return f"--mean {_as_typed(self.mean)} --std {_as_typed(self.std)}"

    def __str__(self) -> str:
        return "{:.3g}..{:.3g}".format(*self.bounds)


UNIT = Scaling((0.0,), (255.0,))
SIGNED = Scaling((127.5,), (127.5,))
IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
RAW = Scaling((0.0,), (1.0,))

_PROBES = 6
_FIRST_LAYERS = WEIGHTED - op_types("TRANSPOSE_CONV")
# On raw pixels, first layers that were trained on them deviate by 0.4 to 2.5, and others by 20 to 850.
_RAW_DEVIATION = 5.0


def _as_typed(numbers: Sequence[float]) -> str:
    """As --mean and --std take them."""
    return ",".join(f"{number:g}" for number in numbers)


def is_imagenet_classifier(graph: Graph, shape: ImageShape) -> bool:
    """Whether it maps a colour picture to 1,000 scores, or to 1,001 with TensorFlow's background class."""
    return shape.channels == 3 and [tensor.size for tensor in graph.outputs] in ([1000], [1001])


def usual_scalings(channels: int) -> list[Scaling]:
    """From the narrowest range of values to the widest."""
    return [UNIT, SIGNED, *[IMAGENET] * (channels == 3), RAW]


def from_metadata(metadata: Mapping[str, str], channels: int) -> Scaling | None:
    """An exporter's `mean` and `std`, if it gave both. Deviations under 1 are PyTorch's: they come after / 255."""
    try:
        mean, std = (np.array(json.loads(metadata[key]), np.float64).ravel() for key in ("mean", "std"))
    except (KeyError, TypeError, ValueError):
        return None
    if not ({len(mean), len(std)} <= {1, channels} and np.isfinite([*mean, *std]).all() and std.min() > 0):
        return None
    unit = 255 if std.max() < 0.9 else 1
    return Scaling(tuple((mean * unit).tolist()), tuple((std * unit).tolist()))


def from_quantization(graph: Graph, channels: int) -> Scaling | None:
    """The scaling that a quantized input implies, if its range was calibrated to span black to white."""
    tensor = graph.inputs[0]
    converted = [op.output for op in graph.ops if op.type == "QUANTIZE" and op.inputs[0] is tensor]
    tensor = converted[0] if converted and not tensor.quant else tensor
    if not tensor.quant:
        return RAW if tensor.dtype == "uint8" else None
    stored = np.iinfo("int8" if tensor.is_float else tensor.dtype)
    low, high = tensor.quant.dequantize(np.array([stored.min, stored.max])).tolist()
    if stored.bits > 8:
        # 16-bit ranges are symmetric, so they do not say where black is.
        return None
    # This maps pixels 0..255 exactly onto the 256 quantized levels.
    exact = Scaling((float(round(-low / tensor.quant.scale)),), (float(np.float32(1 / tensor.quant.scale)),))
    for scaling in usual_scalings(channels):
        if np.allclose(scaling.bounds, (low, high), rtol=0, atol=0.02 * (high - low)):
            return scaling if tensor.is_float or scaling is IMAGENET else exact
    return exact


def from_weights(graph: Graph, shape: ImageShape) -> Scaling | None:
    """A guess from how the first layer responds; None if there is no such layer.

    Training, and BatchNorm above all, leaves that layer's outputs near zero and of about unit size. Its gain thus
    tells raw pixels from scaled ones, and the input level that its biases cancel tells 0..1 from -1..1. Whatever
    normalisation the model does itself comes before the layer, and is measured with it.
    """
    first = next((op for op in graph.ops if op.type in _FIRST_LAYERS), None)
    if first is None or not first.output.is_float:
        return None
    stem = graph.copy([first.output])
    stem.ops[-1].options["fused_activation_function"] = "NONE"
    if any(op.is_a(OPAQUE, "CUSTOM", "IF", "WHILE") for op in stem.ops):
        return None
    run = Runner(replace(stem, subgraphs=[]))

    def respond(pixels: Array) -> Array:
        response = run.real(pixels.transpose(0, 3, 1, 2) if shape.channels_first else pixels)[0]
        return response.reshape(-1, response.shape[-1]).astype(np.float64)

    probes = [fit(generated_picture(seed, 96), shape, Preprocessing())[0] for seed in range(_PROBES)]
    moments = np.array([(response.mean(0), (response**2).mean(0)) for response in map(respond, probes)]).mean(0)
    deviations = np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0))
    live = deviations > deviations.max() / 1000
    if not live.any():
        return None
    if np.median(deviations[live]) < _RAW_DEVIATION:
        return RAW
    biases, at_one = (np.median(respond(np.full(probes[0].shape, level)), axis=0)[live] for level in (0.0, 1.0))
    gains = at_one - biases
    gains, biases = gains - gains.mean(), biases - biases.mean()
    cancelled = -(biases @ gains) / (gains @ gains + 1e-12)
    # The correlation of biases and gains, in standard errors: chance alone seldom takes it past 2.
    evidence = (biases @ gains) / (np.linalg.norm(biases) * np.linalg.norm(gains) + 1e-12) * np.sqrt(live.sum())
    if cancelled < -0.2 and evidence > 2:
        return SIGNED
    # TensorFlow's 1,001-class models do not use torchvision's normalisation.
    like_torchvision = is_imagenet_classifier(graph, shape) and graph.outputs[0].size == 1000
    return IMAGENET if like_torchvision and cancelled < 0.25 else UNIT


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
    as_typed, meant = _options(mean, std), _options(meant_mean, meant_std)
    raise ScalingUnits(
        f"{as_typed} is not in pixel units: the model is fed (pixel - mean) / std, with pixels in 0..255 and not 0..1.",
        f"Use {meant}. If training did apply these numbers to 0..255 pixels, insist with --force-scaling.",
        rerun=meant.split(),
    )


def _in_pixel_units(mean: Numbers | None, std: Numbers | None) -> tuple[Numbers | None, Numbers | None]:
    """The mean and std that were probably meant, in pixel units. Valid ones come back unchanged."""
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
    alone, imagenet = (mean, IMAGENET.mean) if std is None else (std, IMAGENET.std)
    if None in (mean, std) and alone and len(alone) == len(imagenet) and np.allclose(alone, imagenet):
        return IMAGENET.mean, IMAGENET.std
    return mean, std


def _options(mean: Numbers | None, std: Numbers | None) -> str:
    return " ".join(f"{flag} {_as_typed(numbers)}" for flag, numbers in (("--mean", mean), ("--std", std)) if numbers)
