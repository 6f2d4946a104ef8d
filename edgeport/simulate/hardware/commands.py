"""Decode a driver payload: the NPU that it is for, and each operation with the registers as they stand at its start."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from edgeport.simulate.hardware.faults import Corrupt, NotModelled

T = TypeVar("T")

_LONG = 0x4000
"""Marks the opcodes that a second word follows."""
TABLE_MEMORY = 2048
_SIZES = {"U55": (32, 64, 128, 256), "U65": (256, 512), "U85": (128, 256, 512, 1024, 2048)}
_CONFIG, _STREAM, _NOP = 1, 2, 5


def _numbered(first: int, names: str, prefix: str = "") -> dict[int, str]:
    return {first + index: prefix + name for index, name in enumerate(names.split()) if name != "-"}


_ADDRESSES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
_COMMON = {
    **_numbered(0x100, "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE", "IFM_"),
    **_numbered(0x109, "ZERO_POINT WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION", "IFM_"),
    **_numbered(0x111, "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1 BLK_DEPTH_M1", "OFM_"),
    **_numbered(0x118, "ZERO_POINT - WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION", "OFM_"),
    **_numbered(0x120, "WIDTH_M1 HEIGHT_M1 STRIDE", "KERNEL_"),
    **_numbered(0x124, "ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION"),
    **_numbered(0x12F, "BLOCKDEP DMA_SRC_REGION DMA_DST_REGION DMA_SIZE0 DMA_SIZE1"),
    **_numbered(0x180, "BROADCAST - - - - PRECISION", "IFM2_"),
    **_numbered(0x189, "ZERO_POINT WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION", "IFM2_"),
    **_numbered(_LONG, _ADDRESSES, "IFM_"),
    **_numbered(_LONG + 0x10, _ADDRESSES, "OFM_"),
    **_numbered(_LONG + 0x20, "WEIGHT0_BASE WEIGHT0_LENGTH SCALE0_BASE SCALE0_LENGTH OFM_SCALE"),
    **_numbered(_LONG + 0x30, "SRC DST LEN", "DMA_"),
    **_numbered(_LONG + 0x80, _ADDRESSES, "IFM2_"),
    **_numbered(_LONG + 0x90, "WEIGHT1_BASE WEIGHT1_LENGTH"),
}
_U55 = {
    **_COMMON,
    0x10D: "IFM_IB_END",
    0x123: "PARALLEL_MODE",
    0x12D: "AB_START",
    0x181: "SCALAR",
    0x18D: "IFM2_IB_START",
    **_numbered(_LONG + 0x25, "OPA_SCALE OPB_SCALE"),
    **_numbered(_LONG + 0x33, "DMA_SKIP0 DMA_SKIP1"),
    **_numbered(_LONG + 0x92, "SCALE1_BASE SCALE1_LENGTH"),
}
_U85 = {
    **_COMMON,
    0x108: "IFM_BROADCAST",
    **_numbered(0x12A, "RESIZE_X_SCALE_M1 RESIZE_Y_SCALE_M1 RESIZE_X_OFFSET RESIZE_Y_OFFSET WEIGHT_FORMAT"),
    0x134: "DMA_IDX_REGION",
    **_numbered(_LONG + 0x25, "IFM_SCALE IFM2_SCALE SCALAR"),
    **_numbered(_LONG + 0x33, "SRC_STRIDE0 SRC_STRIDE1 DST_STRIDE0 DST_STRIDE1 IDX IDX_MAX IDX_SKIP1", "DMA_"),
    **_numbered(_LONG + 0x92, "WEIGHT2_BASE WEIGHT2_LENGTH WEIGHT3_BASE WEIGHT3_LENGTH RESIZE_X_STEP RESIZE_Y_STEP"),
}
_OPERATIONS = {2: "CONV", 3: "DEPTHWISE", 5: "POOL", 6: "ELEMENTWISE", 7: "RESIZE", 0x10: "DMA"}
_STOP, _BRANCH = 0, _LONG + 0x100
_WITHOUT_EFFECT = {1, 0x11, 0x12, 0x13}
"""An interrupt, the two waits and the performance counters' mask."""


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
        """Whether lookup tables have memory of their own. On the two smallest NPUs, other operations overwrite it."""
        return self.macs > 64

    @property
    def internal_bytes(self) -> int:
        """The size of the memory that DMA can address. Lookup tables take its last `TABLE_MEMORY` bytes."""
        return TABLE_MEMORY if self.is_u85 else 1024 * {32: 16, 64: 16, 128: 24}.get(self.macs, 48)


@dataclass(frozen=True)
class Command:
    """One operation. A long register holds its second word, with the first word's parameter from bit 32 up."""

    npu: Npu
    kind: str
    mode: int
    registers: Mapping[str, int]

    def __getitem__(self, name: str) -> int:
        if name not in self.registers:
            raise Corrupt(f"a {self.kind} operation starts before {name} is set")
        return self.registers[name]

    def bits(self, name: str, low: int, count: int = 1) -> int:
        return self[name] >> low & (1 << count) - 1

    def integer(self, name: str, bits: int, signed: bool = True) -> int:
        value = self.bits(name, 0, bits)
        return value - (value >> bits - 1 << bits) if signed else value

    def choice(self, what: str, value: int, choices: Mapping[int, T]) -> T:
        """Decode a field's value, or raise NotModelled with `what` as the field's name."""
        if value not in choices:
            raise NotModelled(f"{what} {value} of the Ethos-{self.npu.family}")
        return choices[value]


def read_commands(payload: bytes) -> tuple[Npu, list[Command]]:
    npu, words = read_payload(payload)
    names = _U85 if npu.is_u85 else _U55
    registers: dict[str, int] = {}
    commands: list[Command] = []
    remaining = iter(words)
    for word in remaining:
        opcode, parameter = word & 0xFFFF, word >> 16
        if opcode == _STOP:
            return npu, commands
        if opcode in names:
            registers[names[opcode]] = parameter << 32 | next(remaining, 0) if opcode & _LONG else parameter
        elif opcode in _OPERATIONS:
            commands.append(Command(npu, _OPERATIONS[opcode], parameter, dict(registers)))
        elif opcode == _BRANCH and npu.is_u85:
            raise NotModelled("the BRANCH command, which Vela makes of IF and WHILE")
        elif opcode not in _WITHOUT_EFFECT:
            raise NotModelled(f"command {opcode:#06x} of the Ethos-{npu.family}")
    raise Corrupt("its command stream has no STOP command")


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
