"""`edgeport eval` and `edgeport run`, which run a model on this computer."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, echo

from edgeport.cli.options import AnyModel, AsJson, Verbose, with_options

if TYPE_CHECKING:
    from rich.console import Console

    from edgeport.evaluate import Evaluation, Run

_WIDEST_MATRIX = 16
_MISTAKES_SHOWN = 10
_SHOWN = 10
_Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the files go.", readable=False)]


@with_options("eval")
def eval_command(
    model: AnyModel,
    data: Annotated[
        Path,
        Option(
            metavar="PATH",
            help="A data.yaml, a COCO .json, a folder with YOLO or VOC labels, class folders, or an .npz of x and y.",
            readable=False,
        ),
    ],
    float_model: Annotated[
        Path | None, Option("--float", metavar="MODEL", help="Its float source, to compare it with.", readable=False)
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Score only N samples, evenly spaced.")] = None,
    kernels: Annotated[
        Literal["fast", "reference"], Option(help="LiteRT's int8 kernels; reference ones round as the NPU does.")
    ] = "fast",
    as_json: AsJson = False,
    *,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Score a model on labelled data, by mAP, top-1, mean IoU or OKS."""
    from edgeport.api import evaluate_model
    from edgeport.cli.terminal import console, print_findings, printable, progress_bar

    with progress_bar() as progress:
        result = evaluate_model(
            model, data, float_model=float_model, limit=limit, kernels=kernels, progress=progress, **options
        )
    if as_json:
        echo(json.dumps(result.to_json(), indent=2))
        return
    screen = console()
    _print_classes(screen, result)
    print_findings(screen, result.findings, verbose)
    screen.print(printable(f"{model.name} on {result.samples:,} samples of {data}"), style="bold")
    float_metrics = result.float_scores.metrics if result.float_scores else {}
    for name, value in result.metrics.items():
        float_column = (
            f"   float {float_metrics[name]:6.2f}   difference {value - float_metrics[name]:+.2f}"
            if name in float_metrics
            else ""
        )
        screen.print(f"  {result.TITLES[name]:<21} {value:6.2f}{float_column}")


def _print_classes(screen: "Console", result: "Evaluation") -> None:
    from edgeport.cli.terminal import print_table

    headings = ["float", "this model", "difference"] if result.float_scores else [result.class_measure[0]]
    rows = [["class", "labels", *headings]]
    for row in result.table():
        float_column = [] if row.float_score is None else [f"{row.float_score:.1f}"]
        difference = [] if row.difference is None else [f"{row.difference:+.1f}"]
        rows.append([row.name, f"{row.labels:,}", *float_column, f"{row.score:.1f}", *difference])
    print_table(screen, rows)
    if result.confusion is None:
        return
    names = [row.name for row in result.classes]
    if len(names) <= _WIDEST_MATRIX:
        width = len(names) + any(counts[-1] for counts in result.confusion)
        header = ["labelled \\ answered", *[*(name[:6] for name in names), "other"][:width]]
        body = ([name, *map(str, counts[:width])] for name, counts in zip(names, result.confusion, strict=True))
        print_table(screen, [header, *body])
        return
    mistakes = [
        (count, f"{names[label]} taken for {[*names, 'another class'][predicted]}")
        for label, counts in enumerate(result.confusion)
        for predicted, count in enumerate(counts)
        if count and predicted != label
    ]
    commonest = sorted(mistakes, key=lambda mistake: -mistake[0])[:_MISTAKES_SHOWN]
    print_table(screen, [["commonest mistakes", "samples"], *([text, str(count)] for count, text in commonest)])


@with_options("run")
def run_command(
    model: AnyModel,
    input: Annotated[
        Path, Argument(help="A picture, an .npy, .npz, WAV, FLAC or CSV file, or a folder.", readable=False)
    ],
    output: _Output = Path("output"),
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
            score = f"{detection.score:6.1%} of the pixels" if detection.is_region else f"{detection.score:.2f}"
            yield f"  {score}  {detection.name}{box}"
        yield from more(detections)
    yield from more(result.found or [])
    yield "Outputs"
    for index, (name, values) in enumerate(zip(result.output_names, result.outputs, strict=True)):
        value_range = f", from {values.min().item():.4g} to {values.max().item():.4g}" if values.size else ""
        yield f"  output_{index}  {name}: {values.dtype} {list(values.shape)}{value_range}"
    yield "Wrote"
    yield from (f"  {file}" for file in result.files[:limit])
    yield from more(result.files)
