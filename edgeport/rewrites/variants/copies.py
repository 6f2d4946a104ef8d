"""Do the copies that a concatenation needs with a depthwise convolution.

x (read elsewhere too) -> CONCATENATION   =>   x -> DEPTHWISE_CONV_2D 1x1 with weights of 1 -> CONCATENATION
QUANTIZE                                  =>   the same convolution, which requantizes

Vela copies with the pooling unit, for which it reckons a cycle for each value on the Ethos-U55-128; a convolution
takes half of that, and costs flash for its scales.
"""

import numpy as np

from edgeport.graph import Builder, Op, Quant, Tensor
from edgeport.graph.ops import SLICES
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import zero_bias
from edgeport.rewrites.windows import is_large_map


@rewrite("CONCATENATION")
def copy_by_convolution(op: Op, edit: Editor) -> Tensor | None:
    y = op.output
    shared = [x for x in op.inputs if _suits(x) and x.quant == y.quant and _needs_copy(x, edit)]
    return edit.clone(op, *(copied(x, y, edit) if x in shared else x for x in op.inputs)) if shared else None


@rewrite("QUANTIZE")
def rescale_by_convolution(op: Op, edit: Editor) -> Tensor | None:
    x, y = op.inputs[0], op.output
    # A QUANTIZE that is its input's only reader may be fused into a lookup table, where it is free.
    return copied(x, y, edit) if _suits(x) and _suits(y) and _needs_copy(x, edit) else None


def _suits(x: Tensor) -> bool:
    return is_large_map(x) and x.dtype == "int8" and x.quant is not None and not x.is_constant


def _needs_copy(x: Tensor, edit: Editor) -> bool:
    return not edit.is_private(x) or edit.writer(x, "CONCATENATION", *SLICES) is not None


def copied(x: Tensor, like: Tensor, build: Builder) -> Tensor:
    ones = np.ones(x.shape[3], np.int8)
    weights = build.constant(ones[None, None, None], Quant.of(ones, axis=3), "weights")
    return build.conv(x, weights, zero_bias(x, weights, len(ones)), depthwise=True, quant=like.quant)
