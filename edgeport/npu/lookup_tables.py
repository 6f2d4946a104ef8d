"""Compute a chain's lookup table: its result for each of the 256 inputs, according to the reference kernels."""

from dataclasses import replace

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Op, Quant, Tensor
from edgeport.graph.chains import Chain, has_one_type
from edgeport.runtime import Runner

_DTYPES = {"int8", "uint8", "int16", "float32", "bool"}
_SCALE_RANGE = 1e-12, 1e12


def every_value(dtype: str) -> Array:
    """An 8-bit type's values, in the order of a table's entries."""
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


def reference_table(chain: Chain) -> Array | None:
    """A chain's lookup table. None if LiteRT lacks one of its kernels, or it is not defined for every input."""
    probe = chain.as_graph(256)
    if not _is_safe_to_run(probe):
        return None
    for tensor in probe.tensors():
        tensor.arena_offset, tensor.extra = None, {}
        if tensor.data is not None:
            # Not every kernel broadcasts.
            tensor.shape, tensor.data = (256,), np.repeat(tensor.data, 256)
        if tensor.quant:
            tensor.quant = Quant.of(tensor.quant.scale, tensor.quant.zero_point)
    probe.ops = [replace(op, intermediates=[], extra={}) for op in probe.ops]
    try:
        return Runner(probe, kernels="reference")(every_value(chain.input.dtype))[0]
    except CannotRun:
        return None


def _is_safe_to_run(probe: Graph) -> bool:
    """Whether LiteRT's kernels accept these types and scales. A failed assertion there would abort this process."""
    return all(map(_is_sound, probe.tensors())) and all(has_one_type(op) and _can_rescale(op) for op in probe.ops)


def _can_rescale(op: Op) -> bool:
    """Whether the kernel can requantize: it shifts its operands left, and aborts if the output multiplier reaches 1."""
    if not op.is_a("ADD", "SUB", "SQUARED_DIFFERENCE") or "int" not in op.output.dtype:
        return True
    *inputs, output = (tensor.quant.scale for tensor in (*op.inputs, op.output) if tensor.quant)
    wide = op.output.dtype == "int16"
    if op.type == "SQUARED_DIFFERENCE":
        return (2 * max(inputs)) ** 2 < 0.99 * output * 2 ** (0 if wide else 14)
    return 2 * max(inputs) < 0.99 * output * 2 ** (15 if wide else 20)


def _is_sound(tensor: Tensor) -> bool:
    if tensor.dtype not in _DTYPES or "int" not in tensor.dtype:
        return tensor.dtype in _DTYPES
    if tensor.quant is None or not _SCALE_RANGE[0] < tensor.quant.scale < _SCALE_RANGE[1]:
        return False
    limits = np.iinfo(tensor.dtype)
    return bool(limits.min <= tensor.quant.zero_point <= limits.max)
