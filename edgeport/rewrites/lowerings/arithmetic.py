"""Express arithmetic with the operators that have int8 kernels and run on the NPU.

x / constant       =>   x * (1 / constant)
x / SQRT(y)        =>   x * RSQRT(y)
x / y              =>   x * (1 / y), where 1 / y becomes a lookup table
ADD_N              =>   ADD, ADD, ...
SQUARE, POW 2      =>   x * x
NEG                =>   x * -1
L2_NORMALIZATION   =>   x * RSQRT(SUM(x * x))
LOG_SOFTMAX        =>   z - LOG(SUM(EXP(z))), where z = x - REDUCE_MAX(x)
"""

from functools import partial, reduce

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import ELEMENTWISE
from edgeport.rewrites.driver import Editor, rewrite

_MAX_STEPS = 8
_L2_EPSILON = 1e-6  # TFLite's least divisor.


@rewrite("DIV", float_only=True)
def division_as_multiplication(op: Op, edit: Editor) -> Tensor | None:
    x, y = op.inputs
    if y.is_constant:
        if not y.value.all():
            return None
        reciprocal = edit.constant(1 / y.value)
    elif (x.is_constant and x.size == 1) or _origins(x, edit) == _origins(y, edit):
        return None  # A function of one tensor becomes a single lookup table anyway.
    elif root := edit.writer(y, "SQRT"):
        reciprocal = edit.op("RSQRT", root.inputs[0])
    else:
        reciprocal = edit.op("DIV", 1.0, y)
    return edit.op("MUL", x, reciprocal, fused_activation_function=op.activation)


def _origins(x: Tensor, edit: Editor) -> set[Tensor]:
    """The tensors that `x` is an elementwise function of."""
    tensors = {x}
    for _ in range(_MAX_STEPS):
        writers = {tensor: edit.writer(tensor, *ELEMENTWISE) for tensor in tensors}
        tensors = {t for tensor, op in writers.items() for t in (op.inputs if op else [tensor]) if not t.is_constant}
    return tensors


@rewrite("ADD_N", float_only=True)
def sum_as_additions(op: Op, edit: Editor) -> Tensor | None:
    return reduce(partial(edit.op, "ADD"), op.inputs)


@rewrite("NEG", "POW", "SQUARE", float_only=True)
def power_as_multiplication(op: Op, edit: Editor) -> Tensor | None:
    x, exponent = op.inputs[0], op.inputs[-1]
    if op.type == "POW" and not (exponent.is_constant and x.shape == op.output.shape and np.all(exponent.value == 2)):
        return None
    return edit.op("MUL", x, -1.0 if op.type == "NEG" else x)


@rewrite("L2_NORMALIZATION", float_only=True)
def expand_l2_normalization(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    energy = edit.op("MAXIMUM", edit.reduce("SUM", edit.op("MUL", x, x), [-1]), _L2_EPSILON**2)
    return edit.op("MUL", x, edit.op("RSQRT", energy), fused_activation_function=op.activation)


@rewrite("LOG_SOFTMAX", float_only=True)
def expand_log_softmax(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    z = edit.op("SUB", x, edit.reduce("REDUCE_MAX", x, [-1]))
    return edit.op("SUB", z, edit.op("LOG", edit.reduce("SUM", edit.op("EXP", z), [-1])))
