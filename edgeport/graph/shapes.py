"""The shapes of an operator's outputs, from its inputs and options. Each record in `ops.py` names its rule."""

from math import prod
from types import EllipsisType
from typing import Any

import numpy as np

from edgeport.graph.model import Op, Shape


def window(op: Op) -> tuple[Shape, Shape, Shape]:
    """The kernel, stride and dilation of a convolution or pool, each as (height, width)."""
    options = op.options
    kernel = (options["filter_height"], options["filter_width"]) if _is_pool(op) else op.inputs[1].shape[1:3]
    dilation = (options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1))
    return kernel, (options["stride_h"], options["stride_w"]), dilation


def same_padding(size: int, kernel: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """The padding that SAME adds before and after one axis."""
    total = max((-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def padding_before(op: Op, sizes: Shape) -> list[int]:
    """The padding above and to the left of an input of this height and width."""
    same = op.options.get("padding", "SAME") == "SAME"
    return [same_padding(*axis)[0] if same else 0 for axis in zip(sizes, *window(op), strict=True)]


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


def _is_pool(op: Op) -> bool:
    return op.type.endswith("_POOL_2D")


def _integers(op: Op, index: int) -> Shape:
    return tuple(op.inputs[index].value.ravel().tolist())


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def unchanged(op: Op) -> Shape:
    return op.inputs[0].shape


def broadcast(op: Op) -> Shape:
    return np.broadcast_shapes(*(tensor.shape for tensor in op.inputs))


def sliding(op: Op) -> Shape:
    batch, *sizes, channels = op.inputs[0].shape
    if not _is_pool(op):
        channels = op.inputs[1].shape[0 if op.type == "CONV_2D" else 3]
    same = op.options.get("padding", "SAME") == "SAME"
    spatial = (
        (size - 1 - (0 if same else (kernel - 1) * dilation)) // stride + 1
        for size, kernel, stride, dilation in zip(sizes, *window(op), strict=True)
    )
    return (batch, *spatial, channels)


def transpose_conv(op: Op) -> Shape:
    return _integers(op, 0)


def fully_connected(op: Op) -> Shape:
    units, depth = op.inputs[1].shape
    leading = op.inputs[0].shape[:-1] if op.options.get("keep_num_dims") else (op.inputs[0].size // depth,)
    return (*leading, units)


def batch_matmul(op: Op) -> Shape:
    left, right = (tensor.shape for tensor in op.inputs)
    rows, columns = left[-1 if op.options.get("adj_x") else -2], right[-2 if op.options.get("adj_y") else -1]
    return (*np.broadcast_shapes(left[:-2], right[:-2]), rows, columns)


def reshaped(op: Op) -> Shape:
    shape = _integers(op, 1) if len(op.inputs) > 1 else tuple(op.options["new_shape"])
    return tuple(op.inputs[0].size // -prod(shape) if size == -1 else size for size in shape)


def broadcast_to(op: Op) -> Shape:
    return _integers(op, 1)


def tiled(op: Op) -> Shape:
    return tuple(size * times for size, times in zip(op.inputs[0].shape, _integers(op, 1), strict=True))


def transposed(op: Op) -> Shape:
    return tuple(op.inputs[0].shape[axis] for axis in _integers(op, 1))


def concatenated(op: Op) -> Shape:
    axis = op.options.get("axis", 0)
    return _with(op.inputs[0].shape, axis, sum(tensor.shape[axis] for tensor in op.inputs))


def sliced(op: Op) -> Shape:
    if not any(op.options.values()):
        return tuple(map(len, slice_ranges(op)))
    return tuple(np.broadcast_to(0, op.inputs[0].shape)[_index(op)].shape)


def split(op: Op) -> list[Shape]:
    (axis,), shape, parts = _integers(op, 0), op.inputs[1].shape, int(op.options["num_splits"])
    return [_with(shape, axis, shape[axis] // parts)] * parts


def split_v(op: Op) -> list[Shape]:
    shape, sizes, (axis,) = op.inputs[0].shape, _integers(op, 1), _integers(op, 2)
    return [_with(shape, axis, shape[axis] - sum(sizes) - 1 if size < 0 else size) for size in sizes]


def padded(op: Op) -> Shape:
    return tuple(np.add(op.inputs[0].shape, op.inputs[1].value.sum(axis=1)).tolist())


def resized(op: Op) -> Shape:
    return (op.inputs[0].shape[0], *_integers(op, 1), op.inputs[0].shape[3])


def reduced(op: Op) -> Shape:
    shape = op.inputs[0].shape
    axes = {axis % len(shape) for axis in _integers(op, 1)}
    keep = op.options.get("keep_dims")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


def gathered(op: Op) -> Shape:
    return _with(op.inputs[0].shape, op.options.get("axis", 0), *op.inputs[1].shape)


def depth_to_space(op: Op) -> Shape:
    (batch, height, width, channels), block = op.inputs[0].shape, op.options["block_size"]
    return (batch, height * block, width * block, channels // block**2)


def space_to_depth(op: Op) -> Shape:
    (batch, height, width, channels), block = op.inputs[0].shape, op.options["block_size"]
    return (batch, height // block, width // block, channels * block**2)
