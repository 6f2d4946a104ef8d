"""What the templates need to know about a model: its inputs and outputs, its memory layout, and its operators."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeport.emit.firmware.text import words
from edgeport.errors import ModelError
from edgeport.graph import Graph, Op, Shape, Tensor
from edgeport.graph.features import FeatureScaling
from edgeport.graph.layout import image_shape
from edgeport.manifest import Preprocessing, Resize
from edgeport.npu import all_ops, is_npu_op
from edgeport.samples import input_values

C_TYPES = {"int8": "int8_t", "uint8": "uint8_t", "int16": "int16_t", "int32": "int32_t", "float32": "float"}
"""The types whose values the C reads and writes. It passes others as bytes."""
_LONGEST_NAME = 60
_MOST_PIXELS = 1 << 22
"""The resize sums 4 * pixels * 255 in 32 bits."""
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


@dataclass(frozen=True)
class Port:
    name: str
    symbol: str
    shape: Shape
    dtype: str
    scale: float
    zero_point: int
    features: FeatureScaling | None = None

    @property
    def type(self) -> str:
        return self.dtype if self.dtype in C_TYPES else "other"

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype]

    @property
    def count(self) -> int:
        return int(np.prod(self.shape))

    @property
    def bytes(self) -> int:
        return self.count * np.dtype(self.dtype).itemsize


def describe_ports(tensors: Sequence[Tensor], scalings: Mapping[int, FeatureScaling] | None = None) -> list[Port]:
    symbols = [words(tensor.name[-_LONGEST_NAME:]).upper() for tensor in tensors]
    if max(Counter(symbols).values(), default=0) > 1:
        symbols = [f"{symbol}_{index}" for index, symbol in enumerate(symbols)]
    quants = [(1.0, 0) if t.is_float or t.quant is None else (t.quant.scale, t.quant.zero_point) for t in tensors]
    return [
        Port(
            tensor.name[-4 * _LONGEST_NAME :],
            symbol,
            tensor.shape or (1,),
            tensor.dtype,
            *quant,
            (scalings or {}).get(index),
        )
        for index, (tensor, symbol, quant) in enumerate(zip(tensors, symbols, quants, strict=True))
    ]


@dataclass(frozen=True)
class Picture:
    """What the generated preprocessing needs to know."""

    height: int
    width: int
    channels: int
    channels_first: bool
    resize: Resize
    pad_value: int
    bgr: bool
    table: bytes
    """A lookup table from each channel's pixel values to stored values; empty where that is pixel - `subtracted`."""
    subtracted: int
    """128 for an int8 input without a table, otherwise 0."""


def describe_picture(tensor: Tensor, preprocessing: Preprocessing | None) -> Picture | None:
    shape = image_shape(tensor.shape)
    if shape is None or preprocessing is None:
        return None
    height, width, channels = shape.height, shape.width, shape.channels
    if height * width > _MOST_PIXELS or max(height, width) >= 1 << 15:
        raise ModelError(
            f"An input of {height}x{width} is too large for the generated preprocessing.",
            "Give a smaller --input-size, or leave out --firmware.",
        )
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (1, 1, 256, channels))
    row = Tensor("", ramp.shape, tensor.dtype, quant=tensor.quant)
    table = row.stored(input_values(ramp, preprocessing, row))[0, 0].T
    subtracted = 128 if tensor.dtype == "int8" else 0
    is_offset_only = tensor.dtype in ("int8", "uint8") and bool((table == np.arange(256) - subtracted).all())
    return Picture(
        height,
        width,
        channels,
        channels_first=shape.channels_first,
        resize=preprocessing.resize,
        pad_value=preprocessing.pad_value,
        bgr=preprocessing.bgr and not preprocessing.built_in,
        table=b"" if is_offset_only else table.tobytes(),
        subtracted=subtracted if is_offset_only else 0,
    )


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
