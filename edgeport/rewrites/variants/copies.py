"""Do the copies that a concatenation needs with a depthwise convolution or an elementwise operator.

x (read elsewhere too) -> CONCATENATION   =>   x -> DEPTHWISE_CONV_2D 1x1 with weights of 1 -> CONCATENATION
the same, for a small map or on the U85   =>   x -> MAXIMUM(x, x) -> CONCATENATION
QUANTIZE                                  =>   the same convolution, which requantizes

Vela copies with the pooling unit, for which it reckons a cycle for each value on the Ethos-U55-128. Both forms take
half of that. The convolution is a little faster where memory is the limit, but has to read its scales from flash.
"""

import numpy as np

from edgeport.graph import Builder, Graph, Op, Quant, Tensor
from edgeport.graph.ops import SLICES
from edgeport.hardware import Target
from edgeport.rewrites.driver import Editor, rewrite, run
from edgeport.rewrites.weights import zero_bias
from edgeport.rewrites.windows import is_large_map


def with_faster_copies(graph: Graph, target: Target) -> Graph:
    is_u85 = target.family == "ethos-u85"

    @rewrite("CONCATENATION")
    def copy_before_joining(op: Op, edit: Editor) -> Tensor | None:
        y = op.output

        def copy(x: Tensor) -> Tensor:
            return copied(x, y, edit) if is_large_map(x) and not is_u85 else edit.op("MAXIMUM", x, x)

        shared = [x for x in op.inputs if _is_int8_map(x) and x.quant == y.quant and _needs_copy(x, edit)]
        return edit.clone(op, *(copy(x) if x in shared else x for x in op.inputs)) if shared else None

    return run(graph, rewrites=(copy_before_joining, rescale_by_convolution))


@rewrite("QUANTIZE")
def rescale_by_convolution(op: Op, edit: Editor) -> Tensor | None:
    x, y = op.inputs[0], op.output
    # A QUANTIZE that is its input's only reader may be fused into a lookup table, where it is free.
    suits = is_large_map(x) and _is_int8_map(x) and _is_int8_map(y)
    return copied(x, y, edit) if suits and _needs_copy(x, edit) else None


def _is_int8_map(x: Tensor) -> bool:
    return len(x.shape) == 4 and x.shape[0] == 1 and x.dtype == "int8" and x.quant is not None and not x.is_constant


def _needs_copy(x: Tensor, edit: Editor) -> bool:
    return not edit.is_private(x) or edit.writer(x, "CONCATENATION", *SLICES) is not None


def copied(x: Tensor, like: Tensor, build: Builder) -> Tensor:
    ones = np.ones(x.shape[3], np.int8)
    weights = build.constant(ones[None, None, None], Quant.of(ones, axis=3), "weights")
    return build.conv(x, weights, zero_bias(x, weights, len(ones)), depthwise=True, quant=like.quant)
