"""`edgeport fingerprint`, which edgeport.mk and edgeport.cmake run."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    name: Annotated[str, typer.Argument(help="The model's --name.")],
    output: Annotated[Path, typer.Argument(help="The output folder, which is no input.", readable=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="After --, the conversion's command line.")] = None,
) -> None:
    """For build systems: print a model's C prefix, and a digest that changes when any of its inputs does."""
    from edgeport.emit.firmware import identifier
    from edgeport.emit.firmware.fingerprint import fingerprint

    typer.echo(f"{identifier(name)} {fingerprint(arguments or [], output)}")
