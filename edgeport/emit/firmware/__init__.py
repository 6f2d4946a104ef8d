"""The sources that `--firmware` writes, and the fragments that run edgeport from Make and CMake."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgeport.emit.firmware.text import identifier

if TYPE_CHECKING:
    from edgeport.build import Build

__all__ = ["STATIC", "generate", "identifier"]

STATIC = Path(__file__).with_name("static")
"""The files that are the same for every model."""


def generate(build: "Build") -> dict[str, bytes]:
    """The contents of `firmware/`, by name."""
    # Every `make` asks this package for a fingerprint, and must not wait for what generation imports.
    from edgeport.emit.firmware.sources import sources

    return sources(build, STATIC)
