"""What TFLite's resize operators compute along one axis, as a matrix."""

from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from edgeport.graph.model import Array, Op

Interpolation = Literal["bilinear", "nearest"]
Coordinates = Literal["half_pixel", "align_corners", "asymmetric"]
"""How an output pixel's position in the input is found, under ONNX's names."""


def resize_rule(op: Op) -> tuple[Interpolation, Coordinates]:
    interpolation: Interpolation = "bilinear" if op.type == "RESIZE_BILINEAR" else "nearest"
    if op.options.get("align_corners"):
        return interpolation, "align_corners"
    return interpolation, "half_pixel" if op.options.get("half_pixel_centers") else "asymmetric"


def resize_matrix(old: int, new: int, interpolation: Interpolation, coordinates: Coordinates) -> Array:
    """[new, old]: each output pixel's weights. Positions are float32, as in TFLite, because that decides ties."""
    corners, half = coordinates == "align_corners" and new > 1, 0.5 * (coordinates == "half_pixel")
    places = (np.arange(new, dtype=np.float32) + np.float32(half)) * (
        np.float32(old - corners) / np.float32(new - corners)
    )
    places = np.floor(places.astype(float) + 0.5 * corners) if interpolation == "nearest" else places - half
    return np.asarray(np.maximum(1 - np.abs(np.clip(places, 0, old - 1)[:, None] - np.arange(old)), 0), np.float32)


class Spans(NamedTuple):
    """A resize matrix without its zeros."""

    spans: list[tuple[int, int, int, int]]
    """Runs of pixels that blend the same cells: the first pixel, how many, the first cell, and how many."""
    weights: list[float]
    """`taps` for each pixel, from its first cell on."""
    taps: int

    @property
    def longest(self) -> int:
        return max(length for _, length, _, _ in self.spans)

    @property
    def first_cells(self) -> list[int]:
        return [cell for _, length, cell, _ in self.spans for _ in range(length)]


def interpolation_spans(matrix: Array) -> Spans:
    used = [np.flatnonzero(row)[[0, -1]].tolist() for row in matrix]
    taps, spans = max(last - first + 1 for first, last in used), []
    for first, run in groupby(range(len(matrix)), key=lambda pixel: used[pixel][0]):
        pixels = list(run)
        spans.append((pixels[0], len(pixels), first, max(used[pixel][1] for pixel in pixels) - first + 1))
    padded = np.pad(matrix, ((0, 0), (0, taps)))
    weights = np.concatenate([row[first : first + taps] for row, (first, _) in zip(padded, used, strict=True)])
    return Spans(spans, weights.tolist(), taps)
