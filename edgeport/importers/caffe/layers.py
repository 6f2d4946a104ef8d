"""Convert Caffe's layers and SSD's additions, with one function for each type. Default values are Caffe's."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from math import isclose, log, prod, sqrt
from typing import Any

import numpy as np

from edgeport.graph import Array, OpType, Shape, Tensor
from edgeport.importers.caffe.prototxt import DETECTION_DEFAULTS, Message
from edgeport.importers.onnx.operators import activations, arithmetic, convolution, normalization, pooling
from edgeport.importers.onnx.registry import Context, Node, Unsupported

_OPSET = 13

Convert = Callable[..., Tensor | list[Tensor]]
LAYERS: dict[str, Convert] = {}
"""By type. Each takes a `LayerBuilder` and the layer's bottoms."""
_DIRECT: dict[str, OpType] = {"AbsVal": "ABS", "ReLU6": "RELU6", "Sigmoid": "LOGISTIC", "TanH": "TANH"}
_ELTWISE: dict[str, OpType] = {"SUM": "ADD", "PROD": "MUL", "MAX": "MAXIMUM"}


class MissingWeights(Exception):
    """The .caffemodel lacks weights that a layer needs, or has them in another size."""


class LayerBuilder(Node):
    """Builds the operators of one Caffe layer. It is an ONNX `Node`, so that the ONNX converters can be reused."""

    def __init__(self, message: Message, blobs: list[Array]) -> None:
        name = message.one("name") or message.one("top", "")
        super().__init__(name, message.one("type", ""), _OPSET, (), message.all("top"), Context(Counter()))
        self.blobs = blobs
        self.settings = Message()
        """The fields of its `*_param`, of which a layer has one that matters."""
        for field in message:
            if field.endswith("_param"):
                self.settings.update(message.part(field))

    def blob(self, index: int, *shape: int) -> Array:
        if index >= len(self.blobs):
            raise MissingWeights(f"it has no weights for layer {self.sources[0]}")
        if self.blobs[index].size != prod(shape):
            raise MissingWeights(
                f"layer {self.sources[0]} needs {prod(shape):,} values, not {self.blobs[index].size:,}"
            )
        return self.blobs[index].reshape(shape)

    def axis(self, x: Tensor, default: int = 1, field: str = "axis") -> int:
        return range(len(x.shape))[int(self.settings.one(field, default))]

    def pair(self, field: str, default: int, prefix: str = "") -> list[int]:
        """(height, width) of a setting that may be given once, twice, or as `*_h` and `*_w`."""
        both = self.settings.all(field) or [default]
        return [self.settings.one(f"{prefix or field}_{side}", both[at]) for side, at in (("h", 0), ("w", -1))]


def layer(*types: str) -> Callable[[Convert], Convert]:
    def register(function: Convert) -> Convert:
        LAYERS.update(dict.fromkeys(types, function))
        return function

    return register


@layer("Convolution", "Deconvolution")
def _convolution(b: LayerBuilder, x: Tensor) -> Tensor:
    if len(x.shape) != 4:
        raise Unsupported("it is not 2-D")
    outputs, group = b.settings.one("num_output"), b.settings.one("group", 1)
    forward = b.kind == "Convolution"
    channels = (outputs, x.shape[1] // group) if forward else (x.shape[1], outputs // group)
    weights = b.constant(b.blob(0, *channels, *b.pair("kernel_size", 0, "kernel")))
    bias = b.constant(b.blob(1, outputs)) if b.settings.one("bias_term", True) else None
    build = convolution.conv if forward else convolution.conv_transpose
    window: dict[str, Any] = {
        "dilations": b.pair("dilation", 1),
        "pads": b.pair("pad", 0) * 2,
        "strides": b.pair("stride", 1),
    }
    return build(b, x, weights, bias, group=group, **window)


@layer("InnerProduct")
def _inner_product(b: LayerBuilder, x: Tensor) -> Tensor:
    axis, units = b.axis(x), b.settings.one("num_output")
    depth = prod(x.shape[axis:])
    if b.settings.one("transpose"):
        raise Unsupported("its weights are transposed, which OpenCV cannot check")
    bias = b.blob(1, units) if b.settings.one("bias_term", True) else None
    return b.dense(b.reshape(x, (*x.shape[:axis], depth)), b.blob(0, units, depth), bias)


@layer("Pooling")
def _pooling(b: LayerBuilder, x: Tensor) -> Tensor:
    """Sizes round up, and an average counts the declared padding."""
    if (method := b.settings.one("pool", "MAX")) not in ("MAX", "AVE"):
        raise Unsupported(f"it pools by {method}")
    if b.settings.one("global_pooling"):
        return pooling.global_max_pool(b, x) if method == "MAX" else pooling.global_average_pool(b, x)
    kernel, pads, strides = b.pair("kernel_size", 0, "kernel"), b.pair("pad", 0) * 2, b.pair("stride", 1)
    up = b.settings.one("ceil_mode", True)
    if method == "MAX":
        return pooling.max_pool(b, x, kernel_shape=kernel, pads=pads, strides=strides, ceil_mode=up)
    return pooling.average_pool(
        b, x, kernel_shape=kernel, pads=pads, strides=strides, ceil_mode=up, count_include_pad=1
    )


@layer("BatchNorm")
def _batch_norm(b: LayerBuilder, x: Tensor) -> Tensor:
    """The statistics are stored as running sums, with their count in a third blob."""
    shape = _along(x, 1, x.shape[1:2])
    count = b.blob(2, 1).item()
    mean, variance = (b.blob(index, *shape) * (1 / count if count else 0) for index in (0, 1))
    factor = 1 / np.sqrt(variance + b.settings.one("eps", 1e-5))
    y = b.scale(x, factor, -mean * factor)
    return b.scale(y, b.blob(3, *shape), b.blob(4, *shape)) if b.settings.one("scale_bias") else y


@layer("Scale", "Bias")
def _scale(b: LayerBuilder, x: Tensor, other: Tensor | None = None) -> Tensor:
    axis, count = b.axis(x), b.settings.one("num_axes", 1)
    shape = _along(x, axis, other.shape if other else x.shape[axis : None if count < 0 else axis + count])
    y = b.op("MUL" if b.kind == "Scale" else "ADD", x, b.reshape(other, shape) if other else b.blob(0, *shape))
    return b.op("ADD", y, b.blob(0 if other else 1, *shape)) if b.settings.one("bias_term") else y


@layer("Axpy")
def _axpy(b: LayerBuilder, gate: Tensor, x: Tensor, shortcut: Tensor) -> Tensor:
    return b.op("ADD", b.op("MUL", x, b.reshape(gate, _along(x, 0, gate.shape))), shortcut)


@layer("Normalize")
def _normalize(b: LayerBuilder, x: Tensor) -> Tensor:
    axes = range(1, len(x.shape)) if b.settings.one("across_spatial", True) else [1]
    energy = b.reduce("SUM", b.op("MUL", x, x), axes)
    unit = b.op("MUL", x, b.op("RSQRT", b.scale(energy, 1, b.settings.one("eps", 1e-10))))
    return b.scale(unit, _per_channel(b, x, shared=b.settings.one("channel_shared", True)))


@layer("LRN")
def _lrn(b: LayerBuilder, x: Tensor) -> Tensor:
    size, alpha, beta = b.settings.one("local_size", 5), b.settings.one("alpha", 1.0), b.settings.one("beta", 0.75)
    if b.settings.one("norm_region") != "WITHIN_CHANNEL":
        return normalization.local_response_normalization(
            b, x, size=size, alpha=alpha, beta=beta, bias=b.settings.one("k", 1.0)
        )
    squares = b.op("MUL", x, x)
    energy = pooling.average_pool(b, squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return b.op("MUL", x, arithmetic.raised(b, b.scale(energy, alpha, 1.0), -beta))


@layer(*_DIRECT)
def _direct(b: LayerBuilder, x: Tensor) -> Tensor:
    return b.op(_DIRECT[b.kind], x)


@layer("ReLU")
def _relu(b: LayerBuilder, x: Tensor) -> Tensor:
    slope = b.settings.one("negative_slope", 0)
    return activations.leaky_relu(b, x, alpha=slope) if slope else b.op("RELU", x)


@layer("PReLU")
def _prelu(b: LayerBuilder, x: Tensor) -> Tensor:
    return activations.prelu(b, x, b.constant(_per_channel(b, x, shared=b.settings.one("channel_shared"))))


@layer("ELU")
def _elu(b: LayerBuilder, x: Tensor) -> Tensor:
    return activations.elu(b, x, alpha=b.settings.one("alpha", 1.0))


@layer("Power")
def _power(b: LayerBuilder, x: Tensor) -> Tensor:
    y, power = b.scale(x, b.settings.one("scale", 1), b.settings.one("shift", 0)), b.settings.one("power", 1)
    return y if power == 1 else arithmetic.raised(b, y, power)


@layer("Exp")
def _exp(b: LayerBuilder, x: Tensor) -> Tensor:
    unit = 1 if (base := b.settings.one("base", -1)) == -1 else log(base)
    return b.op("EXP", b.scale(x, unit * b.settings.one("scale", 1), unit * b.settings.one("shift", 0)))


@layer("Softmax")
def _softmax(b: LayerBuilder, x: Tensor) -> Tensor:
    return activations.softmax(b, x, axis=b.axis(x))


@layer("Eltwise")
def _eltwise(b: LayerBuilder, *terms: Tensor) -> Tensor:
    kind = _ELTWISE[b.settings.one("operation", "SUM")]
    factors = b.settings.all("coeff") or [1] * len(terms)
    scaled = [b.scale(term, factor) for term, factor in zip(terms, factors, strict=True)]
    return reduce(lambda total, term: b.op(kind, total, term), scaled)


@layer("Dropout", "Split")
def _copy(b: LayerBuilder, x: Tensor) -> list[Tensor]:
    kept = 1 if b.settings.one("scale_train", True) else 1 - b.settings.one("dropout_ratio", 0.5)
    return [b.scale(x, kept)] * len(b.output_names)


@layer("Concat")
def _concat(b: LayerBuilder, *parts: Tensor) -> Tensor:
    axis = b.axis(parts[0])
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError("their other dimensions differ")
    if all(part.is_constant for part in parts):
        return b.constant(np.concatenate([part.value for part in parts], axis))
    return b.concat(parts, axis)


@layer("Slice")
def _slice(b: LayerBuilder, x: Tensor) -> list[Tensor]:
    axis = b.axis(x)
    size, count = x.shape[axis], len(b.output_names)
    points = b.settings.all("slice_point") or [size // count * index for index in range(1, count)]
    return [b.slice(x, axis, begin, end) for begin, end in pairwise([0, *points, size])]


@layer("Crop")
def _crop(b: LayerBuilder, x: Tensor, like: Tensor) -> Tensor:
    axes, offsets = range(b.axis(x, 2), len(x.shape)), b.settings.all("offset") or [0]
    for axis, offset in zip(axes, offsets * len(axes) if len(offsets) == 1 else offsets, strict=True):
        x = b.slice(x, axis, offset, offset + like.shape[axis])
    return x


@layer("Permute")
def _permute(b: LayerBuilder, x: Tensor) -> Tensor:
    order = b.settings.all("order")
    return b.transpose(x, [*order, *(axis for axis in range(len(x.shape)) if axis not in order)])


@layer("Flatten")
def _flatten(b: LayerBuilder, x: Tensor) -> Tensor:
    return b.reshape(x, (*x.shape[: b.axis(x)], -1, *x.shape[b.axis(x, -1, "end_axis") + 1 :]))


@layer("Reshape")
def _reshape(b: LayerBuilder, x: Tensor) -> Tensor:
    """0 copies a dimension. `axis` and `num_axes` choose the stretch of dimensions to replace."""
    start, count = range(len(x.shape) + 1)[b.settings.one("axis", 0)], b.settings.one("num_axes", -1)
    sizes = [size or x.shape[start + at] for at, size in enumerate(b.settings.part("shape").all("dim"))]
    return b.reshape(x, (*x.shape[:start], *sizes, *(() if count < 0 else x.shape[start + count :])))


@layer("ShuffleChannel")
def _shuffle_channel(b: LayerBuilder, x: Tensor) -> Tensor:
    groups = b.reshape(x, (x.shape[0], b.settings.one("group", 1), -1, *x.shape[2:]))
    return b.reshape(b.move_axis(groups, 1, 2), x.shape)


def _along(x: Tensor, axis: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which `sizes` broadcasts against `x` from `axis` on."""
    return (*[1] * axis, *sizes, *[1] * (len(x.shape) - axis - len(sizes)))


def _per_channel(b: LayerBuilder, x: Tensor, shared: bool) -> Array:
    return b.blob(0, *_along(x, 1, (1 if shared else x.shape[1],)))


@layer("PriorBox")
def _prior_box(b: LayerBuilder, features: Tensor, image: Tensor) -> Tensor:
    """SSD's anchors as a constant [1, 2, 4 * boxes]: corners as fractions of the picture, then their variances."""
    settings = b.settings
    (rows, columns), whole = features.shape[2:], settings.one("img_size")
    height, width = settings.one("img_h", whole or image.shape[2]), settings.one("img_w", whole or image.shape[3])
    down, across = b.pair("step", 0)
    offset = settings.one("offset", 0.5)
    x, y = np.meshgrid(
        (np.arange(columns) + offset) * (across or width / columns),
        (np.arange(rows) + offset) * (down or height / rows),
    )
    centres, halves = np.stack([x, y], -1)[:, :, None], np.array(_box_sizes(b)) / 2
    corners = np.concatenate([centres - halves, centres + halves], -1) / [width, height, width, height]
    corners = corners.clip(0, 1) if settings.one("clip") else corners
    variances = np.broadcast_to(settings.all("variance") or [0.1], corners.shape)
    return b.constant(np.stack([corners, variances]).reshape(1, 2, -1))


def _box_sizes(b: LayerBuilder) -> list[tuple[float, float]]:
    """Each anchor's (width, height). For each `min_size`: its square, the larger square, then the other ratios."""
    if widths := b.settings.all("width"):
        return list(zip(widths, b.settings.all("height"), strict=True))
    ratios = [1.0]
    for ratio in b.settings.all("aspect_ratio"):
        if not any(isclose(ratio, known, abs_tol=1e-6) for known in ratios):
            ratios += [ratio, 1 / ratio] if b.settings.one("flip", True) else [ratio]
    sizes = []
    for index, least in enumerate(b.settings.all("min_size")):
        sizes.append((least, least))
        sizes += [(sqrt(least * most),) * 2 for most in b.settings.all("max_size")[index : index + 1]]
        sizes += [(least * sqrt(ratio), least / sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def detection_output(b: LayerBuilder, priors: Tensor) -> tuple[dict[str, Any], Shape]:
    """DetectionOutput's settings and the largest shape of its result."""
    options = {field: b.settings.one(field) for field in DETECTION_DEFAULTS if field != "nms_param"}
    options |= {field: values[-1] for field, values in b.settings.part("nms_param").items()}
    return options, (1, 1, options["keep_top_k"] if options["keep_top_k"] > 0 else priors.shape[-1] // 4, 7)
