"""`edgeport run`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, echo

from edgeport.cli.options import AnyModel, AsJson, Verbose, with_options

if TYPE_CHECKING:
    from edgeport.evaluate import Run

_SHOWN = 10


@with_options("run")
def run_command(
    model: AnyModel,
    input: Annotated[Path, Argument(help="A picture, a folder of them, or an .npy or .npz file.", readable=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the files go.", readable=False)] = Path(
        "output"
    ),
    score: Annotated[float | None, Option(min=0, max=1, help="The least score to report.")] = None,
    iou: Annotated[float | None, Option(min=0, max=1, help="Boxes that overlap more are one object.")] = None,
    as_json: AsJson = False,
    *,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Run a model on this computer, compiled or not.

    Writes its outputs, its detections and annotated pictures.
    """
    from edgeport.api import run_model
    from edgeport.cli.terminal import console, print_findings, printable, progress_bar

    with progress_bar() as progress:
        result = run_model(model, input, output, score=score, iou=iou, progress=progress, **options)
    if as_json:
        echo(json.dumps(result.to_json(), indent=2))
        return
    screen = console()
    print_findings(screen, result.findings, verbose)
    for line in _summary(result, None if verbose else _SHOWN):
        screen.print(printable(line), soft_wrap=True)


def _summary(result: "Run", limit: int | None) -> Iterator[str]:
    def more(items: list[Any]) -> list[str]:
        return [f"  and {len(items) - limit:,} more"] if limit and len(items) > limit else []

    for name, detections in list(zip(result.inputs, result.found or (), strict=False))[:limit]:
        yield name if detections else f"{name}: nothing found"
        for detection in detections[:limit]:
            box = "  at " + ", ".join(f"{side:.0f}" for side in detection.box) if detection.box else ""
            yield f"  {detection.score:.2f}  {detection.name}{box}"
        yield from more(detections)
    yield from more(result.found or [])
    yield "Outputs"
    for index, (name, values) in enumerate(zip(result.output_names, result.outputs, strict=True)):
        value_range = f", from {values.min().item():.4g} to {values.max().item():.4g}" if values.size else ""
        yield f"  output_{index}  {name}: {values.dtype} {list(values.shape)}{value_range}"
    yield "Wrote"
    yield from (f"  {file}" for file in result.files[:limit])
    yield from more(result.files)
