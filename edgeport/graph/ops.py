"""One record for each TFLite operator: everything about it that more than one stage needs to know.

Code asks the record of an operator, or one of the sets at the end of this file, in place of listing operator names.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

from edgeport.graph import shapes
from edgeport.graph.model import ABSENT, Op, Quant, Shape, Tensor
from edgeport.graph.schema import NUMPY_DTYPES, OpType

Family = Literal["unary", "broadcasting", "comparison", "reduction", "convolution", "pool", "resize", "recurrent"]
Movement = Literal["reshape", "copy", "slice", "split", "pad", "join", "pick", "average"]
Gradient = Literal[
    "add", "multiply", "prelu", "extreme", "softmax", "reduction", "reshape", "concatenation", "move", "average_pool",
    "max_pool", "bilinear", "convolution", "depthwise", "transpose_conv", "dense", "matmul",
]  # fmt: skip


@dataclass(frozen=True)
class Operator:
    shape: Callable[[Op], Shape | list[Shape]] | None = None
    """Gives the shapes of its outputs."""
    family: Family | None = None
    inputs: int = 0
    """The fewest inputs that a valid file gives it."""
    data_input: int = 0
    """The position of the tensor that it works on."""
    weights: bool = False
    """Whether input 1 holds weights that edgeport quantizes, with a bias after them."""
    movement: Movement | None = None
    """How it moves data, if it does no other arithmetic and so cannot requantize.

    "reshape" keeps the order of the values. "copy", "slice", "split" and "pad" take them from one input by position,
    and "join" from several. "pick" chooses them by value, as a maximum does. "average" blends neighbours.
    """
    integer_types: tuple[str, ...] = ()
    """The activation types that it can be quantized to. If the model's is not one, it runs in int8 or in float."""
    fixed_scales: Mapping[str, Quant] = field(default_factory=dict)
    """For each integer type, the output scale and zero point that the kernel assumes, whatever the file says."""
    gradient: Gradient | None = None
    """Its rule in `quantize/vjp.py`. Unary operators need none: their slope is measured."""
    clamp: tuple[float, float] | None = None
    """The bounds of an activation function that only clamps."""
    tflm: tuple[str, ...] | None = None
    """The types that TensorFlow Lite Micro's kernel takes; empty if they are not checked, None if it has no kernel."""


_INT8 = ("int8",)
_INT16 = ("int16",)
"""In an int8 model these operators stay in float, and the compiler makes a lookup table of them."""
_BOTH = (*_INT8, *_INT16)

_FLOAT = ("float32",)
_TO_INT8 = (*_FLOAT, "int8")
_TO_INT16 = (*_TO_INT8, "int16")
_TO_INT32 = (*_TO_INT16, "int32")
_NO_INT16 = (*_TO_INT8, "int32")

_PROBABILITY = {"int8": Quant.of(1 / 256, -128), "int16": Quant.of(1 / 32768)}
_UNIT_RANGE = {"int8": Quant.of(1 / 128), "int16": Quant.of(1 / 32768)}
_LOG_PROBABILITY = {"int8": Quant.of(16 / 256, 127), "int16": Quant.of(16 / 32768)}

_UNARY = Operator(shapes.unchanged, "unary", 1)
_ACTIVATION = replace(_UNARY, integer_types=_BOTH)
_BINARY = Operator(shapes.broadcast, "broadcasting", 2)
_COMPARISON = Operator(shapes.broadcast, "comparison", 2, integer_types=_INT8, tflm=_NO_INT16)
_REDUCTION = Operator(shapes.reduced, "reduction", 2)
_CONVOLUTION = Operator(shapes.sliding, "convolution", 2, weights=True, integer_types=_BOTH, tflm=_TO_INT16)
_POOL = Operator(shapes.sliding, "pool", 1, integer_types=_BOTH, tflm=_TO_INT16)
_COPY = Operator(movement="copy", integer_types=_BOTH, gradient="move")
_PAD = replace(_COPY, shape=shapes.padded, inputs=2, movement="pad", tflm=_TO_INT32)
_EXTREME = replace(_BINARY, movement="pick", integer_types=_BOTH, gradient="extreme", tflm=_TO_INT32)
_EXTREME_ALONG_AXES = replace(_REDUCTION, movement="pick", integer_types=_BOTH, tflm=_TO_INT8)
_SELECT = replace(_BINARY, inputs=3, data_input=1, movement="pick", integer_types=_BOTH)

OPERATORS: dict[OpType, Operator] = {
    # Layers with weights
    "CONV_2D": replace(_CONVOLUTION, gradient="convolution"),
    "DEPTHWISE_CONV_2D": replace(_CONVOLUTION, gradient="depthwise"),
    "TRANSPOSE_CONV": replace(
        _CONVOLUTION, shape=shapes.transpose_conv, inputs=3, data_input=2, gradient="transpose_conv"
    ),
    "FULLY_CONNECTED": replace(_CONVOLUTION, shape=shapes.fully_connected, family=None, gradient="dense"),
    "BATCH_MATMUL": Operator(shapes.batch_matmul, inputs=2, integer_types=_BOTH, gradient="matmul", tflm=_TO_INT16),
    "LSTM": Operator(family="recurrent"),
    "SVDF": Operator(family="recurrent", tflm=()),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Operator(family="recurrent", tflm=()),
    # Activation functions
    "ELU": replace(_ACTIVATION, tflm=_TO_INT8),
    "GELU": _ACTIVATION,
    "HARD_SWISH": replace(_ACTIVATION, tflm=_TO_INT8),
    "LEAKY_RELU": replace(_ACTIVATION, tflm=_TO_INT16),
    "LOGISTIC": replace(_ACTIVATION, fixed_scales=_PROBABILITY, tflm=_TO_INT16),
    "PRELU": replace(_BINARY, integer_types=_BOTH, gradient="prelu", tflm=_TO_INT8),
    "RELU": replace(_ACTIVATION, clamp=(0.0, inf), tflm=_TO_INT16),
    "RELU6": replace(_ACTIVATION, clamp=(0.0, 6.0), tflm=_TO_INT16),
    "RELU_0_TO_1": replace(_ACTIVATION, clamp=(0.0, 1.0)),
    "RELU_N1_TO_1": replace(_ACTIVATION, clamp=(-1.0, 1.0)),
    "TANH": replace(_ACTIVATION, fixed_scales=_UNIT_RANGE, tflm=_TO_INT16),
    # Other functions of one value
    "ABS": replace(_ACTIVATION, tflm=_TO_INT16),
    "RSQRT": replace(_ACTIVATION, tflm=_TO_INT16),
    "CEIL": replace(_UNARY, tflm=_FLOAT),
    "COS": replace(_UNARY, tflm=_FLOAT),
    "EXP": replace(_UNARY, integer_types=_INT16, tflm=_FLOAT),
    "FLOOR": replace(_UNARY, tflm=_FLOAT),
    "LOG": replace(_UNARY, integer_types=_INT16, tflm=_FLOAT),
    "NEG": replace(_UNARY, tflm=_FLOAT),
    "ROUND": replace(_UNARY, tflm=_FLOAT),
    "SIN": replace(_UNARY, tflm=_FLOAT),
    "SQRT": replace(_UNARY, integer_types=_INT16, tflm=_FLOAT),
    "SQUARE": replace(_UNARY, tflm=_FLOAT),
    "SIGN": _UNARY,
    "LOGICAL_NOT": replace(_UNARY, tflm=()),
    "CAST": replace(_UNARY, tflm=_TO_INT32),
    "DEQUANTIZE": replace(_UNARY, tflm=("int8", "int16", "uint8")),
    "QUANTIZE": replace(_UNARY, tflm=()),
    # Arithmetic and logic
    "ADD": replace(_BINARY, integer_types=_BOTH, gradient="add", tflm=_TO_INT32),
    "SUB": replace(_BINARY, integer_types=_BOTH, gradient="add", tflm=_TO_INT32),
    "MUL": replace(_BINARY, integer_types=_BOTH, gradient="multiply", tflm=_TO_INT32),
    "DIV": replace(_BINARY, integer_types=_INT16, tflm=_NO_INT16),
    "FLOOR_DIV": replace(_BINARY, tflm=_FLOAT),
    "FLOOR_MOD": replace(_BINARY, tflm=_FLOAT),
    "POW": _BINARY,
    "SQUARED_DIFFERENCE": replace(_BINARY, integer_types=_BOTH, tflm=_TO_INT32),
    "ADD_N": Operator(shapes.broadcast, tflm=_TO_INT8),
    "MAXIMUM": _EXTREME,
    "MINIMUM": _EXTREME,
    "SELECT": _SELECT,
    "SELECT_V2": replace(_SELECT, tflm=_TO_INT16),
    "LOGICAL_AND": replace(_BINARY, tflm=()),
    "LOGICAL_OR": replace(_BINARY, tflm=()),
    "EQUAL": _COMPARISON,
    "NOT_EQUAL": _COMPARISON,
    "GREATER": replace(_COMPARISON, tflm=_TO_INT32),
    "GREATER_EQUAL": _COMPARISON,
    "LESS": _COMPARISON,
    "LESS_EQUAL": _COMPARISON,
    # Along an axis
    "SOFTMAX": Operator(
        shapes.unchanged, inputs=1, integer_types=_BOTH, fixed_scales=_PROBABILITY, gradient="softmax", tflm=_TO_INT16
    ),
    "LOG_SOFTMAX": Operator(shapes.unchanged, integer_types=_INT8, fixed_scales=_LOG_PROBABILITY, tflm=_TO_INT8),
    "L2_NORMALIZATION": Operator(shapes.unchanged, integer_types=_INT8, fixed_scales=_UNIT_RANGE, tflm=_TO_INT8),
    "LOCAL_RESPONSE_NORMALIZATION": Operator(shapes.unchanged),
    "CUMSUM": Operator(shapes.unchanged, tflm=_TO_INT8),
    "MEAN": replace(_REDUCTION, integer_types=_BOTH, gradient="reduction", tflm=_TO_INT16),
    "SUM": replace(_REDUCTION, integer_types=_BOTH, gradient="reduction", tflm=_TO_INT16),
    "REDUCE_MAX": _EXTREME_ALONG_AXES,
    "REDUCE_MIN": _EXTREME_ALONG_AXES,
    "REDUCE_ALL": replace(_REDUCTION, tflm=()),
    "REDUCE_ANY": _REDUCTION,
    "REDUCE_PROD": _REDUCTION,
    "ARG_MAX": Operator(shapes.reduced, inputs=2, integer_types=_INT8, tflm=_TO_INT8),
    "ARG_MIN": Operator(shapes.reduced, integer_types=_INT8, tflm=_TO_INT8),
    # Pools and resizes
    "AVERAGE_POOL_2D": replace(_POOL, movement="average", gradient="average_pool"),
    "MAX_POOL_2D": replace(_POOL, movement="pick", gradient="max_pool"),
    "L2_POOL_2D": replace(_POOL, integer_types=(), tflm=_FLOAT),
    "RESIZE_BILINEAR": Operator(
        shapes.resized, "resize", 2, movement="average", integer_types=_BOTH, gradient="bilinear", tflm=_TO_INT8
    ),
    "RESIZE_NEAREST_NEIGHBOR": replace(_COPY, shape=shapes.resized, family="resize", inputs=2, tflm=_TO_INT16),
    # Data movement
    "RESHAPE": replace(_COPY, shape=shapes.reshaped, inputs=1, movement="reshape", gradient="reshape", tflm=()),
    "EXPAND_DIMS": replace(_COPY, inputs=2, movement="reshape", tflm=_TO_INT16),
    "SQUEEZE": replace(_COPY, inputs=1, movement="reshape", tflm=()),
    "TRANSPOSE": replace(_COPY, shape=shapes.transposed, inputs=2, tflm=_TO_INT16),
    "BROADCAST_TO": replace(_COPY, shape=shapes.broadcast_to, tflm=()),
    "TILE": replace(_COPY, shape=shapes.tiled),
    "GATHER": replace(_COPY, shape=shapes.gathered, inputs=2, tflm=_TO_INT8),
    "GATHER_ND": replace(_COPY, tflm=_TO_INT8),
    "REVERSE_V2": replace(_COPY, shape=shapes.unchanged, tflm=()),
    "DEPTH_TO_SPACE": replace(_COPY, shape=shapes.depth_to_space, tflm=_TO_INT8),
    "SPACE_TO_DEPTH": replace(_COPY, shape=shapes.space_to_depth, tflm=_TO_INT8),
    "BATCH_TO_SPACE_ND": replace(_COPY, tflm=()),
    "SPACE_TO_BATCH_ND": replace(_COPY, tflm=()),
    "SLICE": replace(_COPY, shape=shapes.sliced, inputs=3, movement="slice", tflm=_TO_INT32),
    "STRIDED_SLICE": replace(_COPY, shape=shapes.sliced, inputs=4, movement="slice", tflm=_TO_INT32),
    "SPLIT": replace(_COPY, shape=shapes.split, inputs=2, data_input=1, movement="split", tflm=_TO_INT32),
    "SPLIT_V": replace(_COPY, shape=shapes.split_v, inputs=3, movement="split", tflm=_TO_INT32),
    "UNPACK": replace(_COPY, inputs=1, movement="split", tflm=_TO_INT32),
    "PAD": _PAD,
    "PADV2": replace(_PAD, gradient=None),
    "MIRROR_PAD": replace(_PAD, tflm=_TO_INT8),
    "CONCATENATION": Operator(
        shapes.concatenated, inputs=1, movement="join", integer_types=_BOTH, gradient="concatenation", tflm=_TO_INT32
    ),
    "PACK": Operator(inputs=1, movement="join", integer_types=_BOTH, tflm=_TO_INT32),
    # Operators that edgeport only passes on to TensorFlow Lite Micro
    "ZEROS_LIKE": Operator(tflm=_NO_INT16),
    "ASSIGN_VARIABLE": Operator(tflm=()),
    "BROADCAST_ARGS": Operator(tflm=()),
    "CALL_ONCE": Operator(tflm=()),
    "DYNAMIC_UPDATE_SLICE": Operator(tflm=()),
    "EMBEDDING_LOOKUP": Operator(tflm=()),
    "FILL": Operator(tflm=()),
    "IF": Operator(tflm=()),
    "READ_VARIABLE": Operator(tflm=()),
    "SHAPE": Operator(tflm=()),
    "VAR_HANDLE": Operator(tflm=()),
    "WHILE": Operator(tflm=()),
}
_UNKNOWN = Operator()

DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"
TFLM_CUSTOM_OPERATORS = (
    "CIRCULAR_BUFFER", "TFLM_DECODE", DETECTION_POSTPROCESS, "SignalDelay", "SignalEnergy", "SignalFftAutoScale",
    "SignalFilterBank", "SignalFilterBankLog", "SignalFilterBankSpectralSubtraction", "SignalFilterBankSquareRoot",
    "SignalFramer", "SignalIrfft", "SignalOverlapAdd", "SignalPCAN", "SignalRfft", "SignalStacker", "SignalWindow",
)  # fmt: skip
"""The custom operators for which TensorFlow Lite Micro has kernels."""


def operator_of(op: Op) -> Operator:
    """The record of an operator. One without a record has no known properties."""
    return OPERATORS.get(op.type, _UNKNOWN)


def data_input(op: Op) -> Tensor:
    """The tensor that an operator works on, which for a few types is not its first input."""
    return op.inputs[operator_of(op).data_input]


def output_shapes(op: Op) -> list[Shape]:
    """Raises KeyError for an operator that has no shape rule."""
    if (rule := operator_of(op).shape) is None:
        raise KeyError(op.type)
    result = rule(op)
    return result if isinstance(result, list) else [result]


def is_static(op: Op) -> bool:
    """Whether an operator's tensors are plain arrays, with shapes that are known and that agree with its rule."""
    tensors = [tensor for tensor in (*op.inputs, *op.outputs) if tensor is not ABSENT]
    if not op.outputs or not all(map(_is_plain, tensors)):
        return False
    try:
        return not operator_of(op).shape or output_shapes(op) == [tensor.shape for tensor in op.outputs]
    except (ValueError, IndexError, KeyError, ZeroDivisionError):
        return False


def has_shape_rule(op: Op) -> bool:
    return operator_of(op).shape is not None and is_static(op)


def _is_plain(tensor: Tensor) -> bool:
    special = "sparsity" in tensor.extra or "isVariable" in tensor.extra or tensor.dtype not in NUMPY_DTYPES
    return not special and (tensor.is_constant or min(tensor.shape, default=1) > 0)


def op_types(*names: OpType) -> frozenset[OpType]:
    """A set of operators that only one piece of code cares about. mypy checks each name."""
    return frozenset(names)


def of_family(*families: Family) -> frozenset[OpType]:
    return frozenset(name for name, record in OPERATORS.items() if record.family in families)


def moving(*movements: Movement) -> frozenset[OpType]:
    """The operators that move data in one of these ways."""
    return frozenset(name for name, record in OPERATORS.items() if record.movement in movements)


UNARY = of_family("unary")
COMPARISONS = of_family("comparison")
BROADCASTING = of_family("broadcasting", "comparison")
ELEMENTWISE = UNARY | BROADCASTING
REDUCTIONS = of_family("reduction")
CONVOLUTIONS = of_family("convolution")
POOLS = of_family("pool")
RESIZES = of_family("resize")
WEIGHTED = frozenset(name for name, record in OPERATORS.items() if record.weights)
CONVERSIONS = op_types("QUANTIZE", "DEQUANTIZE")
SLICES = moving("slice")
PADS = moving("pad")
COPIES = moving("reshape", "copy", "slice", "split", "pad")
"""These take values from one input, by position."""
