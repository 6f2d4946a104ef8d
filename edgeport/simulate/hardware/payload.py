"""The driver payload: which NPU a command stream was compiled for, and the stream's words."""

from dataclasses import dataclass

import numpy as np

from edgeport.simulate.hardware.faults import Corrupt, NotModelled

TABLE_MEMORY = 2048
_SIZES = {"U55": (32, 64, 128, 256), "U65": (256, 512), "U85": (128, 256, 512, 1024, 2048)}
_CONFIG, _STREAM, _NOP = 1, 2, 5


@dataclass(frozen=True)
class Npu:
    family: str
    macs: int

    @property
    def is_u85(self) -> bool:
        return self.family == "U85"

    @property
    def weight_streams(self) -> int:
        """One for each core of a U65, and for each weight decoder of a U85."""
        return min(max(self.macs // 256, 1), 4)

    @property
    def reserves_table_memory(self) -> bool:
        """The two smallest NPUs do not: there, an operation without a table uses that memory for its own buffers."""
        return self.macs > 64

    @property
    def internal_bytes(self) -> int:
        """The size of the internal memory that DMA can address. Tables are in its last `TABLE_MEMORY` bytes."""
        return TABLE_MEMORY if self.is_u85 else 1024 * {32: 16, 64: 16, 128: 24}.get(self.macs, 48)


def read_payload(payload: bytes) -> tuple[Npu, list[int]]:
    words: list[int] = np.frombuffer(payload, "<u4", len(payload) // 4).tolist()
    try:
        if payload[:4] == b"COP1":
            config, start, length = _driver_actions(words)
        elif payload[:4] == b"COP2":
            config, start, length = words[10], 7 + words[6] // 4, (words[5] - words[6]) // 4 - 1
        else:
            raise Corrupt("its command stream does not start with COP1 or COP2")
    except IndexError:
        raise Corrupt("its command stream ends within the header") from None
    if start + length > len(words):
        raise Corrupt("its command stream is shorter than its header says")
    family, macs = dict(enumerate(_SIZES)).get(config >> 28, ""), 1 << (config & 15)
    if macs not in _SIZES.get(family, ()):
        raise NotModelled(f"the NPU with configuration word {config:#010x}")
    return Npu(family, macs), words[start : start + length]


def has_port_regions(payload: bytes) -> bool:
    """Whether inputs and outputs are in regions 3 and 4 and not in the arena, as `--separate-io-regions` has it."""
    return payload[:4] == b"COP2" and payload[48:49] == b"\x02"


def _driver_actions(words: list[int]) -> tuple[int, int, int]:
    config, position = None, 1
    while (action := words[position] & 0xFF) != _STREAM:
        if action == _CONFIG:
            config = words[position + 1]
        elif action != _NOP:
            raise NotModelled(f"driver action {action}")
        position += 3 if action == _CONFIG else 1
    if config is None:
        raise Corrupt("its command stream does not say which NPU it is for")
    return config, position + 1, (words[position] & 0xFF00) << 8 | words[position] >> 16
