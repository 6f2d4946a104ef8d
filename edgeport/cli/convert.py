"""`edgeport convert`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from edgeport.cli.build_options import build_options
from edgeport.cli.config import Config
from edgeport.cli.model_options import model_options
from edgeport.cli.options import Verbose, with_options


@with_options(build_options, model_options)
def command(
    model: Annotated[
        Path, Argument(help="An .onnx, .tflite, .keras, .h5 or .prototxt file, or a SavedModel.", readable=False)
    ],
    int8: Annotated[bool, Option("--int8", help="Quantize to full int8. This is the default.")] = False,
    calib: Annotated[
        str | None,
        Option(metavar="PATH", help="Samples: a folder of pictures, a data.yaml, .npy, .npz, or 'synthetic'."),
    ] = None,
    keep_samples: Annotated[
        bool, Option("--keep-samples", help="Calibrate on every sample, even blank pictures and wild readings.")
    ] = False,
    flash_budget: Annotated[
        str | None, Option(metavar="SIZE", help="Coarsen weights until the compiled file fits, such as 1900KiB.")
    ] = None,
    effort: Annotated[Literal["fast", "default", "max"], Option(help="Trade time for accuracy.")] = "default",
    activations: Annotated[
        Literal["int8", "int16"], Option(help="int16 is for models that int8 ruins; it takes about twice the cycles.")
    ] = "int8",
    state: Annotated[
        list[str] | None,
        Option(metavar="IN=OUT|none", help="An output that is fed back as an input. Give it once for each."),
    ] = None,
    config: Config = None,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Quantize a trained model and compile it for the NPU."""
    from edgeport.cli.summary import print_summary
    from edgeport.cli.terminal import progress_bar
    from edgeport.pipeline.verbs import convert

    with progress_bar() as progress:
        build = convert(
            model,
            calib=calib,
            keep_samples=keep_samples,
            effort=effort,
            activations=activations,
            flash_budget=flash_budget,
            state=state,
            progress=progress,
            **options,
        )
    print_summary(build, config, verbose)
