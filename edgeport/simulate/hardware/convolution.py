"""The accumulators of convolutions.

Products are summed in floating point, for BLAS's speed, in a type that is wide enough to hold every sum exactly.
"""

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus, element_type, output_shape, zero_point
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import NotModelled
from edgeport.simulate.hardware.kernel import Kernel, load_input, pad
from edgeport.simulate.hardware.probe import Filter
from edgeport.simulate.hardware.scaling import has_global_scale
from edgeport.simulate.hardware.weights import WeightCache, channel_scales

_BAND_ELEMENTS = 2**22
"""How many elements of the unrolled input exist at a time."""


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
