"""Consoles and progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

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
