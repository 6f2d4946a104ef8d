"""`edgeport fragment` and `edgeport fingerprint`, which serve Make and CMake."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo


def fragment_command(
    system: Annotated[Literal["make", "cmake"], Argument(help="Your build system.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Write a copy there.", readable=False)
    ] = None,
) -> None:
    """Print the path of edgeport.mk or edgeport.cmake, which gives a firmware's build `make model`."""
    from edgeport.emit.firmware import STATIC
    from edgeport.files import write_files

    path = STATIC / ("edgeport.mk" if system == "make" else "edgeport.cmake")
    if output is not None:
        [path] = write_files(output, {path.name: path.read_bytes()})
    echo(path.as_posix())


def fingerprint_command(
    name: Annotated[str, Argument(help="The model's --name.")],
    output: Annotated[Path, Argument(help="The output folder, which is no input.", readable=False)],
    arguments: Annotated[list[str] | None, Argument(help="After --, the conversion's command line.")] = None,
) -> None:
    """For build systems: print a model's C prefix, and a digest that changes when any of its inputs does."""
    from edgeport.emit.firmware import identifier
    from edgeport.emit.firmware.fingerprint import fingerprint

    echo(f"{identifier(name)} {fingerprint(arguments or [], output)}")
