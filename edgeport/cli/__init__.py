"""The command line: the only code that prints. Commands import what they need late, so that --help answers at once."""

import gc
import io
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from edgeport.cli import build, diff, explore, inference, utilities
from edgeport.cli.failures import as_failure, report

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("convert")(build.convert_command)
app.command("check")(build.check_command)
app.command("compile")(build.compile_command)
app.command("explore")(explore.explore_command)
app.command("eval")(inference.eval_command)
app.command("run")(inference.run_command)
app.command("diff")(diff.diff_command)
app.command("targets")(utilities.targets_command)
app.command("explain")(utilities.explain_command)
app.command("fragment")(utilities.fragment_command)
app.command("fingerprint")(utilities.fingerprint_command)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"edgeport {version('edgeport')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback when a command fails.")] = False,
) -> None:
    """Take a trained model to an Arm Ethos-U NPU. Start with: edgeport convert MODEL --calib SAMPLES"""


def main(interrupted: Callable[[], bool] = lambda: False) -> None:
    """Run a command in this process. An error that follows an interrupt is raised, not reported."""
    arguments = sys.argv[1:]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Graphs are many small objects that live long, and the collector would keep walking them.
    gc.set_threshold(100_000)
    try:
        app([argument for argument in arguments if argument != "--debug"], prog_name="edgeport")
    except Exception as error:
        if "--debug" in arguments or interrupted():
            raise
        # The traceback holds every frame's arrays, and after a MemoryError the message needs some of that memory.
        traceback.clear_frames(error.__traceback__)
        sys.exit(report(as_failure(error), arguments))
