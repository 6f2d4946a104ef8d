"""What the integer kernels require, from the records in `graph/ops.py`. Beyond a kernel's limits, LiteRT aborts."""

from collections.abc import Callable, Iterator, Mapping
from math import inf

from edgeport.graph import Op, Quant, Tensor, data_input
from edgeport.graph.ops import BROADCASTING, OPERATORS, WEIGHTED, moving, operator_of
from edgeport.rewrites import is_selection

_MARGIN = 1.05
_SOFTMAX_STEP = 2.0**-24
"""The kernel needs `beta * scale * 2**26` to be over 1."""
_CLIP_STEP = 6 / 2.0**30
"""An activation's limits, counted in steps, must fit int32."""
FLATTEST_SOFTMAX = 1 / 400
"""The int8 kernel aborts on a row whose largest probability is 1/512 or less. This leaves room for rounding."""

SAME_SCALE = frozenset(name for name, record in OPERATORS.items() if record.movement)
"""These cannot requantize: their inputs and outputs need the same scale and zero point."""
JOINS = moving("join") | (moving("pick") & BROADCASTING)
"""Those of them that take values from several inputs."""
_MOVES = SAME_SCALE - JOINS - moving("average")
_BOUNDED = {name for name, record in OPERATORS.items() if record.clamp and record.clamp[1] < inf}


def only_moves(op: Op) -> bool:
    """Whether it only rearranges the values of one input. A convolution that shuffles channels counts."""
    return op.type in _MOVES or is_selection(op)


def integer_type(op: Op, activations: str) -> str | None:
    """The type that an operator computes in; None if it has no integer kernel and stays in float."""
    types = operator_of(op).integer_types
    if op.type in WEIGHTED and not op.inputs[1].is_constant:
        return None
    if "int8" in types:
        return activations if activations in types else "int8"
    return activations if activations in types and op.output.is_float else None


def fixed_output(op: Op, dtype: str) -> Quant | None:
    """The output scale and zero point that the kernel assumes, if it assumes any."""
    return operator_of(op).fixed_scales.get(dtype)


def has_weights(op: Op) -> bool:
    return op.type in WEIGHTED and op.inputs[1].is_constant and data_input(op).is_float


def activations_of(tensors: list[Tensor]) -> list[Tensor]:
    """The float tensors that are computed at run time, each once."""
    return [tensor for tensor in dict.fromkeys(tensors) if tensor.is_float and not tensor.is_constant]


def smallest_sum_scale(input_scale: float, dtype: str) -> float:
    """ADD and SUB shift their operands left, and the multiplier that requantizes the sum must be under 1."""
    return _MARGIN * 2 * input_scale / (2.0**15 if dtype == "int16" else 2.0**20)


def smallest_scales(op: Op, dtype: str, scale_of: Callable[[Tensor], float]) -> Iterator[tuple[Tensor, float]]:
    """Each of the operator's tensors for which the `dtype` kernel has a minimum scale, with that minimum."""
    if {op.type, op.activation} & _BOUNDED:
        yield op.output, _CLIP_STEP
    if op.is_a("SOFTMAX", "LOG_SOFTMAX"):
        yield op.inputs[0], _SOFTMAX_STEP / (abs(op.options.get("beta", 1.0)) or 1.0)
    elif op.is_a("ADD", "SUB"):
        yield op.output, smallest_sum_scale(max(map(scale_of, op.inputs)), dtype)
    elif op.type == "SQUARED_DIFFERENCE" and dtype == "int8":
        yield op.output, _MARGIN * (2 * max(map(scale_of, op.inputs))) ** 2 / 2**14
    elif op.type == "HARD_SWISH" and dtype == "int8":
        yield op.output, _MARGIN * scale_of(op.inputs[0]) / 128


def can_compare(scales: Mapping[Tensor, float]) -> bool:
    """The int8 comparisons take each operand's scale as a multiplier under 1, and round the product to 1/256."""
    return all(scale * _MARGIN < 1 and (tensor.is_constant or scale > 2**-10) for tensor, scale in scales.items())
