"""Put decoded weights, which come in the order that the MAC array consumes them, back into [out, height, width, in]."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import element_type
from edgeport.simulate.hardware.commands import Command, Npu
from edgeport.simulate.hardware.faults import Corrupt
from edgeport.simulate.hardware.kernel import Kernel

_U85_MICROBLOCK_DEPTHS = {
    128: {0: 16, 1: 8},
    256: {1: 16, 2: 8, 3: 8},
    512: {2: 16, 3: 16},
    1024: {2: 32, 3: 32, 4: 16},
    2048: {2: 64, 3: 64, 5: 16},
}
"""By the number of MACs, and then by ACC_FORMAT's code for the microblock's height and width."""
_U85_INTERLEAVE = 4


@dataclass(frozen=True)
class Order:
    """All that decides the order of an operation's weights."""

    npu: Npu
    kernel: Kernel
    outputs: int
    inputs: int
    block: int
    microblock: int
    wide: bool
    """Whether the input has 16 bits."""
    depthwise: bool
    kernel_first: bool
    fast: bool
    sparse: bool

    @classmethod
    def of(cls, command: Command) -> "Order":
        npu, depthwise = command.npu, command.kind == "DEPTHWISE"
        command.choice("kernel decomposition", command.bits("KERNEL_STRIDE", 5), {0: "8x8"})
        microblock = 4 if npu.macs == 32 else 8
        if npu.is_u85:
            microblock = command.choice(
                "microblock", command.bits("ACC_FORMAT", 8, 3), _U85_MICROBLOCK_DEPTHS[npu.macs]
            )
        return cls(
            npu,
            Kernel.of(command),
            outputs=command["OFM_DEPTH_M1"] + 1,
            inputs=1 if depthwise else command["IFM_DEPTH_M1"] + 1,
            block=command["OFM_BLK_DEPTH_M1"] + 1,
            microblock=microblock,
            wide=element_type(command, "IFM").itemsize == 2,
            depthwise=depthwise,
            kernel_first=not depthwise and bool(command.bits("KERNEL_STRIDE", 2)),
            fast=npu.is_u85 and bool(command.bits("WEIGHT_FORMAT", 0)),
            sparse=npu.is_u85 and bool(command.bits("WEIGHT_FORMAT", 4)),
        )

    def undo(self, streams: Sequence[Array]) -> Array:
        shape = (self.outputs, *self.kernel.size, self.inputs)
        if prod(shape) > sum(map(len, streams)):
            raise _miscounted()
        weights = np.zeros(shape, np.int16)
        if not self.npu.is_u85:
            for core, stream in enumerate(streams):
                _undo_u55(self, _Stream(stream), weights[core :: len(streams)], -((core - self.block) // len(streams)))
        else:
            _undo_u85(self, [_Stream(stream) for stream in streams], weights)
        return weights

    def subkernels(self) -> Iterator[tuple[range, range]]:
        """Rows and columns of the pieces, at most 8 by 8 with dilation, that a kernel is cut into."""
        rows, columns = (
            [range(start, min(start + 8 // dilation, size)) for start in range(0, size, 8 // dilation)]
            for size, dilation in zip(self.kernel.size, self.kernel.dilation, strict=True)
        )
        if self.npu.is_u85:
            return ((row, column) for column, row in product(columns, rows))
        return product(rows, columns)


class _Stream:
    def __init__(self, weights: Array) -> None:
        self.rest = weights

    def take(self, *shape: int) -> Array:
        taken, self.rest = self.rest[: prod(shape)], self.rest[prod(shape) :]
        if len(taken) < prod(shape):
            raise _miscounted()
        return taken.reshape(shape)


def _miscounted() -> Corrupt:
    return Corrupt("a weight stream has fewer weights than its operation needs")


def _units(amount: int, unit: int) -> int:
    return -(-amount // unit)


def _undo_u55(order: Order, stream: _Stream, weights: Array, block: int) -> None:
    micro = order.microblock
    depth = 16 if order.kernel_first or order.wide else 32
    tap_group = 4 if order.depthwise else (2 if order.wide else 4) if order.kernel_first else 1
    for out, into in product(range(0, len(weights), max(block, 1)), range(0, order.inputs, depth)):
        for rows, columns in order.subkernels():
            place = weights[
                out : out + block, rows.start : rows.stop, columns.start : columns.stop, into : into + depth
            ]
            outputs, height, width, inputs = place.shape
            microblocks, taps = _units(outputs, micro), _units(height * width, tap_group) * tap_group
            if order.depthwise:
                piece = stream.take(microblocks, taps, micro).transpose(0, 2, 1)
            elif order.kernel_first:
                piece = stream.take(_units(inputs, 8), microblocks, taps, micro, 8).transpose(1, 3, 2, 0, 4)
            else:
                piece = stream.take(microblocks, taps, depth // 8, micro, 8).transpose(0, 3, 1, 2, 4)
            piece = piece.reshape(microblocks * micro, taps, -1)
            place[...] = piece[:outputs, : height * width, :inputs].reshape(place.shape)


def _undo_u85(order: Order, streams: Sequence[_Stream], weights: Array) -> None:
    micro, decoders = order.microblock, order.npu.weight_streams
    depth, unit, lanes, tap_group, gap = _u85_granules(order)
    groups = micro // decoders // _U85_INTERLEAVE
    starts = range(0, order.inputs, depth)
    for number, out in enumerate(range(0, order.outputs, order.block)):
        # Every other block of outputs walks the input's depth backwards, to reuse the block that is loaded.
        for into, (rows, columns) in product(starts[:: -1 if number % 2 else 1], order.subkernels()):
            place = weights[out : out + order.block, :, :, into : into + depth]
            ys, xs = zip(*_u85_taps(order, rows, columns), strict=True)
            outer = (_units(place.shape[3], unit), _units(len(place), micro), _units(len(ys), tap_group))
            inner = (tap_group + gap, unit // lanes, groups, _U85_INTERLEAVE, lanes)
            if order.fast:
                piece = np.moveaxis(streams[0].take(*outer, decoders, *inner), 3, 0)
            else:
                piece = np.stack([stream.take(*outer, *inner) for stream in streams])
            # From [decoder, unit, microblock, tap group, tap, lane group, channel group, channel, lane].
            piece = piece[:, :, :, :, :tap_group].transpose(2, 6, 0, 7, 3, 4, 1, 5, 8)
            piece = piece.reshape(outer[1] * micro, outer[2] * tap_group, -1)
            place[:, ys, xs] = piece[: len(place), : len(ys), : place.shape[3]]


def _u85_granules(order: Order) -> tuple[int, int, int, int, int]:
    """Input channels in a block, in a unit of it and side by side; taps in a group, and empty taps after each group."""
    macs, lanes = order.npu.macs, 16 if order.sparse else 8
    if order.depthwise:
        return 1, 1, 1, 10, 0 if macs <= 256 and not order.wide else 2 if macs <= 512 else 6
    if order.kernel_first:
        return 16, 8 if order.wide and not order.sparse else 16, lanes, 10 if order.wide or order.sparse else 5, 0
    dense = 32 if macs <= 256 and order.microblock == 16 else 64
    depth = (64 if order.wide else 128) if order.sparse else dense
    return depth, depth, lanes, 1, 0


def _u85_taps(order: Order, rows: range, columns: range) -> Iterator[tuple[int, int]]:
    """The U85's order of kernel taps: grouped by their phase within the stride, in rows of alternating direction."""
    down, across = order.kernel.stride if order.depthwise or order.kernel_first else (1, 1)
    for first_row, first_column in product(range(down), range(across)):
        for number, y in enumerate(rows[first_row::down]):
            for x in columns[first_column::across][:: -1 if number % 2 else 1]:
                yield y, x
