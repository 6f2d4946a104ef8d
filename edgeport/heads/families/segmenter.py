"""Semantic segmenters, which are cut before their scores are enlarged.

scores -> [resizes] -> [softmax or sigmoid] -> [ArgMax or threshold] -> output, with layout changes and casts anywhere
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import OPAQUE, Array, Graph, Op, Tensor
from edgeport.graph.layout import ImageShape, image_shape
from edgeport.graph.ops import CONVOLUTIONS, RESIZES, moving, op_types
from edgeport.graph.resizing import resize_rule
from edgeport.heads.decode import apply
from edgeport.heads.families import graph_family
from edgeport.heads.keypoints import COCO_KEYPOINTS
from edgeport.heads.kinds.segmenter import Resize, Segmenter
from edgeport.heads.match.probe import in_float
from edgeport.heads.match.settings import class_names, recorded_names
from edgeport.heads.match.tail import CASTS
from edgeport.heads.match.whole import Cut, GraphMatch, noise
from edgeport.heads.record import View
from edgeport.runtime import Runner

_MOVES = moving("reshape") | CASTS | op_types("TRANSPOSE")
_DECIDES = op_types("ARG_MAX", "GREATER", "GREATER_EQUAL", "LOG_SOFTMAX", "LOGISTIC", "ROUND", "SOFTMAX")
_MOST_CLASSES = 255
"""A class map is a byte for each pixel, and 255 means no class."""
_SMALLEST_PICTURE, _SMALLEST_GRID, _COARSEST_STRIDE = 16, 4, 32
_TOO_COARSE_FOR_A_PICTURE = 4
_SATURATED, _MOST_PIXELS = 0.01, 0.9


@dataclass(frozen=True)
class _Ending:
    """What the last operators make of a grid of scores."""

    scores: Tensor
    """NHWC."""
    resizes: tuple[Resize, ...]
    result: Literal["scores", "softmax", "sigmoid", "labels"]
    channels_first: bool = False
    threshold: float = 0.0
    """Of `scores`, if they have one channel."""

    @property
    def grid(self) -> tuple[int, int]:
        """The output's."""
        return self.resizes[-1].size if self.resizes else (self.scores.shape[1], self.scores.shape[2])

    @property
    def channels(self) -> int:
        return self.scores.shape[3]


@graph_family
def _match(graph: Graph, metadata: Mapping[str, str]) -> GraphMatch | None:
    picture = image_shape(graph.inputs[0].shape) if len(graph.inputs) == 1 else None
    if picture is None or min(picture[:2]) < _SMALLEST_PICTURE or not graph.outputs:
        return None
    # Training often adds auxiliary heads, which come after the main one and have its classes and size.
    endings = [_ending(graph, output, picture) for output in graph.outputs]
    ending = endings[0]
    if ending is None or not all(e and (e.channels, e.grid) == (ending.channels, ending.grid) for e in endings):
        return None
    names = _names(metadata, ending.channels)
    declared = metadata.get("task") == "semantic" or (
        "task" not in metadata and len(recorded_names(metadata)) in (len(names), ending.channels)
    )
    certain = declared or ending.result in ("softmax", "labels")
    if not certain and ("task" in metadata or not _looks_like_a_segmenter(graph, ending, picture)):
        return None

    size, binary = (picture.height, picture.width), ending.channels == 1
    last_step = () if ending.grid == size else (Resize(size),)
    raw = Segmenter(
        names=names,
        size=size,
        grid=(ending.scores.shape[1], ending.scores.shape[2]),
        view=View(0, ending.channels, 0, ending.channels),
        coding="binary" if binary else "scores",
        threshold=ending.threshold,
        resizes=ending.resizes + last_step,
        assumed="" if certain else "a segmenter's mask" if binary else "a segmenter's class scores",
    )
    own = replace(raw, layout="original", grid=ending.grid, resizes=last_step)
    if ending.result == "labels":
        nearest = tuple(replace(step, interpolation="nearest") for step in last_step)
        own = replace(own, view=View(0, 1, 0, 1), coding="labels", resizes=nearest)
    elif ending.result == "sigmoid":
        own = replace(own, threshold=0.5)
    elif ending.channels_first:
        own = replace(own, view=View(0, ending.channels, 0, 1, 0, ending.grid[0] * ending.grid[1]))
    # A soft mask is often used as it is, for blending, so it stays unless that saves an enlargement.
    if binary and ending.result != "labels" and not (certain and ending.resizes):
        return GraphMatch(own)
    if len(graph.outputs) > 1:
        raw = replace(raw, assumed="a segmenter's, and all but the first for training aids, which are cut off")
    step = ending.scores.quant.scale if ending.scores.quant else 0.0
    return GraphMatch(own, [Cut({"scores": ending.scores}, raw, partial(_same_pixels, raw, own, step))])


def _names(metadata: Mapping[str, str], channels: int) -> tuple[str, ...]:
    if channels > 1:
        return class_names(metadata, channels)
    names = recorded_names(metadata)
    return ("background", *names) if len(names) == 1 else class_names(metadata, 2)


def _ending(graph: Graph, output: Tensor, picture: ImageShape) -> _Ending | None:
    """Find the scores, and run the operators after them on random ones to see what they compute."""
    ops = _last_operators(graph, output)
    scores = ops[0].inputs[0] if ops else output
    if len(scores.shape) != 4 or scores.shape[0] != 1 or scores.shape[3] > _MOST_CLASSES:
        return None
    resizes = tuple(
        Resize((op.output.shape[1], op.output.shape[2]), *resize_rule(op)) for op in ops if op.type in RESIZES
    )
    writer = graph.producers().get(scores)
    if writer is None or writer.is_a("CUSTOM", OPAQUE):
        return None
    plain = _Ending(scores, resizes, "scores", threshold=0.5 if writer.type == "LOGISTIC" else 0.0)
    steps = np.array([scores.shape[1:3], *(step.size for step in resizes), picture[:2]])
    strides = steps[-1] / steps[0]
    is_grid = steps[0].min() >= _SMALLEST_GRID and strides.max() <= min(_COARSEST_STRIDE, 1.25 * strides.min())
    if not is_grid or (np.diff(steps, axis=0) < 0).any():
        return None
    values = np.random.default_rng(0).normal(plain.threshold, 2, scores.shape).astype(np.float32)
    try:
        (observed,) = Runner(in_float(Graph([scores], [output], ops), clipping=False))(values)
    except CannotRun:
        return None
    view = View(0, plain.channels, 0, plain.channels)
    enlarge = Segmenter(names=(), size=plain.grid, grid=(scores.shape[1], scores.shape[2]), view=view, resizes=resizes)
    for ending, expected in _possible_results(plain, enlarge.enlarged([values])):
        if expected.size == observed.size and np.mean(np.abs(expected.ravel() - observed.ravel()) < 1e-3) > 0.999:
            is_activated = ending.result == "scores" and writer.is_a("SOFTMAX", "LOG_SOFTMAX")
            return replace(ending, result="softmax") if is_activated else ending
    return None


def _last_operators(graph: Graph, output: Tensor) -> list[Op]:
    """In order, from the first of the last resizes. An activation before those stays: it changes what they blend."""
    producers, ops = graph.producers(), list[Op]()
    op = producers.get(output)
    while op and all(tensor.is_constant for tensor in op.inputs[1:]):
        if op.type not in _MOVES | RESIZES and (op.type not in _DECIDES or any(each.type in RESIZES for each in ops)):
            break
        ops.insert(0, op)
        op = producers.get(op.inputs[0])
    return ops[next((index for index, op in enumerate(ops) if op.type in RESIZES), 0) :]


def _possible_results(plain: _Ending, planes: Array) -> Iterator[tuple[_Ending, Array]]:
    """Each ending that is known, with its output for these enlarged scores."""
    if plain.channels == 1:
        yield replace(plain, result="labels"), (planes > plain.threshold).astype(np.float32)
        yield plain, planes
        yield replace(plain, result="sigmoid"), apply("sigmoid", planes)
        return
    yield replace(plain, result="labels"), planes.argmax(axis=0)

    def in_both_layouts(ending: _Ending, pixels: Array) -> Iterator[tuple[_Ending, Array]]:
        yield ending, pixels
        yield replace(ending, channels_first=True), pixels.transpose(2, 0, 1)

    yield from in_both_layouts(plain, planes.transpose(1, 2, 0))
    probabilities = apply("softmax", planes.transpose(1, 2, 0))
    yield from in_both_layouts(replace(plain, result="softmax"), probabilities)
    yield from in_both_layouts(replace(plain, result="softmax"), np.log(probabilities))


def _looks_like_a_segmenter(graph: Graph, ending: _Ending, picture: ImageShape) -> bool:
    """Tell class scores or a mask from a picture, a depth map or heat maps, where the graph chooses no class."""
    if ending.grid != picture[:2]:
        return False
    if ending.channels == 1:
        return picture.channels == 3 and (ending.result == "sigmoid" or ending.threshold > 0) and _saturates(graph)
    writer = graph.producers()[ending.scores]
    if writer.type not in CONVOLUTIONS | op_types("ADD", "TRANSPOSE_CONV") or writer.activation != "NONE":
        return False
    coarse = picture.height >= _TOO_COARSE_FOR_A_PICTURE * (ending.scores.shape[1] - 1)
    if ending.channels > 3:
        return ending.channels != len(COCO_KEYPOINTS)
    # Two or three channels may be colours: a colouriser's for a grey picture, and a denoiser's for a colour one.
    return picture.channels == 3 and (ending.channels == 2 or coarse)


def _saturates(graph: Graph) -> bool:
    """A trained mask is nearly 0 or 1 almost everywhere. A depth map that ends in a sigmoid lies in between."""
    if any(op.is_a("CUSTOM", OPAQUE) for op in graph.ops):
        return False
    mask = Runner(graph).real(*noise(graph))[0]
    return bool(np.mean(np.minimum(mask, 1 - mask) < _SATURATED) > _MOST_PIXELS)


def _same_pixels(raw: Segmenter, own: Segmenter, step: float, maps: Sequence[Array], outputs: Sequence[Array]) -> float:
    """The share of pixels at which the source's class is the best in `maps`, or is within rounding of the best."""
    scores, theirs = raw.enlarged(maps), own.class_map(outputs)
    if raw.coding == "binary":
        scores = np.stack([np.full_like(scores[0], raw.threshold), scores[0]])
    behind = scores.max(axis=0) - np.take_along_axis(scores, np.minimum(theirs, len(scores) - 1)[None], axis=0)[0]
    return float(np.mean(behind <= 2 * step + 1e-3 * np.abs(scores).max() + 1e-6))
