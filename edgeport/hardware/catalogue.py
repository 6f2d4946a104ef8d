"""The targets that edgeport knows by name."""

import difflib
from dataclasses import fields, replace
from pathlib import Path

from edgeport.errors import UsageError
from edgeport.hardware.overrides import resolve
from edgeport.hardware.target import Target
from edgeport.options import TargetOptions

DEFAULT_TARGET = "ethos-u65-256"

_BOARDS = Path(__file__).with_name("boards")
_FAMILIES = {
    "ethos-u55": ((32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ((256, 512), "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85": ((128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
_NPUS = {
    name: Target(name, name, system_config, memory_mode, description="Arm's reference system, with no size limit")
    for family, (sizes, system_config, memory_mode) in _FAMILIES.items()
    for name in (f"{family}-{macs}" for macs in sizes)
}


def all_targets() -> list[Target]:
    """The bare NPUs, then the boards."""
    return [_by_name(name) for name in _names()]


def find_target(name: str) -> Target:
    """By its name, or by the path of a preset file."""
    if Path(name).suffix.lower() == ".toml":
        return replace(_preset(Path(name)), options=("--target", name))
    return _by_name(name)


def _names() -> list[str]:
    return [*_NPUS, *sorted(path.stem for path in _BOARDS.glob("*.toml"))]


def _by_name(given: str) -> Target:
    name, names = given.strip().lower().replace("_", "-"), _names()
    if name not in names:
        guess = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(name, names, 1))
        raise UsageError(
            f"There is no target named {given!r}.",
            f"{guess}Give a preset's .toml file, or choose one of: {', '.join(names)}.",
        )
    target = _NPUS.get(name) or _preset(_BOARDS / f"{name}.toml")
    return replace(target, options=() if name == DEFAULT_TARGET else ("--target", name))


def _preset(path: Path) -> Target:
    from edgeport.hardware.presets import read_preset  # It brings in TFLite's schema, which takes a while.

    return read_preset(path, _by_name)


def target_for(options: TargetOptions, default: str = DEFAULT_TARGET) -> Target:
    """The target that the options name, with the user's own Vela configuration and limits."""
    named = default if options.target is None else options.target
    overrides = {field.name: getattr(options, field.name) for field in fields(TargetOptions) if field.name != "target"}
    return resolve(named if isinstance(named, Target) else find_target(str(named)), **overrides)
