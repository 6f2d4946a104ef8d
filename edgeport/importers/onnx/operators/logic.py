"""Comparisons, choices and casts. The Ethos-U55 and U65 run none of them, so they are avoided where arithmetic does."""

import numpy as np

from edgeport.graph import Tensor
from edgeport.importers.onnx.opaque import computed_type
from edgeport.importers.onnx.operators.arithmetic import combine
from edgeport.importers.onnx.proto import numpy_type
from edgeport.importers.onnx.registry import Node, Unsupported, known, operator

_BINARY = {
    "And": "LOGICAL_AND",
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Or": "LOGICAL_OR",
    "Xor": "NOT_EQUAL",
}
_LARGEST_BLENDED = 50


@operator(*_BINARY)
def binary(b: Node, x: Tensor, y: Tensor) -> Tensor:
    return combine(b, _BINARY[b.kind], x, y)


@operator("Not")
def logical_not(b: Node, x: Tensor) -> Tensor:
    return b.op("LOGICAL_NOT", x)


@operator("IsInf", "IsNaN", limits="Always false, since int8 has no such values")
def is_special(b: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return b.constant(np.zeros(x.shape, bool))


@operator("OneHot", limits="Constant depth and values; indices may not be negative")
def one_hot(b: Node, x: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    classes, (off, on) = b.indices(np.arange(int(known(depth, "its depth").item()))), known(values, "its values")
    hits = b.op("EQUAL", b.reshape(_as(b, x, "int32"), (*x.shape, 1)), classes)
    return b.move_axis(select(b, hits, b.constant(on), b.constant(off)), -1, axis)


@operator("Sign")
def sign(b: Node, x: Tensor) -> Tensor:
    above, below = (_as(b, b.op(type, x, np.zeros((), x.dtype)), x.dtype) for type in ("GREATER", "LESS"))
    return b.op("SUB", above, below)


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
        chosen, other = _as(b, condition, "int32"), _as(b, b.op("LOGICAL_NOT", condition), "int32")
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
    return _as(b, x, computed_type(to))


@operator("CastLike", limits="As Cast", folds=False)
def cast_like(b: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.data is not None:
        return b.constant(x.data.astype(like.dtype))
    return _as(b, x, like.dtype if like.is_float or like.dtype == "bool" else "int32")


def _as(b: Node, x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    return b.op("NOT_EQUAL", x, np.zeros((), x.dtype)) if dtype == "bool" else b.op("CAST", x, dtype=dtype)
