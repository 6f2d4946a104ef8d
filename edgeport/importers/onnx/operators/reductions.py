"""Reductions."""

import numpy as np

from edgeport.graph import OpType, Tensor
from edgeport.graph.schema import DTYPE_CODES
from edgeport.importers.onnx.operators.linear import LARGEST_MATRIX_SIDE, mix_along
from edgeport.importers.onnx.registry import Ints, Node, Unsupported, constant_value, integers, operator

_STEPS: dict[str, tuple[OpType | None, OpType, OpType | None]] = {
    "ReduceL1": ("ABS", "SUM", None),
    "ReduceL2": ("MUL", "SUM", "SQRT"),
    "ReduceLogSum": (None, "SUM", "LOG"),
    "ReduceLogSumExp": ("EXP", "SUM", "LOG"),
    "ReduceMax": (None, "REDUCE_MAX", None),
    "ReduceMean": (None, "MEAN", None),
    "ReduceMin": (None, "REDUCE_MIN", None),
    "ReduceSum": (None, "SUM", None),
    "ReduceSumSquare": ("MUL", "SUM", None),
}
"""What is done to each value, how the values are reduced, and what is done to the result. MUL squares."""


@operator("ReduceProd", limits="Constant axes")
@operator(*_STEPS, limits="Floats; constant axes")
def reduction(
    b: Node,
    x: Tensor,
    chosen: Tensor | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if not x.is_float and b.kind != "ReduceProd":
        raise Unsupported("TFLite Micro reduces neither integers nor booleans")
    along = integers(chosen or axes, "its axes") or ([] if noop_with_empty_axes else list(range(len(x.shape))))
    if b.kind == "ReduceProd":
        return _product(b, x, along, keepdims)
    before, type, after = _STEPS[b.kind]
    peak = b.reduce("REDUCE_MAX", x, along) if before == "EXP" and along else None
    if peak:  # So that nothing overflows.
        x = b.op("SUB", x, peak)
    if before:
        x = b.op("MUL", x, x) if before == "MUL" else b.op(before, x)
    if along:
        x = b.reduce(type, x, along, bool(keepdims))
    if after:
        x = b.op(after, x)
    return b.op("ADD", x, b.reshape(peak, x.shape)) if peak else x


def _product(b: Node, x: Tensor, along: list[int], keepdims: int) -> Tensor:
    """By multiplying halves, since TFLite Micro has no REDUCE_PROD."""
    for axis in along:
        while (length := x.shape[axis]) > 1:
            half = length // 2
            pairs = b.op("MUL", b.slice(x, axis, 0, half), b.slice(x, axis, half, 2 * half))
            x = b.concat([pairs, b.slice(x, axis, 2 * half, length)], axis)
    return x if keepdims else b.reshape(x, np.delete(x.shape, along).tolist())


@operator("ArgMax", "ArgMin", limits="Floats")
def arg_extreme(b: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if not x.is_float:
        raise Unsupported("TFLite Micro does not search among integers")
    axis, length = axis % len(x.shape), x.shape[axis]
    # The NPU searches only along the last axis.
    rows = b.move_axis(x, axis, -1)
    if select_last_index:
        rows = b.take(rows, -1, range(length)[::-1])
    type: OpType = "ARG_MAX" if b.kind == "ArgMax" else "ARG_MIN"
    y = b.op(type, rows, b.indices(len(x.shape) - 1), dtype="int32", output_type=DTYPE_CODES["int32"])
    if select_last_index:
        y = b.op("SUB", b.indices(length - 1), y)
    return b.reshape(y, (*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :]))


@operator("CumSum", limits="Floats; constant axis")
def cumulative_sum(b: Node, x: Tensor, along: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """A product with a triangular matrix of ones, which the NPU can run."""
    axis = constant_value(along, "its axis").item()
    if not x.is_float or x.shape[axis] > LARGEST_MATRIX_SIDE:
        raise Unsupported(f"it must add up at most {LARGEST_MATRIX_SIDE} floats")
    triangle = np.tri(x.shape[axis], k=-exclusive, dtype=np.float32)
    return mix_along(b, x, axis, triangle.T if reverse else triangle)
