"""Change the weights and biases of convolutions and dense layers, keeping their scales in step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeport.graph import ABSENT, Array, Op, Quant, Tensor, data_input
from edgeport.graph.ops import ELEMENTWISE
from edgeport.rewrites.driver import Editor

_MAX_STEPS = 8


class Parameters(NamedTuple):
    weights: Tensor
    bias: Tensor


def output_axis(op: Op) -> int:
    """The axis of the weights that counts output channels."""
    return 3 if op.type == "DEPTHWISE_CONV_2D" else 0


def parameters(op: Op) -> Parameters | None:
    """A layer's weights and bias (zeros if it has none); None unless they are constants that suit its input."""
    x, weights = data_input(op), op.inputs[1]
    bias = next(iter(op.inputs[3 if op.type == "TRANSPOSE_CONV" else 2 :]), ABSENT)
    if not (weights.is_constant and bias.is_constant) or weights.is_float != x.is_float:
        return None
    # Rewrites pad weights with stored zeros, so the zero point must be 0.
    if not weights.is_float and (weights.dtype != "int8" or not weights.quant or any(weights.quant.zero_points)):
        return None
    return Parameters(weights, zero_bias(x, weights, weights.shape[output_axis(op)]) if bias is ABSENT else bias)


def zero_bias(x: Tensor, weights: Tensor, channels: int) -> Tensor:
    zeros = np.zeros(channels, {"float32": "float32", "int16": "int64"}.get(x.dtype, "int32"))
    quant = None
    if x.quant and weights.quant and not x.is_float:
        quant = Quant.of(np.multiply(weights.quant.scales, x.quant.scale))
    return Tensor(f"{weights.name}/bias", zeros.shape, zeros.dtype.name, zeros, quant)


def is_grouped(op: Op) -> bool:
    return op.type == "CONV_2D" and op.inputs[1].shape[3] != op.inputs[0].shape[3]


def clone_layer(op: Op, edit: Editor, x: Tensor, weights: Tensor, bias: Tensor, **options: object) -> Tensor:
    """Add a copy of a layer with another input or other parameters."""
    if op.type != "TRANSPOSE_CONV":
        return edit.clone(op, x, weights, bias, shape=None, **options)
    shape = edit.indices([*op.output.shape[:3], weights.shape[0]])
    return edit.clone(op, shape, weights, x, bias, shape=None, **options)


def with_data(tensor: Tensor, data: Array) -> Tensor:
    """A copy of a constant with new values and the same quantization."""
    return replace(tensor, shape=data.shape, data=data.astype(tensor.dtype), signature=None)


def swap_io_axes(weights: Tensor) -> Tensor:
    """Convert depthwise weights to those of a convolution with one input channel for each group, or back."""
    result = with_data(weights, weights.value.swapaxes(0, 3))
    result.quant = weights.quant and replace(weights.quant, axis=3 if weights.shape[0] > 1 else 0)
    return result


def take(tensor: Tensor, indices: ArrayLike, axis: int) -> Tensor:
    """`np.take` for a constant tensor. Per-channel scales are selected along with the values."""
    chosen = np.asarray(indices)
    result = with_data(tensor, np.take(tensor.value, chosen, axis))
    if (quant := tensor.quant) and len(quant.scales) > 1 and min(quant.axis, len(tensor.shape) - 1) == axis:
        result.quant = Quant.of(np.take(quant.scales, chosen), np.take(quant.zero_points, chosen), axis)
    return result


def scaled(weights: Tensor, factors: Array, axis: int, channel_axis: int) -> Tensor:
    """Multiply float weights by factors along `axis`. Trained scales are rescaled too, or dropped if they cannot be."""
    shape = [-1 if index == axis else 1 for index in range(len(weights.shape))]
    result = with_data(weights, weights.value * factors.reshape(shape))
    on_grid = factors.all() and (axis == channel_axis or np.ptp(np.abs(factors)) == 0)
    if weights.quant and on_grid and not any(weights.quant.zero_points):
        steps = np.abs(factors if axis == channel_axis else factors[:1])
        result.quant = Quant.of(np.multiply(weights.quant.scales, steps), 0, channel_axis)
    elif (factors != 1).any():
        result.quant = None
    return result


def shifted(bias: Tensor, factors: Array | float, offsets: Array) -> Tensor:
    """A float bias times factors, plus offsets."""
    return replace(with_data(bias, bias.value * factors + offsets), quant=None)


def _conv_block(y: Tensor, edit: Editor) -> tuple[Op, list[Op]] | None:
    """The CONV_2D and the elementwise operators that compute `y`, if nothing else reads the tensors between them."""
    activation_ops: list[Op] = []
    layers: set[Op] = set()

    def climb(x: Tensor, depth: int) -> bool:
        if x.is_constant:
            return x.size == 1
        op = edit.writer(x, "CONV_2D", *ELEMENTWISE)
        if not op or depth > _MAX_STEPS or x.shape != y.shape:
            return False
        if op.type == "CONV_2D":
            layers.add(op)
        elif op not in activation_ops:
            if not all(climb(operand, depth + 1) for operand in op.inputs):
                return False
            activation_ops.append(op)
        return len(layers) == 1

    if not climb(y, 0):
        return None
    (layer,) = layers
    inner = [op.output for op in (layer, *activation_ops) if op.output is not y]
    is_closed = all(not edit.is_port(x) and all(reader in activation_ops for reader in edit.readers(x)) for x in inner)
    return (layer, activation_ops) if is_closed else None


def with_channels(y: Tensor, channels: ArrayLike, edit: Editor) -> Tensor | None:
    """Add a copy of the convolution and activation behind `y` that computes only these channels, if possible."""
    layer, activation_ops = _conv_block(y, edit) or (None, [])
    if not layer or is_grouped(layer) or not (params := parameters(layer)):
        return None
    weights, bias = (take(tensor, channels, 0) for tensor in params)
    x = clone_layer(layer, edit, layer.inputs[0], weights, bias)
    copies = {layer.output: x}
    for op in activation_ops:
        x = copies[op.output] = edit.clone(op, *(copies.get(operand, operand) for operand in op.inputs))
    return x
