"""What each C runner needs: a memory layout for Arm's driver alone, or an op resolver for TensorFlow Lite Micro."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeport.errors import ModelError
from edgeport.graph import Graph, Op, Tensor
from edgeport.npu import all_ops, is_npu_op

_NPU_ALIGNMENT, _CACHE_LINE = 16, 32
_IRREGULAR = {
    "ethos-u": "EthosU",
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
}


class Span(NamedTuple):
    offset: int
    size: int


@dataclass(frozen=True)
class DirectCall:
    payload: Span
    """In the compiled file, as is `constants`."""
    constants: Span
    scratch_bytes: int
    cache: Span
    """In the arena. Vela plans a dedicated cache on top of the scratch memory, trusting the driver to move it. Here it
    has room of its own, so that a driver with no fast memory cannot corrupt the results."""
    inputs: list[int]
    """Offsets in the arena, as are `outputs`."""
    outputs: list[int]

    @property
    def arena_bytes(self) -> int:
        return _round_to_cache_line(max(self.scratch_bytes, sum(self.cache)))


def direct_call(compiled: Graph, model: bytes) -> DirectCall | None:
    """None where the model needs an interpreter: for operators on the CPU, variables, or tensors outside the plan."""
    ops, ports = all_ops(compiled), [*compiled.inputs, *compiled.outputs]
    if len(ops) != 1 or not is_npu_op(ops[0]) or any(t.extra.get("isVariable") for t in compiled.tensors()):
        return None
    stream, weights, scratch, *_ = ops[0].inputs
    offsets = [tensor.arena_offset for tensor in ports if tensor.arena_offset is not None and not tensor.is_constant]
    payload, constants = _find(stream, model), _find(weights, model)
    if len(offsets) < len(ports) or payload is None or constants is None:
        return None
    ends = [start + port.size * np.dtype(port.dtype).itemsize for start, port in zip(offsets, ports, strict=True)]
    size = _round_to_cache_line(max(scratch.size, *ends))
    cache = Span(size, cache_bytes(compiled)) if cache_bytes(compiled) else Span(0, 0)
    return DirectCall(payload, constants, size, cache, offsets[: len(compiled.inputs)], offsets[len(compiled.inputs) :])


def cache_bytes(compiled: Graph) -> int:
    """The driver's fast memory: 0 unless the memory mode gives the NPU an SRAM of its own."""
    streams = [op for op in all_ops(compiled) if is_npu_op(op)]
    return max((op.inputs[3].size for op in streams if op.inputs[3] is not op.inputs[2]), default=0)


def _find(tensor: Tensor, model: bytes) -> Span | None:
    """Where the file has a tensor's bytes, aligned for the NPU. Any copy of them serves."""
    content = b"" if tensor.data is None else tensor.data.tobytes()
    offset = model.find(content)
    while offset > 0 and offset % _NPU_ALIGNMENT:
        offset = model.find(content, offset + 1)
    return None if offset < 0 else Span(offset, len(content))


def _round_to_cache_line(size: int) -> int:
    return -(-size // _CACHE_LINE) * _CACHE_LINE


def resolver_methods(compiled: Graph) -> list[str]:
    """The methods of `MicroMutableOpResolver` to call, each once."""
    return sorted({f"Add{_kernel_name(op)}" for op in all_ops(compiled)})


def variable_count(compiled: Graph) -> int:
    """The number of resource variables, for which the interpreter needs storage."""
    handles = [op.options for op in all_ops(compiled) if op.type == "VAR_HANDLE"]
    return len({(options.get("container"), options.get("shared_name")) for options in handles})


def _kernel_name(op: Op) -> str:
    if op.kind in _IRREGULAR:
        return _IRREGULAR[op.kind]
    if op.type != "CUSTOM":
        return "".join(word if word[0].isdigit() else word.capitalize() for word in op.type.split("_"))
    if signal := re.fullmatch("Signal([A-Za-z]+)", op.kind):
        return signal[1]
    raise ModelError(
        f"TensorFlow Lite Micro has no kernel for the custom operator {op.kind!r}, so no resolver can be written.",
        "Cut the model before it with --cut-at, or leave out --firmware and register your own kernel.",
    )
