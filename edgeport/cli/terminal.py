"""Consoles and progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from edgeport.cli.findings import printable
from edgeport.progress import Progress, silent


def console(stderr: bool = False) -> Console:
    """Prints text as text. Piped output has no colour, and its lines are not wrapped."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    made.soft_wrap = not made.is_terminal
    return made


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


def print_table(screen: Console, rows: list[list[str]]) -> None:
    """Names to the left and numbers to the right. A line too long for the terminal is not wrapped."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    for number, (name, *cells) in enumerate(rows):
        line = "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        screen.print(line.rstrip(), style=None if number else "bold", soft_wrap=True)
    screen.print()
