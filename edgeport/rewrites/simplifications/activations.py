"""Fuse clamps into the preceding operator, and recognise hard-swish in its decomposed forms.

CONV_2D -> MAXIMUM 0 -> MINIMUM 6                   =>  CONV_2D with RELU6
x * RELU6(x + 3) / 6,  x * clip(x / 6 + 0.5, 0, 1)  =>  HARD_SWISH(x)
"""

from collections.abc import Iterator
from math import inf, isclose
from typing import NamedTuple

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import OPERATORS, WEIGHTED, op_types
from edgeport.graph.schema import OpType
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.operands import ACTIVATION_RANGES, ARITHMETIC, CLAMPS, affine, clamp

_HOSTS = WEIGHTED | op_types("ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MUL", "SUB")
_NAMES = {OPERATORS[name].clamp: name for name in CLAMPS if name in ACTIVATION_RANGES}
_MAX_STEPS = 6


@rewrite(*CLAMPS)
def fuse_activation(op: Op, edit: Editor) -> Tensor | None:
    if not (clamped := clamp(op)):
        return None
    x, low, high = clamped
    if not x.is_float and (not x.quant or any(tensor.quant != op.output.quant for tensor in op.inputs)):
        return None
    if (host := edit.private_writer(x, *_HOSTS)) and host.activation in ACTIVATION_RANGES:
        name = _combined_activation((low, high), ACTIVATION_RANGES[host.activation])
        return edit.clone(host, fused_activation_function=name) if name else None
    if not x.is_float:
        return None
    if (above := edit.private_writer(x, *CLAMPS)) and (first := clamp(above)):
        name = _combined_activation((low, high), first[1:])
        return edit.op(name, first[0]) if name else None
    return edit.op("RELU", x) if op.type == "MAXIMUM" and low == 0 else None


def _combined_activation(first: tuple[float, float], second: tuple[float, float]) -> OpType | None:
    return _NAMES.get((max(first[0], second[0]), min(first[1], second[1])))


class _Ramp(NamedTuple):
    """clip(x * slope + offset, low, high)."""

    slope: float = 1.0
    offset: float = 0.0
    low: float = -inf
    high: float = inf

    def after(self, inner: "_Ramp") -> "_Ramp":
        low, high = (bound * self.slope + self.offset for bound in (inner.low, inner.high))
        offset = inner.offset * self.slope + self.offset
        return _Ramp(self.slope * inner.slope, offset, max(low, self.low), min(high, self.high))


@rewrite("MUL", float_only=True)
def recognise_hard_swish(op: Op, edit: Editor) -> Tensor | None:
    if op.activation != "NONE" or any(x.is_constant for x in op.inputs):
        return None
    left, right = (dict(_ramps(x, edit)) for x in op.inputs)
    for x in left:
        for line, gate in ((left[x], right[x]), (right[x], left[x])) if x in right else ():
            is_gate = all(
                isclose(value / gate.slope, expected, rel_tol=1e-5, abs_tol=1e-6)
                for value, expected in zip(gate[1:], (3, 0, 6), strict=True)
            )
            if is_gate and line == _Ramp(line.slope):
                return edit.op("MUL", edit.op("HARD_SWISH", x), line.slope * gate.high)
    return None


def _ramps(y: Tensor, edit: Editor) -> Iterator[tuple[Tensor, _Ramp]]:
    """Each earlier tensor of which `y` is a rising, clipped linear function, with that function."""
    ramp = _Ramp()
    for _ in range(_MAX_STEPS):
        yield y, ramp
        if (op := edit.writer(y, *CLAMPS)) and (bounds := clamp(op)):
            y, ramp = bounds[0], ramp.after(_Ramp(1.0, 0.0, *bounds[1:]))
        elif (op := edit.writer(y, *ARITHMETIC)) and (line := affine(op)) and op.activation in ACTIVATION_RANGES:
            if line.scale.size > 1 or line.shift.size > 1 or line.scale.item() <= 0:
                return
            y, ramp = line.x, ramp.after(_Ramp(line.scale.item(), line.shift.item(), *ACTIVATION_RANGES[op.activation]))
        else:
            return
