"""The settings of Arm's driver that send each of a model's memory regions through the right AXI port."""

from dataclasses import dataclass

from edgeport.hardware import Target

_DEFAULT_PORTS = {"ethos-u55": (1, 0, 0), "ethos-u65": (1, 1, 0), "ethos-u85": (1, 0, 0)}
"""For the weights, the arena and the cache, from the driver's `ethosu_config_u*.h`."""


@dataclass(frozen=True)
class Routing:
    defines: dict[str, int]
    """The driver's macros: for the command stream, then for regions 0 (weights), 1 (arena) and 2 (cache)."""
    is_default: bool
    """Whether the driver's defaults select the same ports."""
    port_names: tuple[str, str]
    model: str
    """The name of the model's port, as `arena` is of the arena's."""
    arena: str


def bus_routing(target: Target) -> Routing:
    """The values are those that Arm's ML evaluation kit gives the driver for each memory mode."""
    weights, arena, cache = target.ports
    defines = {
        "NPU_QCONFIG": 3 if weights else 0,
        "NPU_REGIONCFG_0": 3 if weights else 0,
        "NPU_REGIONCFG_1": 3 if arena else 0,
        "NPU_REGIONCFG_2": 3 if cache else 1,
    }
    names = ("the SRAM ports", "the EXT ports") if target.family == "ethos-u85" else ("AXI0", "AXI1")
    return Routing(defines, target.ports == _DEFAULT_PORTS[target.family], names, names[weights], names[arena])
