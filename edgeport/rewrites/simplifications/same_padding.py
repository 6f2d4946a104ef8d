"""Replace explicit padding by SAME where the two are equivalent.

PAD -> CONV_2D (VALID)                   =>   CONV_2D (SAME)
PADV2 with -inf -> MAX_POOL_2D (VALID)   =>   MAX_POOL_2D (SAME)

With a stride, the equivalence depends on the input size, so it is left to the lowering `same_padding_at_this_size`.
"""

import numpy as np

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import WEIGHTED, op_types
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.views import keeps_quant
from edgeport.rewrites.windows import MAX_STRIDE, is_valid, pad_margins, same_margins

_TYPES = op_types("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D")
_LOWEST_FLOAT = -6e4  # Exporters write minus infinity as the lowest float32 or float16 too.


@rewrite(*_TYPES)
def same_padding_at_any_size(op: Op, edit: Editor) -> Tensor | None:
    return _as_same(op, edit) if window(op)[1] == (1, 1) else None


@rewrite(*_TYPES)
def same_padding_at_this_size(op: Op, edit: Editor) -> Tensor | None:
    return _as_same(op, edit) if max(window(op)[1]) <= MAX_STRIDE else None


def neutral_padding(op: Op, edit: Editor) -> Op | None:
    """The padding operator above a VALID convolution or max pool, if it adds what SAME padding would."""
    pad = edit.writer(op.inputs[0], "PAD", "PADV2")
    if not pad or not is_valid(op) or not keeps_quant(pad) or not pad.inputs[-1].is_constant:
        return None
    if op.type != "MAX_POOL_2D":
        return pad if pad.type == "PAD" else None
    x = pad.inputs[0]
    value = x.stored(np.zeros(1)) if pad.type == "PAD" else pad.inputs[-1].value
    lowest = _LOWEST_FLOAT if x.is_float else np.iinfo(x.dtype).min
    return pad if value.item() <= lowest or (pad.type == "PAD" and is_rectified(x, edit)) else None


def is_rectified(x: Tensor, edit: Editor) -> bool:
    """Whether a tensor is known to hold nothing below zero."""
    op = edit.writer(x, *WEIGHTED, "ADD", "MUL", "MAX_POOL_2D", "RELU", "RELU6", "LOGISTIC")
    return op is not None and not {op.type, op.activation}.isdisjoint(("RELU", "RELU6", "LOGISTIC"))


def _as_same(op: Op, edit: Editor) -> Tensor | None:
    if not (pad := neutral_padding(op, edit)) or not (margins := pad_margins(pad)):
        return None
    x = pad.inputs[0]
    # Padding after the last window is never read, so only the start and the number of windows must agree.
    if [before for before, _ in margins] != [before for before, _ in same_margins(op, x)]:
        return None
    y = edit.clone(op, x, padding="SAME")
    return y if y.shape == op.output.shape else None
