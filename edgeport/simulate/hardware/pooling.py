"""The accumulators of pooling operations."""

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, output_shape
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import Corrupt
from edgeport.simulate.hardware.kernel import Kernel, load_input, pad, padding
from edgeport.simulate.hardware.scaling import divide

_U55_MODES = ("MAX", "AVERAGE", "REDUCE_SUM")
_U85_MODES = (*_U55_MODES, "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y")
_TAPS = (3, 4)
_UNREACHABLE = 2**40


def pooling_mode(command: Command) -> str:
    """A U55 divides only where there is padding; elsewhere its average is a sum, and the output's scale divides."""
    modes = _U85_MODES if command.npu.is_u85 else _U55_MODES
    mode = command.choice("pooling mode", command.mode, dict(enumerate(modes)))
    return "SUM" if mode == "AVERAGE" and not command.npu.is_u85 and not np.any(padding(command)) else mode


def pool(command: Command, bus: Bus) -> Array:
    mode, kernel, shape = pooling_mode(command), Kernel.of(command), output_shape(command)
    if mode == "NONE":
        return np.zeros((1, *shape), np.int64)
    values = load_input(command, bus, command["IFM_DEPTH_M1"] + 1 if mode == "REDUCE_SUM" else shape[2], np.int64)
    fill = {"MAX": -_UNREACHABLE, "ARGMAX_X": -_UNREACHABLE, "ARGMAX_Y": -_UNREACHABLE, "MIN": _UNREACHABLE}
    windows = kernel.windows(pad(command, values, fill.get(mode, 0)))
    if mode == "MAX":
        return np.asarray(windows.max(axis=_TAPS))
    if mode == "MIN":
        return np.asarray(windows.min(axis=_TAPS))
    if mode.startswith("ARGMAX"):
        # The index is in the accumulator's upper half, from where the output's scale shifts it down.
        return np.asarray(windows.max(axis=3 if mode == "ARGMAX_X" else 4).argmax(axis=3) << 16)
    sums: Array = windows.sum(axis=_TAPS)
    if mode == "AVERAGE":
        counts = kernel.windows(pad(command, np.ones_like(values[:1, ..., :1]))).sum(axis=_TAPS)
        if not counts.all():
            raise Corrupt("an average is taken over padding alone")
        return divide(sums, counts)
    return sums.sum(axis=3, keepdims=True) if mode == "REDUCE_SUM" else sums
