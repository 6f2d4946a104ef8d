"""Fetch and decompress an operation's weights, and its per-channel biases and scales."""

import contextlib
import subprocess
import sys
from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.ordering import Order

_RECORD = 10
# The decoder prints errors on standard output, so replies use a duplicate of it and the original goes to stderr.
_SERVER = """
import array, os, sys
from ethosu import mlw_codec
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
replies.write(b"!")
replies.flush()
while header := sys.stdin.buffer.read(8):
    weights = array.array("h", mlw_codec.decode(bytearray(sys.stdin.buffer.read(int.from_bytes(header, "little")))))
    replies.write((2 * len(weights)).to_bytes(8, "little") + weights.tobytes())
    replies.flush()
"""
_FAST_HEADER = 32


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
    """The bias, and the requantization multiplier and shift, of each output channel."""
    depth, cores = command["OFM_DEPTH_M1"] + 1, _cores(command)
    records = np.empty((depth, _RECORD), np.uint8)
    for core in range(min(cores, depth)):
        core_records, stream = records[core::cores], _stream(command, bus, "SCALE", core)
        if len(stream) < core_records.size:
            raise Corrupt("a scale stream has fewer entries than its operation has channels")
        core_records[...] = np.frombuffer(stream, np.uint8, core_records.size).reshape(core_records.shape)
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


class Decoder:
    """Vela's decoder of standard weight streams. It exits on a corrupt stream, so it runs in a child process."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def decode(self, stream: bytes) -> Array:
        child = self._child or self._start()
        assert child.stdin and child.stdout
        with contextlib.suppress(OSError):
            child.stdin.write(len(stream).to_bytes(8, "little") + stream)
            child.stdin.flush()
        if len(header := child.stdout.read(8)) < 8:
            raise Corrupt("a weight stream cannot be decoded")
        return np.frombuffer(child.stdout.read(int.from_bytes(header, "little")), np.int16)

    def close(self) -> None:
        if self._child:
            self._child.kill()
            with contextlib.suppress(OSError):
                self._child.communicate()
            self._child = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if not (self._child.stdout and self._child.stdout.read(1)):
            raise NotModelled("compressed weights without ethosu.mlw_codec, a part of Vela that does not load here")
        return self._child


def decode_fast(stream: bytes) -> Array:
    """The U85's fast format: a header, and then either bytes or indices of 2 or 4 bits into the header's palette."""
    header = int.from_bytes(stream[:_FAST_HEADER], "little")
    body = np.frombuffer(stream[_FAST_HEADER:], np.uint8)
    if header & 1:
        offset = np.uint8(header >> 104 & 0xFF).view(np.int8)
        return body.view(np.int8).astype(np.int16) - offset
    folded = np.array([header >> 112 + 9 * entry & 0x1FF for entry in range(16)], np.int16)
    palette = np.where(folded & 1, -(folded >> 1), folded >> 1)
    bits = 2 if header & 2 else 4
    return np.asarray(palette[body[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1].ravel())
