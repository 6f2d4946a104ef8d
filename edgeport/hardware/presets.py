"""Read a board's preset: one of boards/, or a user's own file. docs/boards.md describes the keys."""

import difflib
import math
import tomllib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeport.errors import UsageError
from edgeport.graph import schema
from edgeport.graph.ops import TFLM_CUSTOM_OPERATORS
from edgeport.hardware.catalogue import resolve, target_named, with_clock
from edgeport.hardware.ini import MEMORY, SYSTEM, check_settings, vela_key
from edgeport.hardware.target import CPUS, Target
from edgeport.options import parse_size

_LIMITS = ("arena_limit", "flash_limit", "total_limit")
_PLAIN = {"description": str, "deploy": str, "vendor_runs_vela": bool, "linux": bool, "cpu": str, "flash": str}
_KEYS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("base", "vela_ini", "system_config", "memory_mode"), str),
    **dict.fromkeys(_LIMITS, (int, str)),
    **dict.fromkeys(("stock", "sources", SYSTEM, MEMORY), dict),
    "model_address": (int, str),
    "cpu_clock_hertz": (int, float),
    **_PLAIN,
}
_STOCK_KEYS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("operators", "types", "also_reads", "channels"), list),
    **dict.fromkeys(("layout", "resize", "rebuild"), str),
    **dict.fromkeys(("input_size", "classes"), int),
}
_WORDS: dict[type | tuple[type, ...], str] = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
    list: "a list",
    (int, str): 'a size: "2MiB"',
    (int, float): "a number, such as 400e6",
}
LAYOUT_NAMES = ("himax", "seeed", "openmv", "nuvoton")
"""The keys of `heads.LAYOUTS`, which lies in a layer above this one."""


def read_preset(path: Path) -> Target:
    """Read a preset, and check every key and value."""
    try:
        return _target(path, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Name a preset's .toml file.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not a TOML file: {error}.", "Correct it, and save it as UTF-8.") from error
    except UsageError as error:
        raise UsageError(f"In {path}: {error.message}", error.fix) from error


def _target(path: Path, record: dict[str, Any]) -> Target:
    _check_keys(record, _KEYS)
    if "base" not in record:
        raise UsageError("There is no `base`.", 'Name the NPU or board to start from, as in base = "ethos-u55-128".')
    base = target_named(record["base"])
    own_sections = {
        f"{kind}.{name}": _section(kind, name, values)
        for kind in (SYSTEM, MEMORY)
        for name, values in record.get(kind, {}).items()
    }
    target = resolve(
        replace(base, sections={**base.sections, **own_sections}),
        vela_ini=path.parent / record["vela_ini"] if "vela_ini" in record else None,
        system_config=record.get("system_config"),
        memory_mode=record.get("memory_mode"),
    )
    check_settings(target.sections, target.system_config, target.memory_mode)
    target = with_clock(target, base)
    inherited = {key: source for key, source in target.sources.items() if key not in record}
    changes: dict[str, Any] = {"description": f"A board based on {base.name}"}
    changes |= {key: record[key] for key in _PLAIN if key in record}
    changes |= {key: None if record[key] == "none" else parse_size(record[key]) for key in _LIMITS if key in record}
    return replace(
        target,
        name=path.stem,
        stock=replace(base.stock, **_stock(record.get("stock", {}))),
        sources=inherited | {key: str(source) for key, source in record.get("sources", {}).items()},
        **changes | _cpu(record) | _model_address(record),
    )


def _cpu(record: dict[str, Any]) -> dict[str, Any]:
    if "cpu" in record:
        _check_choice(record["cpu"], CPUS, "a choice for `cpu`")
    if "cpu_clock_hertz" not in record:
        return {}
    if not 1e6 <= (hertz := record["cpu_clock_hertz"]) < math.inf:
        raise UsageError(f"`cpu_clock_hertz` is {hertz!r}.", "Give it in hertz: 400e6 for 400 MHz.")
    return {"cpu_clock_hertz": float(hertz), "cpu_is_assumed": False}


def _model_address(record: dict[str, Any]) -> dict[str, Any]:
    if "model_address" not in record:
        return {}
    address = record["model_address"]
    if address != "none" and (isinstance(address, str) or address % 16 or not 0 < address < 1 << 32):
        raise UsageError(
            f"`model_address` is {address!r}.",
            'Give a 32-bit multiple of 16 with no quotes, such as 0x3AB7B000, or "none" for an array.',
        )
    # The base's flashing command names the base's address.
    return {"model_address": None if address == "none" else address, "flash": record.get("flash", Target.flash)}


def _section(kind: str, name: str, values: object) -> dict[str, str]:
    if not isinstance(values, dict):
        raise UsageError(f"[{kind}] has the key {name!r}.", f"Put settings under a name, as in [{kind}.My_Board].")
    return {vela_key(key): str(value) for key, value in values.items()}


def _stock(record: dict[str, Any]) -> dict[str, Any]:
    _check_keys(record, _STOCK_KEYS)
    choices: dict[str, Collection[str]] = {
        "operators": [*schema.OPERATOR_CODES, *TFLM_CUSTOM_OPERATORS],
        "types": ("int8", "uint8", "int16", "int32", "float32"),
        "layout": LAYOUT_NAMES,
        "resize": ("letterbox", "stretch"),
        "also_reads": ("classifier", "any"),
        "channels": ("1", "3"),
    }
    for key in filter(choices.__contains__, record):
        for word in record[key] if isinstance(record[key], list) else [record[key]]:
            _check_choice(str(word), choices[key], f"a choice for `{key}`")
    if "channels" in record:
        record = record | {"channels": [int(count) for count in record["channels"]]}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}


def _check_keys(record: dict[str, Any], types: dict[str, type | tuple[type, ...]]) -> None:
    for key, value in record.items():
        _check_choice(key, types, "a key")
        if not isinstance(value, types[key]):
            raise UsageError(f"`{key}` is {value!r}.", f"Make it {_WORDS[types[key]]}.")


def _check_choice(word: str, choices: Collection[str], what: str) -> None:
    if word not in choices:
        close = difflib.get_close_matches(word, choices, 1) or difflib.get_close_matches(word.upper(), choices, 1)
        fix = f"Did you mean {close[0]}?" if close else f"Choose one of: {', '.join(choices)}."
        raise UsageError(f"{word!r} is not {what}.", fix)
