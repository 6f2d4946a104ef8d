"""`edgeport diff`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, echo

from edgeport.cli.options import AsJson

if TYPE_CHECKING:
    from edgeport.emit.report.diff import Diff, Figure

_CHANGES_SHOWN = 12
_VALUE_LENGTH = 48


def diff_command(
    old: Annotated[Path, Argument(metavar="A.json", help="The earlier build's NAME.json.", readable=False)],
    new: Annotated[Path, Argument(metavar="B.json", help="The later build's.", readable=False)],
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT[=TOLERANCE]",
            help="Exit with 1 if this got worse: cycles, sram, arena, flash, cpu-ops, accuracy or agreement, as in "
            "cycles=2% or flash=4KiB; io, scales, warnings or fit; or all. Repeat it, or use commas.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what changed between two builds, and fail on a regression."""
    from edgeport.emit.report.diff import diff

    result = diff(old, new, fail_on=fail_on or ())
    if as_json:
        echo(json.dumps(result.to_json(), indent=2))
    else:
        _print_diff(result, f"{old} -> {new}", bool(fail_on))
    raise Exit(0 if result.ok else 1)


def _print_diff(result: "Diff", title: str, guarded: bool) -> None:
    from edgeport.cli.terminal import console, print_table, printable

    screen = console()
    screen.print(printable(title) + "\n", style="bold")
    print_table(screen, [["", "A", "B", "change", ""], *map(_figure, result.figures)])
    if result.layers:
        moved = ([name, f"{old:,}", f"{new:,}", f"{new - old:+,}"] for name, old, new in result.layers)
        print_table(screen, [["cycles that changed most", "A", "B", "change"], *moved])
    findings = [f"new: {code}" for code in result.new_findings] + [f"gone: {code}" for code in result.gone_findings]
    interface, setup = (
        [f"{key}: {_value(old)} -> {_value(new)}" for key, old, new in changes]
        for changes in (result.interface, result.setup)
    )
    sections = {"inputs, outputs and decoding": interface, "setup": setup, "warnings and errors": findings}
    for heading, lines in sections.items():
        if len(lines) > _CHANGES_SHOWN + 1:
            lines[_CHANGES_SHOWN:] = [f"and {len(lines) - _CHANGES_SHOWN:,} more (--json lists them)"]
        if lines:
            screen.print(heading, style="bold")
            screen.print("".join(f"  {printable(line)}\n" for line in lines), soft_wrap=True)
    for guard, message in result.regressions:
        screen.print(printable(f"regression [{guard}] {message}"), style="bold red")
    if guarded and result.ok:
        screen.print("No regression.", style="bold green")


def _figure(figure: "Figure") -> list[str]:
    from edgeport.emit.report.diff import SCORES, SIZES

    name, guard, old, new = figure
    number_format = ",.2f" if guard in SCORES else ",.0f"
    cells = [
        f"{name} bytes" if guard in SIZES else name,
        *("-" if value is None else format(value, number_format) for value in (old, new)),
    ]
    if old is None or new is None:
        return cells
    if old == new:
        return [*cells, "same"]
    relative = [f"{(new - old) / old:+.1%}"] if old and guard not in SCORES else []
    return [*cells, format(new - old, f"+{number_format}"), *relative]


def _value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _VALUE_LENGTH else f"{text[: _VALUE_LENGTH - 3]}..."
