"""`edgeport fragment`."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def command(
    system: Annotated[Literal["make", "cmake"], typer.Argument(help="Your build system.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Write a copy there.", readable=False)
    ] = None,
) -> None:
    """Print the path of edgeport.mk or edgeport.cmake, which gives a firmware's build `make model`."""
    from edgeport.emit.firmware import STATIC
    from edgeport.files import write_files

    path = STATIC / ("edgeport.mk" if system == "make" else "edgeport.cmake")
    if output is not None:
        [path] = write_files(output, {path.name: path.read_bytes()})
    typer.echo(path.as_posix())
