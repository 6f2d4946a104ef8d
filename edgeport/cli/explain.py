"""`edgeport explain`."""

from typing import Annotated

import typer


def command(
    code: Annotated[str | None, typer.Argument(metavar="CODE", help="A finding's code; none lists them all.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print every page, as Markdown.")] = False,
) -> None:
    """Print a finding's cause, consequence and fix."""
    from edgeport import explaining

    if markdown:
        typer.echo(explaining.markdown(), nl=False)
    elif code is None:
        pages = explaining.all_pages()
        width = max(len(page.code) for page in pages)
        for page in pages:
            typer.echo(f"{page.code:{width}}  {page.severity:7}  {page.summary}")
    else:
        page = explaining.explain(code)
        typer.echo(f"{page.code} ({page.severity})\n\n{page.text}")
