"""Recognise channel shuffles in any form, and fold them into the weights of a neighbouring convolution.

RESHAPE -> TRANSPOSE -> RESHAPE -> slice, ...   =>   GATHER of channels
GATHER of channels -> CONV_2D                   =>   CONV_2D with its input channels rearranged
CONV_2D -> activation -> GATHER of channels     =>   CONV_2D with its output channels rearranged -> activation
"""

import numpy as np

from edgeport.graph import Array, Op, Tensor
from edgeport.graph.ops import SLICES, op_types
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites import views
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.weights import clone_layer, is_grouped, parameters, with_channels, with_data
from edgeport.rewrites.windows import rewired, unpadded

_MOVES = SLICES | op_types("GATHER", "RESHAPE", "REVERSE_V2", "TRANSPOSE")
_MAX_CHAIN = 6


@rewrite(*_MOVES)
def recognise_channel_order(op: Op, edit: Editor) -> Tensor | None:
    y, chain = op.output, [op]
    while len(y.shape) == 4 and len(chain) <= _MAX_CHAIN and _is_move(chain[-1]):
        x = chain[-1].inputs[0]
        is_plain = len(chain) == 1 and (op.type == "GATHER" or (op.type in SLICES and slice_ranges(op)[-1].step == 1))
        if x.shape[:-1] == y.shape[:-1] and not is_plain and (channels := _picked_channels(chain[::-1])) is not None:
            return gather_channels(x, channels, edit)
        if not (above := edit.writer(x, *_MOVES)):
            break
        chain.append(above)
    return None


def gather_channels(x: Tensor, channels: Array, edit: Editor) -> Tensor:
    if (np.diff(channels) == 1).all():
        return edit.slice(x, -1, channels[0], channels[-1] + 1)
    return edit.op("GATHER", x, edit.indices(channels), axis=len(x.shape) - 1)


def _is_move(op: Op) -> bool:
    return views.keeps_quant(op) and all(x.is_constant for x in op.inputs[1:]) and not op.options.get("batch_dims")


def _picked_channels(chain: list[Op]) -> Array | None:
    """The channels that a chain picks, found by running it on element indices. None if they differ between pixels."""
    x = chain[0].inputs[0]
    positions = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    for op in chain:
        if op.type == "TRANSPOSE":
            positions = positions.transpose(views.permutation(op))
        elif op.type == "GATHER":
            positions = np.take(positions, op.inputs[1].value, op.options.get("axis", 0))
        elif op.type == "REVERSE_V2":
            positions = np.flip(positions, tuple(op.inputs[1].value.ravel()))
        elif op.type != "RESHAPE":
            positions = positions[np.ix_(*slice_ranges(op))]
        positions = positions.reshape(op.output.shape)
    rows = positions.reshape(-1, positions.shape[-1]) - np.arange(0, x.size, x.shape[-1])[:, None]
    return rows[0] if (rows == rows[0]).all() and rows.max() < x.shape[-1] else None


@rewrite("CONV_2D")
def fold_order_into_layer_below(op: Op, edit: Editor) -> Tensor | None:
    x, _ = unpadded(op, edit)
    gather = edit.writer(x, "GATHER")
    if not gather or (channels := _gathered(gather)) is None or is_grouped(op) or not (params := parameters(op)):
        return None
    source, weights = gather.inputs[0], params.weights.value
    depth, per_channel = source.shape[3], weights.size // len(channels)
    # Channels that are not gathered get zero weights, which pays only if it is less work than gathering.
    if len(set(channels)) < len(channels) or depth * per_channel > len(channels) * (depth + per_channel):
        return None
    spread = np.zeros((*weights.shape[:3], depth), weights.dtype)
    spread[..., channels] = weights
    return clone_layer(op, edit, rewired(op, x, source, edit), with_data(params.weights, spread), params.bias)


@rewrite("GATHER")
def fold_order_into_layer_above(op: Op, edit: Editor) -> Tensor | None:
    x, channels = op.inputs[0], _gathered(op)
    return with_channels(x, channels, edit) if channels is not None and edit.is_private(x) else None


def _gathered(op: Op) -> Array | None:
    """The channels that a GATHER picks, if that is all it does."""
    x, indices = op.inputs
    is_last = op.options.get("axis", 0) % len(x.shape) == len(x.shape) - 1
    return np.asarray(indices.value % x.shape[-1]) if is_last and len(indices.shape) == 1 and _is_move(op) else None
