"""Decode a register command stream into operations, each with the registers as they stand when it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.payload import Npu, read_payload

T = TypeVar("T")

_LONG = 0x4000
"""Marks the opcodes that a second word follows."""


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
        """What a field's value stands for. `what` names the field, should the value not be modelled."""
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
