"""The accumulator values of convolutions, pools and resizes, before they are requantized.

Convolutions are summed in floating point, for BLAS's speed, in a type that is wide enough to hold every sum exactly.
"""

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, element_type, output_shape, zero_point
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.kernel import Kernel, load_input, pad, padding
from edgeport.simulate.hardware.memory import Filter
from edgeport.simulate.hardware.scaling import divide, has_global_scale
from edgeport.simulate.hardware.weights import WeightCache, channel_scales

_BAND_ELEMENTS = 2**22
"""How many elements of the unrolled input exist at a time."""
_U55_MODES = ("MAX", "AVERAGE", "REDUCE_SUM")
_U85_MODES = (*_U55_MODES, "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y")
_TAPS = (3, 4)
_UNREACHABLE = 2**40
_FRACTION_BITS = 16


def convolve(command: Command, bus: Bus, cache: WeightCache) -> Array:
    depthwise = command.kind == "DEPTHWISE"
    values = load_input(command, bus, command["OFM_DEPTH_M1" if depthwise else "IFM_DEPTH_M1"] + 1, np.float32)
    weights = cache.fetch(command, bus)
    if not has_global_scale(command):
        bias, multiplier, shift = channel_scales(command, bus)
        bus.probe.convolving(Filter(weights.values, bias, multiplier / np.exp2(shift, dtype=np.float64)))
    limits, zero = np.iinfo(element_type(command, "IFM")), zero_point(command, "IFM")
    exact = np.float32 if weights.gain * max(limits.max - zero, zero - limits.min) < 2**24 else np.float64
    outputs = len(weights.values)
    windows = Kernel.of(command).windows(pad(command, values.astype(exact, copy=False)))
    if depthwise:
        taps: Array = np.ascontiguousarray(np.moveaxis(weights.values[..., 0], 0, 2), exact)
        return np.asarray(np.einsum("nyxijc,ijc->nyxc", windows, taps), np.int64)
    matrix = weights.values.reshape(outputs, -1).astype(exact).T
    sums = np.empty((*windows.shape[:3], outputs), np.int64)
    rows = max(_BAND_ELEMENTS // windows[:, 0].size, 1)
    for top in range(0, sums.shape[1], rows):
        band = np.s_[:, top : top + rows]
        sums[band] = (windows[band].reshape(-1, len(matrix)) @ matrix).reshape(sums[band].shape)
    return sums


def multiply_matrices(command: Command, bus: Bus) -> Array:
    """A U85 convolution whose weights are its second input: each row of the output is one matrix product."""
    if Kernel.of(command).size != (1, 1):
        raise NotModelled("weights from IFM2 for a kernel larger than 1x1")
    height, _, outputs = output_shape(command)
    depth = command["IFM_DEPTH_M1"] + 1
    left = pad(command, load_input(command, bus, depth, np.float64))
    right = bus.load(command, "IFM2", (height, outputs, depth)).astype(np.float64) - zero_point(command, "IFM2")
    return np.asarray(Kernel.of(command).windows(left)[:, :, :, 0, 0] @ right.swapaxes(2, 3), np.int64)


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
