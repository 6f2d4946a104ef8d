"""What TFLite's int8 specification and TFLite Micro's kernels ask of each operator."""

from edgeport.graph import Op, Quant, Tensor, data_input
from edgeport.graph.ops import COMPARISONS, CONVOLUTIONS
from edgeport.rewrites import is_selection

WEIGHTED = CONVOLUTIONS | {"FULLY_CONNECTED"}

MOVES = frozenset({
    "BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER", "GATHER_ND", "MAX_POOL_2D",
    "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2",
    "SLICE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE",
    "UNPACK",
})  # fmt: skip
"""These only select and move values."""

JOINS = frozenset({"CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "SELECT", "SELECT_V2"})
"""These select among the values of several inputs."""

SAME_SCALE = MOVES | JOINS | {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
"""These cannot rescale: their inputs and outputs need equal parameters."""

_RESCALING = frozenset({
    "ABS", "ADD", "ARG_MAX", "ARG_MIN", "BATCH_MATMUL", "ELU", "GELU", "HARD_SWISH", "L2_NORMALIZATION",
    "LEAKY_RELU", "LOGISTIC", "LOG_SOFTMAX", "MEAN", "MUL", "PRELU", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1",
    "RSQRT", "SOFTMAX", "SQUARED_DIFFERENCE", "SUB", "SUM", "TANH",
})  # fmt: skip
_INT8_ONLY = frozenset({"ARG_MAX", "ARG_MIN", "L2_NORMALIZATION", "LOG_SOFTMAX", *COMPARISONS})
_INT16_ONLY = frozenset({"DIV", "EXP", "LOG", "SQRT"})
"""In an int8 model these stay in float, and the compiler makes a lookup table of them."""

_FIXED_OUTPUTS = {
    ("LOGISTIC", "int8"): Quant.of(1 / 256, -128),
    ("SOFTMAX", "int8"): Quant.of(1 / 256, -128),
    ("TANH", "int8"): Quant.of(1 / 128, 0),
    ("L2_NORMALIZATION", "int8"): Quant.of(1 / 128, 0),
    ("LOG_SOFTMAX", "int8"): Quant.of(16 / 256, 127),
    ("LOGISTIC", "int16"): Quant.of(1 / 32768, 0),
    ("SOFTMAX", "int16"): Quant.of(1 / 32768, 0),
    ("TANH", "int16"): Quant.of(1 / 32768, 0),
    ("L2_NORMALIZATION", "int16"): Quant.of(1 / 32768, 0),
    ("LOG_SOFTMAX", "int16"): Quant.of(16 / 32768, 0),
}


def only_moves(op: Op) -> bool:
    """Whether it only selects and moves the values of one input, as a convolution that shuffles channels does too."""
    return op.type in MOVES or is_selection(op)


def integer_type(op: Op, activations: str) -> str | None:
    """The type that an operator computes in; None if it has no integer kernel and stays in float."""
    if op.type in WEIGHTED:
        return activations if op.inputs[1].is_constant else None
    if op.type in _INT8_ONLY:
        return "int8"
    if op.type in _INT16_ONLY and activations == "int16" and op.output.is_float:
        return "int16"
    return activations if op.type in SAME_SCALE or op.type in _RESCALING else None


def fixed_output(op: Op, dtype: str) -> Quant | None:
    """The parameters that the kernel assumes for its output, if it does."""
    return _FIXED_OUTPUTS.get((op.type, dtype))


def has_weights(op: Op) -> bool:
    return op.type in WEIGHTED and op.inputs[1].is_constant and data_input(op).is_float


def activations_of(tensors: list[Tensor]) -> list[Tensor]:
    """The float tensors that are computed at run time, each once."""
    return [tensor for tensor in dict.fromkeys(tensors) if tensor.is_float and not tensor.is_constant]
