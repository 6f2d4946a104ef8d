"""Quantized models, as QuantizeLinear and DequantizeLinear pairs or as QLinear operators.

The graph stays in float. Each tensor that the source quantizes carries the trained parameters, as int8, in `quant`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgeport.graph import Array, Quant, Tensor
from edgeport.importers.onnx.operators import activations, convolution, linear, pooling
from edgeport.importers.onnx.operators.arithmetic import combine
from edgeport.importers.onnx.proto import numpy_type
from edgeport.importers.onnx.registry import Encoding, Node, Unsupported, constant_value, operator

_MOVES = frozenset({
    "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Resize", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
})  # fmt: skip
_INT8_SHIFT = {"int8": 0, "uint8": 128}
_CONTRIB = "com.microsoft."


def pass_encoding_on(b: Node) -> None:
    """Propagate quantization parameters through data movement. Arithmetic on the raw integers is unsupported."""
    encodings = [b.context.encodings[name] for name in b.input_names if name in b.context.encodings]
    if not encodings or b.kind.startswith(("QLinear", "QGemm", "Dequantize", "Shape", "Size")):
        return
    if b.kind in ("ArgMax", "ArgMin"):
        return  # The integers are in the same order as their real values.
    if b.kind not in _MOVES or len(set(encodings)) > 1:
        raise Unsupported("it computes with quantized integers; quantize the model in the QDQ format")
    b.context.encodings.update(dict.fromkeys(b.output_names, encodings[0]))


def as_stored(b: Node, y: Tensor) -> Tensor:
    """Mark a result that blends quantized integers: the source rounds it, whether or not it is ever dequantized."""
    encoding = b.context.encodings.get(b.output_names[0])
    if encoding and y.quant is None:
        y.quant = _as_int8(encoding)
    return y


@operator("QuantizeLinear", _CONTRIB + "QuantizeLinear", limits="Activations: int8 or uint8, one scale")
def quantize(
    b: Node, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, output_dtype: int = 0, **layout: int
) -> Tensor:
    encoding = _encoding(scale, zero_point, numpy_type(output_dtype).name if output_dtype else "uint8")
    if x.quant is None and (b.context.readers[b.input_names[0]] == 1 or x not in b.context.producers):
        x.quant = _as_int8(encoding)
    return _quantized(b, x, encoding)


@operator(
    "DequantizeLinear", _CONTRIB + "DequantizeLinear", limits="Activations: int8 or uint8, one scale", folds=False
)
def dequantize(
    b: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = _dequantized(b, (x, scale, zero_point), 0, axis, block_size)
    return y if y.is_constant else b.reshape(y, y.shape, quant=y.quant)


@operator("QLinearConv", limits="As Conv")
def qlinear_conv(b: Node, *inputs: Tensor, **options: Any) -> Tensor:
    x, weights = _dequantized(b, inputs, 0), _dequantized(b, inputs, 3, axis=0)
    bias = _bias(b, inputs[8], inputs[1], inputs[4]) if len(inputs) > 8 else None
    return _quantized(b, convolution.conv(b, x, weights, bias, **options), _encoding(inputs[6], inputs[7]))


@operator("QLinearMatMul", limits="As MatMul")
def qlinear_matmul(b: Node, *inputs: Tensor) -> Tensor:
    x, y = _dequantized(b, inputs, 0, axis=-2), _dequantized(b, inputs, 3, axis=-1)
    return _quantized(b, linear.matmul(b, x, y), _encoding(inputs[6], inputs[7]))


@operator(_CONTRIB + "QGemm", limits="As Gemm")
def qgemm(b: Node, *inputs: Tensor, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    x, weights = _dequantized(b, inputs, 0), _dequantized(b, inputs, 3, axis=1 - transB)
    bias = _bias(b, inputs[6], inputs[1], inputs[4]) if len(inputs) > 6 and inputs[6] else None
    y = linear.gemm(b, x, weights, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _quantized(b, y, _encoding(inputs[7], inputs[8])) if len(inputs) > 7 else y


@operator(_CONTRIB + "QLinearAdd", _CONTRIB + "QLinearMul")
def qlinear_binary(b: Node, *inputs: Tensor) -> Tensor:
    x, y = _dequantized(b, inputs, 0), _dequantized(b, inputs, 3)
    return _quantized(b, combine(b, "ADD" if b.kind == "QLinearAdd" else "MUL", x, y), _encoding(inputs[6], inputs[7]))


@operator(_CONTRIB + "QLinearConcat")
def qlinear_concat(b: Node, *inputs: Tensor, axis: int) -> Tensor:
    parts = [_dequantized(b, inputs, first) for first in range(2, len(inputs), 3)]
    return _quantized(b, b.concat(parts, axis), _encoding(inputs[0], inputs[1]))


_UNARY: dict[str, Callable[..., Tensor]] = {
    "AveragePool": pooling.average_pool,
    "GlobalAveragePool": pooling.global_average_pool,
    "LeakyRelu": activations.leaky_relu,
    "Sigmoid": activations.direct,
    "Softmax": activations.softmax,
}


@operator(*(f"{_CONTRIB}QLinear{kind}" for kind in _UNARY), limits="Channels first")
def qlinear_unary(b: Node, *inputs: Tensor, channels_last: int = 0, opset: int = 13, **options: Any) -> Tensor:
    if channels_last:
        raise Unsupported("it was laid out for one processor; export the model without onnxruntime's optimisations")
    b.kind, b.opset = b.kind.removeprefix("QLinear"), opset
    return _quantized(b, _UNARY[b.kind](b, _dequantized(b, inputs, 0), **options), _encoding(inputs[3], inputs[4]))


def _encoding(scale: Tensor, zero_point: Tensor | None = None, dtype: str = "uint8") -> Encoding:
    dtype = zero_point.dtype if zero_point else dtype
    if scale.size != 1 or dtype not in _INT8_SHIFT:
        raise Unsupported("activations must be int8 or uint8, with one scale for the tensor")
    quant = Quant.of(
        constant_value(scale, "its scale"), constant_value(zero_point, "its zero point") if zero_point else 0
    )
    if not 0 < quant.scale < np.inf:
        raise Unsupported(f"its scale is {quant.scale}; quantize the model again")
    return Encoding(quant, dtype)


def _as_int8(encoding: Encoding) -> Quant:
    quant, dtype = encoding
    return replace(quant, zero_points=tuple(zero - _INT8_SHIFT[dtype] for zero in quant.zero_points))


def _quantized(b: Node, x: Tensor, encoding: Encoding) -> Tensor:
    """Mark the node's output as quantized, and restore a ReLU or ReLU6 that the quantizer folded into its range."""
    b.context.encodings[b.output_names[0]] = encoding
    quant = _as_int8(encoding)
    if b.ops and x.quant is None:
        x.quant = quant
    low, high = quant.dequantize(np.array([-128, 127]))
    if low == 0 and x in b.context.producers and not b.context.never_negative(x):
        return b.op("RELU6" if high <= 6 + quant.scale else "RELU", x, quant=quant)
    return b.reshape(x, x.shape, quant=quant)


def _dequantized(b: Node, inputs: Sequence[Tensor | None], position: int, axis: int = 1, block: int = 0) -> Tensor:
    """The real values of the input at `position`. Its scale and zero point are the next two inputs."""
    x, scale, zero_point = inputs[position : position + 3]
    if not (x and scale):
        raise ValueError("a scale is missing")
    if x.data is not None:
        return _weights(b, x.data, constant_value(scale, "its scale"), zero_point, axis, block)
    written = b.context.encodings.get(b.input_names[position])
    encoding = _encoding(scale, zero_point, written.dtype if written else "uint8")
    if encoding == written:
        x.quant = x.quant or _as_int8(encoding)
        return x
    if not x.is_float:
        x = b.op("CAST", x, dtype="float32")
    stored = written.quant if written else Quant.of(1.0)
    quant = encoding.quant
    y = b.scale(x, quant.scale / stored.scale, (stored.zero_point - quant.zero_point) * quant.scale)
    return b.reshape(y, y.shape, quant=_as_int8(encoding))


def _weights(b: Node, stored: Array, scales: Array, zero_point: Tensor | None, axis: int, block: int) -> Tensor:
    zeros = constant_value(zero_point, "its zero point").astype(np.float32) if zero_point else np.zeros(scales.shape)
    if block:
        blocks = np.arange(stored.shape[axis]) // block
        return b.constant((stored.astype(np.float32) - zeros.take(blocks, axis)) * scales.take(blocks, axis))
    quant = Quant.of(scales, zeros, axis % stored.ndim if scales.size > 1 else 0)
    trained = _as_int8(Encoding(quant, stored.dtype.name)) if stored.dtype.name in _INT8_SHIFT else None
    return b.constant(quant.dequantize(stored.astype(np.float64)), trained)


def _bias(b: Node, stored: Tensor, input_scale: Tensor, weight_scales: Tensor) -> Tensor:
    return b.constant(
        constant_value(stored, "its biases") * (input_scale.value.astype(np.float64) * weight_scales.value)
    )
