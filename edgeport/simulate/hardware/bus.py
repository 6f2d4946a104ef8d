"""What one run of a command stream can address, and the feature maps that an operation's registers describe."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from edgeport import limits
from edgeport.graph import Array, Shape
from edgeport.simulate.hardware.commands import TABLE_MEMORY, Command, Npu
from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.memory import FeatureMap, Probe, Region


class Bus:
    def __init__(self, npu: Npu, regions: Sequence[Region], probe: Probe) -> None:
        self.probe = probe
        self.regions = regions
        self.samples = max((len(region.data) for region in regions), default=1)
        self.internal = Region.zeros("the NPU's internal memory", self.samples, npu.internal_bytes)
        self._chained: dict[int, Region] = {}

    def region(self, command: Command, register: str) -> Region:
        if (number := command.bits(register, 0, 3)) >= len(self.regions):
            raise Corrupt(f"{register} is {number}, and there are {len(self.regions)} regions")
        return self.regions[number]

    def table(self, index: int, size: int, step: int) -> bytes:
        return self.internal.content(self.internal.size - TABLE_MEMORY + index * step, size)

    def load(self, command: Command, port: str, shape: Shape) -> Array:
        """The stored values of `port`, IFM or IFM2."""
        return self.probe.load(self.feature_map(command, port, shape))

    def feature_map(self, command: Command, port: str, shape: Shape) -> FeatureMap:
        dtype = element_type(command, port)
        if min(shape) < 1 or prod(shape) > limits.TENSOR_ELEMENTS:
            raise Corrupt(f"the {port} of a {command.kind} operation has shape {list(shape)}")
        storage = command.bits(f"{port}_PRECISION", 14, 2) if command.npu.is_u85 else 0
        if command.choice(f"{port} storage", storage, {0: False, 2: True}):
            return FeatureMap.packed(self._chain_buffer(command, port, prod(shape) * dtype.itemsize), dtype, shape)
        return FeatureMap(
            self.region(command, f"{port}_REGION"),
            dtype,
            shape,
            [command[f"{port}_BASE{tile}"] for tile in range(4)],
            [command[f"{port}_{size}_M1"] + 1 for size in ("WIDTH0", "HEIGHT0", "HEIGHT1")],
            [command.integer(f"{port}_STRIDE_{axis}", 32) for axis in "YXC"],
            command.choice(f"{port} format", command.bits(f"{port}_PRECISION", 6, 2), {0: False, 1: True}),
        )

    def _chain_buffer(self, command: Command, port: str, size: int) -> Region:
        """A U85 hands results to the next operation block by block. Here they are handed over whole."""
        number = command[f"{port}_REGION"]
        if port == "OFM":
            self._chained[number] = Region.zeros(f"chaining buffer {number}", self.samples, size, self.probe.tagged)
        elif number not in self._chained:
            raise Corrupt(f"it reads chaining buffer {number} before writing it")
        elif self._chained[number].size != size:
            raise NotModelled("a chained input of another size than the chained output")
        return self._chained[number]


def element_type(command: Command, port: str) -> np.dtype[Any]:
    size = 1 << command.bits(f"{port}_PRECISION", 1 if port == "OFM" else 2, 2)
    return np.dtype(f"<{'i' if command.bits(f'{port}_PRECISION', 0) else 'u'}{size}")


def zero_point(command: Command, port: str) -> int:
    dtype = element_type(command, port)
    if port != "OFM" and dtype.itemsize > 2:
        return 0
    return command.integer(f"{port}_ZERO_POINT", 16, dtype.kind == "i")


def output_shape(command: Command) -> Shape:
    """The OFM's (height, width, depth), before any transposition."""
    return tuple(command[f"OFM_{axis}_M1"] + 1 for axis in ("HEIGHT", "WIDTH", "DEPTH"))
