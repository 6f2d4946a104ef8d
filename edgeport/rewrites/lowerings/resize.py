"""Replace resizes whose scale factor Vela refuses.

nearest, by whole factors   =>   CONCATENATION of copies -> RESHAPE, for each axis
nearest, by other ratios    =>   a selection of rows and one of columns
bilinear                    =>   a matrix along the width and one along the height, each a 1x1 convolution
"""

from fractions import Fraction

import numpy as np

from edgeport.graph import Array, Op, Tensor
from edgeport.graph.ops import RESIZES
from edgeport.graph.resizing import resize_matrix, resize_rule
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.lowerings.selection import SELECTABLE, mix, select_all
from edgeport.rewrites.views import keeps_quant

_MAX_U85_FACTOR = 1024


@rewrite(*RESIZES)
def resize_for_u55(op: Op, edit: Editor) -> Tensor | None:
    if op.inputs[0].shape[1:3] == (1, 1):
        return None
    ratios = {_ratio(op, axis) for axis in (1, 2) if (op.inputs[0].shape[axis], op.output.shape[axis]) != (1, 1)}
    is_centred = op.type == "RESIZE_BILINEAR" and op.options.get("half_pixel_centers")
    return None if ratios in ([{2}] if is_centred else [{2}, {4}, {8}]) else _rebuilt(op, edit)


@rewrite(*RESIZES)
def resize_for_u85(op: Op, edit: Editor) -> Tensor | None:
    """The Ethos-U85 enlarges by any whole factor with nearest neighbours, and by any power of two bilinearly."""
    if op.inputs[0].shape[1:3] == (1, 1):
        return None
    ratios = [_ratio(op, axis) for axis in (1, 2)]
    is_whole = all(ratio.denominator == 1 and 0 < ratio <= _MAX_U85_FACTOR for ratio in ratios)
    is_binary = all(ratio.numerator.bit_count() == 1 for ratio in ratios)
    return None if is_whole and (is_binary or op.type != "RESIZE_BILINEAR") else _rebuilt(op, edit)


def _ratio(op: Op, axis: int) -> Fraction:
    old, new = op.inputs[0].shape[axis], op.output.shape[axis]
    if op.options.get("align_corners") and max(old, new) > 1:
        return Fraction(new - 1, old - 1) if old > 1 else Fraction(0)
    return Fraction(new, old)


def _rebuilt(op: Op, edit: Editor) -> Tensor | None:
    x, shape = op.inputs[0], op.output.shape
    if not keeps_quant(op) or x.dtype not in SELECTABLE:
        return None
    if op.type == "RESIZE_BILINEAR":
        if not x.is_float:
            return None
        for axis in (axis for axis in (1, 2) if x.shape[axis] != shape[axis]):
            x = mix(x, axis, _matrix(op, axis), edit)
        return x
    positions = [np.arange(shape[0]), _matrix(op, 1).argmax(axis=1), _matrix(op, 2).argmax(axis=1), np.arange(shape[3])]
    for axis in (2, 1):
        times = shape[axis] // x.shape[axis]
        if times > 1 and np.array_equal(positions[axis], np.arange(x.shape[axis]).repeat(times)):
            x = edit.reshaped(edit.concat([x] * times, axis + 1), (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :]))
            positions[axis] = np.arange(shape[axis])
    return select_all(x, positions, edit)


def _matrix(op: Op, axis: int) -> Array:
    return resize_matrix(op.inputs[0].shape[axis], op.output.shape[axis], *resize_rule(op))
