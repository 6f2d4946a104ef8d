"""Vela's configuration: `System_Config` sections describe a chip's memories, and `Memory_Mode` ones what goes where."""

import configparser
import difflib
import functools
import math
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from edgeport.errors import UsageError, VelaFailed

Sections = Mapping[str, Mapping[str, str]]
SYSTEM, MEMORY = "System_Config", "Memory_Mode"
MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_PORTS = ("Axi0", "Axi1")
_CHOICES = {
    "axi0_port": MEMORIES,
    "axi1_port": MEMORIES,
    "const_mem_area": _PORTS,
    "arena_mem_area": _PORTS,
    "cache_mem_area": _PORTS,
}
_WHOLE_NUMBERS = ("_latency", "_burst_length", "_max_reads", "_max_writes", "_ports_used", "arena_cache_size")


def vela_key(key: str) -> str:
    """A key in the case that Vela's C++ core needs, as in `Sram_clock_scale`. It ignores any other spelling."""
    first, separator, rest = key.lower().partition("_")
    return _spelt_as(first, MEMORIES) + separator + rest


def _vela_section(name: str) -> str:
    kind, separator, rest = name.partition(".")
    return _spelt_as(kind, (SYSTEM, MEMORY)) + separator + rest


def _spelt_as(word: str, known: Sequence[str]) -> str:
    return next((name for name in known if name.lower() == word.lower()), word)


def read_ini(path: Path) -> Sections:
    try:
        return _parse(path.read_text(encoding="utf-8-sig", errors="replace"), path.name)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Name your vendor's Vela .ini file.") from error
    except configparser.Error as error:
        raise UsageError(
            f"{path} is not a Vela configuration: {' '.join(error.message.split())[:200]}.",
            f"Give a UTF-8 file with [{SYSTEM}.NAME] and [{MEMORY}.NAME] sections of key=value lines.",
        ) from error


@functools.cache
def arm_sections() -> Sections:
    """The sections of the `vela.ini` that comes with Vela."""
    try:
        return _parse((resources.files("ethosu") / "config_files/Arm/vela.ini").read_text(encoding="utf-8"), "vela.ini")
    except (ImportError, OSError) as error:
        raise VelaFailed("Vela is not installed.", "Run: pip install 'ethos-u-vela>=5.2,<6'") from error


def _parse(text: str, name: str) -> Sections:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    parser.optionxform = vela_key  # type: ignore[assignment, method-assign]
    parser.read_string(text, name)
    return {_vela_section(section): dict(parser[section]) for section in parser.sections()}


def section_names(sections: Sections, kind: str) -> list[str]:
    return [name.removeprefix(f"{kind}.") for name in sections if name.startswith(f"{kind}.")]


def settings(own: Sections, kind: str, name: str) -> dict[str, str]:
    """One section, with what it inherits. A target's own sections hide Arm's of the same name."""
    sections = {**arm_sections(), **own}
    values: dict[str, str] = {}
    visited = []
    section: str | None = f"{kind}.{name}"
    while section:
        if section in visited:
            raise UsageError(f"Vela's section {section} inherits from itself.", "Correct its `inherit` line.")
        if section not in sections:
            choices = ", ".join(dict.fromkeys(section_names(own, kind) + section_names(sections, kind)))
            raise UsageError(f"Vela's configuration has no section {section}.", f"Choose one of: {choices}.")
        visited.append(section)
        values = {**sections[section], **values}
        section = _vela_section(values.pop("inherit", ""))
    return values


def check_settings(sections: Sections, system_config: str, memory_mode: str) -> None:
    """Reject settings that would crash Vela, before any time is spent on calibration."""
    system = settings(sections, SYSTEM, system_config)
    memory = settings(sections, MEMORY, memory_mode)
    for section, values in ((system_config, system), (memory_mode, memory)):
        for key, value in values.items():
            if expected := _expected(key, value):
                raise UsageError(f"Vela's section {section} has {key}={value}.", f"Make it {expected}.")
    arena, cache = (system.get(f"{memory.get(f'{use}_mem_area', '')}_port".lower()) for use in ("arena", "cache"))
    if arena not in (None, "Sram", "Dram") or cache not in (None, "Sram"):
        raise UsageError(
            f"{memory_mode} on {system_config} puts the arena in {arena} and the cache in {cache}.",
            "Choose a --memory-mode that has the arena in Sram or Dram and the cache in Sram, such as Shared_Sram.",
        )
    for area in ("const_mem_area", "arena_mem_area", "cache_mem_area"):
        port = _required(memory_mode, memory, area)
        kind = _required(system_config, system, f"{port.lower()}_port")
        if not any(key.startswith(f"{kind}_") for key in system):
            _required(system_config, system, f"{kind}_clock_scale")


def _required(section: str, values: dict[str, str], key: str) -> str:
    """The value of a key. If one is missing, Vela says only that a memory is "not configured"."""
    if key not in values:
        unknown = [name for name in values if not _expected(name, "?")]
        likely = difflib.get_close_matches(key, unknown, 1)
        raise UsageError(
            f"Vela's section {section} has no {key}.",
            f"Correct the spelling of {likely[0]}." if likely else f"Add it, as {_expected(key, '?')}.",
        )
    return values[key]


def _expected(key: str, value: str) -> str | None:
    """A description of the valid values, if this value is invalid; else None."""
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
