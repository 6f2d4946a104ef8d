"""How large a tensor arena TensorFlow Lite Micro needs for a compiled model."""

import numpy as np

from edgeport.graph import Graph, Op, Tensor, schema
from edgeport.npu.payload import all_ops, is_npu_op

_ALIGNMENT = 16
# TFLM keeps its own records at the arena's end. These cover what it takes on a 64-bit host, where pointers are
# twice a Cortex-M's: the allocator and planner, a record for each tensor, and each operator's node and state.
_FIXED_BYTES = 2048
_TENSOR_BYTES = 64
_OPERATOR_BYTES = 256
_CHANNEL_BYTES = 12
"""A multiplier and a shift for each output channel of a layer on the CPU, and CMSIS-NN's sum of its weights."""
_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
_ACCUMULATING = {"TRANSPOSE_CONV", "MEAN", "SUM"}


def arena_bytes(compiled: Graph) -> int:
    """Vela's memory plan, plus what the runtime adds to it."""
    tensors = [tensor for part in (compiled, *compiled.subgraphs) for tensor in part.tensors()]
    ops = all_ops(compiled)
    on_cpu = [op for op in ops if not is_npu_op(op)]
    planned = max((t.arena_offset + _bytes(t) for t in tensors if t.arena_offset is not None), default=0)
    unplanned = sum(_bytes(t) for t in tensors if t.arena_offset is None and not t.is_constant)
    records = _FIXED_BYTES + _TENSOR_BYTES * len(tensors) + _OPERATOR_BYTES * len(ops)
    channels = sum(op.output.shape[-1] for op in on_cpu if op.type in _WEIGHTED and op.output.shape)
    scratch = max(map(_scratch_bytes, on_cpu), default=0)
    return _aligned(planned + unplanned + records + _CHANNEL_BYTES * channels + scratch)


def _scratch_bytes(op: Op) -> int:
    """What a CPU kernel asks for while it runs."""
    if op.type in _ACCUMULATING:
        return op.output.size * (8 if op.output.dtype == "int16" else 4)
    if op.type in ("CONV_2D", "DEPTHWISE_CONV_2D") and len(op.inputs) > 1 and op.inputs[1].size:
        # CMSIS-NN unrolls up to four input patches.
        return 4 * _aligned(op.inputs[1].size // op.inputs[1].shape[0])
    return 0


def _bytes(tensor: Tensor) -> int:
    return _aligned(tensor.size * (np.dtype(tensor.dtype).itemsize if tensor.dtype in schema.NUMPY_DTYPES else 4))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
