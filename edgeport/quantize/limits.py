"""The limits of the integer kernels. Beyond them LiteRT aborts the process, or refuses the model."""

from collections.abc import Callable, Iterator, Mapping

from edgeport.graph import Op, Tensor

_MARGIN = 1.05
_SOFTMAX_STEP = 2.0**-24
"""The kernel needs `beta * scale * 2**26` to be over 1."""
_CLIP_STEP = 6 / 2.0**30
"""An activation's limits, counted in steps, must fit int32."""
FLATTEST_SOFTMAX = 1 / 400
"""The int8 kernel aborts on a row whose largest probability is 1/512 or less. This leaves room for rounding."""


def smallest_sum_scale(input_scale: float, dtype: str) -> float:
    """ADD and SUB widen their operands by some bits, and the step to the output's scale must narrow them."""
    return _MARGIN * 2 * input_scale / (2.0**15 if dtype == "int16" else 2.0**20)


def smallest_scales(op: Op, dtype: str, scale_of: Callable[[Tensor], float]) -> Iterator[tuple[Tensor, float]]:
    """The operator's tensors that have a least scale when it computes in `dtype`, each with that scale."""
    if {op.type, op.activation} & {"RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"}:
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
