"""Follow which lookup tables are still intact on the NPUs whose other buffers share the tables' memory."""

from collections.abc import Sequence

from edgeport.simulate.hardware.commands import Command

FIRST_TABLE = 16
"""The ACTIVATION value of a U55's first table."""
_SLOT_BYTES, _SLOTS = 256, 8


def first_stale_lookup(commands: Sequence[Command]) -> Command | None:
    """The first operation whose table was overwritten after it was loaded.

    As in Vela's own accounting, any operation that uses no table counts as overwriting all of them.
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
