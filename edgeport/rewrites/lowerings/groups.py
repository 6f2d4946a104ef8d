"""Replace a grouped convolution, or a depthwise one with a depth multiplier, by convolutions that every runtime has.

CONV_2D in groups   =>   slices of channels -> a CONV_2D for each -> CONCATENATION

Narrow groups are bundled, with zero weights between them, until they fill the 16 channels that the NPU works on.
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import output_axis, parameters, swap_io_axes, take, with_data
from edgeport.rewrites.windows import BRICK, padded, unpadded


@rewrite("CONV_2D", "DEPTHWISE_CONV_2D")
def ungroup_convolution(op: Op, edit: Editor) -> Tensor | None:
    depth, outputs, is_depthwise = op.inputs[0].shape[3], op.output.shape[3], op.type == "DEPTHWISE_CONV_2D"
    groups = depth if is_depthwise else depth // op.inputs[1].shape[3]
    if groups == 1 or (is_depthwise and outputs == depth) or not (params := parameters(op)):
        return None
    (x, margins), (_, strides, dilations) = unpadded(op, edit), window(op)
    weights = swap_io_axes(params.weights) if output_axis(op) else params.weights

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
        return convolve(x, swap_io_axes(weights), params.bias, depthwise=True)
    group_inputs, group_outputs, parts = depth // groups, outputs // groups, []
    bundle = max(BRICK // max(group_inputs, group_outputs), 1)
    for first in range(0, groups, bundle):
        count = min(bundle, groups - first)
        rows = np.arange(first * group_outputs, (first + count) * group_outputs)
        kernel = take(weights, rows, 0)
        same_group = np.equal.outer(np.arange(count).repeat(group_outputs), np.arange(count).repeat(group_inputs))
        diagonal = with_data(kernel, np.tile(kernel.value, count) * same_group[:, None, None])
        channels = edit.slice(x, 3, first * group_inputs, (first + count) * group_inputs)
        parts.append(convolve(channels, diagonal, take(params.bias, rows, 0)))
    return edit.concat(parts)
