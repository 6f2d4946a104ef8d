"""What a model is compiled for and must fit in."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    name: str
    accelerator: str
    """Vela's name for the NPU, such as `ethos-u55-128`."""
    system_config: str
    memory_mode: str
    vela_ini: Path | None = None
    """The file that holds those two sections; None for Arm's own `vela.ini`."""
    arena_limit: int | None = None
    """Bytes of tensor arena that the firmware has."""
    flash_limit: int | None = None
    """Bytes that the compiled file may take."""
    layout: str | None = None
    """The output layout that the board's stock firmware reads."""
