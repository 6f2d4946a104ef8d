"""The shapes of an operator's outputs, from its inputs and options."""

from collections.abc import Callable
from math import prod
from types import EllipsisType
from typing import Any

import numpy as np

from edgeport.graph.model import ABSENT, Op, Shape, Tensor
from edgeport.graph.schema import NUMPY_DTYPES

UNARY = frozenset({
    "ABS", "CAST", "CEIL", "COS", "DEQUANTIZE", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG",
    "LOGICAL_NOT", "LOGISTIC", "NEG", "QUANTIZE", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "RSQRT",
    "SIGN", "SIN", "SQRT", "SQUARE", "TANH",
})  # fmt: skip
COMPARISONS = frozenset({"EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"})
BROADCASTING = COMPARISONS | {
    "ADD", "DIV", "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM", "MUL", "POW", "PRELU",
    "SELECT", "SELECT_V2", "SQUARED_DIFFERENCE", "SUB",
}  # fmt: skip
ELEMENTWISE = UNARY | BROADCASTING
REDUCTIONS = frozenset({"MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"})
CONVOLUTIONS = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"})
POOLS = frozenset({"AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"})
RESIZES = frozenset({"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"})

_Rule = Callable[[Op], Shape | list[Shape]]
_RULES: dict[str, _Rule] = {}


def output_shapes(op: Op) -> list[Shape]:
    """Raises KeyError for a type that has no rule here."""
    shapes = _RULES[op.type](op)
    return shapes if isinstance(shapes, list) else [shapes]


def is_static(op: Op) -> bool:
    """Whether an operator's tensors are plain arrays, with shapes that are known and that agree with its rule."""
    tensors = [tensor for tensor in (*op.inputs, *op.outputs) if tensor is not ABSENT]
    if not op.outputs or not all(map(_is_plain, tensors)):
        return False
    try:
        return op.type not in _RULES or output_shapes(op) == [tensor.shape for tensor in op.outputs]
    except (ValueError, IndexError, KeyError, ZeroDivisionError):
        return False


def has_shape_rule(op: Op) -> bool:
    return op.type in _RULES and is_static(op)


def _is_plain(tensor: Tensor) -> bool:
    special = "sparsity" in tensor.extra or "isVariable" in tensor.extra or tensor.dtype not in NUMPY_DTYPES
    return not special and (tensor.is_constant or min(tensor.shape, default=1) > 0)


def window(op: Op) -> tuple[Shape, Shape, Shape]:
    """The kernel, stride and dilation of a convolution or pool, each as (height, width)."""
    options = op.options
    kernel = (options["filter_height"], options["filter_width"]) if op.type in POOLS else op.inputs[1].shape[1:3]
    dilation = (options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1))
    return kernel, (options["stride_h"], options["stride_w"]), dilation


def same_padding(size: int, kernel: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """What SAME adds before and after one axis."""
    total = max((-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def slices(op: Op) -> tuple[slice | int, ...]:
    """The NumPy index that a SLICE, or a STRIDED_SLICE without ellipsis or new axes, applies."""
    if op.type == "SLICE":
        spans = zip(_integers(op, 1), _integers(op, 2), strict=True)
        return tuple(slice(begin, None if size < 0 else begin + size) for begin, size in spans)

    def masked(mask: str, axis: int) -> bool:
        return bool(op.options.get(mask, 0) >> axis & 1)

    return tuple(
        begin
        if masked("shrink_axis_mask", axis)
        else slice(None if masked("begin_mask", axis) else begin, None if masked("end_mask", axis) else end, step)
        for axis, (begin, end, step) in enumerate(zip(*(_integers(op, index) for index in (1, 2, 3)), strict=True))
    )


def slice_ranges(op: Op) -> list[range]:
    """The positions that any SLICE or STRIDED_SLICE takes from each axis of its input."""
    shape = op.inputs[0].shape
    if op.type == "STRIDED_SLICE" and not any(op.options.values()) and op.inputs[1].size == len(shape):
        bounds = zip(shape, *(_integers(op, index) for index in (1, 2, 3)), strict=True)
        return [range(size)[begin:end:step] for size, begin, end, step in bounds]
    items = [item for item in _index(op) if item is not None]
    at = items.index(...) if ... in items else len(items)
    before, after = items[:at], items[at + 1 :]
    whole: list[Any] = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
    taken = (range(size)[item] for size, item in zip(shape, whole, strict=True))
    return [range(item, item + 1) if isinstance(item, int) else item for item in taken]


def _index(op: Op) -> tuple[slice | int | EllipsisType | None, ...]:
    ellipsis, new_axis = (op.options.get(mask, 0) for mask in ("ellipsis_mask", "new_axis_mask"))
    return tuple(
        ... if ellipsis >> at & 1 else None if new_axis >> at & 1 else item for at, item in enumerate(slices(op))
    )


def _rule(*types: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(types, function))
        return function

    return register


def _integers(op: Op, index: int) -> Shape:
    return tuple(op.inputs[index].value.ravel().tolist())


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@_rule(*UNARY, "CUMSUM", "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION", "LOG_SOFTMAX", "REVERSE_V2", "SOFTMAX")
def _unchanged(op: Op) -> Shape:
    return op.inputs[0].shape


@_rule(*BROADCASTING, "ADD_N")
def _broadcast(op: Op) -> Shape:
    return np.broadcast_shapes(*(tensor.shape for tensor in op.inputs))


@_rule("CONV_2D", "DEPTHWISE_CONV_2D", *POOLS)
def _sliding(op: Op) -> Shape:
    batch, *sizes, channels = op.inputs[0].shape
    if op.type not in POOLS:
        channels = op.inputs[1].shape[0 if op.type == "CONV_2D" else 3]
    same = op.options.get("padding", "SAME") == "SAME"
    spatial = (
        (size - 1 - (0 if same else (kernel - 1) * dilation)) // stride + 1
        for size, kernel, stride, dilation in zip(sizes, *window(op), strict=True)
    )
    return (batch, *spatial, channels)


@_rule("TRANSPOSE_CONV")
def _transpose_conv(op: Op) -> Shape:
    return _integers(op, 0)


@_rule("FULLY_CONNECTED")
def _fully_connected(op: Op) -> Shape:
    units, depth = op.inputs[1].shape
    leading = op.inputs[0].shape[:-1] if op.options.get("keep_num_dims") else (op.inputs[0].size // depth,)
    return (*leading, units)


@_rule("BATCH_MATMUL")
def _batch_matmul(op: Op) -> Shape:
    left, right = (tensor.shape for tensor in op.inputs)
    rows, columns = left[-1 if op.options.get("adj_x") else -2], right[-2 if op.options.get("adj_y") else -1]
    return (*np.broadcast_shapes(left[:-2], right[:-2]), rows, columns)


@_rule("RESHAPE")
def _reshape(op: Op) -> Shape:
    shape = _integers(op, 1) if len(op.inputs) > 1 else tuple(op.options["new_shape"])
    return tuple(op.inputs[0].size // -prod(shape) if size == -1 else size for size in shape)


@_rule("BROADCAST_TO")
def _broadcast_to(op: Op) -> Shape:
    return _integers(op, 1)


@_rule("TILE")
def _tile(op: Op) -> Shape:
    return tuple(size * times for size, times in zip(op.inputs[0].shape, _integers(op, 1), strict=True))


@_rule("TRANSPOSE")
def _transpose(op: Op) -> Shape:
    return tuple(op.inputs[0].shape[axis] for axis in _integers(op, 1))


@_rule("CONCATENATION")
def _concatenation(op: Op) -> Shape:
    axis = op.options.get("axis", 0)
    return _with(op.inputs[0].shape, axis, sum(tensor.shape[axis] for tensor in op.inputs))


@_rule("SLICE", "STRIDED_SLICE")
def _slice(op: Op) -> Shape:
    if not any(op.options.values()):
        return tuple(map(len, slice_ranges(op)))
    return tuple(np.broadcast_to(0, op.inputs[0].shape)[_index(op)].shape)


@_rule("SPLIT")
def _split(op: Op) -> list[Shape]:
    (axis,), shape, parts = _integers(op, 0), op.inputs[1].shape, int(op.options["num_splits"])
    return [_with(shape, axis, shape[axis] // parts)] * parts


@_rule("SPLIT_V")
def _split_v(op: Op) -> list[Shape]:
    shape, sizes, (axis,) = op.inputs[0].shape, _integers(op, 1), _integers(op, 2)
    return [_with(shape, axis, shape[axis] - sum(sizes) - 1 if size < 0 else size) for size in sizes]


@_rule("PAD", "PADV2", "MIRROR_PAD")
def _pad(op: Op) -> Shape:
    return tuple(np.add(op.inputs[0].shape, op.inputs[1].value.sum(axis=1)).tolist())


@_rule(*RESIZES)
def _resize(op: Op) -> Shape:
    return (op.inputs[0].shape[0], *_integers(op, 1), op.inputs[0].shape[3])


@_rule(*REDUCTIONS, "ARG_MAX", "ARG_MIN")
def _reduce(op: Op) -> Shape:
    shape = op.inputs[0].shape
    axes = {axis % len(shape) for axis in _integers(op, 1)}
    keep = op.options.get("keep_dims")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


@_rule("GATHER")
def _gather(op: Op) -> Shape:
    return _with(op.inputs[0].shape, op.options.get("axis", 0), *op.inputs[1].shape)


@_rule("DEPTH_TO_SPACE")
def _depth_to_space(op: Op) -> Shape:
    (batch, height, width, channels), block = op.inputs[0].shape, op.options["block_size"]
    return (batch, height * block, width * block, channels // block**2)


@_rule("SPACE_TO_DEPTH")
def _space_to_depth(op: Op) -> Shape:
    (batch, height, width, channels), block = op.inputs[0].shape, op.options["block_size"]
    return (batch, height // block, width // block, channels * block**2)
