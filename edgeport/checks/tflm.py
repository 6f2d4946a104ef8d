"""Rules about what TensorFlow Lite Micro (TFLM), the runtime in firmware, cannot run, or runs badly."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from edgeport.checks.advice import with_best_fix
from edgeport.checks.scales import changes_scale, overriding_scale
from edgeport.checks.subject import HEAVY_LAYERS, CompiledSubject, Subject, VelaSubject, about, kinds, operands
from edgeport.findings import Observation, rule
from edgeport.graph import Op, Tensor, data_input
from edgeport.graph.ops import DETECTION_POSTPROCESS, ELEMENTWISE, TFLM_CUSTOM_OPERATORS, operator_of
from edgeport.npu import has_one_type, is_npu_op

_CHECKED_TYPES = ("float32", "float16", "int8", "int16", "int32", "uint8")
"""The types that `Operator.tflm` covers. A test compares those records with the `tflite-micro` package."""
_MOST_CONCATENATED = 10


@rule("error", phase="operators")
def flex_operator(subject: Subject) -> Iterator[Observation]:
    """The model has Flex operators: pieces of TensorFlow that the converter could not express in TFLite.

    They need the whole TensorFlow runtime, which no microcontroller has. The usual source is a recurrent layer exported
    with a dynamic batch, which becomes a loop over `FlexTensorList` operators.

    Convert the Keras or ONNX source with `edgeport convert`, which fixes the batch. Otherwise replace the layer, and
    export without `SELECT_TF_OPS`.
    """
    if ops := [op for op in subject.ops if op.custom_code.startswith("Flex")]:
        yield about(
            ops,
            f"The model has Flex operators ({kinds(ops)}). They need all of TensorFlow, so they run neither on the "
            "NPU nor in TensorFlow Lite Micro.",
            "Convert the Keras or ONNX source instead: `edgeport convert SOURCE --calib SAMPLES`",
        )


@rule("warning", phase="operators")
def control_flow(subject: Subject) -> Iterator[Observation]:
    """The model has a loop or a branch (WHILE or IF).

    The CPU runs these and calls the NPU for each pass of the body, and Vela's estimate knows nothing of how many passes
    there are. They usually come from a recurrent layer or from non-maximum suppression.

    Unroll the loop when you export (`unroll=True` in Keras), or cut post-processing off with `--cut-at`.
    """
    if ops := [op for op in subject.ops if op.is_a("IF", "WHILE")]:
        yield about(
            ops,
            f"The model has control flow ({kinds(ops)}). It runs on the CPU, and the estimate cannot tell how often "
            "its body runs.",
            "Export with a fixed batch and the loop unrolled, or cut the model before it with --cut-at.",
        )


@rule("error", phase="operators")
def custom_operator(subject: Subject) -> Iterator[Observation]:
    """The model has a custom operator that TensorFlow Lite Micro does not ship.

    Vela passes it through to the CPU, and the firmware then fails to load the model unless it registers a kernel of its
    own under that name.

    If the operator is post-processing, cut the model before it with `--cut-at` and do that step in the firmware.
    Otherwise build it from standard layers.
    """
    if ops := [op for op in subject.ops if is_unknown_custom(op) and not op.custom_code.startswith("Flex")]:
        observation = about(
            ops,
            f"Neither the NPU nor TensorFlow Lite Micro has a kernel for the custom operator {kinds(ops)}, so the "
            "firmware cannot load the model.",
            "Replace it with standard layers.",
        )
        yield with_best_fix(observation, subject, ops)


@rule("error", phase="tflm")
def tflm_cannot_run(subject: CompiledSubject) -> Iterator[Observation]:
    """An operator stays on the CPU, and TensorFlow Lite Micro cannot run it there.

    TensorFlow Lite Micro has fewer kernels than LiteRT, for fewer types, so a model that works on a PC can fail in
    `AllocateTensors` or `Invoke` on the board. edgeport goes by its reference kernels as of October 2026; a vendor's
    older copy may have fewer.

    `edgeport compile` turns elementwise operators into lookup tables on the NPU, and `edgeport convert` rewrites
    others. Otherwise replace the layer or, if it is post-processing, cut it off with `--cut-at`.
    """
    for problem, ops in _by_problem(_run_by_tflm(subject)).items():
        observation = about(
            ops,
            f"The firmware would fail at {kinds(ops)}, which stays on the CPU: TensorFlow Lite Micro {problem}.",
            "Replace the layer in the model.",
        )
        yield with_best_fix(observation, subject, ops)


@rule("warning", phase="vela")
def tflm_needs_npu(subject: VelaSubject) -> Iterator[Observation]:
    """Vela puts an operator on the NPU that TensorFlow Lite Micro would refuse, or get wrong, on the CPU.

    Examples are a CONCATENATION of tensors with different scales, and GELU. The compiled file works. The uncompiled one
    does not run in TensorFlow Lite Micro, so it cannot serve as a reference on the board, or on a part with no NPU.

    `edgeport convert` gives each concatenation one scale when it quantizes a float model. Some kernels take int8 and
    not int16, such as RESIZE_BILINEAR's.
    """
    if subject.target.linux:
        return
    on_npu = [layer.op for layer in subject.footprint.layers if layer.on_npu and not layer.fused]
    # A model that is uint8 throughout has a finding of its own.
    on_npu = [op for op in on_npu if not op.inputs or op.inputs[0].dtype != "uint8"]
    # `convert --activations int16` writes these itself, and there is no other form to advise.
    on_npu = [op for op in on_npu if not op.is_a("EXP", "LOG") or op.output.dtype != "int16"]
    for problem, ops in _by_problem(on_npu).items():
        yield about(
            ops,
            f"Vela accepts {kinds(ops)}, but TensorFlow Lite Micro {problem}. Only the compiled file will run there.",
            f"Flash the compiled file. To run the model without the NPU too, {_way_onto_cpu(subject, ops)}.",
        )


def _way_onto_cpu(subject: Subject, ops: list[Op]) -> str:
    if all(_has_only_int8_kernel(op) for op in ops):
        return "convert its float source with --activations int8"
    # Quantizing again corrects a scale, but cannot supply a kernel.
    quantized_by_edgeport = subject.built and not subject.is_tflite
    if all(map(_quantization_problem, ops)) and not quantized_by_edgeport:
        return "convert it from its float source"
    return "replace the layer"


def _has_only_int8_kernel(op: Op) -> bool:
    """Whether the operator is int16, and TFLM's kernel takes int8 but not that."""
    types = operator_of(op).tflm or ()
    return "int8" in types and "int16" not in types and data_input(op).dtype == "int16"


@rule("warning", phase="tflm")
def per_channel_dense_on_cpu(subject: CompiledSubject) -> Iterator[Observation]:
    """A FULLY_CONNECTED with a scale for each output channel stays on the CPU.

    Copies of TensorFlow Lite Micro from before late 2024, which many vendors ship, use the first scale for every
    channel and give wrong results without an error.

    Update the runtime, get the layer onto the NPU, or quantize its weights with one scale.
    """
    dense = [op for op in _run_by_tflm(subject) if op.type == "FULLY_CONNECTED"]
    if ops := [op for op in dense if (quant := op.inputs[1].quant) and len(set(quant.scales)) > 1]:
        yield about(
            ops,
            "A FULLY_CONNECTED with per-channel weights stays on the CPU, where TensorFlow Lite Micro from before "
            "late 2024 computes it wrongly.",
            "Update the firmware's TensorFlow Lite Micro, or quantize that layer's weights with one scale.",
        )


def tflm_problem(op: Op) -> str | None:
    """Why TFLM cannot run an operator, as the rest of a sentence. Unknown custom operators have their own rule."""
    if op.custom_code == DETECTION_POSTPROCESS and not all(tensor.is_float for tensor in op.inputs):
        return "takes only float32 inputs for it"
    if op.type == "CUSTOM":
        return None
    if (kernel_types := operator_of(op).tflm) is None:
        return "has no such kernel"
    if not kernel_types or not op.inputs or not op.outputs:
        return None
    if (dtype := data_input(op).dtype) in _CHECKED_TYPES and dtype not in kernel_types:
        return f"has no {dtype} kernel for it"
    return _quantization_problem(op) or _limit_problem(op)


def _run_by_tflm(subject: CompiledSubject) -> list[Op]:
    """The operators on the CPU, in every subgraph. None under Linux, where the runtime is full TFLite."""
    return [] if subject.target.linux else [layer.op for layer in subject.on_cpu]


def _quantization_problem(op: Op) -> str | None:
    if op.type in HEAVY_LAYERS and op.output.is_float and not op.inputs[1].is_float:
        return "cannot mix int8 weights with float activations"
    if op.type == "CONCATENATION" and not op.output.is_float and len({_parameters(t) for t in operands(op)}) > 1:
        return "needs one scale and zero point for all its inputs and its output"
    if op.type == "PADV2" and op.output.dtype == "int8" and _parameters(op.inputs[-1]) != _parameters(op.output):
        return "needs the padding value to have the output's scale and zero point"
    if op.is_a("AVERAGE_POOL_2D", "MAXIMUM", "MINIMUM", "PACK") and changes_scale(op):
        return "ignores the change of scale from its input to its output"
    if op.type == "TANH" and overriding_scale(op):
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


def is_unknown_custom(op: Op) -> bool:
    return op.type == "CUSTOM" and not is_npu_op(op) and op.custom_code not in TFLM_CUSTOM_OPERATORS
