"""The options that say how to read and feed a model, which `convert`, `eval` and `run` share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

InputKind = Annotated[
    Literal["picture", "data"] | None,
    Option(help="Whether the input is a picture, or other data such as a spectrogram; by default inferred."),
]


def model_options(
    input_size: Annotated[
        str | None, Option(metavar="N|HxW", help="The picture's size, for a dynamic export or a static one.")
    ] = None,
    input_shape: Annotated[
        list[str] | None, Option(metavar="NAME=1x2x3", help="An input's whole shape, where the model leaves it open.")
    ] = None,
    fix_input: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Make an input a constant.")] = None,
    input_kind: InputKind = None,
    mean: Annotated[
        str | None, Option(metavar="M[,M,M]", help="The model takes (pixel - mean) / std, with pixels in 0..255.")
    ] = None,
    std: Annotated[str | None, Option(metavar="S[,S,S]", help="In pixel units too: 255 gives 0..1.")] = None,
    force_scaling: Annotated[
        bool, Option("--force-scaling", help="Use --mean and --std as given, though they look like 0..1 units.")
    ] = False,
    bgr: Annotated[bool | None, Option("--bgr/--rgb", help="The source model's channel order.")] = None,
    resize: Annotated[
        Literal["letterbox", "stretch"] | None, Option(help="How a picture is fitted; letterbox for YOLO by default.")
    ] = None,
    classifier: Annotated[
        bool | None, Option("--classifier/--no-classifier", help="Whether the output is a score for each class.")
    ] = None,
    names: Annotated[
        Path | None, Option(metavar="FILE", help="The classes' names: a data.yaml, or one on each line.")
    ] = None,
    cut_at: Annotated[
        list[str] | None, Option(metavar="TENSOR", help="End the network at this tensor. Give it once for each.")
    ] = None,
    frontend: Annotated[Literal["native", "onnx2tf"], Option(help="Who reads an ONNX model.")] = "native",
    allow_code: Annotated[bool, Option("--allow-code", help="Run a Keras model's Lambda and custom layers.")] = False,
) -> None:
    """For `with_options`. A command receives them as keyword arguments, ready for `ModelOptions.parse`."""
