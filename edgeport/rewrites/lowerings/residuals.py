"""Let a convolution do the addition of a residual that it reads next to one of its terms, as at the end of C2f.

CONCATENATION(a, a + b) -> CONV_2D with weights (u, v)   =>   CONCATENATION(a, b) -> CONV_2D with weights (u + v, v)
"""

from dataclasses import replace
from itertools import accumulate

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import holding, is_grouped, parameters, relayer


@rewrite("CONV_2D", float_only=True)
def fold_residual(op: Op, edit: Editor) -> Tensor | None:
    joined = edit.private_writer(op.inputs[0], "CONCATENATION")
    if not joined or joined.options.get("axis", 0) % 4 != 3 or joined.activation != "NONE" or joined.output.quant:
        return None
    parts = joined.inputs
    if len(set(parts)) < len(parts) or is_grouped(op) or not (own := parameters(op)):
        return None
    ends = accumulate(part.shape[3] for part in parts)
    columns = {part: slice(end - part.shape[3], end) for part, end in zip(parts, ends, strict=True)}
    for total in parts:
        add = edit.private_writer(total, "ADD")
        if not add or add.activation != "NONE" or any(term.shape != total.shape for term in add.inputs):
            continue
        other, known = sorted(add.inputs, key=lambda term: term in columns)
        if known in columns and other not in columns:
            weights = own[0].value.copy()
            weights[..., columns[known]] += weights[..., columns[total]]
            x = edit.redo(joined, *(other if part is total else part for part in parts))
            return relayer(op, edit, x, replace(holding(own[0], weights), quant=None), own[1])
    return None
