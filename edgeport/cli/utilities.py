"""The commands that read no model: `explain` and `targets`, and `fragment` and `fingerprint` for Make and CMake."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, echo

if TYPE_CHECKING:
    from edgeport.hardware import Target


def explain_command(
    code: Annotated[str | None, Argument(metavar="CODE", help="A finding's code; none lists them all.")] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print every page, as Markdown.")] = False,
) -> None:
    """Print a finding's cause, consequence and fix."""
    from edgeport import explaining

    if markdown:
        echo(explaining.markdown(), nl=False)
    elif code is None:
        pages = explaining.all_pages()
        width = max(len(page.code) for page in pages)
        for page in pages:
            echo(f"{page.code:{width}}  {page.severity:7}  {page.summary}")
    else:
        page = explaining.explain(code)
        echo(f"{page.code} ({page.severity})\n\n{page.text}")


def targets_command(
    name: Annotated[str | None, Argument(metavar="NAME", help="One target, or a preset's .toml file, in full.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the NPUs and boards that --target takes."""
    from edgeport.hardware import all_targets, find_target

    if name is not None:
        target = find_target(name)
        echo(json.dumps(target.to_json(), indent=2) if as_json else _details(target))
    elif as_json:
        echo(json.dumps([target.to_json() for target in all_targets()], indent=2))
    else:
        echo(_listing(all_targets()))


def _listing(targets: "list[Target]") -> str:
    from edgeport.hardware import DEFAULT_TARGET

    rows = [("NAME", "NPU", "CLOCK", "ARENA", "FLASH", "OUTPUTS")]
    for target in targets:
        limits = (_size(target.arena_limit, "-"), _size(target.flash_limit, "-"))
        rows.append((target.name, target.accelerator, _clock(target), *limits, target.layout or "-"))
    return (
        f"{_columns(rows)}\n\nThe default is {DEFAULT_TARGET}. `edgeport targets NAME` shows how to deploy to a board, "
        "and the source of each figure.\nFor another board, give --target a preset's .toml file, or use --vela-ini, "
        "--arena-limit and --flash-limit."
    )


def _details(target: "Target") -> str:
    from edgeport.cli.terminal import printable
    from edgeport.heads import LAYOUTS

    stock = target.stock
    rows = {
        "NPU": f"{target.accelerator} at {_clock(target)}",
        "CPU": target.cpu_description,
        "Vela": f"{target.system_config}, {target.memory_mode}",
        "arena": _size(target.arena_limit, "no limit"),
        "flash": _size(target.flash_limit, "no limit"),
        "both together": _size(target.total_limit, ""),
        "CPU operators": "" if stock.operators is None else ", ".join(stock.operators) or "none",
        "types": ", ".join(stock.types or ()),
        "outputs": f"{stock.layout}: {LAYOUTS[stock.layout].description}" if stock.layout else "",
        "resize": stock.resize or "",
        "deploy": target.next_step("NAME_int8.tflite", "NAME_vela.tflite"),
        "with --firmware": target.flash_step("NAME_vela.tflite") or "",
    }
    parts = [f"{target.name}: {target.description}", _columns([("", *row) for row in rows.items() if row[1]])]
    if target.sources:
        parts += ["Sources", _columns([("", *row) for row in target.sources.items()])]
    return "\n".join(map(printable, "\n\n".join(parts).split("\n")))


def _columns(rows: Sequence[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _clock(target: "Target") -> str:
    return f"{target.clock_hertz / 1e6:g} MHz" if target.clock_hertz else "an unknown clock"


def _size(size: int | None, unlimited: str) -> str:
    if size is None:
        return unlimited
    return f"{size >> 20} MiB" if size % (1 << 20) == 0 else f"{size / 1024:.0f} KiB"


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
