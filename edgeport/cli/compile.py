"""`edgeport compile`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from edgeport.cli.config import Config
from edgeport.cli.options import Verbose, with_options


@with_options("compile")
def command(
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
