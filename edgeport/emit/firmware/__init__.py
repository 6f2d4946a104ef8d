"""The sources that `--firmware` writes, and the fragments that run edgeport from Make and CMake.

Every `make` imports this package for a fingerprint, so it does not import `sources`, which is slow to load.
"""

from pathlib import Path

from edgeport.emit.firmware.text import identifier

__all__ = ["STATIC", "identifier"]

STATIC = Path(__file__).with_name("static")
"""The files that are the same for every model."""
