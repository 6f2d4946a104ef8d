"""Find a target by name, and apply the user's own Vela configuration and limits to it."""

import difflib
from dataclasses import fields, replace
from pathlib import Path

from edgeport.errors import UsageError
from edgeport.hardware.ini import MEMORY, SYSTEM, Sections, check_settings, read_ini, section_names
from edgeport.hardware.target import Target
from edgeport.options import TargetOptions, flag_of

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
    return [target_named(name) for name in _names()]


def find_target(name: str) -> Target:
    """Look a target up by its name, or read it from the path of a preset file."""
    if Path(name).suffix.lower() == ".toml":
        return replace(_preset(Path(name)), options=("--target", name))
    return target_named(name)


def _names() -> list[str]:
    return [*_NPUS, *sorted(_board_files())]


def _board_files() -> dict[str, Path]:
    return {_normalised(path.stem): path for path in _BOARDS.glob("*.toml")}


def _normalised(spelling: str) -> str:
    return spelling.strip().lower().replace("_", "-")


def target_named(spelling: str) -> Target:
    name, names = _normalised(spelling), _names()
    if name not in names:
        guess = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(name, names, 1))
        raise UsageError(
            f"There is no target named {spelling!r}.",
            f"{guess}Give a preset's .toml file, or choose one of: {', '.join(names)}.",
        )
    target = _NPUS.get(name) or _preset(_board_files()[name])
    return replace(target, name=name, options=() if name == DEFAULT_TARGET else ("--target", name))


def _preset(path: Path) -> Target:
    from edgeport.hardware.presets import read_preset  # It brings in TFLite's schema, which takes a while.

    return read_preset(path)


def target_for(options: TargetOptions, default: str = DEFAULT_TARGET) -> Target:
    """The target that the options name, with the user's own Vela configuration and limits."""
    named = default if options.target is None else options.target
    overrides = {field.name: getattr(options, field.name) for field in fields(TargetOptions) if field.name != "target"}
    return resolve(named if isinstance(named, Target) else find_target(str(named)), **overrides)


def resolve(
    target: Target,
    *,
    vela_ini: Path | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
    arena_limit: int | None = None,
    flash_limit: int | None = None,
) -> Target:
    """Override a target's settings; limits are in bytes. A section that is alone in `vela_ini` need not be named."""
    names = ("vela_ini", "system_config", "memory_mode", "arena_limit", "flash_limit")
    values = (vela_ini, system_config, memory_mode, arena_limit, flash_limit)
    overrides = {key: value for key, value in zip(names, values, strict=True) if value is not None}
    if not overrides:
        return target
    ini_sections = read_ini(vela_ini) if vela_ini else {}
    if vela_ini and not section_names(ini_sections, SYSTEM) + section_names(ini_sections, MEMORY):
        raise UsageError(f"{vela_ini} has no {SYSTEM} or {MEMORY} section.", "Name your vendor's Vela .ini file.")
    options = [word for key, value in overrides.items() for word in (flag_of(key), str(value))]
    resolved = replace(
        target,
        system_config=system_config or _default_section(ini_sections, SYSTEM, target.system_config),
        memory_mode=memory_mode or _default_section(ini_sections, MEMORY, target.memory_mode),
        sections={**target.sections, **ini_sections},
        arena_limit=target.arena_limit if arena_limit is None else arena_limit,
        flash_limit=target.flash_limit if flash_limit is None else flash_limit,
        sources={key: source for key, source in target.sources.items() if key not in overrides},
        options=(*target.options, *options),
    )
    if resolved.memory_mode != target.memory_mode:
        # The total limit holds only for the preset's memory mode, which puts weights and arena in one RAM.
        resolved = replace(resolved, total_limit=None)
    check_settings(resolved.sections, resolved.system_config, resolved.memory_mode)
    return with_clock(resolved, target)


def with_clock(target: Target, base: Target) -> Target:
    """Give a system config that has no `core_clock` the clock of `base`. Vela would assume 1 Hz."""
    if target.clock_hertz or not base.clock_hertz:
        return target
    name = f"{SYSTEM}.{target.system_config}"
    section = {**target.sections[name], "core_clock": f"{base.clock_hertz:.0f}"}
    source = f"Assumed: {target.system_config} has no core_clock, so this is the clock of {base.name}"
    return replace(
        target, sections={**target.sections, name: section}, sources={**target.sources, "core_clock": source}
    )


def _default_section(ini_sections: Sections, kind: str, current: str) -> str:
    """The section to use when the user names none: the current one, or else the only one in their file."""
    names = section_names(ini_sections, kind)
    if not names or current in names:
        return current
    if len(names) > 1:
        raise UsageError(
            f"The Vela configuration has {len(names)} {kind} sections.",
            f"Choose one with --{kind.lower().replace('_', '-')}: {', '.join(names)}.",
        )
    return names[0]
