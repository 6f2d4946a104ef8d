"""Compare two builds, and judge the change as `--fail-on` asks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from edgeport.emit.report.changes import Change, Figure, Record, changes, figures, moved_layers
from edgeport.errors import UsageError
from edgeport.manifest import Json
from edgeport.options import parse_size

SIZES = ("sram", "arena", "flash")
SCORES = ("accuracy", "agreement")
"""These are worse when lower."""
_NUMBERS = ("cycles", *SIZES, "cpu-ops", *SCORES)
_EVENTS = ("io", "scales", "warnings", "fit")
_SCALES = (".scale", ".zero_point")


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
    """Each that either build has, changed or not."""
    interface: list[Change]
    """Inputs, outputs, preprocessing and decoding."""
    setup: list[Change]
    """Target, versions, options and samples."""
    new_findings: list[str]
    """The codes of warnings and errors."""
    gone_findings: list[str]
    layers: list[Change]
    """Those whose cycles changed most, if both builds' `NAME_layers.csv` are there."""
    regressions: list[Regression]

    @property
    def ok(self) -> bool:
        return not self.regressions

    def to_json(self) -> Json:
        lists = {key: [x if isinstance(x, str) else x._asdict() for x in found] for key, found in vars(self).items()}
        return {"ok": self.ok} | lists


def diff(old: Path | str, new: Path | str, *, fail_on: str | Sequence[str] = ()) -> Diff:
    """What changed from one `NAME.json` to another. `fail_on` has entries such as "cycles=2%", "io" or "all"."""
    named, everything = _parse([fail_on] if isinstance(fail_on, str) else fail_on)
    before, after = Record.read(Path(old)), Record.read(Path(new))
    found = Diff(
        figures(before, after),
        list(changes(before.interface(), after.interface())),
        list(changes(before.setup(), after.setup())),
        [code for code in after.codes() if code not in before.codes()],
        [code for code in before.codes() if code not in after.codes()],
        moved_layers(before, after),
        [],
    )
    recorded = {figure.guard for figure in found.figures if figure.old is not None} | {"warnings", "fit"}
    recorded |= {"io", "scales"} if "inputs" in before.content else set()
    if lacking := [guard for guard in named if guard not in recorded]:
        option = {"accuracy": " with --data LABELLED", "agreement": " with --calib SAMPLES"}.get(lacking[0], "")
        raise UsageError(
            f"{old} does not record {lacking[0]}, so --fail-on {lacking[0]} could never fail.",
            f"Make both builds with `convert`{option}, or leave it out.",
        )
    # Any new calibration moves the scales, so only those who ask hear of that.
    guards = dict.fromkeys(recorded - {"scales"} if everything else (), Tolerance()) | named
    return replace(found, regressions=[seen for seen in _regressions(found, guards) if seen.guard in guards])


def _parse(entries: Sequence[str]) -> tuple[dict[str, Tolerance], bool]:
    """The guards that are named, and whether "all" is."""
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


def _regressions(found: Diff, guards: dict[str, Tolerance]) -> Iterator[Regression]:
    for name, guard, old, new in found.figures:
        if old is None:
            continue
        if new is None:
            yield Regression(guard, f"{name} is no longer measured")
            continue
        # In decimals, so that a change of exactly the tolerance passes.
        before, after, (amount, relative) = Decimal(str(old)), Decimal(str(new)), guards.get(guard, Tolerance())
        if (before - after if guard in SCORES else after - before) > (
            abs(before) * amount / 100 if relative else amount
        ):
            allowed = f", by more than {amount:,}{'%' * relative}" if amount else ""
            yield Regression(guard, f"{name} {'fell' if guard in SCORES else 'rose'} from {old:,} to {new:,}{allowed}")
    for guard in ("io", "scales"):
        if keys := [change.key for change in found.interface if change.key.endswith(_SCALES) == (guard == "scales")]:
            yield Regression(guard, f"{keys[0]}{f' and {len(keys) - 1:,} more' * (len(keys) > 1)} changed")
    yield from (Regression("warnings", f"{code} is new") for code in found.new_findings)
    if any(change.key == "npu.fits" and change.old for change in found.setup):
        yield Regression("fit", "the model no longer fits")
