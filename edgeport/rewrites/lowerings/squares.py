"""Avoid squaring in int8, where the square of any value under a sixteenth of the range rounds to zero.

d * RSQRT(MEAN(d * d) + e)   =>   s * RSQRT(MEAN(s * s) + e * k * k), with s = d * k, k = RSQRT(MEAN(|d|) + sqrt(e))
SQRT(x * x + y * y [+ e])    =>   the greatest projection of (|x|, |y|) on a few directions

The first is exact whatever k is, so k's rounding cancels; it brings weak and strong channels closer before they are
squared. The second is within 0.4%, which is under one int8 step.
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.operands import with_constant

_DIRECTIONS = 4
_LARGEST_EPSILON = 1e-7
"""A constant under the root that is only there to keep the result from zero. It becomes a lower bound."""


@rewrite("MUL", float_only=True)
def normalise_in_two_steps(op: Op, edit: Editor) -> Tensor | None:
    for d, inverse in (op.inputs, op.inputs[::-1]):
        root = edit.private_writer(inverse, "RSQRT")
        offset = root and edit.private_writer(root.inputs[0], "ADD")
        variance, epsilon = (offset and with_constant(offset)) or (None, np.zeros(1))
        mean = variance and edit.private_writer(variance, "MEAN")
        if not offset or offset.activation != "NONE" or not mean or not mean.options.get("keep_dims"):
            continue
        # Scales that the model was trained with stay as they are.
        if _squared(mean.inputs[0], edit) is d and epsilon.min() > 0 and not inverse.quant:
            k = edit.op("RSQRT", edit.op("ADD", edit.clone(mean, edit.op("ABS", d)), np.sqrt(epsilon)))
            s = edit.op("MUL", d, k)
            floor = edit.op("MUL", edit.op("MUL", k, epsilon), k)
            return edit.clone(op, s, edit.op("RSQRT", edit.op("ADD", edit.clone(mean, edit.op("MUL", s, s)), floor)))
    return None


@rewrite("SQRT", float_only=True)
def magnitude_by_projections(op: Op, edit: Editor) -> Tensor | None:
    total = edit.private_writer(op.inputs[0], "ADD")
    epsilon = 0.0
    if total and total.activation == "NONE" and (offset := with_constant(total)):
        if offset[1].min() < 0 or (epsilon := float(offset[1].max())) > _LARGEST_EPSILON:
            return None
        total = edit.private_writer(offset[0], "ADD")
    terms = total.inputs if total and total.activation == "NONE" else []
    parts = [x for term in terms if (x := _squared(term, edit))]
    if len(parts) != 2 or op.inputs[0].quant:
        return None
    x, y = (edit.op("ABS", part) for part in parts)
    y, x = edit.op("MINIMUM", x, y), edit.op("MAXIMUM", x, y)
    half_step = np.pi / 4 / (2 * _DIRECTIONS - 1)
    result = x
    for angle in np.arange(1, _DIRECTIONS) * 2 * half_step:
        along = edit.op("ADD", edit.op("MUL", x, float(np.cos(angle))), edit.op("MUL", y, float(np.sin(angle))))
        result = edit.op("MAXIMUM", result, along)
    result = edit.op("MUL", result, float(2 / (1 + np.cos(half_step))))
    return edit.op("MAXIMUM", result, epsilon**0.5) if epsilon else result


def _squared(tensor: Tensor, edit: Editor) -> Tensor | None:
    product = edit.private_writer(tensor, "MUL")
    plain = product and product.activation == "NONE" and product.inputs[0] is product.inputs[1]
    return product.inputs[0] if product and plain else None
