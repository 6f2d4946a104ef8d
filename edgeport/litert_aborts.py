"""Raises an error that names the layer, before LiteRT's integer kernels can abort the process in a known case."""

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Op

_EIGHT_BITS = ("int8", "uint8")
# The reference SOFTMAX shifts by 23 bits plus those of the sum of its exponentials, and asserts a shift under 32.
_SOFTMAX_SUM = 512
_SOFTMAX_LEAST_SCALE = 2.0**-26
# ADD shifts its inputs left by this many bits, and asserts that the output's multiplier is then under 1.
_ADD_SHIFT = {"int8": 20, "uint8": 20, "int16": 15}
_FIX = "Quantize the float model again, on samples like the real input, or end the model before that layer."


def check_scales(graph: Graph, reference_kernels: bool) -> None:
    for op in graph.ops:
        if problem := _scale_problem(op, reference_kernels):
            raise CannotRun(f"LiteRT would abort at {op.kind} {op.label}: {problem}.", _FIX, layers=[op.label])


def wide_softmaxes(graph: Graph) -> list[Op]:
    """The 8-bit SOFTMAX operators with enough classes for `check_logits` to fail."""
    softmaxes = [op for op in graph.ops if op.type == "SOFTMAX" and op.inputs[0].dtype in _EIGHT_BITS]
    return [op for op in softmaxes if op.inputs[0].shape[-1:] >= (_SOFTMAX_SUM,) and op.output.dtype in _EIGHT_BITS]


def check_logits(softmax: Op, stored: Array) -> None:
    logits = softmax.inputs[0].real(stored) * softmax.options.get("beta", 1.0)
    if np.exp(logits - logits.max(-1, keepdims=True)).sum(-1).max() >= _SOFTMAX_SUM:
        raise CannotRun(
            f"LiteRT's reference kernel would abort at SOFTMAX {softmax.label}: its {stored.shape[-1]:,} scores are "
            f"so alike that none has a probability over 1/{_SOFTMAX_SUM}, which 8 bits round to 0.",
            "End the model before that layer and use the logits, or check that the input is what the model expects.",
            layers=[softmax.label],
        )


def _scale_problem(op: Op, reference_kernels: bool) -> str | None:
    scales = [tensor.quant.scale for tensor in op.inputs if tensor.quant and tensor.dtype in _ADD_SHIFT]
    if not scales:
        return None
    dtype = op.inputs[0].dtype
    if op.type == "SOFTMAX" and dtype in _EIGHT_BITS and reference_kernels:
        too_fine = scales[0] * op.options.get("beta", 1.0) <= _SOFTMAX_LEAST_SCALE
        return f"its input's scale, {scales[0]:.3g}, is too fine for its fixed-point arithmetic" if too_fine else None
    if op.type == "ADD" and dtype in _ADD_SHIFT and (result := op.output.quant):
        too_fine = 2 * max(scales) >= result.scale * 2 ** _ADD_SHIFT[dtype]
        return f"its output's scale, {result.scale:.3g}, is too fine beside {max(scales):.3g}" if too_fine else None
    return None
