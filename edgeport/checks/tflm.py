"""Rules about what TensorFlow Lite Micro, the runtime in firmware, cannot run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from edgeport.checks.advice import off_the_cpu
from edgeport.checks.precision import WEIGHTED
from edgeport.checks.scales import changes_scale, has_scale
from edgeport.checks.subject import Subject, about, kinds, operands
from edgeport.findings import Observation, rule
from edgeport.graph import Op, Tensor, data_input
from edgeport.graph.ops import ELEMENTWISE
from edgeport.npu import Compiled, has_one_type

CUSTOM_KERNELS = frozenset({
    "CIRCULAR_BUFFER", "TFLM_DECODE", "TFLite_Detection_PostProcess", "SignalDelay", "SignalEnergy",
    "SignalFftAutoScale", "SignalFilterBank", "SignalFilterBankLog", "SignalFilterBankSpectralSubtraction",
    "SignalFilterBankSquareRoot", "SignalFramer", "SignalIrfft", "SignalOverlapAdd", "SignalPCAN", "SignalRfft",
    "SignalStacker", "SignalWindow",
})  # fmt: skip

_TYPES_AND_KERNELS = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN CUMSUM DEPTH_TO_SPACE ELU GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION
        LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_DEPTH""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH
        TRANSPOSE TRANSPOSE_CONV""",
    "float32 int8 int32": "DIV EQUAL GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL ZEROS_LIKE",
    "float32 int8 int16 int32": """ADD CAST CONCATENATION GREATER MAXIMUM MINIMUM MUL PACK PAD PADV2 SLICE SPLIT SPLIT_V
        SQUARED_DIFFERENCE STRIDED_SLICE SUB UNPACK""",
    "int8 int16 uint8": "DEQUANTIZE",
}
KERNEL_TYPES = {kernel: types.split() for types, kernels in _TYPES_AND_KERNELS.items() for kernel in kernels.split()}
"""Which of `JUDGED_TYPES` each kernel takes. A test compares this with the `tflite-micro` package."""
JUDGED_TYPES = ("float32", "float16", "int8", "int16", "int32", "uint8")
KERNELS = KERNEL_TYPES.keys() | {
    "ASSIGN_VARIABLE", "BATCH_TO_SPACE_ND", "BROADCAST_ARGS", "BROADCAST_TO", "CALL_ONCE", "DYNAMIC_UPDATE_SLICE",
    "EMBEDDING_LOOKUP", "FILL", "IF", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "QUANTIZE", "READ_VARIABLE",
    "REDUCE_ALL", "RESHAPE", "REVERSE_V2", "SHAPE", "SPACE_TO_BATCH_ND", "SQUEEZE", "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "VAR_HANDLE", "WHILE",
}  # fmt: skip

_TANH_OUTPUT = {"int8": (1 / 128, 0)}
_MOST_CONCATENATED = 10


@rule("error")
def tflm_cannot_run(subject: Subject, on_cpu: Sequence[Op], fused: Compiled | None) -> Iterator[Observation]:
    """An operator stays on the CPU, and TensorFlow Lite Micro cannot run it there.

    TensorFlow Lite Micro has fewer kernels than LiteRT, for fewer types, so a model that works on a PC can fail in
    `AllocateTensors` or `Invoke` on the board. edgeport goes by its reference kernels as of October 2026; a vendor's
    older copy may have fewer.

    `edgeport compile` turns elementwise operators into tables on the NPU, and `edgeport convert` rewrites others.
    Otherwise replace the layer or, if it is post-processing, cut it off with `--cut-at`.
    """
    for problem, ops in _by_problem(on_cpu).items():
        seen = about(
            ops,
            f"The firmware would fail at {kinds(ops)}, which stays on the CPU: TensorFlow Lite Micro {problem}.",
            "Replace the layer in the model.",
        )
        yield off_the_cpu(seen, subject, ops, fused)


@rule("warning")
def tflm_needs_npu(on_npu: Sequence[Op]) -> Iterator[Observation]:
    """Vela puts an operator on the NPU that TensorFlow Lite Micro would refuse, or get wrong, on the CPU.

    Examples are a CONCATENATION of tensors with different scales, and GELU. The compiled file works. The uncompiled one
    does not run in TensorFlow Lite Micro, so it cannot serve as a reference on the board, or on a part with no NPU.

    `edgeport convert` gives each concatenation one scale when it quantizes a float model.
    """
    # A model that is uint8 throughout has a finding of its own.
    judged = [op for op in on_npu if not op.inputs or op.inputs[0].dtype != "uint8"]
    # `convert --activations int16` writes these itself, and there is no other form to advise.
    judged = [op for op in judged if not op.is_a("EXP", "LOG") or op.output.dtype != "int16"]
    for problem, ops in _by_problem(judged).items():
        # Quantizing again mends a scale, but cannot supply a kernel.
        cure = "convert it from its float source" if all(map(_quantization_problem, ops)) else "replace the layer"
        yield about(
            ops,
            f"Vela accepts {kinds(ops)}, but TensorFlow Lite Micro {problem}. Only the compiled file will run there.",
            f"Flash the compiled file. To run the model without the NPU too, {cure}.",
        )


@rule("warning")
def per_channel_dense_on_cpu(on_cpu: Sequence[Op]) -> Iterator[Observation]:
    """A FULLY_CONNECTED with a scale for each output channel stays on the CPU.

    Copies of TensorFlow Lite Micro from before late 2024, which many vendors ship, use the first scale for every
    channel and give wrong results without an error.

    Update the runtime, get the layer onto the NPU, or quantize its weights with one scale.
    """
    dense = [op for op in on_cpu if op.type == "FULLY_CONNECTED"]
    if ops := [op for op in dense if (quant := op.inputs[1].quant) and len(set(quant.scales)) > 1]:
        yield about(
            ops,
            "A FULLY_CONNECTED with per-channel weights stays on the CPU, where TensorFlow Lite Micro from before "
            "late 2024 computes it wrongly.",
            "Update the firmware's TensorFlow Lite Micro, or quantize that layer's weights with one scale.",
        )


def tflm_problem(op: Op) -> str | None:
    """What TFLM has against an operator, as the rest of a sentence. Unknown custom operators have their own rule."""
    if op.custom_code == "TFLite_Detection_PostProcess" and not all(tensor.is_float for tensor in op.inputs):
        return "takes only float32 inputs for it"
    if op.type == "CUSTOM":
        return None
    if op.type not in KERNELS:
        return "has no such kernel"
    if op.type not in KERNEL_TYPES or not op.inputs or not op.outputs:
        return None
    x = data_input(op)
    if x.dtype in JUDGED_TYPES and x.dtype not in KERNEL_TYPES[op.type]:
        return f"has no {x.dtype} kernel for it"
    return _quantization_problem(op) or _limit_problem(op)


def _quantization_problem(op: Op) -> str | None:
    if op.type in WEIGHTED and op.output.is_float and not op.inputs[1].is_float:
        return "cannot mix int8 weights with float activations"
    if op.type == "CONCATENATION" and not op.output.is_float and len({_parameters(t) for t in operands(op)}) > 1:
        return "needs one scale and zero point for all its inputs and its output"
    if op.type == "PADV2" and op.output.dtype == "int8" and _parameters(op.inputs[-1]) != _parameters(op.output):
        return "needs the padding value to have the output's scale and zero point"
    if op.is_a("AVERAGE_POOL_2D", "MAXIMUM", "MINIMUM", "PACK") and changes_scale(op):
        return "ignores the change of scale from its input to its output"
    if op.type == "TANH" and not has_scale(op.output, _TANH_OUTPUT):
        return "ignores an output scale other than 1/128"
    return None


def _limit_problem(op: Op) -> str | None:
    if op.type in ELEMENTWISE and not has_one_type(op):
        return "needs one type for its inputs and its output"
    if op.type == "CONCATENATION" and len(op.inputs) > _MOST_CONCATENATED:
        return f"joins at most {_MOST_CONCATENATED} tensors"
    if op.type == "STRIDED_SLICE" and len(op.inputs[0].shape) > 4:
        return "slices at most 4 dimensions"
    if op.is_a("ARG_MAX", "ARG_MIN") and op.output.dtype != "int32":
        return "writes only int32 indices"
    return None


def _parameters(tensor: Tensor) -> tuple[float, int] | None:
    return (tensor.quant.scale, tensor.quant.zero_point) if tensor.quant else None


def _by_problem(ops: Iterable[Op]) -> dict[str, list[Op]]:
    groups = defaultdict(list)
    for op in ops:
        if problem := tflm_problem(op):
            groups[problem].append(op)
    return groups
