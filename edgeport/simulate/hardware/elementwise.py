"""Elementwise operations, up to and including requantization to the output's scale."""

from collections.abc import Callable

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, element_type, output_shape, zero_point
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import NotModelled
from edgeport.simulate.hardware.scaling import (
    U55_ROUNDING,
    U85_ROUNDING,
    output_rounding,
    rescale,
    scale_by_register,
)

_U55_MODES = dict(enumerate(("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")))
_U85_MODES = _U55_MODES | {
    **{10: "LSR", 11: "DIV", 16: "EQ", 17: "NE", 18: "GE", 19: "GT"},
    **{33: "AND", 34: "OR", 35: "XOR", 36: "NOT", 42: "AND_NOT"},
}


def _divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise NotModelled("division by zero")
    return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))


_UNARY: dict[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "NOT": np.invert,
    "CLZ": lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "MUL": np.multiply,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "DIV": _divide,
    "SHL": lambda a, b: (a << (b & 31)).astype(np.int32).astype(np.int64),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda a, b: a & ~b,
    # True has every bit set.
    "EQ": lambda a, b: -(a == b).astype(np.int64),
    "NE": lambda a, b: -(a != b).astype(np.int64),
    "GE": lambda a, b: -(a >= b).astype(np.int64),
    "GT": lambda a, b: -(a > b).astype(np.int64),
}


def elementwise(command: Command, bus: Bus) -> Array:
    mode = command.choice("elementwise mode", command.mode, _U85_MODES if command.npu.is_u85 else _U55_MODES)
    a = _operand(command, bus, "IFM")
    if mode == "LRELU":
        return _leaky_relu(command, a)
    if mode in _UNARY:
        return _scale_output(command, mode, _UNARY[mode](_scale_input(command, a, "IFM")))
    b = _operand(command, bus, "IFM2")
    if not command.npu.is_u85 and command.bits("IFM2_BROADCAST", 6):
        a, b = b, a
    if mode in ("SHR", "LSR"):
        a = a & (1 << 8 * element_type(command, "IFM").itemsize) - 1 if mode == "LSR" else a
        a, b = np.broadcast_arrays(a, b)
        return rescale(a, 1, b & 63, output_rounding(command))
    if mode in ("ADD", "SUB") and not command.npu.is_u85:
        a, b = _scale_summands(command, a, b)
    elif mode not in ("MUL", "DIV"):
        a, b = _scale_input(command, a, "IFM"), _scale_input(command, b, "IFM2")
    return _scale_output(command, mode, _BINARY[mode](a, b))


def _operand(command: Command, bus: Bus, port: str) -> Array:
    """An operand minus its zero point, with size 1 along each axis that is broadcast."""
    broadcast = command[f"{port}_BROADCAST"] if command.npu.is_u85 or port == "IFM2" else 0
    if broadcast & (8 if command.npu.is_u85 else 128):
        dtype = element_type(command, port)
        bits = min(8 * dtype.itemsize, 32 if command.npu.is_u85 else 16)
        values = np.full((1, 1, 1, 1), command.integer("SCALAR", bits, dtype.kind == "i"))
    else:
        shape = tuple(1 if broadcast >> axis & 1 else size for axis, size in enumerate(output_shape(command)))
        values = bus.load(command, port, shape)
    return values.astype(np.int64) - zero_point(command, port)


def _scale_input(command: Command, values: Array, port: str) -> Array:
    if not command.npu.is_u85:
        return values
    return scale_by_register(values, command, f"{port}_SCALE", U85_ROUNDING[command.bits(f"{port}_SCALE", 45)])


def _scale_summands(command: Command, a: Array, b: Array) -> tuple[Array, Array]:
    """A U55 multiplies both by 16 bits, or scales one by 32 bits and shifts the other as TFLite does."""
    if (size := element_type(command, "IFM").itemsize) > 2:
        return a, b
    scaled = command.choice("operand scaling", command.bits("IFM_PRECISION", 8, 2), {0: "both", 1: "a", 2: "b"})
    if scaled == "both":
        return a * command.bits("OPA_SCALE", 0, 16), b * command.bits("OPB_SCALE", 0, 16)
    headroom = 20 if size == 1 else 15
    rounding = command.choice("rounding mode", command.bits("IFM_PRECISION", 14, 2), U55_ROUNDING)
    if scaled == "a":
        return scale_by_register(a, command, "OPA_SCALE", rounding, headroom), b << headroom - 1
    return a << headroom - 1, scale_by_register(b, command, "OPA_SCALE", rounding, headroom)


def _scale_output(command: Command, mode: str, values: Array) -> Array:
    if mode not in ("MUL", "ADD", "SUB", "ABS") and not command.npu.is_u85:
        return values
    if element_type(command, "IFM").itemsize > 2 and (mode == "MUL" or not command.npu.is_u85):
        return rescale(values, 1, command.bits("OFM_SCALE", 32, 6), output_rounding(command))
    return scale_by_register(values, command, "OFM_SCALE", output_rounding(command))


def _leaky_relu(command: Command, values: Array) -> Array:
    if not command.npu.is_u85:
        return np.where(values < 0, scale_by_register(values, command, "OFM_SCALE", output_rounding(command)), values)
    sloped = np.where(values < 0, _scale_input(command, values, "IFM2"), _scale_input(command, values, "IFM"))
    return _scale_output(command, "LRELU", sloped)
