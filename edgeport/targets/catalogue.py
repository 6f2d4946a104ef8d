"""The targets that edgeport knows by name."""

from edgeport.errors import UsageError
from edgeport.targets.target import Target

DEFAULT_TARGET = "ethos-u65-256"

_FAMILIES = {
    "ethos-u55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ((256, 512), "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}


def all_targets() -> list[Target]:
    return [
        Target(f"{family}-{macs}", f"{family}-{macs}", system_config, memory_mode)
        for family, (sizes, system_config, memory_mode) in _FAMILIES.items()
        for macs in sizes
    ]


def find_target(name: str) -> Target:
    targets = {target.name: target for target in all_targets()}
    if name.lower() not in targets:
        raise UsageError(f"There is no target named {name!r}.", f"Choose one of: {', '.join(targets)}.")
    return targets[name.lower()]
