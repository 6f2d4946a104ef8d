"""`edgeport explain`."""

import difflib
from typing import Annotated

import typer

from edgeport.errors import UsageError


def command(
    code: Annotated[str | None, typer.Argument(metavar="CODE", help="A finding's code; none lists them all.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print every page, as Markdown.")] = False,
) -> None:
    """Print the page for a finding: its cause, its consequence and the fix."""
    from edgeport.cli import pages

    known = {page.code: page for page in pages.all_pages()}
    if markdown:
        typer.echo(pages.markdown(), nl=False)
    elif code is None:
        width = max(map(len, known))
        for page in known.values():
            typer.echo(f"{page.code:{width}}  {page.severity:7}  {page.summary}")
    elif found := known.get(code.strip("[]").lower().replace("_", "-")):
        typer.echo(f"{found.code} ({found.severity})\n\n{found.text}")
    else:
        guesses = "".join(f"Did you mean {guess}? " for guess in difflib.get_close_matches(code.lower(), known, 1))
        raise UsageError(f"No finding has the code {code!r}.", f"{guesses}`edgeport explain` lists them all.")
