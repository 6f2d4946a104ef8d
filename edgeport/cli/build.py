"""`edgeport convert` and `edgeport compile`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edgeport.cli.options import Config, Verbose, with_options


@with_options("convert")
def convert_command(
    model: Annotated[
        Path, Argument(help="An .onnx, .tflite, .keras, .h5 or .prototxt file, or a SavedModel.", readable=False)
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
