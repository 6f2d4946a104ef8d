"""Let a dense layer's weights do the reordering around it.

TRANSPOSE -> RESHAPE -> FULLY_CONNECTED   =>   RESHAPE -> FULLY_CONNECTED with its columns reordered
FULLY_CONNECTED -> RESHAPE -> TRANSPOSE   =>   FULLY_CONNECTED with its rows reordered -> RESHAPE
BATCH_MATMUL with a constant matrix       =>   FULLY_CONNECTED
"""

from dataclasses import replace

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.rewrites import views
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import parameters, relayer, take


@rewrite("FULLY_CONNECTED")
def reorder_dense_columns(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    source, view = views.trace(x, edit)
    if not views.moves_data(view) or not (own := parameters(op)):
        return None
    if (columns := views.within_rows(view, own[0].shape[1])) is None:
        return None
    return relayer(op, edit, edit.reshaped(source, x.shape), take(own[0], np.argsort(columns), 1), own[1])


@rewrite("TRANSPOSE")
def reorder_dense_rows(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if (reshape := edit.private_writer(x, "RESHAPE")) and views.keeps_values(reshape):
        x = reshape.inputs[0]
    layer = edit.private_writer(x, "FULLY_CONNECTED")
    if not layer or not views.keeps_values(op) or not (own := parameters(layer)):
        return None
    view = views.follow(views.whole(x.size), op)
    if not view or (rows := views.within_rows(view, x.shape[-1])) is None:
        return None
    y = relayer(layer, edit, layer.inputs[0], take(own[0], rows, 0), take(own[1], rows, 0))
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
