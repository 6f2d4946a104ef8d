"""Drop operators that return their input.

x -> MUL by 1, a slice of everything, a RESHAPE to the same shape, ... -> y   =>   x -> y
"""

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import RESIZES
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.operands import ARITHMETIC, affine
from edgeport.rewrites.simplifications.slices import SLICES, plain_ranges
from edgeport.rewrites.spacers import is_spacer
from edgeport.rewrites.views import keeps_values

_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_BY_SHAPE = ("BROADCAST_TO", "CAST", "CONCATENATION", "MIRROR_PAD", "PAD", "PADV2", "QUANTIZE", "RESHAPE", "TILE")


@rewrite(*_BY_SHAPE, *SLICES, *_POOLS, *sorted(RESIZES))
def drop_identity(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if x.shape != op.output.shape or not keeps_values(op) or op.activation != "NONE":
        return None
    if is_spacer(op) or (op.type in SLICES and not plain_ranges(op)):
        return None
    return None if op.type in _POOLS and window(op)[0] != (1, 1) else x


@rewrite("DEPTHWISE_CONV_2D")
def drop_copy(op: Op, edit: Editor) -> Tensor | None:
    """One that `variants` made for another NPU."""
    x, weights = op.inputs[:2]
    if x.shape != op.output.shape or not keeps_values(op) or op.activation != "NONE" or weights.shape[1:3] != (1, 1):
        return None
    constants = [tensor.real(tensor.data) for tensor in op.inputs[1:] if tensor.data is not None]
    return x if len(constants) == 2 and (constants[0] == 1).all() and not constants[1].any() else None


@rewrite(*ARITHMETIC, float_only=True)
def drop_neutral_arithmetic(op: Op, edit: Editor) -> Tensor | None:
    found = affine(op)
    if not found or op.activation != "NONE" or found.shift.any() or (abs(found.scale - 1) > 1e-6).any():
        return None
    return found.x
