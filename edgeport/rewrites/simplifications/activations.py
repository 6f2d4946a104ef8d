"""Make a clamp the fused activation of the operator above it.

CONV_2D -> MAXIMUM 0 -> MINIMUM 6   =>   CONV_2D with RELU6
"""

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.operands import ACTIVATION_RANGES, CLAMPS, clamp
from edgeport.rewrites.weights import LAYERS

_HOSTS = (*LAYERS, "ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MUL", "SUB")
_NAMES = {bounds: name for name, bounds in ACTIVATION_RANGES.items() if name != "NONE"}


@rewrite(*CLAMPS)
def fuse_activation(op: Op, edit: Editor) -> Tensor | None:
    if not (found := clamp(op)):
        return None
    x, low, high = found
    if not x.is_float and (not x.quant or any(tensor.quant != op.output.quant for tensor in op.inputs)):
        return None
    if (host := edit.private_writer(x, *_HOSTS)) and host.activation in ACTIVATION_RANGES:
        name = _both((low, high), ACTIVATION_RANGES[host.activation])
        return edit.redo(host, fused_activation_function=name) if name else None
    if not x.is_float:
        return None
    if (above := edit.private_writer(x, *CLAMPS)) and (first := clamp(above)):
        name = _both((low, high), first[1:])
        return edit.op(name, first[0]) if name else None
    return edit.op("RELU", x) if op.type == "MAXIMUM" and low == 0 else None


def _both(first: tuple[float, float], second: tuple[float, float]) -> str | None:
    return _NAMES.get((max(first[0], second[0]), min(first[1], second[1])))
