"""Execute a command stream, one whole operation after the other."""

from collections.abc import Sequence
from math import prod

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.accumulators import convolve, multiply_matrices, pool, pooling_mode, resize
from edgeport.simulate.hardware.activation import activate, first_stale_lookup
from edgeport.simulate.hardware.bus import Bus, output_shape
from edgeport.simulate.hardware.commands import Command, read_commands
from edgeport.simulate.hardware.dma import transfer
from edgeport.simulate.hardware.elementwise import elementwise
from edgeport.simulate.hardware.faults import Corrupt
from edgeport.simulate.hardware.kernel import Kernel
from edgeport.simulate.hardware.memory import Probe, Region
from edgeport.simulate.hardware.scaling import has_global_scale, output_rounding, rescale, scale_by_register
from edgeport.simulate.hardware.weights import WeightCache, channel_scales

_TRANSPOSITIONS = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}


class Machine:
    """One command stream, decoded. The caller closes `weights.decoder` when it has run its streams."""

    def __init__(self, payload: bytes, weights: WeightCache) -> None:
        self._npu, self._commands = read_commands(payload)
        self._weights = weights
        self._kept: Array | None = None

    def run(self, regions: Sequence[Region], probe: Probe) -> None:
        bus = Bus(self._npu, regions, probe)
        stale = first_stale_lookup(self._commands)
        for command in self._commands:
            if command is stale:
                raise Corrupt("it reads a lookup table that an earlier operation's buffers have overwritten")
            if command.kind == "DMA":
                transfer(command, bus)
            else:
                self._operate(command, bus)

    def _operate(self, command: Command, bus: Bus) -> None:
        shape, axes, reversed_axis = output_shape(command), _TRANSPOSITIONS[0], 0
        if self._npu.is_u85:
            axes = command.choice("transposition", command.bits("OFM_PRECISION", 11, 3), _TRANSPOSITIONS)
            reversed_axis = command.bits("OFM_PRECISION", 9, 2)
            if command.bits("ACC_FORMAT", 6):
                self._kept = self._accumulate(command, bus)
                return
        if prod(shape) > max((region.size for region in bus.regions), default=0):
            raise Corrupt(f"an output of shape {list(shape)} is larger than any of its memory regions")
        if command.kind == "ELEMENTWISE":
            scaled = elementwise(command, bus)
        else:
            scaled = _scale(command, bus, self._accumulate(command, bus))
        scaled = np.broadcast_to(scaled, (bus.samples, *shape))
        values = activate(command, bus, scaled, _only_moves(command))
        values = np.flip(values, reversed_axis) if reversed_axis else values
        values = values.transpose(0, *(axis + 1 for axis in axes))
        bus.probe.store(bus.feature_map(command, "OFM", values.shape[1:]), values)

    def _accumulate(self, command: Command, bus: Bus) -> Array:
        if command.kind == "POOL":
            sums = pool(command, bus)
        elif command.kind == "RESIZE":
            sums = resize(command, bus)
        elif command.kind == "CONV" and self._npu.is_u85 and command.mode & 1:
            sums = multiply_matrices(command, bus)
        else:
            sums = convolve(command, bus, self._weights)
        if not self._npu.is_u85:
            command.choice("accumulator format", command["ACC_FORMAT"], {0: "32 bits", 1: "40 bits"})
            return sums
        start = command.choice("accumulator input", command.bits("ACC_FORMAT", 4, 2), {0: None, 1: "kept", 2: "IFM2"})
        if start == "IFM2":
            return sums + bus.load(command, "IFM2", output_shape(command)).astype(np.int64)
        if start == "kept":
            if self._kept is None or self._kept.shape[1:] != sums.shape[1:]:
                raise Corrupt("an operation continues from accumulators that no operation left")
            return np.asarray(sums + self._kept)
        return sums


def _scale(command: Command, bus: Bus, sums: Array) -> Array:
    if command.kind == "POOL" and not command.npu.is_u85 and pooling_mode(command) in ("MAX", "AVERAGE"):
        return sums
    if has_global_scale(command):
        return scale_by_register(sums, command, "OFM_SCALE", output_rounding(command))
    bias, multiplier, shift = channel_scales(command, bus)
    return rescale(sums + bias, multiplier, shift, output_rounding(command))


def _only_moves(command: Command) -> bool:
    """Whether this is a 1x1 pool, which Vela uses to copy a tensor or to apply a lookup table alone."""
    if command.kind != "POOL" or command["IFM_UPSCALE"] or Kernel.of(command).size != (1, 1):
        return False
    return pooling_mode(command) != "REDUCE_SUM"
