"""Fetch an operation's weights, and its bias and scale for each channel."""

from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus
from edgeport.simulate.hardware.codec import Decoder, decode_fast
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import Corrupt
from edgeport.simulate.hardware.ordering import Order

_RECORD = 10


@dataclass(frozen=True)
class Weights:
    values: Array
    """[out, height, width, in]."""
    gain: int
    """The largest sum of one channel's magnitudes, which bounds its accumulator."""


class WeightCache:
    """Streams are read from memory for each operation, and decoded once for each distinct content."""

    def __init__(self) -> None:
        self.decoder = Decoder()
        self._known: dict[tuple[Order, tuple[bytes, ...]], Weights] = {}

    def fetch(self, command: Command, bus: Bus) -> Weights:
        order = Order.of(command)
        count = 1 if order.fast else command.npu.weight_streams if command.npu.is_u85 else _cores(command)
        key = order, tuple(_stream(command, bus, "WEIGHT", index) for index in range(count))
        if key not in self._known:
            decode = decode_fast if order.fast else self.decoder.decode
            values = order.undo([decode(stream) if stream else np.zeros(0, np.int16) for stream in key[1]])
            self._known[key] = Weights(values, int(np.abs(values).sum(axis=(1, 2, 3)).max()))
        return self._known[key]


def channel_scales(command: Command, bus: Bus) -> tuple[Array, Array, Array]:
    """Bias, multiplier and shift."""
    depth, cores = command["OFM_DEPTH_M1"] + 1, _cores(command)
    records = np.empty((depth, _RECORD), np.uint8)
    for core in range(min(cores, depth)):
        own, stream = records[core::cores], _stream(command, bus, "SCALE", core)
        if len(stream) < own.size:
            raise Corrupt("a scale stream has fewer entries than its operation has channels")
        own[...] = np.frombuffer(stream, np.uint8, own.size).reshape(own.shape)
    if command.npu.is_u85:
        bias_end, shift_at = command.choice("accumulator format", command.bits("ACC_FORMAT", 0, 2), {0: 4, 1: 6}), 8
    else:
        bias_end, shift_at = 5, 9
    bias, multiplier = (
        field.astype(np.int64) @ (1 << 8 * np.arange(field.shape[1], dtype=np.int64))
        for field in (records[:, :bias_end], records[:, bias_end:shift_at])
    )
    return bias - (bias >> 8 * bias_end - 1 << 8 * bias_end), multiplier, records[:, shift_at] & 63


def _cores(command: Command) -> int:
    """The two cores of a U65-512 take alternate output channels."""
    return 1 + (command.registers.get("PARALLEL_MODE", 0) & 1)


def _stream(command: Command, bus: Bus, kind: str, index: int) -> bytes:
    if not (length := command.bits(f"{kind}{index}_LENGTH", 0, 32)):
        return b""
    return bus.region(command, f"{kind}_REGION").content(command[f"{kind}{index}_BASE"], length)
