"""Let a convolution's weights undo a reordering of its input channels.

GATHER of channels -> CONV_2D   =>   CONV_2D with its input channels reordered
"""

import numpy as np

from edgeport.graph import Array, Op, Tensor
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.views import keeps_values
from edgeport.rewrites.weights import is_grouped, parameters, relayer, take
from edgeport.rewrites.windows import rewired, unpadded


@rewrite("CONV_2D")
def fold_channel_order(op: Op, edit: Editor) -> Tensor | None:
    x, _ = unpadded(op, edit)
    gather = edit.writer(x, "GATHER")
    if not gather or (order := gathered_channels(gather)) is None or is_grouped(op) or not (own := parameters(op)):
        return None
    if sorted(order) != list(range(gather.inputs[0].shape[-1])):
        return None
    return relayer(op, edit, rewired(op, x, gather.inputs[0], edit), take(own[0], np.argsort(order), 3), own[1])


def gathered_channels(op: Op) -> Array | None:
    """The channels that a GATHER picks, if that is all it does."""
    x, indices = op.inputs
    is_last = op.options.get("axis", 0) % len(x.shape) == len(x.shape) - 1
    if not is_last or not indices.is_constant or len(indices.shape) != 1 or not keeps_values(op):
        return None
    return np.asarray(indices.value % x.shape[-1])
