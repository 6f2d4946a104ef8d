"""The keyword arguments that choose a target, named as their flags."""

from pathlib import Path
from typing import Any, TypedDict

from edgeport.hardware import DEFAULT_TARGET, Target, find_target, parse_size, resolve


class TargetArguments(TypedDict, total=False):
    target: str | Path | Target | None
    vela_ini: str | Path | None
    system_config: str | None
    memory_mode: str | None
    arena_limit: int | str | None
    flash_limit: int | str | None


def parse_target(given: TargetArguments) -> Target:
    return resolve(chosen_target(given) or find_target(DEFAULT_TARGET), **target_overrides(given))


def chosen_target(given: TargetArguments) -> Target | None:
    target = given.get("target")
    return target if target is None or isinstance(target, Target) else find_target(str(target))


def target_overrides(given: TargetArguments) -> dict[str, Any]:
    """The keyword arguments of `resolve`."""
    ini = given.get("vela_ini")
    return {
        "vela_ini": Path(ini) if ini else None,
        "system_config": given.get("system_config"),
        "memory_mode": given.get("memory_mode"),
        "arena_limit": parse_bytes(given.get("arena_limit")),
        "flash_limit": parse_bytes(given.get("flash_limit")),
    }


def parse_bytes(size: int | str | None) -> int | None:
    return None if size is None else parse_size(str(size))
