"""Fold a residual addition into a convolution that also reads one of its terms, as at the end of YOLOv8's C2f block.

CONCATENATION(a, a + b) -> CONV_2D with weights (u, v)   =>   CONCATENATION(a, b) -> CONV_2D with weights (u + v, v)
"""

from dataclasses import replace
from itertools import accumulate

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import clone_layer, is_grouped, parameters, with_data


@rewrite("CONV_2D", float_only=True)
def fold_residual(op: Op, edit: Editor) -> Tensor | None:
    joined = edit.private_writer(op.inputs[0], "CONCATENATION")
    if not joined or joined.options.get("axis", 0) % 4 != 3 or joined.activation != "NONE" or joined.output.quant:
        return None
    parts = joined.inputs
    if len(set(parts)) < len(parts) or is_grouped(op) or not (params := parameters(op)):
        return None
    ends = accumulate(part.shape[3] for part in parts)
    columns = {part: slice(end - part.shape[3], end) for part, end in zip(parts, ends, strict=True)}
    for total in parts:
        add = edit.private_writer(total, "ADD")
        if not add or add.activation != "NONE" or any(term.shape != total.shape for term in add.inputs):
            continue
        other, shared_term = sorted(add.inputs, key=lambda term: term in columns)
        if shared_term in columns and other not in columns:
            weights = params.weights.value.copy()
            weights[..., columns[shared_term]] += weights[..., columns[total]]
            x = edit.clone(joined, *(other if part is total else part for part in parts))
            return clone_layer(op, edit, x, replace(with_data(params.weights, weights), quant=None), params.bias)
    return None
