"""What a chain computes for each of its 256 inputs, according to the reference kernels."""

from dataclasses import replace

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Quant, Tensor
from edgeport.graph.chains import Chain

_DTYPES = {"int8", "uint8", "int16", "float32", "bool"}
_SCALE_RANGE = 1e-12, 1e12
_WIDEST_RESCALE = {"int8": 2**18, "uint8": 2**18, "int16": 2**13}
"""How much finer than its inputs a sum's output may be. Past about twice this, LiteRT aborts the process."""


def every_value(dtype: str) -> Array:
    """An 8-bit type's values, in the order of a table's entries."""
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


def reference_table(chain: Chain) -> Array | None:
    """None if LiteRT has no kernel for one of the operators, or the chain is not defined for every input."""
    from edgeport.runtime import Runner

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
    """LiteRT runs in our process, and its kernels assert what a damaged file need not keep to."""
    if not all(map(_is_sound, probe.tensors())):
        return False
    for op in probe.ops:
        if op.type in ("ADD", "SUB") and op.output.quant and op.output.dtype in _WIDEST_RESCALE:
            coarsest = max(tensor.quant.scale if tensor.quant else np.inf for tensor in op.inputs)
            if coarsest > op.output.quant.scale * _WIDEST_RESCALE[op.output.dtype]:
                return False
    return True


def _is_sound(tensor: Tensor) -> bool:
    if tensor.dtype not in _DTYPES or "int" not in tensor.dtype:
        return tensor.dtype in _DTYPES
    if tensor.quant is None or not _SCALE_RANGE[0] < tensor.quant.scale < _SCALE_RANGE[1]:
        return False
    limits = np.iinfo(tensor.dtype)
    return bool(limits.min <= tensor.quant.zero_point <= limits.max)
