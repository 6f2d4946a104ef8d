"""`edgeport diff`: what changed between the manifests of two builds, and which changes `--fail-on` rejects."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from edgeport.errors import UsageError
from edgeport.manifest import FORMAT, Json
from edgeport.options import parse_size

_COSTS = {
    "cycles": "cycles",
    "sram": "sram_bytes",
    "arena": "arena_bytes",
    "flash": "flash_bytes",
    "cpu-ops": "cpu_ops",
}
_SCORES = ("map", "map50", "mask_map", "keypoint_map", "centre_map", "top1", "miou", "oks")
_SETUP = ("source", "target", "versions", "settings", "calibration")
_BOARD = ("accelerator", "arena_limit", "flash_limit", "total_limit", "vela_settings")
_INTERFACE = ("inputs", "outputs", "states", "preprocessing", "head")
_LAYERS_SHOWN = 10
SIZES = ("sram", "arena", "flash")
SCORES = ("accuracy", "agreement")
"""These are worse when lower."""
_NUMBERS = ("cycles", *SIZES, "cpu-ops", *SCORES)
_EVENTS = ("io", "scales", "warnings", "fit")
_SCALES = (".scale", ".zero_point")


class Figure(NamedTuple):
    """One number in both builds; None where a build does not have it."""

    name: str
    guard: str
    """The `--fail-on` name that covers this figure."""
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
            record.figures(), record.codes(), record.setup(record)
        except (AttributeError, KeyError, OverflowError, TypeError) as error:
            raise UsageError(f"{path} is not the record of a build.", fix) from error
        return record

    def figures(self) -> dict[tuple[str, str], float]:
        """The figures, by name and guard. Agreement includes its measure in its name, since measures differ."""
        npu, scores = self.content["npu"] or {}, self.content.get("evaluation") or {}
        values = {(guard, guard): npu.get(key) for guard, key in _COSTS.items()}
        values |= {(name, "accuracy"): scores.get(name) for name in _SCORES}
        if "value" in (agreement := self.content.get("agreement") or {}):
            values[f"agreement ({agreement['measure']})", "agreement"] = agreement["value"]
        # NaN would pass every guard, so it counts as not measured.
        return {key: value for key, value in values.items() if value is not None and math.isfinite(value)}

    def codes(self) -> list[str]:
        """The codes of the warnings and errors."""
        return list(dict.fromkeys(str(f["code"]) for f in self.content["findings"] if f["severity"] != "info"))

    def setup(self, other: "Record") -> Json:
        """What went into the build, and how far the result was checked."""
        get = self.content.get
        # An older release recorded fewer options, and their absence is no change.
        settings, known_to_other = get("settings") or {}, other.content.get("settings") or {}
        return {key: get(key) for key in _SETUP} | {
            "settings": {name: value for name, value in settings.items() if name in known_to_other},
            "board": {key: (get("board") or {}).get(key) for key in _BOARD},
            "npu": {"fits": (get("npu") or {}).get("fits")},
            "evaluation": {"samples": (get("evaluation") or {}).get("samples")},
            "verification": {"status": (get("verification") or {}).get("status")},
        }

    def interface(self) -> Json:
        """All that a firmware must know to feed the model and read its outputs."""
        return {key: self.content.get(key) for key in _INTERFACE}

    def layer_cycles(self) -> Counter[str]:
        """Cycles by source layer, from `NAME_layers.csv`. Empty if that is missing or is another build's."""
        cycles: Counter[str] = Counter()
        try:
            with self.path.with_name(f"{self.path.stem}_layers.csv").open(encoding="utf-8-sig", newline="") as file:
                for row in csv.DictReader(file):
                    cycles[row["layer"]] += int(row["cycles"] or 0)
        except (OSError, KeyError, ValueError, csv.Error):
            return Counter()
        return cycles if cycles.total() == self.figures().get(("cycles", "cycles")) else Counter()


def changes(old: Any, new: Any, key: str = "") -> Iterator[Change]:
    """Compare two JSON values recursively. A list of numbers or names, such as a shape, counts as one value."""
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
    """The source layers whose cycles changed most. Empty if the two builds mostly name their layers differently."""
    before, after = old.layer_cycles(), new.layer_cycles()
    if 2 * len(before.keys() & after.keys()) <= min(len(before), len(after)):
        return []
    names = (name for name in before | after if before[name] != after[name])
    ranked = sorted(names, key=lambda name: -abs(after[name] - before[name]))
    return [Change(name, before[name], after[name]) for name in ranked[:_LAYERS_SHOWN]]


class Tolerance(NamedTuple):
    amount: Decimal = Decimal(0)
    relative: bool = False
    """Whether `amount` is a percentage of the old figure."""


class Regression(NamedTuple):
    guard: str
    message: str


@dataclass(frozen=True)
class Diff:
    figures: list[Figure]
    """Every figure that either build has, changed or not."""
    interface: list[Change]
    """Inputs, outputs, preprocessing and decoding."""
    setup: list[Change]
    """Target, versions, options and samples."""
    new_findings: list[str]
    """The codes of warnings and errors."""
    gone_findings: list[str]
    layers: list[Change]
    """The layers whose cycles changed most, if both builds have their `NAME_layers.csv`."""
    regressions: list[Regression]

    @property
    def ok(self) -> bool:
        return not self.regressions

    def to_json(self) -> Json:
        lists = {
            key: [item if isinstance(item, str) else item._asdict() for item in items]
            for key, items in vars(self).items()
        }
        return {"ok": self.ok} | lists


def diff(old: Path | str, new: Path | str, *, fail_on: str | Sequence[str] = ()) -> Diff:
    """What changed from one `NAME.json` to another. `fail_on` has entries such as "cycles=2%", "io" or "all"."""
    tolerances, guard_all = _parse([fail_on] if isinstance(fail_on, str) else fail_on)
    before, after = Record.read(Path(old)), Record.read(Path(new))
    old_figures, new_figures = before.figures(), after.figures()
    result = Diff(
        [Figure(*key, old_figures.get(key), new_figures.get(key)) for key in old_figures | new_figures],
        list(changes(before.interface(), after.interface())),
        list(changes(before.setup(after), after.setup(before))),
        [code for code in after.codes() if code not in before.codes()],
        [code for code in before.codes() if code not in after.codes()],
        moved_layers(before, after),
        [],
    )
    recorded = {figure.guard for figure in result.figures if figure.old is not None} | {"warnings", "fit"}
    recorded |= {"io", "scales"} if "inputs" in before.content else set()
    if unrecorded := [guard for guard in tolerances if guard not in recorded]:
        option = {"accuracy": " with --data LABELLED", "agreement": " with --calib SAMPLES"}.get(unrecorded[0], "")
        raise UsageError(
            f"{old} does not record {unrecorded[0]}, so --fail-on {unrecorded[0]} could never fail.",
            f"Make both builds with `convert`{option}, or leave it out.",
        )
    # Any new calibration moves the scales, so "all" leaves that guard out.
    guards = dict.fromkeys(recorded - {"scales"} if guard_all else (), Tolerance()) | tolerances
    return replace(
        result, regressions=[regression for regression in _regressions(result, guards) if regression.guard in guards]
    )


def _parse(entries: Sequence[str]) -> tuple[dict[str, Tolerance], bool]:
    """The tolerance of each guard that `--fail-on` names, and whether it names "all"."""
    guards = {}
    for entry in ",".join(entries).split(",") if entries else ():
        name, equals, amount = (part.strip() for part in entry.lower().partition("="))
        name = name.replace("_", "-")
        if name not in (known := (*_NUMBERS, *_EVENTS, "all")):
            raise UsageError(f"--fail-on cannot be {name!r}.", f"Use any of: {', '.join(known)}.")
        if equals and name not in _NUMBERS:
            raise UsageError(f"--fail-on {name} takes no tolerance.", f"These do: {', '.join(_NUMBERS)}.")
        guards[name] = _tolerance(name, amount) if equals else Tolerance()
    return guards, guards.pop("all", None) is not None


def _tolerance(name: str, amount: str) -> Tolerance:
    if number := re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", amount):
        return Tolerance(Decimal(number[1]), bool(number[2]))
    if name in SIZES:
        return Tolerance(Decimal(parse_size(amount)))
    raise UsageError(f"{amount!r} is not a tolerance for {name}.", f"Give a number, or a share such as {name}=2%.")


def _regressions(result: Diff, guards: dict[str, Tolerance]) -> Iterator[Regression]:
    for name, guard, old, new in result.figures:
        if old is None:
            continue
        if new is None:
            yield Regression(guard, f"{name} is no longer measured")
            continue
        # In decimals, so that a change of exactly the tolerance passes.
        before, after, (amount, relative) = Decimal(str(old)), Decimal(str(new)), guards.get(guard, Tolerance())
        worsening = before - after if guard in SCORES else after - before
        if worsening > (abs(before) * amount / 100 if relative else amount):
            allowed = f", by more than {amount:,}{'%' * relative}" if amount else ""
            yield Regression(guard, f"{name} {'fell' if guard in SCORES else 'rose'} from {old:,} to {new:,}{allowed}")
    for guard in ("io", "scales"):
        if keys := [change.key for change in result.interface if change.key.endswith(_SCALES) == (guard == "scales")]:
            yield Regression(guard, f"{keys[0]}{f' and {len(keys) - 1:,} more' * (len(keys) > 1)} changed")
    yield from (Regression("warnings", f"{code} is new") for code in result.new_findings)
    if any(change.key == "npu.fits" and change.old for change in result.setup):
        yield Regression("fit", "the model no longer fits")
