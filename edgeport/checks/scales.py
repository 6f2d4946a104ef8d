"""Rules about scales and zero points that are absent, impossible, or not the ones that a kernel assumes."""

import math
from collections.abc import Iterator

import numpy as np

from edgeport.checks.precision import WEIGHTED
from edgeport.checks.subject import Subject, about, operands
from edgeport.findings import Observation, rule
from edgeport.graph import Op, Tensor, data_input
from edgeport.graph.ops import POOLS, REDUCTIONS, RESIZES, UNARY
from edgeport.text import count, listed, short

COPYING = RESIZES | {
    "BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER", "GATHER_ND", "MIRROR_PAD",
    "RESHAPE", "REVERSE_V2", "SLICE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE",
    "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK",
}  # fmt: skip
"""Operators that take their results from one tensor's stored values, whatever the scales say."""

_ARITHMETIC = WEIGHTED | POOLS | UNARY - {"CAST"} | {"ADD", "DIV", "MEAN", "MUL", "PRELU", "SOFTMAX", "SUB", "SUM"}
_PASSING = COPYING | REDUCTIONS | {"CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "PAD", "PADV2"}
_QUANTIZED_TYPES = ("int8", "uint8", "int16")
_FIXED = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0)}
_FROM_SOURCE = "Convert the model from its float source: `edgeport convert SOURCE --int8 --calib SAMPLES`"


@rule("error")
def missing_scale(subject: Subject) -> Iterator[Observation]:
    """Integer tensors are missing their quantization parameters.

    Without a scale and a zero point, nothing says which real numbers a tensor's integers stand for. Vela leaves each
    operator that touches one on the CPU, where TensorFlow Lite Micro fails or divides by zero. The parameters were lost
    by a converter or by a script that edited the file, and cannot be recovered from it.

    Convert the model from its float source.
    """
    lacking: dict[Op, list[Tensor]] = {}
    for op in subject.ops:
        integers = [tensor for tensor in operands(op) if tensor.dtype in _QUANTIZED_TYPES]
        # Moving plain integers about needs no scale.
        needed = op.type in _ARITHMETIC or (op.type in _PASSING and any(tensor.quant for tensor in integers))
        if needed and (bare := [tensor for tensor in integers if tensor.quant is None]):
            lacking[op] = bare
    if lacking:
        names = [short(tensor.name) for tensors in lacking.values() for tensor in tensors]
        yield about(
            list(lacking),
            f"Quantization parameters are missing from {listed(names, most=3)}: without a scale, "
            f"{count(len(lacking), 'operator')} can run neither on the NPU nor on the CPU.",
            _FROM_SOURCE,
            (f"{op.kind} lacks parameters for: {', '.join(t.name for t in bare)}" for op, bare in lacking.items()),
        )


@rule("error")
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


@rule("error")
def wrong_fixed_scale(subject: Subject) -> Iterator[Observation]:
    """A SOFTMAX or LOGISTIC has an output scale other than the one that TFLite prescribes.

    In int8 both write probabilities with scale 1/256 and zero point -128. If the file declares anything else, a runtime
    either refuses it or writes those values all the same, and then whoever reads them by the declared scale gets
    probabilities that do not add up to 1.

    Convert the model from its float source.
    """
    wrong = [op for op in subject.ops if op.is_a("SOFTMAX", "LOGISTIC") and not has_scale(op.output, _FIXED)]
    if wrong and (quant := wrong[0].output.quant):
        zero_point = _FIXED[wrong[0].output.dtype][1]
        yield about(
            wrong,
            f"{wrong[0].kind} {short(wrong[0].label)} declares output scale {quant.scale:.4g} and zero point "
            f"{quant.zero_point}, but its kernel always writes with 1/256 and {zero_point}. The probabilities would be "
            "read wrongly, or the runtime would refuse the model.",
            _FROM_SOURCE,
        )


@rule("error")
def ignored_rescale(subject: Subject) -> Iterator[Observation]:
    """An operator that only moves values has different scales on its input and its output.

    RESIZE_NEAREST_NEIGHBOR, RESHAPE, TRANSPOSE, PAD, MAX_POOL_2D and their like copy stored values. The CPU kernels
    ignore the change of scale, and so does Vela for most of them, so every later layer sees wrong numbers.

    Give both tensors the same parameters and rescale with a QUANTIZE, or convert the model from its float source.
    """
    ops = [op for op in subject.ops if op.type in COPYING | {"MAX_POOL_2D", "PAD", "PADV2"} and changes_scale(op)]
    lines = [f"{op.kind} {short(op.label)} goes from {_scale(data_input(op))} to {_scale(op.output)}" for op in ops]
    if ops:
        yield about(
            ops,
            f"{lines[0]}, but only copies values. The change of quantization is ignored, so later results are wrong.",
            _FROM_SOURCE,
            lines,
        )


def has_scale(tensor: Tensor, fixed: dict[str, tuple[float, int]]) -> bool:
    """Whether a tensor has the parameters that `fixed` gives for its type, if it gives any."""
    if tensor.quant is None or tensor.dtype not in fixed:
        return True
    scale, zero_point = fixed[tensor.dtype]
    return math.isclose(tensor.quant.scale, scale, rel_tol=1e-3) and tensor.quant.zero_point == zero_point


def changes_scale(op: Op) -> bool:
    """Whether some stored value means another number, by over a step, in an output than in the input."""
    if not op.inputs or (x := data_input(op)).quant is None or x.dtype not in _QUANTIZED_TYPES:
        return False
    ends = np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max])
    real = (ends - x.quant.zero_point) * x.quant.scale
    return len(x.quant.scales) == 1 and any(
        np.abs((ends - y.quant.zero_point) * y.quant.scale - real).max() > 1.001 * y.quant.scale
        for y in op.outputs
        if y.quant and y.dtype == x.dtype
    )


def _scale(tensor: Tensor) -> str:
    return f"scale {tensor.quant.scale:.4g}, zero point {tensor.quant.zero_point}" if tensor.quant else "no scale"


def _parameter_problem(tensor: Tensor) -> str | None:
    quant = tensor.quant
    # Kernels work out a bias's scale for themselves.
    if quant is None or tensor.dtype not in (*_QUANTIZED_TYPES, "int4"):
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
