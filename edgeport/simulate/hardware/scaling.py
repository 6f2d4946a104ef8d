"""Fixed-point requantization, in each of the NPUs' rounding modes."""

from enum import Enum, auto

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.commands import Command


class Rounding(Enum):
    NATURAL = auto()
    """Ties go up."""
    SYMMETRIC = auto()
    """Ties go away from zero."""
    DOUBLE = auto()
    """TFLite's: first to bit 31 with ties up, and then the rest with ties away from zero."""
    DOUBLE_UP = auto()
    """The same, with ties up both times."""
    TO_ZERO = auto()
    DOWN = auto()


U55_ROUNDING = {0: Rounding.DOUBLE, 1: Rounding.TO_ZERO, 2: Rounding.NATURAL}
U85_ROUNDING = dict(
    enumerate(
        (Rounding.DOUBLE, Rounding.NATURAL, Rounding.DOUBLE_UP, Rounding.SYMMETRIC, Rounding.TO_ZERO, Rounding.DOWN)
    )
)


def has_global_scale(command: Command) -> bool:
    """Whether OFM_SCALE scales the output, and not a stream with a bias and a scale for each channel."""
    return bool(command.bits("OFM_PRECISION", 8))


def output_rounding(command: Command) -> Rounding:
    if command.npu.is_u85:
        return command.choice("rounding mode", command.bits("OFM_SCALE", 45, 3), U85_ROUNDING)
    return command.choice("rounding mode", command.bits("OFM_PRECISION", 14, 2), U55_ROUNDING)


def scale_by_register(values: Array, command: Command, register: str, rounding: Rounding, headroom: int = 0) -> Array:
    """Requantize by a register's multiplier and shift. On a U85 the register also holds the `headroom`."""
    headroom = command.bits(register, 38, 5) if command.npu.is_u85 else headroom
    return rescale(values, command.bits(register, 0, 32), command.bits(register, 32, 6), rounding, headroom)


def rescale(values: Array, multiplier: Array | int, shift: Array | int, rounding: Rounding, headroom: int = 0) -> Array:
    """values * multiplier / 2**shift, for int64 values. Double rounding acts as if they had `headroom` more bits."""
    largest = max(int(values.max()), -int(values.min())) * int(np.max(multiplier))
    # NumPy's integers would wrap where the NPU's do not.
    kind = object if largest >= 2**62 else np.int64
    product: Array = values.astype(kind, copy=False) * np.asarray(multiplier).astype(kind)
    shift = np.asarray(shift, np.int64)
    if not shift.any():
        return _narrow(product)
    half = (1 << np.maximum(shift - 1, 0)) * (shift > 0)
    first = (shift > 31 - headroom) * (1 << max(30 - headroom, 0))
    positive, negative = {
        Rounding.NATURAL: (half, half),
        Rounding.SYMMETRIC: (half, half - (shift > 0)),
        Rounding.DOUBLE: (half + first, half - first),
        Rounding.DOUBLE_UP: (half + first, half + first),
        Rounding.TO_ZERO: (0 * half, half - (shift > 0) + half),
        Rounding.DOWN: (0 * half, 0 * half),
    }[rounding]
    product += np.asarray(positive).astype(kind)
    if np.any(negative != positive):
        product += ((values >> 63) & (negative - positive)).astype(kind, copy=False)
    product >>= shift.astype(kind)
    return _narrow(product)


def divide(sums: Array, counts: Array) -> Array:
    """Integer division that rounds to the nearest, with ties away from zero."""
    return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


def _narrow(values: Array) -> Array:
    return np.clip(values, -(2**62), 2**62).astype(np.int64) if values.dtype == object else values
