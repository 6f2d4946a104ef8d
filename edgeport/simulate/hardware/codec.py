"""Decompress weight streams."""

import contextlib
import subprocess
import sys

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.faults import Corrupt, NotModelled

# The decoder complains on standard output, so the replies take a copy of it that the decoder does not know.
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


class Decoder:
    """Vela's decoder of standard streams. It ends its process on a corrupt one, so it gets a process of its own."""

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
