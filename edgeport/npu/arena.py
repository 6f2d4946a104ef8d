"""How large a tensor arena TensorFlow Lite Micro needs for a compiled model."""

import numpy as np

from edgeport.graph import Graph, Op, Tensor, schema
from edgeport.graph.ops import DETECTION_POSTPROCESS, WEIGHTED
from edgeport.graph.states import variable_keys
from edgeport.npu.payload import all_ops, is_npu_op

_ALIGNMENT = 16
# TFLM keeps its own records at the arena's end. Their sizes, in pointers:
_ALLOCATOR_WORDS = 128
_TENSOR_WORDS = 3  # TfLiteEvalTensor
_PORT_WORDS = 16  # An input's or output's TfLiteTensor, with its quantization
_NODE_WORDS = 8  # NodeAndRegistration
_NPU_STATE_WORDS = 6  # The kernel's data, and two scratch buffer handles

_KERNEL_STATE_BYTES = 192
"""A CPU kernel's parsed options, and the constants that it prepares."""
_CHANNEL_BYTES = 12
"""A multiplier and a shift for each output channel of a layer on the CPU, and CMSIS-NN's sum of its weights."""
_LEAST_OVERHEAD = 1536
"""A margin for small models, since the records differ from one release of TFLM to the next."""


def arena_bytes(compiled: Graph, pointer_bytes: int = 4) -> int:
    """Vela's memory plan, plus what the runtime adds to it. Pointers have 4 bytes on a Cortex-M."""
    tensors = [tensor for part in (compiled, *compiled.subgraphs) for tensor in part.tensors()]
    ops = all_ops(compiled)
    planned = max((t.arena_offset + _bytes(t) for t in tensors if t.arena_offset is not None), default=0)
    unplanned = sum(_bytes(t) for t in tensors if t.arena_offset is None and not t.is_constant)
    words = (
        _ALLOCATOR_WORDS
        + _TENSOR_WORDS * len(tensors)
        + _PORT_WORDS * (len(compiled.inputs) + len(compiled.outputs))
        + sum(_NODE_WORDS + _NPU_STATE_WORDS * is_npu_op(op) for op in ops)
    )
    overhead = pointer_bytes * words + sum(map(_state_bytes, ops)) + max(map(_scratch_bytes, ops), default=0)
    return _aligned(planned + unplanned + _variable_bytes(ops) + max(overhead, _LEAST_OVERHEAD))


def _variable_bytes(ops: list[Op]) -> int:
    """TFLM keeps each resource variable in a buffer of its own, outside the plan."""
    names = variable_keys(ops)
    sizes = {names.get(op.inputs[0]): _bytes(op.inputs[1]) for op in ops if op.type == "ASSIGN_VARIABLE"}
    return sum(sizes.values())


def _state_bytes(op: Op) -> int:
    if is_npu_op(op) or op.is_a("RESHAPE", "TRANSPOSE"):
        return 0
    channels = op.output.shape[-1] if op.type in WEIGHTED and op.output.shape else 0
    return _KERNEL_STATE_BYTES + _CHANNEL_BYTES * channels


def _scratch_bytes(op: Op) -> int:
    """What a kernel asks for while it runs."""
    if is_npu_op(op):
        # An address and a size for each of its tensors.
        return _aligned(8 * len(op.inputs + op.outputs)) + _aligned(4 * len(op.inputs + op.outputs))
    if op.is_a("TRANSPOSE_CONV", "MEAN", "SUM"):
        # An accumulator for each result.
        return op.output.size * (8 if op.output.dtype == "int16" else 4)
    if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D") and op.inputs[1].size and op.inputs[1].shape:
        # CMSIS-NN unrolls up to four patches of the input.
        return 4 * _aligned(op.inputs[1].size // op.inputs[1].shape[0])
    if op.type == "BATCH_MATMUL":
        # Transposed copies of its operands.
        return sum(map(_bytes, op.inputs))
    if op.custom_code == DETECTION_POSTPROCESS:
        # Decoded boxes, scores and index lists, all of 32 bits.
        return 16 * sum(tensor.size for tensor in op.inputs[:1]) + 4 * sum(tensor.size for tensor in op.inputs[1:2])
    return 0


def _bytes(tensor: Tensor) -> int:
    return _aligned(tensor.size * (np.dtype(tensor.dtype).itemsize if tensor.dtype in schema.NUMPY_DTYPES else 4))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
