"""Activations.

Those that TFLite Micro lacks in int8 are built from ones that it has, in forms whose every step has a narrow range.
Compilation fuses each such chain into one lookup table.
"""

from collections.abc import Sequence
from math import inf, prod, sqrt

import numpy as np

from edgeport.graph import OpType, Tensor
from edgeport.importers.onnx.operators.arithmetic import divide, select
from edgeport.importers.onnx.registry import Node, operator

_DIRECT: dict[str, OpType] = {"HardSwish": "HARD_SWISH", "Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH"}
_ERF = (1.12812426, 0.10414097, -0.00181358)
"""erf(x) = tanh(x * p(x^2)) within 1e-4, by least squares."""
_TANH_GELU = (1.12837917, 0.10091094)
"""The same for the tanh approximation of GELU, whose definition this is."""
_SOFTPLUS = (1.00008927, 0.4949119, 0.39915103, -0.05865069, 0.7387275)
"""-log(1 - s) = s * p(s) within 1e-4 of itself, for s up to 1/2."""
_MASKED = -50.0
_MASK = -24.0
"""A logit whose share of a softmax rounds to nothing, and that still leaves int8 steps for the others."""


@operator(*_DIRECT)
def direct(b: Node, x: Tensor) -> Tensor:
    return b.op(_DIRECT[b.kind], x)


@operator("Clip")
def clip(
    b: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None, *, min: float = -inf, max: float = inf
) -> Tensor:
    low, high = low or b.constant(min), high or b.constant(max)
    lowest, highest = (bound.value.item() if bound.is_constant else np.nan for bound in (low, high))
    unbounded = np.finfo(np.float32).max
    if x.is_float and lowest == 0:
        x = b.op("RELU6" if highest == 6 else "RELU", x)
    elif not lowest <= -unbounded:
        x = b.op("MAXIMUM", x, low)
    return x if highest >= unbounded or (x.is_float and (lowest, highest) == (0, 6)) else b.op("MINIMUM", x, high)


@operator("LeakyRelu")
def leaky_relu(b: Node, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return b.op("LEAKY_RELU", x, alpha=alpha)


@operator("PRelu")
def prelu(b: Node, x: Tensor, slope: Tensor) -> Tensor:
    if slope.data is not None and slope.size == 1 and 0 < slope.data.item() < 1:
        return b.op("LEAKY_RELU", x, alpha=slope.data.item())
    if slope.is_constant and len(x.shape) <= 4:
        return b.op("PRELU", x, b.reshape(slope, (1,) * (len(x.shape) - len(slope.shape)) + slope.shape))
    return b.op("ADD", b.op("RELU", x), b.op("MUL", b.op("MINIMUM", x, 0.0), slope))


@operator("ThresholdedRelu")
def thresholded_relu(b: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return select(b, b.op("GREATER", x, alpha), x, b.constant(0.0))


@operator("Elu")
def elu(b: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    y = b.op("ELU", x)
    return y if alpha == 1 else b.op("LEAKY_RELU", y, alpha=alpha)


@operator("Selu")
def selu(b: Node, x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return b.scale(elu(b, x, alpha=alpha), gamma)


@operator("Celu")
def celu(b: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.scale(b.op("ELU", b.scale(x, 1 / alpha)), alpha)


@operator("HardSigmoid")
def hard_sigmoid(b: Node, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return b.scale(b.op("RELU6", b.scale(x, float(np.float32(6 * alpha)), 6 * beta)), 1 / 6)


@operator("Swish")
def swish(b: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.op("MUL", x, b.op("LOGISTIC", b.scale(x, alpha)))


@operator("Softsign")
def softsign(b: Node, x: Tensor) -> Tensor:
    return divide(b, x, b.scale(b.op("ABS", x), 1, 1))


@operator("Softplus", limits="Within 1e-4")
def softplus(b: Node, x: Tensor) -> Tensor:
    """relu(x) + log(1 + exp(-|x|)), without the LOG that has no int8 kernel."""
    small = b.op("LOGISTIC", b.scale(b.op("ABS", x), -1))
    return b.op("ADD", b.op("RELU", x), b.op("MUL", small, _polynomial(b, small, _SOFTPLUS)))


@operator("Mish", limits="Within 1e-4")
def mish(b: Node, x: Tensor) -> Tensor:
    return b.op("MUL", x, b.op("TANH", softplus(b, x)))


@operator("Erf", limits="Within 1e-4")
def erf(b: Node, x: Tensor) -> Tensor:
    # Past sqrt(6) the result has saturated, and the square would only waste its range.
    return b.op("TANH", b.op("MUL", x, _polynomial(b, b.op("RELU6", b.op("MUL", x, x)), _ERF)))


@operator("Gelu", "com.microsoft.Gelu", limits="Within 2e-4")
def gelu(b: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    """x * (1 + erf(x / sqrt(2))) / 2, with the tanh of `erf` written as a sigmoid."""
    square = b.op("RELU6", b.op("MUL", x, b.scale(x, 0.5)))
    slope = _polynomial(b, square, [sqrt(2) * term for term in (_TANH_GELU if approximate == "tanh" else _ERF)])
    return b.op("MUL", x, b.op("LOGISTIC", b.op("MUL", x, slope)))


@operator("Softmax", "LogSoftmax")
def softmax(b: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
    """Below opset 13, the axes from `axis` on count as one."""
    axis = range(len(x.shape))[(-1 if b.opset >= 13 else min(1, len(x.shape) - 1)) if axis is None else axis]
    y = _soften_mask(b, x) if b.kind == "Softmax" else x
    if b.opset < 13:
        y = b.reshape(y, (*x.shape[:axis], prod(x.shape[axis:])))
    y = b.move_axis(y, axis, -1)
    y = b.softmax(y) if b.kind == "Softmax" else b.op("LOG_SOFTMAX", y)
    return b.reshape(b.move_axis(y, -1, axis), x.shape)


def _soften_mask(b: Node, x: Tensor) -> Tensor:
    """Replace an attention mask's huge negative logit by `_MASK`. It would otherwise take the whole int8 range."""
    terms = b.context.operands(x, "ADD")
    for logits, mask in (terms, terms[::-1]) if terms else ():
        if mask.data is not None and (masked := mask.data <= _MASKED).any() and not masked.all():
            return b.scale(logits, (~masked).astype(np.float32), np.where(masked, _MASK, mask.data))
    if choice := b.context.operands(x, "SELECT_V2"):
        condition, *values = choice
        hidden = [value.data is not None and bool((value.data <= _MASKED).all()) for value in values]
        if any(hidden):
            first, second = (b.constant(_MASK) if hide else value for hide, value in zip(hidden, values, strict=True))
            return select(b, condition, first, second)
    return x


def _polynomial(b: Node, x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule; the constant term comes first."""
    y = b.scale(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1] if len(coefficients) > 2 else ():
        y = b.scale(b.op("MUL", y, x), 1, coefficient)
    return y
