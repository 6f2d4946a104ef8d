"""`edgeport convert`, `compile` and `check`, which take a model through Vela."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, echo

from edgeport.cli.failures import as_failure, print_as_check_result
from edgeport.cli.options import Config, Verbose, with_options
from edgeport.text import count

if TYPE_CHECKING:
    from edgeport.checks import CheckResult


@with_options("convert")
def convert_command(
    model: Annotated[
        Path, Argument(help="An .onnx, .tflite, .pt2, .keras, .h5 or .prototxt file, or a SavedModel.", readable=False)
    ],
    int8: Annotated[bool, Option("--int8", help="Quantize to full int8. This is the default.")] = False,
    *,
    config: Config = None,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Quantize a trained model and compile it for the NPU."""
    from edgeport.api import convert
    from edgeport.cli.summary import print_summary
    from edgeport.cli.terminal import progress_bar

    with progress_bar() as progress:
        build = convert(model, progress=progress, **options)
    print_summary(build, config, verbose)


@with_options("compile")
def compile_command(
    model: Annotated[Path, Argument(metavar="MODEL.tflite", help="Anyone's int8 file.", readable=False)],
    *,
    config: Config = None,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Compile a model that is int8 already.

    It goes through exact rewrites, table fusion and Vela, and needs no samples.
    """
    from edgeport.api import compile
    from edgeport.cli.summary import print_summary
    from edgeport.cli.terminal import progress_bar

    with progress_bar() as progress:
        build = compile(model, progress=progress, **options)
    print_summary(build, config, verbose)


@with_options("check")
def check_command(
    model: Annotated[Path, Argument(metavar="MODEL.tflite", help="Anyone's TFLite file.", readable=False)],
    *,
    report: Annotated[bool, Option("--report", help="Also write NAME.html and NAME_layers.csv.")] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Where the report goes; by default output.", readable=False),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, whatever the outcome.")] = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Say what keeps a model off the NPU, why, and how to fix it."""
    from edgeport.api import check

    try:
        result = check(model, report=output or ("output" if report else None), **options)
    except Exception as error:
        if as_json:
            print_as_check_result(as_failure(error), options["target"])
        raise
    if as_json:
        echo(json.dumps(result.to_json(), indent=2))
    else:
        _print_result(model, result, verbose)
    raise Exit(0 if result.ok else 1)


def _print_result(model: Path, result: "CheckResult", verbose: bool) -> None:
    from edgeport.cli.terminal import console, print_findings, printable, size_and_limit

    screen = console()
    target, footprint, compiled = result.target, result.footprint, result.compiled
    screen.print(f"{printable(model.name)} on {target.name}\n", style="bold")
    print_findings(screen, result.findings, verbose)
    if compiled:
        screen.print(f"Plain Vela {compiled.vela_version} ({target.system_config}, {target.memory_mode}) estimates:")
        screen.print(f"  time       {compiled.cycles:,} cycles, {compiled.milliseconds:,.2f} ms on the NPU")
    elif footprint:
        screen.print("As it was compiled:")
    if footprint:
        screen.print(f"  operators  {footprint.npu_ops:,} on the NPU, {footprint.cpu_ops:,} on the CPU")
        violations = footprint.violations(target.constraints)
        for name, size, limit in (
            ("SRAM", footprint.sram_bytes, None),
            ("arena", footprint.arena_bytes, target.arena_limit),
            ("flash", footprint.flash_bytes, target.flash_limit),
        ):
            verdict = ": does not fit" if name in violations else ": fits"
            screen.print(f"  {name:<11}{size_and_limit(size, limit, verdict)}")
        screen.print()
    if result.files:
        screen.print(printable(f"Report: {', '.join(map(str, result.files))}"), soft_wrap=True)
    severities = [finding.severity for finding in result.findings]
    counts = f"{count(severities.count('error'), 'error')}, {count(severities.count('warning'), 'warning')}."
    more = f" For more: edgeport explain {result.findings[0].code}" if result.findings else ""
    screen.print(counts + more, style="bold green" if result.ok else "bold red")
