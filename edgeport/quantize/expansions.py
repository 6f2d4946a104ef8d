"""Decompose the operators for which Vela or LiteRT has no int16 kernel, or too coarse a one.

HARD_SWISH           =>   x * clip(x / 6 + 1 / 2, 0, 1)
PRELU                =>   max(x, slope * x), or max(x, 0) + slope * min(x, 0) if a slope exceeds 1
ELU                  =>   max(x, EXP(min(x, 0)) - 1)
GELU                 =>   x * LOGISTIC(x * (a + b * x * x))
RELU_0_TO_1, _N1_    =>   a clip
SQUARED_DIFFERENCE   =>   d * d, where d = x - y
SQRT                 =>   x * RSQRT(x)
DIV by y > 0         =>   x * RSQRT(y) * RSQRT(y)

This follows calibration, so every inner range is worked out from those of the operator's input and output. A result
saturates at the end of its range, which is how these forms clip.

An int16 LOG or RSQRT is a lookup table of 512 straight segments, too few near zero. Inputs that come close to zero are
split at a knee, x = max(x, knee) * min(x / knee, 1), and each factor has its own lookup table.
"""

from collections.abc import Callable, Mapping
from math import log, sqrt
from typing import Any

import numpy as np

from edgeport.graph import Array, Builder, Op, OpType, Quant, Tensor
from edgeport.quantize.operators import fixed_output, smallest_sum_scale

_LARGEST = 32767
_KNEE = 1 / 32
"""As a share of the input's range."""
_SEGMENT = 1 / 256
"""The width of a table's segment, as a share of its input's range."""
_GELU_SLOPES = {False: (1.60031416, 0.06940179), True: (1.59576912, 0.07135482)}
"""`a` and `b` by the option `approximate`. The first pair is within 3e-4 of the exact GELU."""
_GELU_SATURATES = 4.5


def expand(op: Op, lowest: Mapping[str, float]) -> list[Op]:
    """The operators that compute an int16 operator. `lowest` has tensors' calibrated minima, by name."""
    if op.type not in _EXPANSIONS:
        return [op]
    b = _Int16Builder(op, lowest)
    result = _EXPANSIONS[op.type](b, *op.inputs)
    if result.quant != op.output.quant:
        b.step("QUANTIZE", result)
    b.ops[-1].outputs = op.outputs
    return b.ops


def wide_softmax(op: Op) -> list[Op]:
    """An int8 SOFTMAX by way of int16, which leaves its output's scale free."""
    b, x = _Int16Builder(op, {}), op.inputs[0]
    assert x.quant
    logits = b.op("QUANTIZE", x, dtype="int16", quant=Quant.of(x.quant.scale / 128, 0))
    b.op("QUANTIZE", b.op("SOFTMAX", logits, quant=fixed_output(op, "int16"), **op.options))
    b.ops[-1].outputs = op.outputs
    return b.ops


def _bound(tensor: Tensor) -> float:
    """The largest real value that a tensor can hold."""
    assert tensor.quant
    return tensor.quant.scale * _LARGEST


class _Int16Builder(Builder):
    def __init__(self, op: Op, lowest: Mapping[str, float]) -> None:
        super().__init__(op.sources)
        self.options, self.result, self._lowest = op.options, op.output, lowest

    def lowest(self, tensor: Tensor, default: float = 0.0) -> float:
        return self._lowest.get(tensor.name, default)

    def step(self, type: OpType, *inputs: Tensor, bound: float | None = None, **options: Any) -> Tensor:
        """Add an operator whose result saturates at `bound`. By default it has the final result's scale."""
        quant = self.result.quant if bound is None else Quant.of(bound / _LARGEST, 0)
        assert quant
        if type in ("ADD", "SUB"):
            options["pot_scale_int16"] = False
            least = smallest_sum_scale(max(map(_bound, inputs)) / _LARGEST, "int16")
            quant = quant if quant.scale >= least else Quant.of(least, 0)
        return self.op(type, *inputs, quant=quant, **options)

    def number(self, value: Array | float, like: Tensor | None = None) -> Tensor:
        values = np.asarray(value, np.float32)
        quant = like.quant if like else Quant.of((float(np.abs(values).max()) or 1.0) / _LARGEST, 0)
        assert quant
        return self.constant(np.asarray(quant.quantize(values, "int16")), quant)

    def limit(self, type: OpType, x: Tensor, value: float) -> Tensor:
        """MINIMUM or MAXIMUM, which cannot requantize."""
        return self.op(type, x, self.number(value, like=x))

    def _name(self, role: str) -> str:
        return f"{self.result.name}/{role}_{len(self.ops)}"


def _hard_swish(b: _Int16Builder, x: Tensor) -> Tensor:
    slope = b.step("MUL", x, b.number(1 / 6), bound=0.5)
    return b.step("MUL", x, b.step("ADD", slope, b.number(0.5), bound=1.0))


def _prelu(b: _Int16Builder, x: Tensor, slope: Tensor) -> Tensor:
    if slope.is_constant and slope.real(slope.value).max() <= 1:
        return b.step("MAXIMUM", b.step("QUANTIZE", x), b.step("MUL", x, slope))
    below = b.step("MUL", b.limit("MINIMUM", x, 0), slope)
    return b.step("ADD", b.limit("MAXIMUM", x, 0), below)


def _elu(b: _Int16Builder, x: Tensor) -> Tensor:
    below = b.step("SUB", b.step("EXP", b.limit("MINIMUM", x, 0), bound=1.0), b.number(1))
    return b.op("MAXIMUM", below, b.op("QUANTIZE", x, quant=below.quant))


def _gelu(b: _Int16Builder, x: Tensor) -> Tensor:
    linear, cubic = _GELU_SLOPES[bool(b.options.get("approximate"))]
    steepest = linear + cubic * _GELU_SATURATES**2
    square = b.step("MUL", x, x, bound=_GELU_SATURATES**2)
    slope = b.step("ADD", b.step("MUL", square, b.number(cubic), bound=steepest), b.number(linear), bound=steepest)
    logit = b.step("MUL", x, slope, bound=steepest * _GELU_SATURATES)
    return b.step("MUL", x, b.step("LOGISTIC", logit, bound=_LARGEST / 32768))


def _clip_to_one(b: _Int16Builder, x: Tensor) -> Tensor:
    return b.step("MUL", x, b.number(1), fused_activation_function="RELU_N1_TO_1")


def _clip_to_unit_interval(b: _Int16Builder, x: Tensor) -> Tensor:
    return b.limit("MINIMUM", b.step("RELU", x), 1)


def _squared_difference(b: _Int16Builder, x: Tensor, y: Tensor) -> Tensor:
    difference = b.step("SUB", x, y, bound=sqrt(_bound(b.result)))
    return b.step("MUL", difference, difference)


def _log(b: _Int16Builder, x: Tensor) -> Tensor:
    if not _nears_zero(b, x):
        return b.step("LOG", x)
    knee = _KNEE * _bound(x)
    coarse = b.step("LOG", b.limit("MAXIMUM", x, knee), bound=max(abs(log(knee)), abs(log(_bound(x)))))
    at_zero = min(b.lowest(b.result, -_bound(b.result)) - log(knee), log(_SEGMENT / 4))
    # Vela 5.2 gets the last segment of a negative table wrong by a step, so the clipped values must stay short of it.
    fraction = _below_knee(b, x, "RELU_N1_TO_1", 1 + 2 * _SEGMENT)
    return b.step("ADD", coarse, b.step("LOG", fraction, bound=_table_bound(log, at_zero)))


def _rsqrt(b: _Int16Builder, x: Tensor) -> Tensor:
    if not _nears_zero(b, x):
        return b.step("RSQRT", x)
    return b.step("MUL", *_rsqrt_factors(b, x, _bound(b.result)))


def _sqrt(b: _Int16Builder, x: Tensor) -> Tensor:
    one_step = _bound(x) / _LARGEST
    *first, last = _rsqrt_factors(b, x, one_step**-0.5)
    for factor in first:
        x = b.step("MUL", x, factor, bound=_bound(b.result))
    return b.step("MUL", x, last)


def _divide(b: _Int16Builder, x: Tensor, y: Tensor) -> Tensor:
    factors = _rsqrt_factors(b, y, (b.lowest(y) / 2) ** -0.5)
    inverse_root = factors[0]
    if len(factors) > 1:
        inverse_root = b.step("MUL", *factors, bound=_bound(factors[0]) * _bound(factors[1]))
    # x / sqrt(y) is the geometric mean of x and the quotient.
    half_way = b.step("MUL", x, inverse_root, bound=sqrt(_bound(x) * _bound(b.result)))
    activation = b.options.get("fused_activation_function", "NONE")
    return b.step("MUL", half_way, inverse_root, fused_activation_function=activation)


def _rsqrt_factors(b: _Int16Builder, x: Tensor, largest: float) -> list[Tensor]:
    """One or two tensors whose product is 1 / sqrt(x), up to `largest`."""
    knee = _KNEE * _bound(x)
    coarse = b.step("RSQRT", b.limit("MAXIMUM", x, knee), bound=knee**-0.5)
    if not _nears_zero(b, x):
        return [coarse]
    if b.lowest(x) > 0:
        largest = min(largest, b.lowest(x) ** -0.5)
    at_zero = max(largest * sqrt(knee), (_SEGMENT / 2) ** -0.5)
    bound = _table_bound(lambda value: value**-0.5, at_zero)
    return [coarse, b.step("RSQRT", _below_knee(b, x, "RELU", 1.0), bound=bound)]


def _nears_zero(b: _Int16Builder, x: Tensor) -> bool:
    return b.lowest(x) < 2 * _KNEE * _bound(x)


def _below_knee(b: _Int16Builder, x: Tensor, activation: str, bound: float) -> Tensor:
    """x / knee, clipped to 1 by the activation or by the end of its range."""
    return b.step("MUL", x, b.number(1 / (_KNEE * _bound(x))), bound=bound, fused_activation_function=activation)


def _table_bound(function: Callable[[float], float], at_zero: float) -> float:
    """The output range with which a table over 0..1 gives `at_zero` for zero, where the function has a pole.

    TFLite starts that entry at the end of the range, and moves it by half of the error at the segment's middle.
    """
    start = (at_zero + function(_SEGMENT) / 4 - function(_SEGMENT / 2) / 2) / 0.75
    return max(abs(start), abs(at_zero))


_EXPANSIONS: dict[OpType, Callable[..., Tensor]] = {
    "DIV": _divide,
    "ELU": _elu,
    "GELU": _gelu,
    "HARD_SWISH": _hard_swish,
    "LOG": _log,
    "PRELU": _prelu,
    "RELU_0_TO_1": _clip_to_unit_interval,
    "RELU_N1_TO_1": _clip_to_one,
    "RSQRT": _rsqrt,
    "SQRT": _sqrt,
    "SQUARED_DIFFERENCE": _squared_difference,
}
