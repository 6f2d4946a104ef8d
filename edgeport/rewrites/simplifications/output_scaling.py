"""Fold arithmetic with per-channel constants, such as batch normalisation, into the layer that it follows.

CONV_2D -> MUL by a -> ADD b   =>   CONV_2D with weights * a and bias * a + b
MUL by a -> MUL by b           =>   MUL by a * b
"""

import numpy as np

from edgeport.graph import Op, Tensor, data_input
from edgeport.graph.ops import WEIGHTED
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.operands import ARITHMETIC, affine
from edgeport.rewrites.weights import clone_layer, output_axis, parameters, scaled, shifted


@rewrite(*ARITHMETIC, float_only=True)
def fold_into_layer_above(op: Op, edit: Editor) -> Tensor | None:
    if not (scaling := affine(op)) or not (layer := edit.private_writer(scaling.x, *WEIGHTED)):
        return None
    if layer.activation != "NONE" or not (params := parameters(layer)):
        return None
    axis = output_axis(layer)
    weights = scaled(params.weights, scaling.scale, axis, axis)
    bias = shifted(params.bias, scaling.scale, scaling.shift)
    return clone_layer(layer, edit, data_input(layer), weights, bias, fused_activation_function=op.activation)


@rewrite(*ARITHMETIC, float_only=True)
def merge_arithmetic(op: Op, edit: Editor) -> Tensor | None:
    if not (second := affine(op)) or not (above := edit.private_writer(second.x, *ARITHMETIC)):
        return None
    if above.activation != "NONE" or not (first := affine(above)):
        return None
    scale, shift = first.scale * second.scale, first.shift * second.scale + second.shift
    if not shift.any():
        return edit.op("MUL", first.x, scale, fused_activation_function=op.activation)
    if np.all(scale == 1):
        return edit.op("ADD", first.x, shift, fused_activation_function=op.activation)
    return None
