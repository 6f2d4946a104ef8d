"""Rules about quantization parameters that are missing, invalid, or not the ones that a kernel assumes."""

import math
from collections.abc import Iterator

import numpy as np

from edgeport.checks.subject import HEAVY_LAYERS, QUANTIZED_TYPES, Subject, about, is_float_op, named, operands
from edgeport.findings import Observation, rule
from edgeport.graph import Op, Quant, Tensor, data_input
from edgeport.graph.ops import COPIES, POOLS, REDUCTIONS, RESIZES, UNARY, moving, op_types, operator_of
from edgeport.npu import find_chains, is_npu_op
from edgeport.text import count, listed, short

_KEEPS_SCALE = COPIES | RESIZES | op_types("MAX_POOL_2D")
"""Operators that cannot requantize: they pass one tensor's stored values on, whatever the scales say."""
_NEEDS_SCALES = (
    HEAVY_LAYERS | POOLS | UNARY - {"CAST"} | op_types("ADD", "DIV", "MEAN", "MUL", "PRELU", "SOFTMAX", "SUB", "SUM")
)
_NEEDS_ALL_SCALES_OR_NONE = _KEEPS_SCALE | REDUCTIONS | moving("join") | op_types("MAXIMUM", "MINIMUM")
"""These also work on plain integers."""
_FROM_SOURCE = "Convert the model from its float source: `edgeport convert SOURCE --int8 --calib SAMPLES`"


@rule("error", phase="parameters")
def not_quantized(subject: Subject) -> Iterator[Observation]:
    """The model computes in float, so nothing in it can run on the NPU.

    An Ethos-U needs integer activations as well as integer weights, and each activation needs a scale and a zero point:
    its quantization parameters. Three kinds of file lack them:

    - float32 models;
    - float16 models, whose weights are widened to float32 when they load;
    - weights-only ("dynamic range" or "hybrid") models. Ultralytics names these `*_int8.tflite`.

    Vela answers with a warning for each operator ("unsupported DataType Float32", or "missing quantization parameters"
    on its legacy core), puts all of them on the CPU, estimates 0 cycles and exits 0.

    `edgeport convert MODEL --int8 --calib SAMPLES` does post-training quantization: it calibrates the activations on
    your samples and writes a full int8 model. A hundred samples like the product's real input are enough.
    """
    computing = [op for op in subject.ops if op.type in HEAVY_LAYERS or is_npu_op(op)]
    if not computing and find_chains(subject.graph):
        return  # Any float operators lie between integer tensors, and can become lookup tables.
    computing = computing or [op for op in subject.ops if not op.is_a("QUANTIZE", "DEQUANTIZE", "CAST")] or subject.ops
    if not any(map(is_float_op, computing)) or any(map(_is_integer_op, computing)):
        return
    weight_types = {
        tensor.dtype
        for op in subject.ops
        for tensor in op.inputs
        if tensor.is_constant and (tensor.is_float or tensor.quant)
    }
    if weight_types & {"int4", "int8", "uint8"}:
        cause = "Only the weights are int8: the activations are float"
    elif "float16" in weight_types:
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


@rule("error", phase="parameters", hidden_by="not-quantized")
def missing_scale(subject: Subject) -> Iterator[Observation]:
    """Integer tensors are missing their quantization parameters.

    Without a scale and a zero point, nothing says which real numbers a tensor's integers stand for. Vela leaves each
    operator that touches one on the CPU, where TensorFlow Lite Micro fails or divides by zero. The parameters were lost
    by a converter or by a script that edited the file, and cannot be recovered from it.

    Convert the model from its float source.
    """
    lacking: dict[Op, list[Tensor]] = {}
    for op in subject.ops:
        integers = [tensor for tensor in operands(op) if tensor.dtype in QUANTIZED_TYPES]
        needed = op.type in _NEEDS_SCALES or (op.type in _NEEDS_ALL_SCALES_OR_NONE and any(t.quant for t in integers))
        if needed and (unscaled := [tensor for tensor in integers if tensor.quant is None]):
            lacking[op] = unscaled
    if lacking:
        names = [short(tensor.name) for tensors in lacking.values() for tensor in tensors]
        yield about(
            list(lacking),
            f"Quantization parameters are missing from {listed(names, most=3)}: without a scale, "
            f"{count(len(lacking), 'operator')} can run neither on the NPU nor on the CPU.",
            _FROM_SOURCE,
            (f"{op.kind} lacks parameters for: {', '.join(t.name for t in bare)}" for op, bare in lacking.items()),
        )


@rule("error", phase="parameters", hidden_by="not-quantized")
def invalid_scale(subject: Subject) -> Iterator[Observation]:
    """A scale is zero, negative, NaN or infinite, or the parameters do not fit their tensor.

    This is what calibration leaves behind when a layer gave only zeros or NaN: after a diverged training run, or on
    blank or wrongly scaled samples. Vela stops at such a scale, and the runtimes divide by it.

    Check the float model and the samples, then convert the model from its float source.
    """
    tensors = dict.fromkeys(tensor for op in subject.ops for tensor in operands(op))
    problems = {tensor: problem for tensor in tensors if (problem := _parameter_problem(tensor))}
    lines = [f"{short(tensor.name)} has {problem}" for tensor, problem in problems.items()]
    if problems:
        others = f", and {count(len(lines) - 1, 'more tensor')} cannot be used either" * (len(lines) > 1)
        yield about(
            [op for op in subject.ops if not problems.keys().isdisjoint(operands(op))],
            f"Tensor {lines[0]}{others}. No runtime can compute with such quantization parameters.",
            _FROM_SOURCE,
            lines,
        )


@rule("error", phase="scales")
def wrong_fixed_scale(subject: Subject) -> Iterator[Observation]:
    """A SOFTMAX, LOGISTIC, LOG_SOFTMAX or L2_NORMALIZATION has an output scale other than the one TFLite prescribes.

    In int8 the first two write with scale 1/256 and zero point -128, LOG_SOFTMAX with 1/16 and 127, and
    L2_NORMALIZATION with 1/128 and 0. If the file declares anything else, a runtime either refuses it or writes those
    values all the same, and whoever dequantizes them with the declared scale gets wrong numbers.

    Convert the model from its float source.
    """
    # LiteRT and Vela honour any scale on a TANH. Only TensorFlow Lite Micro does not, which `tflm_problem` reports.
    wrong = [op for op in subject.ops if op.type != "TANH" and overriding_scale(op)]
    if wrong and (declared := wrong[0].output.quant) and (fixed := overriding_scale(wrong[0])):
        values = "probabilities" if wrong[0].is_a("SOFTMAX", "LOGISTIC") else "values"
        yield about(
            wrong,
            f"{named(wrong[0])} declares output scale {declared.scale:.4g} and zero point "
            f"{declared.zero_point}, but its kernel always writes with 1/{1 / fixed.scale:.0f} and {fixed.zero_point}. "
            f"The {values} would be read wrongly, or the runtime would refuse the model.",
            _FROM_SOURCE,
        )


@rule("error", phase="scales")
def ignored_rescale(subject: Subject) -> Iterator[Observation]:
    """An operator that only moves values has different scales on its input and its output.

    RESIZE_NEAREST_NEIGHBOR, RESHAPE, TRANSPOSE, PAD, MAX_POOL_2D and their like copy stored values. The CPU kernels
    ignore the change of scale, and so does Vela for most of them, so every later layer sees wrong numbers.

    Give both tensors the same parameters and requantize with a QUANTIZE, or convert the model from its float source.
    """
    ops = [op for op in subject.ops if op.type in _KEEPS_SCALE and changes_scale(op)]
    lines = [f"{named(op)} goes from {_scale(data_input(op))} to {_scale(op.output)}" for op in ops]
    if ops:
        yield about(
            ops,
            f"{lines[0]}, but only copies values. The change of quantization is ignored, so later results are wrong.",
            _FROM_SOURCE,
            lines,
        )


def overriding_scale(op: Op) -> Quant | None:
    """The fixed parameters that an operator's 8-bit kernel writes with, if its output declares others."""
    fixed = operator_of(op).fixed_scales.get("int8")
    if not (fixed and op.outputs and (declared := op.output.quant) and op.output.dtype in ("int8", "uint8")):
        return None
    zero_point = fixed.zero_point + (128 if op.output.dtype == "uint8" else 0)
    same = math.isclose(declared.scale, fixed.scale, rel_tol=1e-3) and declared.zero_point == zero_point
    return None if same else Quant.of(fixed.scale, zero_point)


def changes_scale(op: Op) -> bool:
    """Whether an output's parameters differ from the input's enough to shift some value by over one step."""
    if not op.inputs or (x := data_input(op)).quant is None or x.dtype not in QUANTIZED_TYPES:
        return False
    extremes = np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max])
    real = (extremes - x.quant.zero_point) * x.quant.scale
    return len(x.quant.scales) == 1 and any(
        np.abs((extremes - y.quant.zero_point) * y.quant.scale - real).max() > 1.001 * y.quant.scale
        for y in op.outputs
        if y.quant and y.dtype == x.dtype
    )


def _is_integer_op(op: Op) -> bool:
    return not is_float_op(op) and any(t.dtype in QUANTIZED_TYPES and not t.is_constant for t in operands(op))


def _scale(tensor: Tensor) -> str:
    return f"scale {tensor.quant.scale:.4g}, zero point {tensor.quant.zero_point}" if tensor.quant else "no scale"


def _parameter_problem(tensor: Tensor) -> str | None:
    quant = tensor.quant
    # Kernels work out a bias's scale for themselves.
    if quant is None or tensor.dtype not in (*QUANTIZED_TYPES, "int4"):
        return None
    if (bad := next((scale for scale in quant.scales if not 0 < scale < math.inf), None)) is not None:
        return f"a scale of {bad:g}"
    if len(quant.scales) != len(quant.zero_points):
        return f"{count(len(quant.scales), 'scale')} and {count(len(quant.zero_points), 'zero point')}"
    if len(quant.scales) > 1 and tensor.shape[quant.axis : quant.axis + 1] != (len(quant.scales),):
        return f"{len(quant.scales)} scales along axis {quant.axis} of shape {list(tensor.shape)}"
    limits = np.iinfo("int8" if tensor.dtype == "int4" else tensor.dtype)
    if not limits.min <= min(quant.zero_points) <= max(quant.zero_points) <= limits.max:
        return f"a zero point outside the range of {tensor.dtype}"
    return None
