"""The report's pictures: the float and the quantized model's results for a few samples, side by side."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgeport.build import Build
from edgeport.evaluate import draw
from edgeport.graph import Array
from edgeport.heads import Head
from edgeport.samples import Placement

_MOST_DRAWN = 20
_MOST_NAMED = 3
_LONGEST_SIDE = 480
_SMALLEST_MAP = 8


class Result(NamedTuple):
    title: str
    jpeg: bytes
    caption: str


def side_by_side(build: Build) -> Iterator[list[Result]]:
    """For each sample, its results. The outputs are those that agreement was measured on, so no model runs again."""
    accuracy = build.accuracy
    if not (accuracy and build.preprocessing) or accuracy.generated:
        return
    tensor = accuracy.float_graph.inputs[0]
    titles = ("float", "int16" if build.settings.get("activations") == "int16" else "int8")
    for index, pair in enumerate(accuracy.agreement.first_outputs):
        values = build.samples[index][0]
        stored = tensor.quant.quantize(values) if tensor.quant else values
        picture = _rgb((stored[0].astype(np.int16) + 128).astype(np.uint8))
        if head := build.head:
            yield [_annotated(title, picture, outputs, head) for title, outputs in zip(titles, pair, strict=True)]
        elif axes := _map_axes(pair[0][0], picture):
            float_map, quantized_map = (outputs[0][0].transpose(axes) for outputs in pair)
            maps = (
                _output_map(title, output, float_map)
                for title, output in zip(titles, (float_map, quantized_map), strict=True)
            )
            yield [Result("input", _jpeg(picture), ""), *maps]


def _annotated(title: str, picture: Array, outputs: list[Array], head: Head) -> Result:
    height, width = picture.shape[:2]
    detections = head.decode(outputs, (height, width), limit=_MOST_DRAWN)
    labels = [
        _label(head, head.names[class_index], score)
        for class_index, score in zip(detections.classes, detections.scores, strict=True)
    ]
    more = len(labels) - _MOST_NAMED if head.task != "classify" else 0
    caption = ", ".join(labels[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
    drawn = draw(picture, detections, Placement((width, height), (1, 1), (0, 0)), head)
    return Result(title, drawn, caption or "nothing found")


def _label(head: Head, name: str, score: float) -> str:
    """A segmenter's score is the class's share of the picture."""
    if head.task == "semantic":
        return f"{'class ' * name.isdecimal()}{name} {score:.0%}"
    return f"{name} {score:.2f}"


def _map_axes(output: Array, picture: Array) -> tuple[int, int, int] | None:
    """The axes of an output's rows, columns and channels, if it is a map with the picture's proportions."""
    for axes in ((0, 1, 2), (1, 2, 0)) if output.ndim == 4 else ():
        height, width, _ = output[0].transpose(axes).shape
        if min(height, width) >= _SMALLEST_MAP and abs(height - width * picture.shape[0] / picture.shape[1]) <= 1:
            return axes
    return None


def _output_map(title: str, output: Array, float_map: Array) -> Result:
    """Draw an output as an image in the float output's range or, with other channel counts, as a class map."""
    if output.shape[2] in (1, 3):
        levels = np.interp(output, (float_map.min(), float_map.max()), (0, 255)).astype(np.uint8)
        return Result(title, _jpeg(_rgb(levels)), f"from {output.min():.3g} to {output.max():.3g}")
    colours = (output.argmax(axis=2)[..., None] * (97, 57, 173) + 40) % 256
    return Result(title, _jpeg(colours.astype(np.uint8)), "the largest channel")


def _rgb(pixels: Array) -> Array:
    return np.repeat(pixels, 3 // pixels.shape[2], axis=2)


def _jpeg(pixels: Array) -> bytes:
    picture, file = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()
