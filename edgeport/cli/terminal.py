"""Print to a terminal: consoles, progress bars, tables and findings."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from edgeport.findings import Finding
from edgeport.progress import Progress, silent
from edgeport.text import kib

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}
_LAYERS_SHOWN = 3
_NAME_LENGTH = 60


def console(stderr: bool = False) -> Console:
    """A console without markup. Piped output has no colour, and its lines are not wrapped."""
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    screen.soft_wrap = not screen.is_terminal
    return screen


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar for the current stage, on a terminal only. It is gone afterwards."""
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield silent
        return
    columns = (bars.TextColumn("{task.description:<24}", markup=False), bars.BarColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=screen, transient=True, refresh_per_second=5) as display:
        tasks: dict[str, bars.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                for task in tasks.values():
                    display.remove_task(task)
                tasks.clear()
                tasks[stage] = display.add_task(stage, total=total if total > 1 else None)
            display.update(tasks[stage], completed=done)

        yield update


def size_and_limit(size: int, limit: int | None, verdict: str) -> str:
    return kib(size) + ("" if limit is None else f" of {kib(limit)}{verdict}")


def print_table(screen: Console, rows: list[list[str]]) -> None:
    """Names to the left and numbers to the right. A line too long for the terminal is not wrapped."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    for number, (name, *cells) in enumerate(rows):
        line = "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        screen.print(line.rstrip(), style=None if number else "bold", soft_wrap=True)
    screen.print()


def print_findings(console: Console, findings: Sequence[Finding], verbose: bool = False) -> None:
    """Each finding as its cause, where it is, and its fix. `verbose` adds every layer and all details."""
    for finding in findings:
        heading = (f"{finding.severity} [{finding.code}]", f"bold {_COLOURS[finding.severity]}")
        console.print(Text.assemble(heading, " ", printable(finding.message)))
        # A message about one operator names its type.
        if sum(finding.ops.values()) > 1:
            _line(console, "operators", ", ".join(f"{number} {kind}" for kind, number in finding.ops.items()))
        if verbose:
            for line in (*(f"layer: {layer}" for layer in finding.layers), *finding.details):
                console.print(Text(f"    {printable(line)}", style="dim"), soft_wrap=True)
        elif any(layer.split(";")[0] not in finding.message for layer in finding.layers):
            _line(console, "layers", _first_layers(list(dict.fromkeys(finding.layers))))
        _line(console, "fix", finding.fix)
        if finding.rerun:
            _line(console, "run", f"`{rerun_command(sys.argv[1:], finding.rerun)}`")
        console.print()


def printable(text: str) -> str:
    """Escape control characters, since names come from the model."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _line(console: Console, label: str, text: str) -> None:
    # A command must stay on one line to be pasted, so the terminal wraps it, not we.
    console.print(Text.assemble((f"  {label}: ", "bold"), printable(text)), soft_wrap="`edgeport" in text or None)


def _first_layers(layers: Sequence[str]) -> str:
    names = [name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 3]}..." for name in layers[:_LAYERS_SHOWN]]
    hidden = len(layers) - len(names)
    return ", ".join(names) + (f" and {hidden:,} more (--verbose lists them)" if hidden else "")


def rerun_command(arguments: Sequence[str], options: Sequence[str]) -> str:
    """The user's command with a fix applied. Each of `options` replaces any use of its flag in `arguments`."""
    flags = {word for word in options if word.startswith("--")}
    with_value = {flag for flag, following in pairwise(options) if flag in flags and following not in flags}
    kept = [
        word
        for previous, word in pairwise(["", *arguments])
        if word.partition("=")[0] not in flags and previous not in with_value
    ]
    return shlex.join(["edgeport", *kept, *options])
