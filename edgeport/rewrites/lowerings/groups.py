"""Compute a grouped convolution, or a depthwise one with a multiplier, with ordinary ones that any runtime has.

CONV_2D in groups   =>   slices of channels -> a CONV_2D for each -> CONCATENATION

Narrow groups are bundled, with zero weights between them, until they fill the 16 channels that the NPU works on.
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import holding, output_axis, parameters, swapped, take
from edgeport.rewrites.windows import BRICK, padded, unpadded


@rewrite("CONV_2D", "DEPTHWISE_CONV_2D")
def ungroup_convolution(op: Op, edit: Editor) -> Tensor | None:
    depth, outputs, is_depthwise = op.inputs[0].shape[3], op.output.shape[3], op.type == "DEPTHWISE_CONV_2D"
    groups = depth if is_depthwise else depth // op.inputs[1].shape[3]
    if groups == 1 or (is_depthwise and outputs == depth) or not (own := parameters(op)):
        return None
    (x, margins), (_, strides, dilations) = unpadded(op, edit), window(op)
    weights = swapped(own[0]) if output_axis(op) else own[0]

    def convolve(source: Tensor, kernel: Tensor, bias: Tensor, depthwise: bool = False) -> Tensor:
        return edit.conv(
            padded(source, margins, edit),
            kernel,
            bias,
            stride=strides,
            dilation=dilations,
            padding="VALID",
            depthwise=depthwise,
            quant=op.output.quant,
            fused_activation_function=op.activation,
        )

    if groups == depth == outputs:
        return convolve(x, swapped(weights), own[1], depthwise=True)
    ins, outs, parts = depth // groups, outputs // groups, []
    bundle = max(BRICK // max(ins, outs), 1)
    for first in range(0, groups, bundle):
        count = min(bundle, groups - first)
        rows = np.arange(first * outs, (first + count) * outs)
        kernel = take(weights, rows, 0)
        own_group = np.equal.outer(np.arange(count).repeat(outs), np.arange(count).repeat(ins))
        diagonal = holding(kernel, np.tile(kernel.value, count) * own_group[:, None, None])
        parts.append(convolve(edit.slice(x, 3, first * ins, (first + count) * ins), diagonal, take(own[1], rows, 0)))
    return edit.concat(parts)
