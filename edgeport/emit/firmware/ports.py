"""A model's inputs and outputs, as generated code describes them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeport.emit.firmware.text import words
from edgeport.errors import ModelError
from edgeport.graph import Shape, Tensor
from edgeport.graph.layout import image_shape
from edgeport.manifest import Preprocessing
from edgeport.samples import input_values

C_TYPES = {"int8": "int8_t", "uint8": "uint8_t", "int16": "int16_t", "int32": "int32_t", "float32": "float"}
"""The types whose values the C reads and writes. It passes others as bytes."""
_LONGEST_NAME = 60
_MOST_PIXELS = 1 << 22
"""The resize sums 4 * pixels * 255 in 32 bits."""


@dataclass(frozen=True)
class Port:
    name: str
    symbol: str
    shape: Shape
    dtype: str
    scale: float
    zero_point: int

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


def describe_ports(tensors: Sequence[Tensor]) -> list[Port]:
    symbols = [words(tensor.name[-_LONGEST_NAME:]).upper() for tensor in tensors]
    if max(Counter(symbols).values(), default=0) > 1:
        symbols = [f"{symbol}_{index}" for index, symbol in enumerate(symbols)]
    return [
        Port(tensor.name[-4 * _LONGEST_NAME :], symbol, tensor.shape or (1,), tensor.dtype, *_quantization(tensor))
        for tensor, symbol in zip(tensors, symbols, strict=True)
    ]


def _quantization(tensor: Tensor) -> tuple[float, int]:
    return (1.0, 0) if tensor.is_float or tensor.quant is None else (tensor.quant.scale, tensor.quant.zero_point)


@dataclass(frozen=True)
class Picture:
    """What the generated preprocessing needs to know."""

    height: int
    width: int
    channels: int
    channels_first: bool
    letterbox: bool
    pad_value: int
    bgr: bool
    table: bytes
    """A lookup table from each channel's pixel values to stored values; empty where that is int8 pixel - 128."""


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
    is_offset_only = tensor.dtype == "int8" and bool((table == np.arange(-128, 128)).all())
    return Picture(
        height,
        width,
        channels,
        channels_first=shape.channels_first,
        letterbox=preprocessing.resize == "letterbox",
        pad_value=preprocessing.pad_value,
        bgr=preprocessing.bgr and not preprocessing.built_in,
        table=b"" if is_offset_only else table.tobytes(),
    )
