"""Normalisation layers. Those that compute statistics at run time use MEAN and RSQRT, which the NPU has."""

from collections.abc import Sequence

import numpy as np

from edgeport.graph import Tensor
from edgeport.importers.onnx.operators.arithmetic import raised
from edgeport.importers.onnx.operators.linear import mix_along
from edgeport.importers.onnx.registry import Node, Unsupported, operator


@operator("BatchNormalization", limits="Not in training mode")
def batch_normalization(
    b: Node,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or any(b.output_names[1:]):
        raise Unsupported("it is in training mode; export the model after calling eval()")
    gain, offset, mean, variance = per_channel = [_per_channel(b, value, x) for value in statistics]
    if not all(value.is_constant for value in per_channel):  # As tf2onnx exports Keras's layer normalisation.
        inverse = b.op("RSQRT", b.scale(variance, 1, epsilon))
        return _affine(b, b.op("MUL", b.op("SUB", x, mean), inverse), gain, offset)
    factor = gain.value / np.sqrt(variance.value.astype(np.float64) + epsilon)
    return b.scale(x, factor, offset.value - mean.value * factor)


@operator("ImageScaler")
def image_scaler(b: Node, x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Tensor:
    """Dropped from ONNX, and still in many models that were converted from Core ML."""
    return b.scale(x, scale, np.reshape(bias, (1, -1, 1, 1)))


@operator("ai.onnx.ml.Scaler")
def scaler(b: Node, x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    return b.scale(x, np.array(scale), -np.multiply(offset, scale))


@operator("InstanceNormalization")
def instance_normalization(b: Node, x: Tensor, gain: Tensor, offset: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y = _standardised(b, x, range(2, len(x.shape)), epsilon)
    return _affine(b, y, _per_channel(b, gain, x), _per_channel(b, offset, x))


@operator("GroupNormalization")
def group_normalization(
    b: Node, x: Tensor, gain: Tensor, offset: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    groups = _standardised(b, b.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, -1)), (2, 3), epsilon)
    # Opset 18 has one gain for each group, and opset 21 one for each channel.
    y = groups if gain.size == num_groups else b.reshape(groups, x.shape)
    return b.reshape(_affine(b, y, _per_channel(b, gain, y), _per_channel(b, offset, y)), x.shape)


@operator("LayerNormalization")
def layer_normalization(
    b: Node,
    x: Tensor,
    gain: Tensor,
    offset: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes = range(len(x.shape))[axis:]
    mean = b.reduce("MEAN", x, axes)
    centred = b.op("SUB", x, mean)
    inverse = _inverse_rms(b, centred, axes, epsilon)
    return [_affine(b, b.op("MUL", centred, inverse), gain, offset), mean, inverse]


@operator("RMSNormalization")
def rms_normalization(
    b: Node, x: Tensor, gain: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return _affine(b, b.op("MUL", x, _inverse_rms(b, x, range(len(x.shape))[axis:], epsilon)), gain, None)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(b: Node, x: Tensor, *, axes: Sequence[int] = (0, 2, 3)) -> Tensor:
    return _standardised(b, x, axes, 1e-18)


@operator("LpNormalization")
def lp_normalization(b: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    total = b.reduce("SUM", b.op("MUL", x, x) if p == 2 else b.op("ABS", x), [axis])
    inverse_root = b.op("RSQRT", b.scale(total, 1, 1e-30))  # A vector of zeros stays one.
    return b.op("MUL", x, inverse_root if p == 2 else b.op("MUL", inverse_root, inverse_root))


@operator("LRN")
def local_response_normalization(
    b: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    offsets = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    band = (offsets >= -((size - 1) // 2)) & (offsets <= size // 2)
    energy = b.scale(mix_along(b, b.op("MUL", x, x), 1, band * (alpha / size)), 1, bias)
    if beta == 0.75:  # The usual exponent needs no LOG.
        inverse_root = b.op("RSQRT", energy)
        fourth_root = b.op("RSQRT", inverse_root)
        return b.op("MUL", x, b.op("MUL", b.op("MUL", inverse_root, inverse_root), fourth_root))
    return b.op("MUL", x, raised(b, energy, -beta))


def _standardised(b: Node, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = b.op("SUB", x, b.reduce("MEAN", x, axes))
    return b.op("MUL", centred, _inverse_rms(b, centred, axes, epsilon))


def _inverse_rms(b: Node, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return b.op("RSQRT", b.scale(b.reduce("MEAN", b.op("MUL", x, x), axes), 1, epsilon))


def _affine(b: Node, x: Tensor, gain: Tensor, offset: Tensor | None) -> Tensor:
    x = b.op("MUL", x, gain) if gain.data is None else b.scale(x, gain.data)
    if offset is None:
        return x
    return b.op("ADD", x, offset) if offset.data is None else b.scale(x, 1, offset.data)


def _per_channel(b: Node, values: Tensor, x: Tensor) -> Tensor:
    return b.reshape(values, (1, *values.shape, *[1] * (len(x.shape) - len(values.shape) - 1)))
