"""`edgeport explore`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from edgeport.cli.options import Verbose, with_options


@with_options("explore")
def explore_command(
    model: Annotated[Path, Argument(help="Any model that `convert` takes.", readable=False)],
    *,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Compare boards and input sizes: quality against frame time.

    --target takes several, as A,B, or all, which is the default here. With --fps each board gets its best build.
    """
    from edgeport.api import explore
    from edgeport.cli.terminal import console, print_findings, print_table, printable, progress_bar
    from edgeport.emit.report.exploration import HEADER, cells

    with progress_bar() as progress:
        exploration = explore(model, progress=progress, **options)
    if as_json:
        echo(json.dumps(exploration.to_json(), indent=2))
        return
    screen = console()
    for board, findings in exploration.failures.items():
        screen.print(printable(f"{board} has no build:"), style="bold")
        print_findings(screen, findings[:1], verbose)
    print_table(screen, [[*HEADER, "#"], *([*cells(row), str(n)] for n, row in enumerate(exploration.rows, 1))])
    lines = [f"{number:>3}  {row.command}" for number, row in enumerate(exploration.rows, 1)]
    lines += ["", f"Times are estimates. Quality is {exploration.measure}. Page: {exploration.files[0]}"]
    best = exploration.best
    lines += [f"Best quality: {best.command}" if best else "No build both fits and is fast enough."]
    for line in lines:
        screen.print(printable(line), soft_wrap=True)
