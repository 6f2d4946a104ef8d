"""A target with the user's own Vela configuration and limits."""

import difflib
import math
import re
from dataclasses import replace
from pathlib import Path

from edgeport.errors import UsageError
from edgeport.hardware.ini import MEMORIES, MEMORY, SYSTEM, Sections, read_ini, section_names, settings
from edgeport.hardware.target import Target

_PORTS = ("Axi0", "Axi1")
_CHOICES = {
    "axi0_port": MEMORIES,
    "axi1_port": MEMORIES,
    "const_mem_area": _PORTS,
    "arena_mem_area": _PORTS,
    "cache_mem_area": _PORTS,
}
_WHOLE_NUMBERS = ("_latency", "_burst_length", "_max_reads", "_max_writes", "_ports_used", "arena_cache_size")


def resolve(
    target: Target,
    *,
    vela_ini: Path | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
    arena_limit: int | None = None,
    flash_limit: int | None = None,
) -> Target:
    """Where `vela_ini` has only one section of a kind, that one need not be named. Limits are in bytes."""
    given = {
        "vela_ini": vela_ini,
        "system_config": system_config,
        "memory_mode": memory_mode,
        "arena_limit": arena_limit,
        "flash_limit": flash_limit,
    }
    given = {key: value for key, value in given.items() if value is not None}
    if not given:
        return target
    added = read_ini(vela_ini) if vela_ini else {}
    if vela_ini and not section_names(added, SYSTEM) + section_names(added, MEMORY):
        raise UsageError(f"{vela_ini} has no {SYSTEM} or {MEMORY} section.", "Name your vendor's Vela .ini file.")
    options = [word for key, value in given.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    resolved = replace(
        target,
        system_config=system_config or _implied(added, SYSTEM, target.system_config),
        memory_mode=memory_mode or _implied(added, MEMORY, target.memory_mode),
        sections={**target.sections, **added},
        arena_limit=target.arena_limit if arena_limit is None else arena_limit,
        flash_limit=target.flash_limit if flash_limit is None else flash_limit,
        sources={key: source for key, source in target.sources.items() if key not in given},
        options=(*target.options, *options),
    )
    if resolved.memory_mode != target.memory_mode:
        # That limit follows from where the preset's own mode puts the weights.
        resolved = replace(resolved, total_limit=None)
    check_settings(resolved)
    return resolved


def _implied(added: Sections, kind: str, current: str) -> str:
    names = section_names(added, kind)
    if not names or current in names:
        return current
    if len(names) > 1:
        raise UsageError(
            f"The Vela configuration has {len(names)} {kind} sections.",
            f"Choose one with --{kind.lower().replace('_', '-')}: {', '.join(names)}.",
        )
    return names[0]


def check_settings(target: Target) -> None:
    """Refuse what Vela would meet with a traceback, long after calibration has begun."""
    system = settings(target.sections, SYSTEM, target.system_config)
    memory = settings(target.sections, MEMORY, target.memory_mode)
    for section, values in ((target.system_config, system), (target.memory_mode, memory)):
        for key, value in values.items():
            if wanted := _expected(key, value):
                raise UsageError(f"Vela's section {section} has {key}={value}.", f"Make it {wanted}.")
    arena, cache = (system.get(f"{memory.get(f'{use}_mem_area', '')}_port".lower()) for use in ("arena", "cache"))
    if arena not in (None, "Sram", "Dram") or cache not in (None, "Sram"):
        raise UsageError(
            f"{target.memory_mode} on {target.system_config} puts the arena in {arena} and the cache in {cache}.",
            "Choose a --memory-mode that has the arena in Sram or Dram and the cache in Sram, such as Shared_Sram.",
        )
    for area in ("const_mem_area", "arena_mem_area", "cache_mem_area"):
        port = _required(target.memory_mode, memory, area)
        kind = _required(target.system_config, system, f"{port.lower()}_port")
        if not any(key.startswith(f"{kind}_") for key in system):
            _required(target.system_config, system, f"{kind}_clock_scale")


def _required(section: str, values: dict[str, str], key: str) -> str:
    """Without it Vela says only that a memory is "not configured", as if a layer were at fault."""
    if key not in values:
        unknown = [name for name in values if not _expected(name, "?")]
        likely = difflib.get_close_matches(key, unknown, 1)
        raise UsageError(
            f"Vela's section {section} has no {key}.",
            f"Correct the spelling of {likely[0]}." if likely else f"Add it, as {_expected(key, '?')}.",
        )
    return values[key]


def _expected(key: str, value: str) -> str | None:
    """What the value should have been; None if it is sound."""
    if key in _CHOICES:
        return None if value in _CHOICES[key] else f"one of {', '.join(_CHOICES[key])}"
    if key.endswith(_WHOLE_NUMBERS):
        return None if re.fullmatch("[0-9]+", value) else "a whole number"
    if key.endswith(("core_clock", "_clock_scale")):
        try:
            return None if 0 < float(value) < math.inf else "a positive number"
        except ValueError:
            return "a positive number"
    return None
