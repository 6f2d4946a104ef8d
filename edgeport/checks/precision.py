"""Rules about the types that a model computes in."""

from collections.abc import Iterator

import numpy as np

from edgeport.checks.subject import Subject, about, kinds, operands
from edgeport.errors import NonFiniteWeights
from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Op, Tensor
from edgeport.graph.ops import CONVOLUTIONS
from edgeport.npu import find_chains, is_npu_op
from edgeport.text import count, listed, short

WEIGHTED = CONVOLUTIONS | {"BATCH_MATMUL", "FULLY_CONNECTED", "LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
CONVERSIONS = frozenset({"QUANTIZE", "DEQUANTIZE", "CAST"})


@rule("error")
def not_quantized(subject: Subject) -> Iterator[Observation]:
    """The model computes in float, so nothing in it can run on the NPU.

    An Ethos-U needs integer activations as well as integer weights, and each activation needs a scale and a zero point:
    its quantization parameters. Three kinds of file lack them:

    - float32 models;
    - float16 models, whose weights are widened to float32 when they load;
    - weights-only ("dynamic range" or "hybrid") models. Ultralytics names these `*_int8.tflite`.

    Vela answers with a warning for each operator ("unsupported DataType Float32", or "missing quantization parameters"
    on its legacy core), puts all of them on the CPU, estimates 0 cycles and exits 0.

    `edgeport convert MODEL --int8 --calib SAMPLES` measures the activations on your samples and writes a full int8
    model. A hundred samples like those that the product will see are enough.
    """
    computing = [op for op in subject.ops if op.type in WEIGHTED or is_npu_op(op)]
    if not computing and find_chains(subject.graph):
        return  # What float operators there are lie between integer tensors.
    computing = computing or [op for op in subject.ops if op.type not in CONVERSIONS] or subject.ops
    if not any(map(is_float_op, computing)) or any(map(_is_integer_op, computing)):
        return
    stored = {tensor.dtype for op in subject.ops for tensor in op.inputs if _is_weight(tensor)}
    if stored & {"int4", "int8", "uint8"}:
        cause = "Only the weights are int8: the activations are float"
    elif "float16" in stored:
        cause = "This is a float16 model: the activations are float"
    else:
        cause = "This is a float32 model: weights and activations are float"
    ops = [op for op in subject.ops if not _is_integer_op(op)]
    yield about(
        ops,
        f"{cause}, so they are missing quantization parameters. The NPU computes only in integers, so "
        f"{'all ' * (len(ops) == len(subject.ops) > 1)}{count(len(ops), 'operator')} would fall back to the CPU.",
        f"Quantize it on your own samples: {subject.command('convert', '--int8', '--calib', 'SAMPLES')}",
        (
            f"{op.kind} lacks parameters for: {', '.join(t.name for t in operands(op) if t.is_float) or '-'}"
            for op in ops
        ),
    )


def non_finite_weights(subject: Subject) -> list[Finding]:
    """Infinity has its uses in padding and masks, so it counts only in a layer's weights."""
    ops = [
        op
        for op in subject.ops
        for tensor in op.inputs
        if tensor.data is not None and tensor.data.dtype.kind == "f"
        if np.any(~np.isfinite(tensor.data) if op.type in WEIGHTED else np.isnan(tensor.data))
    ]
    if not ops:
        return []
    seen = about(
        list(dict.fromkeys(ops)),
        f"The weights of {listed((short(op.label) for op in ops), most=2)} hold NaN or infinite values.",
        "Export a checkpoint from before the training diverged.",
    )
    return NonFiniteWeights(seen.message, seen.fix, ops=seen.ops, layers=seen.layers).findings


@rule("warning")
def float_io(subject: Subject) -> Iterator[Observation]:
    """The model is integer inside, but takes or gives float32.

    The QUANTIZE and DEQUANTIZE operators at its ends run on the CPU, over every input and output value, and the float
    tensors take four times the memory. Firmware that expects int8 tensors reads rubbish.

    `edgeport convert` removes the wrapping and keeps the model's own scales, so it needs no samples. `NAME.json` then
    has each tensor's scale and zero point.
    """
    ops = wrapping_ops(subject)
    if ops:
        ends = listed("input" if op.type == "QUANTIZE" else "output" for op in ops)
        yield about(
            ops,
            f"The model is quantized inside but has a float32 {ends}. The CPU must convert every value, and the float "
            "tensors take four times the memory.",
            f"Unwrap it, which needs no samples and changes no weight: {subject.command('convert')}",
        )


@rule("warning")
def uint8_io(subject: Subject) -> Iterator[Observation]:
    """The model takes or gives uint8, or is a TensorFlow 1 model that is uint8 throughout.

    The NPU runs uint8, but TensorFlow Lite Micro has dropped it from nearly every kernel, so a uint8 operator that is
    left on the CPU fails. Most firmware also assumes int8 tensors, and misreads uint8 ones by 128.

    `edgeport convert` writes the model as int8. An int8 value is the uint8 value minus 128.
    """
    graph = subject.graph
    ends = {"input": graph.inputs, "output": graph.outputs}
    ports = {t: end for end, tensors in ends.items() for t in tensors if t.dtype == "uint8" and t.quant}
    legacy = [op for op in graph.ops if op.type in WEIGHTED and op.outputs and op.output.dtype == "uint8"]
    if ports or legacy:
        cause = "This is a legacy uint8 model" if legacy else f"The model has a uint8 {listed(ports.values())}"
        yield about(
            legacy or [op for op in graph.ops if not ports.keys().isdisjoint(operands(op))],
            f"{cause}. The NPU takes uint8, but most TensorFlow Lite Micro kernels and most firmware need int8.",
            f"Make it int8, where each value is the uint8 one minus 128: {subject.command('convert')}",
        )


@rule("info")
def int8_in_int16(subject: Subject) -> Iterator[Observation]:
    """Some operators of an int16 model compute in int8.

    The NPU has no int16 form of operators such as SIN, FLOOR and the comparisons, and in int8 it runs them as a lookup
    table. A curve also stays in int8 if that measures as more accurate than the interpolated int16 table. `edgeport
    convert` gives each such operator its own calibrated range, so it is as accurate as in the int8 model.

    Nothing needs to change unless the report shows a large error at one of these layers.
    """
    graph = subject.graph
    results = (tensor for op in graph.ops if op.type in WEIGHTED for tensor in op.outputs)
    if all(tensor.dtype != "int16" for tensor in (*graph.inputs, *graph.outputs, *results)):
        return  # An int8 model may widen a softmax.
    narrowed: set[Tensor] = set()
    ops = []
    for op in graph.ops:
        if not op.inputs or not op.outputs or op.output.dtype == "int16":
            continue
        if op.type == "QUANTIZE" and op.inputs[0].dtype == "int16" and op.output.dtype == "int8":
            narrowed.add(op.output)
        elif not narrowed.isdisjoint(op.inputs):
            narrowed.update(op.outputs)
            ops += [] if op.type in CONVERSIONS else [op]
    if ops:
        yield about(
            ops,
            f"{count(len(ops), 'operator')} ({kinds(ops)}) {'stays' if len(ops) == 1 else 'stay'} at int8 precision "
            "in this int16 model.",
            "If the report shows a large error there, replace the layer, or cut it off with --cut-at.",
        )


def wrapping_ops(subject: Subject) -> list[Op]:
    """The operators that convert the model's float inputs and outputs."""
    inputs, outputs = set(subject.graph.inputs), set(subject.graph.outputs)
    return [
        op
        for op in subject.graph.ops
        if (op.type == "QUANTIZE" and op.inputs[0] in inputs and op.inputs[0].is_float)
        or (op.type == "DEQUANTIZE" and op.output in outputs)
    ]


def is_float_op(op: Op) -> bool:
    return any(tensor.is_float and not tensor.is_constant for tensor in operands(op))


def _is_integer_op(op: Op) -> bool:
    activations = (tensor for tensor in operands(op) if not tensor.is_constant)
    return not is_float_op(op) and any(tensor.dtype in ("int8", "uint8", "int16") for tensor in activations)


def _is_weight(tensor: Tensor) -> bool:
    return tensor.is_constant and (tensor.is_float or tensor.quant is not None)
