"""The last stage of every operation: zero point, clipping, and a lookup table or a built-in function."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, element_type, zero_point
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import NotModelled

_U85_TABLES = {1: ("u1", "u1"), 4: ("i1", "i1"), 5: ("i1", "i2"), 7: ("i1", "i4"), 8: ("i2", "i2"), 9: ("i2", "i4")}
"""The types of a lookup table's index and of its result."""
FIRST_TABLE = 16
"""The ACTIVATION value of a U55's first lookup table."""
_SLOT_BYTES, _SLOTS = 256, 8


def activate(command: Command, bus: Bus, scaled: Array, moved: bool) -> Array:
    """Apply the activation stage to requantized values, and return them in the output's type."""
    dtype, function = element_type(command, "OFM"), command.bits("ACTIVATION", 0, 5)
    if function == 0:
        return bus.probe.computed(_clip(command, scaled, dtype), moved)
    if command.npu.is_u85:
        curve, slot = {10: "TANH", 11: "SIGMOID"}.get(function), command.bits("ACTIVATION", 5, 3)
    else:
        curve, slot = {3: "TANH", 4: "SIGMOID"}.get(function), function - FIRST_TABLE
    if curve:
        if dtype != np.int16:
            raise NotModelled(f"the {curve} activation with an output of type {dtype}")
        table = np.frombuffer(bus.table(slot, 2048, 2048), "<i2") if command.npu.is_u85 else _sigmoid_table()
        return bus.probe.looked_up(_clip(command, _curve(scaled, table, curve), dtype), None)
    index_type, result_type = _table_types(command, function, dtype)
    indices = bus.probe.computed(_clip(command, scaled, index_type), moved).astype(np.intp) - np.iinfo(index_type).min
    size = 256 * result_type.itemsize if index_type.itemsize == 1 else 2048
    content = bus.table(slot, size, size if command.npu.is_u85 else 256)
    if index_type.itemsize == 1:
        table = np.frombuffer(content, result_type)
        return bus.probe.looked_up(table[indices].astype(dtype, copy=False), table if size == 256 else None)
    precise = _interpolate(np.frombuffer(content, "<i2"), indices, 7)
    return bus.probe.looked_up(_saturate(precise + 64 >> 7 if result_type == np.int16 else precise, dtype), None)


def _table_types(command: Command, function: int, dtype: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
    if command.npu.is_u85:
        index, result = command.choice("activation function", function, _U85_TABLES)
        return np.dtype(index), np.dtype(result)
    command.choice("activation function", function, dict.fromkeys(range(FIRST_TABLE, FIRST_TABLE + 8)))
    index_type = _forced_type(command) or dtype
    if index_type.itemsize > 2:
        raise NotModelled("a table with a 32-bit index")
    return index_type, dtype


def _forced_type(command: Command) -> np.dtype[Any] | None:
    """A U55 can clip to a narrower type than it stores."""
    name = command.choice("clip range", command.bits("ACTIVATION", 12, 3), {0: None, 2: "u1", 3: "i1", 5: "i2"})
    return np.dtype(name) if name else None


def _clip(command: Command, values: Array, dtype: np.dtype[Any]) -> Array:
    """A 32-bit output has no zero point and no limits of its own, unless it is clipped to a narrower type."""
    narrow = not command.bits("ACTIVATION", 12) if command.npu.is_u85 else _forced_type(command) is not None
    if dtype.itemsize > 2 and not narrow:
        return _saturate(values, dtype)
    values = values + zero_point(command, "OFM")
    if command.npu.is_u85 and not narrow:
        # Unclipped values wrap, which is how Vela casts.
        return values.astype(dtype)
    low, high = (command.integer(f"ACTIVATION_{end}", 16, dtype.kind == "i") for end in ("MIN", "MAX"))
    limits = np.iinfo(dtype)
    return np.clip(values, max(low, limits.min), min(high if high >= low else high & 0xFFFF, limits.max)).astype(dtype)


def _saturate(values: Array, dtype: np.dtype[Any]) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(values, limits.min, min(limits.max, 2**62)), dtype)


def _interpolate(table: Array, indices: Array, fraction_bits: int) -> Array:
    """`table` alternates values and slopes. The result keeps its fractional bits."""
    entries = table.astype(np.int64).reshape(-1, 2)[indices >> fraction_bits]
    return np.asarray((entries[..., 0] << fraction_bits) + entries[..., 1] * (indices & (1 << fraction_bits) - 1))


def _curve(values: Array, table: Array, curve: str) -> Array:
    """TFLite's int16 tanh and logistic, of values in units of 1/12288: both use a lookup table of the logistic."""
    bits = 8 if curve == "TANH" else 9
    reach = 256 << bits
    precise = _interpolate(table, np.clip(values, -reach, reach - 1) + reach, bits) - (values < 0)
    if curve == "TANH":
        return np.where(np.abs(values) >= 255 << bits, np.sign(values) * 32767, precise + 128 >> 8)
    return np.asarray(np.clip(precise + (1 << 24) + 512 >> 10, 1, 32767))


@cache
def _sigmoid_table() -> Array:
    """65536 * (logistic - 1/2) in steps of 1/24, each entry raised by half of the interpolation's error beside it."""
    exact = 32768 * np.tanh(np.arange(513) / 96)
    ends, middles = exact[::2], exact[1::2]
    upper = np.round(ends[:-1] + (middles - (ends[:-1] + ends[1:]) / 2) / 2)
    upper[-1] = 32767
    points = np.concatenate([-upper[-1:], -upper[:0:-1], upper, upper[-1:]])
    return np.stack([points[:-1], np.diff(points)], axis=1).astype(np.int16).ravel()


def first_stale_lookup(commands: Sequence[Command]) -> Command | None:
    """The first operation whose lookup table was overwritten, on the NPUs where other buffers share its memory.

    As in Vela's own accounting, any operation that uses no lookup table counts as overwriting all of them.
    """
    overwritten: set[int] = set()
    for command in commands:
        if command.npu.reserves_table_memory:
            return None
        if command.kind == "DMA":
            if command.bits("DMA_DST_REGION", 8):
                start = command["DMA_DST"] - command.npu.internal_bytes + _SLOTS * _SLOT_BYTES
                loaded = range(start, start + command["DMA_LEN"])
                overwritten = {slot for slot in overwritten if slot * _SLOT_BYTES not in loaded}
        elif (slot := command.bits("ACTIVATION", 0, 5) - FIRST_TABLE) < 0:
            overwritten = set(range(_SLOTS))
        elif slot in overwritten:
            return command
    return None
