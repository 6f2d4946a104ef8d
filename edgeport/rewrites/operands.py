"""Read an elementwise operator with a constant operand as a scale and shift, or as a clamp."""

from math import inf
from typing import NamedTuple

import numpy as np

from edgeport.graph import Array, Op, Tensor
from edgeport.graph.ops import OPERATORS, op_types, operator_of

ARITHMETIC = op_types("ADD", "DIV", "MUL", "SUB")
ACTIVATION_RANGES = {"NONE": (-inf, inf), "RELU": (0.0, inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
CLAMPS = op_types("MAXIMUM", "MINIMUM") | {name for name, record in OPERATORS.items() if record.clamp}


class Affine(NamedTuple):
    """x * scale + shift, where each of the two is a scalar or has one value for each channel."""

    x: Tensor
    scale: Array
    shift: Array


def with_constant(op: Op) -> tuple[Tensor, Array] | None:
    """A binary operator's variable operand and its dequantized constant, unless the variable is broadcast."""
    x, constant = sorted(op.inputs, key=lambda tensor: tensor.is_constant)
    if x.is_constant or not constant.is_constant or x.shape != op.output.shape:
        return None
    return x, constant.real(constant.value)


def per_channel(values: Array) -> Array | None:
    """A constant as a vector over the last axis, of length 1 if uniform. None if it varies along another axis."""
    rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    if (rows != rows[0]).any():
        return None
    return np.asarray(rows[0, :1] if (rows[0] == rows[0, 0]).all() else rows[0], np.float64)


def affine(op: Op) -> Affine | None:
    """What an `ARITHMETIC` operator computes before its fused activation."""
    operands = with_constant(op)
    if not operands or (values := per_channel(operands[1])) is None or not np.isfinite(values).all():
        return None
    x, one, zero = operands[0], np.ones(1), np.zeros(1)
    if op.type == "MUL":
        return Affine(x, values, zero)
    if op.type == "ADD":
        return Affine(x, one, values)
    if op.type == "SUB":
        return Affine(x, one, -values) if x is op.inputs[0] else Affine(x, -one, values)
    return Affine(x, 1 / values, zero) if x is op.inputs[0] and values.all() else None


def clamp(op: Op) -> tuple[Tensor, float, float] | None:
    """The tensor that one of `CLAMPS` limits, and its bounds."""
    if bounds := operator_of(op).clamp:
        return (op.inputs[0], *bounds)
    if not (operands := with_constant(op)) or operands[1].min() != operands[1].max():
        return None
    bound = float(operands[1].min())
    return (operands[0], bound, inf) if op.type == "MAXIMUM" else (operands[0], -inf, bound)
