"""The U85's RESIZE operation."""

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, output_shape, zero_point
from edgeport.simulate.hardware.commands import Command

_FRACTION_BITS = 16


def resize(command: Command, bus: Bus) -> Array:
    """The result has 16 fractional bits and, if bilinear, is not yet divided by the two scales' numerators."""
    bilinear = command.choice("resize mode", command.mode, {0: True, 2: False})
    height, width, depth = output_shape(command)
    stored = (command["KERNEL_HEIGHT_M1"] + 1, command["KERNEL_WIDTH_M1"] + 1, depth)
    values = bus.load(command, "IFM", stored).astype(np.int64) - zero_point(command, "IFM")
    for axis, name, size in ((1, "Y", height), (2, "X", width)):
        numerator = command[f"RESIZE_{name}_SCALE_M1"] + 1
        step = command.bits(f"RESIZE_{name}_STEP", 32, 4) * numerator + command.bits(f"RESIZE_{name}_STEP", 0, 11)
        index, fraction = np.divmod(np.arange(size) * step + command.integer(f"RESIZE_{name}_OFFSET", 12), numerator)
        if bilinear:
            fraction = fraction.reshape(-1, *[1] * (3 - axis))
            before, after = (values.take(index + offset, axis, mode="clip") for offset in (0, 1))
            values = before * (numerator - fraction) + after * fraction
        else:
            values = values.take(index + (2 * fraction >= numerator), axis, mode="clip")
    return np.asarray(values << _FRACTION_BITS)
