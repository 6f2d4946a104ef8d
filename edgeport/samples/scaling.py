"""The ways in which models want their pixels scaled, and the evidence that a model itself gives."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import OPAQUE, Array, Graph, Quant
from edgeport.graph.layout import ImageShape
from edgeport.manifest import Preprocessing
from edgeport.runtime import Runner
from edgeport.samples.pictures import fit
from edgeport.samples.synthetic import generated_picture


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
        return f"--mean {listed(self.mean)} --std {listed(self.std)}"

    def __str__(self) -> str:
        return "{:.3g}..{:.3g}".format(*self.bounds)


UNIT = Scaling((0.0,), (255.0,))
SIGNED = Scaling((127.5,), (127.5,))
IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
RAW = Scaling((0.0,), (1.0,))

_PROBES = 6
_MIXERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# On raw pixels, first layers that were trained on them deviate by 0.4 to 2.5, and others by 20 to 850.
_RAW_DEVIATION = 5.0


def listed(numbers: Sequence[float]) -> str:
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
    """What a quantized input says: it was calibrated so that black to white fills its range."""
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
    for scaling in usual_scalings(channels):
        if np.allclose(scaling.bounds, (low, high), rtol=0, atol=0.02 * (high - low)):
            return scaling if tensor.is_float or scaling is IMAGENET else _filling(tensor.quant, low)
    return _filling(tensor.quant, low)


def _filling(quant: Quant, lowest: float) -> Scaling:
    return Scaling((float(round(-lowest / quant.scale)),), (float(np.float32(1 / quant.scale)),))


def from_weights(graph: Graph, shape: ImageShape) -> Scaling | None:
    """A guess from how the first layer responds; None if there is no such layer.

    Training, and BatchNorm above all, leaves that layer's outputs near zero and of about unit size. Its gain thus
    tells raw pixels from scaled ones, and the input level that its biases cancel tells 0..1 from -1..1. Whatever
    normalisation the model does itself comes before the layer, and is measured with it.
    """
    first = next((op for op in graph.ops if op.type in _MIXERS), None)
    if first is None or not first.output.is_float:
        return None
    stem = graph.copy([first.output])
    stem.ops[-1].options["fused_activation_function"] = "NONE"
    if any(op.type in (OPAQUE, "CUSTOM", "IF", "WHILE") for op in stem.ops):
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
