"""`edgeport compile`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edgeport.cli.build_options import build_options
from edgeport.cli.config import Config
from edgeport.cli.model_options import InputKind
from edgeport.cli.options import Verbose, with_options


@with_options(build_options)
def command(
    model: Annotated[Path, Argument(metavar="MODEL.tflite", help="Anyone's int8 file.", readable=False)],
    input_kind: InputKind = None,
    state: Annotated[
        list[str] | None,
        Option(metavar="IN=OUT|none", help="An output that is fed back as an input. Give it once for each."),
    ] = None,
    config: Config = None,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Compile a model that is int8 already.

    It goes through exact rewrites, table fusion and Vela, and needs no samples.
    """
    from edgeport.cli.summary import print_summary
    from edgeport.cli.terminal import progress_bar
    from edgeport.pipeline.verbs import compile

    with progress_bar() as progress:
        build = compile(model, input_kind=input_kind, state=state, progress=progress, **options)
    print_summary(build, config, verbose)
