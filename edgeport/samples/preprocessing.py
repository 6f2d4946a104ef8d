"""Settle how pictures become a model's input, from what the user, the exporter and the model itself say."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from edgeport.graph import Graph
from edgeport.graph.layout import ImageShape, image_shape
from edgeport.manifest import Preprocessing


@dataclass(frozen=True)
class Overrides:
    """What the user said about preprocessing; None leaves a choice to edgeport. Units are `Preprocessing`'s."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool | None = None
    resize: Literal["letterbox", "stretch"] | None = None


def picture_input(graph: Graph) -> ImageShape | None:
    """The shape of the graph's input, if it has just one and a picture would fit it."""
    return image_shape(graph.inputs[0].shape) if len(graph.inputs) == 1 else None


def settle(graph: Graph, metadata: Mapping[str, str], overrides: Overrides, family: str) -> Preprocessing:
    yolo = family.startswith("yolo") or "stride" in metadata
    found = Preprocessing(resize="letterbox" if yolo else "stretch")
    if family == "yolox":
        found = replace(found, std=(1.0,), bgr=True)
    return replace(found, **{key: value for key, value in vars(overrides).items() if value is not None})
