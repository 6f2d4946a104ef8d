"""Elementwise arithmetic. Division and powers become MUL and RSQRT where they can, since the NPU has those."""

from functools import reduce

import numpy as np

from edgeport.graph import Tensor
from edgeport.importers.onnx.registry import Node, Unsupported, operator

_UNARY = ("Abs", "Ceil", "Cos", "Exp", "Floor", "Log", "Round", "Sin", "Sqrt")
_VARIADIC = {"Add": "ADD", "Max": "MAXIMUM", "Min": "MINIMUM", "Mul": "MUL", "Sub": "SUB", "Sum": "ADD"}


@operator(*_UNARY)
def unary(b: Node, x: Tensor) -> Tensor:
    return b.op(b.kind.upper(), x)


@operator("Cosh", "Sinh")
def hyperbolic(b: Node, x: Tensor) -> Tensor:
    return b.scale(b.op("ADD" if b.kind == "Cosh" else "SUB", b.op("EXP", x), b.op("EXP", neg(b, x))), 0.5)


@operator("Tan")
def tan(b: Node, x: Tensor) -> Tensor:
    return b.op("DIV", b.op("SIN", x), b.op("COS", x))


@operator("Expm1")
def expm1(b: Node, x: Tensor) -> Tensor:
    return b.scale(b.op("EXP", x), 1, -1)


@operator("Log1p")
def log1p(b: Node, x: Tensor) -> Tensor:
    return b.op("LOG", b.scale(x, 1, 1))


@operator("Neg")
def neg(b: Node, x: Tensor) -> Tensor:
    return b.op("MUL", x, np.array(-1, x.dtype))


@operator(*_VARIADIC)
def variadic(b: Node, *tensors: Tensor) -> Tensor:
    return reduce(lambda x, y: combine(b, _VARIADIC[b.kind], x, y), tensors)


@operator("Mean")
def mean(b: Node, *tensors: Tensor) -> Tensor:
    return b.scale(reduce(lambda x, y: combine(b, "ADD", x, y), tensors), 1 / len(tensors))


@operator("Div")
def divide(b: Node, x: Tensor, y: Tensor) -> Tensor:
    if x.is_float and not y.is_constant and (inverse := _inverse(b, b.history.unexpanded.get(y, y))):
        if x.data is not None and x.size == 1 and x.data.item() == 1 and inverse.shape == _broadcast(x, y):
            return inverse
        if _broadcast(x, inverse) == _broadcast(x, y):
            return b.op("MUL", x, inverse)
    return combine(b, "DIV", x, y)


@operator("Reciprocal")
def reciprocal(b: Node, x: Tensor) -> Tensor:
    return divide(b, b.constant(1.0), x)


@operator("Mod", limits="`fmod` only of values that cannot be negative")
def mod(b: Node, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod and not (b.history.never_negative(x) and b.history.never_negative(y)):
        raise Unsupported("TFLite's remainder takes the divisor's sign, and this one takes the dividend's")
    return combine(b, "FLOOR_MOD", x, y)


@operator("Pow", limits="Float base; a constant exponent or a constant positive base")
def power(b: Node, x: Tensor, y: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported("its base is an integer")
    if x.data is not None and (x.data > 0).all() and y.is_float:
        return b.op("EXP", b.op("MUL", y, np.log(x.data)))
    if y.data is None or _broadcast(x, y) != x.shape or np.ptp(y.data):
        raise Unsupported("TFLite Micro has no POW, so its exponent must be one constant")
    return raised(b, x, float(y.data.flat[0]))


def raised(b: Node, x: Tensor, exponent: float) -> Tensor:
    if exponent == 0:
        return b.constant(np.ones(x.shape, np.float32))
    if abs(exponent) == 0.5:
        return b.op("SQRT" if exponent > 0 else "RSQRT", x)
    if exponent % 1:
        return b.op("EXP", b.scale(b.op("LOG", x), exponent))
    if exponent < 0:
        return reciprocal(b, raised(b, x, -exponent))
    if exponent == 1:
        return x
    root = raised(b, x, exponent // 2)
    square = b.op("MUL", root, root)
    return b.op("MUL", square, x) if exponent % 2 else square


def combine(b: Node, type: str, x: Tensor, y: Tensor) -> Tensor:
    """A broadcasting operator, which reads through an Expand that it would do itself."""
    shape = _broadcast(x, y)
    for first, second in ((x, b.history.unexpanded.get(y, y)), (b.history.unexpanded.get(x, x), y)):
        if (first, second) != (x, y) and _broadcast(first, second) == shape:
            return combine(b, type, first, second)
    return b.op(type, x, y)


def _broadcast(x: Tensor, y: Tensor) -> tuple[int, ...]:
    return np.broadcast_shapes(x.shape, y.shape)


def _inverse(b: Node, y: Tensor) -> Tensor | None:
    """1 / y by RSQRT, if y cannot be negative."""
    if root := b.history.operands(y, "SQRT"):
        return b.op("RSQRT", root[0])
    bounded = b.history.operands(y, "MAXIMUM")
    if bounded and bounded[1].is_constant and (root := b.history.operands(bounded[0], "SQRT")):
        floor = np.maximum(np.square(np.maximum(bounded[1].value, 0)), np.finfo(np.float32).tiny)
        return b.op("RSQRT", b.op("MAXIMUM", root[0], floor))
    if not b.history.never_negative(y):
        return None
    inverse_root = b.op("RSQRT", y)
    return b.op("MUL", inverse_root, inverse_root)
