"""Vela's configuration: `System_Config` sections describe a chip's memories, and `Memory_Mode` ones what goes where."""

import configparser
import functools
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from edgeport.errors import UsageError, VelaFailed

Sections = Mapping[str, Mapping[str, str]]
SYSTEM, MEMORY = "System_Config", "Memory_Mode"
MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")


def vela_key(key: str) -> str:
    """A key in the case that Vela's C++ core needs, as in `Sram_clock_scale`. It ignores any other spelling."""
    first, separator, rest = key.lower().partition("_")
    return _spelt_as(first, MEMORIES) + separator + rest


def _vela_section(name: str) -> str:
    kind, separator, rest = name.partition(".")
    return _spelt_as(kind, (SYSTEM, MEMORY)) + separator + rest


def _spelt_as(word: str, known: Sequence[str]) -> str:
    return next((name for name in known if name.lower() == word.lower()), word)


class _Parser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return vela_key(optionstr)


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
    """Those of the `vela.ini` that comes with Vela."""
    try:
        return _parse((resources.files("ethosu") / "config_files/Arm/vela.ini").read_text(encoding="utf-8"), "vela.ini")
    except (ImportError, OSError) as error:
        raise VelaFailed("Vela is not installed.", "Run: pip install 'ethos-u-vela>=5.2,<6'") from error


def _parse(text: str, name: str) -> Sections:
    parser = _Parser(interpolation=None, inline_comment_prefixes=(";", "#"))
    parser.read_string(text, name)
    return {_vela_section(section): dict(parser[section]) for section in parser.sections()}


def section_names(sections: Sections, kind: str) -> list[str]:
    return [name.removeprefix(f"{kind}.") for name in sections if name.startswith(f"{kind}.")]


def settings(own: Sections, kind: str, name: str) -> dict[str, str]:
    """One section, with what it inherits. A target's own sections hide Arm's of the same name."""
    sections = {**arm_sections(), **own}
    found: dict[str, str] = {}
    seen = []
    section: str | None = f"{kind}.{name}"
    while section:
        if section in seen:
            raise UsageError(f"Vela's section {section} inherits from itself.", "Correct its `inherit` line.")
        if section not in sections:
            choices = ", ".join(dict.fromkeys(section_names(own, kind) + section_names(sections, kind)))
            raise UsageError(f"Vela's configuration has no section {section}.", f"Choose one of: {choices}.")
        seen.append(section)
        found = {**sections[section], **found}
        section = _vela_section(found.pop("inherit", ""))
    return found
