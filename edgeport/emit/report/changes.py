"""What differs between the records of two builds."""

import csv
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgeport.errors import UsageError
from edgeport.manifest import FORMAT, Json

_COSTS = {
    "cycles": "cycles",
    "sram": "sram_bytes",
    "arena": "arena_bytes",
    "flash": "flash_bytes",
    "cpu-ops": "cpu_ops",
}
_SCORES = ("map", "map50", "mask_map", "keypoint_map", "top1")
_SETUP = ("source", "target", "versions", "settings", "calibration")
_BOARD = ("accelerator", "arena_limit", "flash_limit", "total_limit", "vela_settings")
_INTERFACE = ("inputs", "outputs", "states", "preprocessing", "head")
_LAYERS_SHOWN = 10


class Figure(NamedTuple):
    """One number in both builds; None where a build does not have it."""

    name: str
    guard: str
    """The word by which `--fail-on` watches it."""
    old: float | None
    new: float | None


class Change(NamedTuple):
    key: str
    """Its path in `NAME.json`, such as `inputs[0].shape`."""
    old: Any
    new: Any


@dataclass(frozen=True)
class Record:
    """A build's `NAME.json`, or what `check --json` printed."""

    path: Path
    content: Json

    @classmethod
    def read(cls, path: Path) -> "Record":
        fix = "Give the NAME.json that `convert` or `compile` wrote, or what `check --json` printed."
        try:
            content = json.loads(path.read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.", fix) from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not JSON.", fix) from error
        record = cls(path, content)
        try:
            if content.get("format", FORMAT) > FORMAT:
                raise UsageError(f"A newer edgeport wrote {path}.", "Upgrade edgeport.")
            record.figures(), record.codes(), record.setup()
        except (AttributeError, KeyError, OverflowError, TypeError) as error:
            raise UsageError(f"{path} is not the record of a build.", fix) from error
        return record

    def figures(self) -> dict[tuple[str, str], float]:
        """By name and guard. Agreement is named with its measure, since two measures cannot be compared."""
        npu, scores = self.content["npu"] or {}, self.content.get("evaluation") or {}
        found = {(guard, guard): npu.get(key) for guard, key in _COSTS.items()}
        found |= {(name, "accuracy"): scores.get(name) for name in _SCORES}
        if "value" in (agreement := self.content.get("agreement") or {}):
            found[f"agreement ({agreement['measure']})", "agreement"] = agreement["value"]
        # NaN would pass every guard, so it counts as not measured.
        return {key: value for key, value in found.items() if value is not None and math.isfinite(value)}

    def codes(self) -> list[str]:
        """Of warnings and errors."""
        return list(dict.fromkeys(str(f["code"]) for f in self.content["findings"] if f["severity"] != "info"))

    def setup(self) -> Json:
        """What went into the build, and how far the result was checked."""
        get = self.content.get
        return {key: get(key) for key in _SETUP} | {
            "board": {key: (get("board") or {}).get(key) for key in _BOARD},
            "npu": {"fits": (get("npu") or {}).get("fits")},
            "evaluation": {"samples": (get("evaluation") or {}).get("samples")},
            "verification": {"status": (get("verification") or {}).get("status")},
        }

    def interface(self) -> Json:
        """All that a firmware must know to feed the model and read its outputs."""
        return {key: self.content.get(key) for key in _INTERFACE}

    def layer_cycles(self) -> Counter[str]:
        """By source layer, from the table beside the record. Empty if there is none, or it is another build's."""
        cycles: Counter[str] = Counter()
        try:
            with self.path.with_name(f"{self.path.stem}_layers.csv").open(encoding="utf-8-sig", newline="") as file:
                for row in csv.DictReader(file):
                    cycles[row["layer"]] += int(row["cycles"] or 0)
        except (OSError, KeyError, ValueError, csv.Error):
            return Counter()
        return cycles if cycles.total() == self.figures().get(("cycles", "cycles")) else Counter()


def figures(old: Record, new: Record) -> list[Figure]:
    before, after = old.figures(), new.figures()
    return [Figure(*key, before.get(key), after.get(key)) for key in before | after]


def changes(old: Any, new: Any, key: str = "") -> Iterator[Change]:
    """Down to single values. A list of numbers or names, such as a shape, is one value."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from changes(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif isinstance(old, list) and isinstance(new, list) and any(isinstance(entry, dict) for entry in old + new):
        if len(old) != len(new):
            yield Change(f"{key}.count", len(old), len(new))
        else:
            for index, pair in enumerate(zip(old, new, strict=True)):
                yield from changes(pair[0], pair[1], f"{key}[{index}]")
    elif old != new:
        yield Change(key, old, new)


def moved_layers(old: Record, new: Record) -> list[Change]:
    """The source layers whose cycles changed most. None if the two builds mostly name their layers differently."""
    before, after = old.layer_cycles(), new.layer_cycles()
    if 2 * len(before.keys() & after.keys()) <= min(len(before), len(after)):
        return []
    names = (name for name in before | after if before[name] != after[name])
    ranked = sorted(names, key=lambda name: -abs(after[name] - before[name]))
    return [Change(name, before[name], after[name]) for name in ranked[:_LAYERS_SHOWN]]
