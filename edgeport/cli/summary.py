"""The one screen that ends `convert` and `compile`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from edgeport.build import Build
from edgeport.cli.terminal import console, print_findings, printable, size_and_limit
from edgeport.emit.firmware import identifier
from edgeport.emit.next_steps import deployment_steps
from edgeport.emit.report import frame
from edgeport.emit.report.text import placement
from edgeport.graph import Tensor
from edgeport.text import count, kib

_OUTPUTS_SHOWN = 3


def print_summary(build: Build, config: Path | None, verbose: bool) -> None:
    screen = console()
    shown = [f for f in build.findings if verbose or f.always_shown]
    print_findings(screen, shown, verbose)
    settings = f", with the options in {config}" if config else ""
    screen.print(printable(f"{build.source} is compiled for {build.target.name}{settings}"), style="bold green")
    for label, text in (*_results(build), *_ports(build), *_files(build), *_next_steps(build)):
        screen.print(Text.assemble((f"  {label:<11}", "bold"), printable(text)), soft_wrap=True)


def _results(build: Build) -> Iterator[tuple[str, str]]:
    compiled, target = build.compiled, build.target
    share, total, rest = placement(compiled)
    yield "NPU", f"{share} of {total}, {rest}"
    without = ", without the CPU's operators" * bool(compiled.cpu_ops)
    yield "time", f"{compiled.cycles:,} cycles, {compiled.milliseconds:,.2f} ms (Vela's estimate{without})"
    if time := build.frame:
        yield "frame", f"{frame.total(time)}, {frame.rate(time)}: {frame.steps(time)}"
        yield "", frame.basis(time, target)
    arena = size_and_limit(compiled.arena_bytes, target.arena_limit, ", fits")
    yield "SRAM", f"{kib(compiled.sram_bytes)}; tensor arena {arena}"
    yield "flash", size_and_limit(compiled.flash_bytes, target.flash_limit, ", fits")
    if saved := build.compression:
        layers = count(saved.layers, "layer")
        finest = f"{saved.finest_cycles:,} cycles and {kib(saved.finest_flash_bytes)}"
        way_back = " (--compress off)" * (build.settings["flash_budget"] is None)
        share = f"{max(1 - compiled.cycles / max(saved.finest_cycles, 1), 0):.0%} of the cycles"
        yield "weights", f"coarser in {layers}, which saves {share}; the finest take {finest}{way_back}"
    if unfused := build.unfused:
        fit = "fits" if unfused.fits(target) else "does not fit"
        yield "unfused", f"{unfused.cycles:,} cycles, arena {kib(unfused.arena_bytes)}, {fit} (the vendor's own build)"
    if accuracy := build.accuracy:
        yield "agreement", ", ".join(filter(None, (str(accuracy.agreement), accuracy.agreement.certainty)))
    if build.evaluation:
        yield "accuracy", str(build.evaluation)
    yield "simulated", str(build.verification)


def _ports(build: Build) -> Iterator[tuple[str, str]]:
    inputs = ", ".join(map(_port, build.graph.inputs))
    if (preprocessing := build.preprocessing) and preprocessing.built_in:
        colour = "RGB" if build.graph.inputs[0].shape[3] == 3 else "grey"
        fitted = {"letterbox": "letterboxed", "stretch": "stretched", "crop": "centre-cropped"}[preprocessing.resize]
        inputs += f": {colour} pixels minus 128, {fitted}"
    yield "input", inputs
    outputs = build.graph.outputs
    listed = ", ".join(map(_port, outputs)) if len(outputs) <= _OUTPUTS_SHOWN else f"{len(outputs)} tensors"
    if build.head and build.head.summary:
        listed += f": {build.head.summary}"
    yield "outputs", listed


def _files(build: Build) -> Iterator[tuple[str, str]]:
    folder = build.files[0].parent
    names = dict.fromkeys(path.name if path.parent == folder else "firmware/" for path in build.files)
    yield "written", f"{', '.join(names)} in {folder}"
    if "firmware/" not in names and any((folder / "firmware").glob(f"{identifier(build.name)}_*")):
        yield "", f"{folder / 'firmware'} is from an earlier run: add --firmware to bring it up to date."


def _next_steps(build: Build) -> Iterator[tuple[str, str]]:
    int8 = str(build.files[0])
    for number, step in enumerate(deployment_steps(build)):
        yield "" if number else "next", step
    if build.head and not build.evaluation:
        yield "", f"To measure its accuracy first: {shlex.join(['edgeport', 'eval', int8])} --data LABELLED"


def _port(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"
