"""DMA: plain, strided and indexed copies."""

import numpy as np

from edgeport.graph import Array
from edgeport.simulate.hardware.bus import Bus
from edgeport.simulate.hardware.commands import Command
from edgeport.simulate.hardware.faults import NotModelled
from edgeport.simulate.hardware.memory import Region


def transfer(command: Command, bus: Bus) -> None:
    """Copy [planes, rows, bytes]. On a U85, an index tensor may choose the rows of one side."""
    source, target = _region(command, bus, "SRC"), _region(command, bus, "DST").writable()
    sides = ("SRC",) if command.npu.is_u85 else ("SRC", "DST")
    dimensions = max(_dimensions(command, side) for side in sides)
    rows = command["DMA_SIZE0"] if dimensions > 1 else 1
    planes = command["DMA_SIZE1"] if dimensions > 2 else 1
    shape = (planes, rows, command["DMA_LEN"])
    if not all(shape):
        return
    read, written = _view(command, source, "SRC", shape), _view(command, target, "DST", shape)
    if not (_indexed(command, "SRC") or _indexed(command, "DST")):
        written[...] = read
        if target.tags is not None:
            target.tags_of(written)[...] = source.tags_of(read)
        return
    indices = _indices(command, bus, planes, rows, dimensions)[..., None]
    if _indexed(command, "SRC"):
        written[...] = np.take_along_axis(read, indices, axis=2)
    else:
        np.put_along_axis(written, indices, read, axis=2)
    if target.tags is not None:
        target.tags_of(written)[...] = source.tags_of(read).max()


def _region(command: Command, bus: Bus, side: str) -> Region:
    return bus.internal if command.bits(f"DMA_{side}_REGION", 8) else bus.region(command, f"DMA_{side}_REGION")


def _dimensions(command: Command, side: str) -> int:
    return command.choice("DMA stride mode", command.bits(f"DMA_{side}_REGION", 9, 2), {0: 1, 1: 2, 2: 3})


def _indexed(command: Command, side: str) -> bool:
    return command.npu.is_u85 and bool(command.bits(f"DMA_{side}_REGION", 11))


def _view(command: Command, region: Region, side: str, shape: tuple[int, int, int]) -> Array:
    planes, rows, length = shape
    if command.npu.is_u85:
        rows = command["DMA_IDX_MAX"] + 1 if _indexed(command, side) else rows
        row = command.integer(f"DMA_{side}_STRIDE0", 40) if rows > 1 else 0
        plane = command.integer(f"DMA_{side}_STRIDE1", 40) if planes > 1 else 0
    elif (dimensions := _dimensions(command, side)) == 3:
        raise NotModelled(f"three-dimensional DMA on the Ethos-{command.npu.family}")
    else:
        row = length + (command.integer("DMA_SKIP0", 40) if dimensions == 2 else 0)
        plane = rows * row
    return region.view(command[f"DMA_{side}"], (planes, rows, length), (plane, row, 1))


def _indices(command: Command, bus: Bus, planes: int, rows: int, dimensions: int) -> Array:
    if _indexed(command, "SRC") and _indexed(command, "DST"):
        raise NotModelled("DMA with both sides indexed")
    plane = 4 * rows + (command.integer("DMA_IDX_SKIP1", 40) if dimensions == 3 else 0)
    indices = bus.region(command, "DMA_IDX_REGION").view(command["DMA_IDX"], (planes, rows), (plane, 4), "<u4")
    if indices.max() > command["DMA_IDX_MAX"]:
        raise NotModelled("an index past the end of a gathered or scattered tensor")
    return indices.astype(np.intp)
