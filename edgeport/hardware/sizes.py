"""Sizes as people write them."""

import re
from decimal import Decimal

from edgeport.errors import UsageError

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_size(text: str) -> int:
    """Bytes. KB and MB mean KiB and MiB, as they do in linker scripts and the data sheets of microcontrollers."""
    text = text.strip().lower()
    size = 0
    if re.fullmatch(r"0x[0-9a-f]{1,12}", text):
        size = int(text, 16)
    elif found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([kmg])i?)?b?", text):
        size = int(Decimal(found[1]) * _UNITS[found[2] or ""])
    if not size:
        raise UsageError(f"{text!r} is not a size.", "Give a positive number of bytes, or one like 1900KiB or 2MiB.")
    return size
