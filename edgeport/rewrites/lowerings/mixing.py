"""Apply a constant matrix along one axis, as a 1x1 convolution: the NPU's way to select and to interpolate."""

from math import prod

import numpy as np

from edgeport.graph import Array, Op, Quant, Tensor
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.weights import zero_bias

SELECTABLE = ("float32", "int8", "int16")


def mix(x: Tensor, axis: int, matrix: Array, edit: Editor) -> Tensor:
    """`matrix` is [new length, old length]. For an integer tensor it must hold whole numbers."""
    outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    is_whole = np.array_equal(matrix, np.round(matrix))
    data = matrix[:, None, None].astype(np.float32 if x.is_float else np.int8)
    weights = edit.constant(data, Quant.of(np.ones(len(matrix))) if is_whole else None, "weights")
    shape = (*x.shape[:axis], len(matrix), *x.shape[axis + 1 :])
    if inner == 1:
        width = x.shape[axis - 1] if axis else 1
        rows = edit.reshaped(x, (1, outer // width, width, x.shape[axis]))
        return edit.reshaped(edit.conv(rows, weights, zero_bias(x, weights, len(matrix))), shape)
    rows = edit.transposed(edit.reshaped(x, (1, outer, x.shape[axis], inner)), (0, 1, 3, 2))
    mixed = edit.conv(rows, weights, zero_bias(x, weights, len(matrix)))
    return edit.reshaped(edit.transposed(mixed, (0, 1, 3, 2)), shape)


def is_selection(op: Op) -> bool:
    """Whether an operator is a convolution that only copies channels, and so should keep its input's scale."""
    if op.type != "CONV_2D" or op.activation != "NONE" or not all(x.is_constant for x in op.inputs[1:]):
        return False
    weights = op.inputs[1].value
    if weights.shape[1:3] != (1, 1) or any(bias.value.any() for bias in op.inputs[2:]):
        return False
    return bool((weights.max(3) == 1).all()) and np.count_nonzero(weights) == len(weights)
