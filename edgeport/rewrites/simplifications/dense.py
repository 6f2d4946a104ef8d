"""Fold the transposes around a dense layer into its weights.

TRANSPOSE -> RESHAPE -> FULLY_CONNECTED   =>   RESHAPE -> FULLY_CONNECTED with its columns reordered
FULLY_CONNECTED -> RESHAPE -> TRANSPOSE   =>   FULLY_CONNECTED with its rows reordered -> RESHAPE
BATCH_MATMUL with a constant matrix       =>   FULLY_CONNECTED
"""

from dataclasses import replace

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.rewrites import views
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import clone_layer, parameters, take


@rewrite("FULLY_CONNECTED")
def reorder_dense_columns(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    source, view = views.trace(x, edit)
    if not views.moves_data(view) or not (params := parameters(op)):
        return None
    if (columns := views.within_rows(view, params.weights.shape[1])) is None:
        return None
    weights = take(params.weights, np.argsort(columns), 1)
    return clone_layer(op, edit, edit.reshaped(source, x.shape), weights, params.bias)


@rewrite("TRANSPOSE")
def reorder_dense_rows(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if (reshape := edit.private_writer(x, "RESHAPE")) and views.keeps_quant(reshape):
        x = reshape.inputs[0]
    layer = edit.private_writer(x, "FULLY_CONNECTED")
    if not layer or not views.keeps_quant(op) or not (params := parameters(layer)):
        return None
    view = views.follow(views.identity(x.size), op)
    if not view or (rows := views.within_rows(view, x.shape[-1])) is None:
        return None
    y = clone_layer(layer, edit, layer.inputs[0], take(params.weights, rows, 0), take(params.bias, rows, 0))
    return edit.reshaped(y, op.output.shape)


@rewrite("BATCH_MATMUL", float_only=True)
def constant_matmul_as_dense(op: Op, edit: Editor) -> Tensor | None:
    x, matrix = op.inputs
    if x.is_constant or not matrix.is_constant or not matrix.is_float or max(matrix.shape[:-2], default=1) > 1:
        return None
    if op.options.get("adj_x"):
        return None
    weights = edit.transposed(edit.reshaped(matrix, matrix.shape[-2:]), (0, 1) if op.options.get("adj_y") else (1, 0))
    if (quant := matrix.quant) and len(quant.scales) > 1:
        per_output = quant.axis == len(matrix.shape) - (2 if op.options.get("adj_y") else 1)
        weights.quant = replace(quant, axis=0) if per_output else None
    return edit.reshaped(edit.dense(x, weights), op.output.shape)
