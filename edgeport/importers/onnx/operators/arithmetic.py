"""Elementwise arithmetic, comparisons, selects and casts.

Division and powers become MUL and RSQRT where possible, since the NPU has those. The Ethos-U55 and U65 run no
comparison, select or cast, so arithmetic replaces those where it can.
"""

from functools import reduce

import numpy as np

from edgeport.graph import OpType, Tensor
from edgeport.importers.onnx.opaque import computed_type
from edgeport.importers.onnx.proto import numpy_type
from edgeport.importers.onnx.registry import Node, Unsupported, constant_value, operator

_UNARY: dict[str, OpType] = {
    "Abs": "ABS", "Ceil": "CEIL", "Cos": "COS", "Exp": "EXP", "Floor": "FLOOR", "Log": "LOG", "Round": "ROUND",
    "Sin": "SIN", "Not": "LOGICAL_NOT", "Sqrt": "SQRT",
}  # fmt: skip
_VARIADIC: dict[str, OpType] = {"Add": "ADD", "Max": "MAXIMUM", "Min": "MINIMUM", "Mul": "MUL", "Sub": "SUB"}
_BINARY: dict[str, OpType] = {
    "And": "LOGICAL_AND", "Or": "LOGICAL_OR", "Xor": "NOT_EQUAL", "Equal": "EQUAL",
    "Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL", "Less": "LESS", "LessOrEqual": "LESS_EQUAL",
}  # fmt: skip
_LARGEST_BLENDED = 50


@operator(*_UNARY)
def unary(b: Node, x: Tensor) -> Tensor:
    return b.op(_UNARY[b.kind], x)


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


@operator(*_VARIADIC, "Sum")
def variadic(b: Node, *tensors: Tensor) -> Tensor:
    return reduce(lambda x, y: combine(b, _VARIADIC.get(b.kind, "ADD"), x, y), tensors)


@operator("Mean")
def mean(b: Node, *tensors: Tensor) -> Tensor:
    return b.scale(reduce(lambda x, y: combine(b, "ADD", x, y), tensors), 1 / len(tensors))


@operator("Div")
def divide(b: Node, x: Tensor, y: Tensor) -> Tensor:
    if x.is_float and not y.is_constant and (inverse := _inverse(b, b.context.unexpanded.get(y, y))):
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
    if fmod and not (b.context.never_negative(x) and b.context.never_negative(y)):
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


def combine(b: Node, type: OpType, x: Tensor, y: Tensor) -> Tensor:
    """Emit a broadcasting operator, skipping any Expand on its inputs that broadcasting makes redundant."""
    shape = _broadcast(x, y)
    for first, second in ((x, b.context.unexpanded.get(y, y)), (b.context.unexpanded.get(x, x), y)):
        if (first, second) != (x, y) and _broadcast(first, second) == shape:
            return combine(b, type, first, second)
    return b.op(type, x, y)


def _broadcast(x: Tensor, y: Tensor) -> tuple[int, ...]:
    return np.broadcast_shapes(x.shape, y.shape)


def _inverse(b: Node, y: Tensor) -> Tensor | None:
    """1 / y by RSQRT, if y cannot be negative."""
    if root := b.context.operands(y, "SQRT"):
        return b.op("RSQRT", root[0])
    bounded = b.context.operands(y, "MAXIMUM")
    if bounded and bounded[1].is_constant and (root := b.context.operands(bounded[0], "SQRT")):
        floor = np.maximum(np.square(np.maximum(bounded[1].value, 0)), np.finfo(np.float32).tiny)
        return b.op("RSQRT", b.op("MAXIMUM", root[0], floor))
    if not b.context.never_negative(y):
        return None
    inverse_root = b.op("RSQRT", y)
    return b.op("MUL", inverse_root, inverse_root)


@operator(*_BINARY)
def binary(b: Node, x: Tensor, y: Tensor) -> Tensor:
    return combine(b, _BINARY[b.kind], x, y)


@operator("IsInf", "IsNaN", limits="Always false, since int8 has no such values")
def is_special(b: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return b.constant(np.zeros(x.shape, bool))


@operator("OneHot", limits="Constant depth and values; indices may not be negative")
def one_hot(b: Node, x: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    classes, (off, on) = (
        b.indices(np.arange(int(constant_value(depth, "its depth").item()))),
        constant_value(values, "its values"),
    )
    hits = b.op("EQUAL", b.reshape(_cast(b, x, "int32"), (*x.shape, 1)), classes)
    return b.move_axis(select(b, hits, b.constant(on), b.constant(off)), -1, axis)


@operator("Sign")
def sign(b: Node, x: Tensor) -> Tensor:
    zero = np.zeros((), x.dtype)
    return b.op("SUB", _cast(b, b.op("GREATER", x, zero), x.dtype), _cast(b, b.op("LESS", x, zero), x.dtype))


@operator("Where")
def select(b: Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    shape = np.broadcast_shapes(condition.shape, x.shape, y.shape)
    if condition.data is not None:
        for value, always in ((x, condition.data.all()), (y, not condition.data.any())):
            if always and value.shape == shape:
                return value
    if x.dtype == "bool":
        otherwise = b.op("LOGICAL_AND", b.op("LOGICAL_NOT", condition), y)
        return b.op("LOGICAL_OR", b.op("LOGICAL_AND", condition, x), otherwise)
    if not (x.is_float or y.is_float):
        # TFLite Micro does not select among int32.
        chosen, other = _cast(b, condition, "int32"), _cast(b, b.op("LOGICAL_NOT", condition), "int32")
        return b.op("ADD", b.op("MUL", chosen, x), b.op("MUL", other, y))
    moderate = all(value.data is None or (np.abs(value.data) < _LARGEST_BLENDED).all() for value in (x, y))
    if condition.data is None or not moderate:
        return b.op("SELECT_V2", condition, x, y, dtype="float32")
    keep = condition.data.astype(np.float32)
    parts = [
        b.op("MUL", value, share) if value.data is None else b.constant(value.data * share)
        for value, share in ((x, keep), (y, 1 - keep))
    ]
    return b.op("ADD", *parts)


@operator("Cast", limits="Numbers and booleans; integers are computed as int32")
def cast(b: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if numpy_type(to).kind not in "biu" and numpy_type(to) != np.float32:
        raise Unsupported(f"TFLite Micro does not compute in {numpy_type(to)}")
    return _cast(b, x, computed_type(to))


@operator("CastLike", limits="As Cast", folds=False)
def cast_like(b: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.data is not None:
        return b.constant(x.data.astype(like.dtype))
    return _cast(b, x, like.dtype if like.is_float or like.dtype == "bool" else "int32")


def _cast(b: Node, x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    return b.op("NOT_EQUAL", x, np.zeros((), x.dtype)) if dtype == "bool" else b.op("CAST", x, dtype=dtype)
