"""The output layouts that boards' stock firmware reads. docs/detectors.md names the source of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from edgeport.heads.detector import Detector
from edgeport.heads.form import Form, Sheet
from edgeport.heads.record import Boxes, Part, Scores

_STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Layout:
    description: str
    form: Callable[[tuple[int, ...]], Form]
    """The outputs, given the numbers of the head's levels."""
    misfits: Callable[[Detector], Iterator[str]]
    """What about a head the firmware cannot read. Each completes "The layout needs"."""


def _decoded(*sheets: Sheet) -> Form:
    return Form(sheets, boxes="centre", probabilities=True)


def _one_output(levels: tuple[int, ...]) -> Form:
    return _decoded(Sheet("detections", ("box", "classes"), levels, channels_first=True))


def _himax(levels: tuple[int, ...]) -> Form:
    return _decoded(Sheet("boxes", ("box",), levels, channels_first=True), Sheet("scores", ("classes",), levels))


def _map_name(part: Part, level: int) -> str:
    return f"{'box' if part == 'box' else 'class'}_{_STRIDES[level]}"


def _nuvoton(levels: tuple[int, ...]) -> Form:
    order: list[tuple[Part, int]] = [("box", 0), ("box", 1), ("classes", 0), ("classes", 2), ("classes", 1), ("box", 2)]
    return Form(tuple(Sheet(_map_name(part, level), (part,), (level,)) for part, level in order))


def _any_detector(head: Detector) -> Iterator[str]:
    if head.extra:
        yield f"plain boxes, and this is a {head.task} model"
    if (head.scores.class_power, head.scores.objectness_power) != (1, 1):
        yield "scores that are plain probabilities"


def _three_strides(head: Detector) -> Iterator[str]:
    yield from _any_detector(head)
    if [(level.stride, level.anchors) for level in head.levels] != [((stride, stride), 1) for stride in _STRIDES]:
        yield "strides 8, 16 and 32 with one anchor to a cell"


def _yolov8_maps(head: Detector) -> Iterator[str]:
    yield from _three_strides(head)
    if head.boxes != Boxes("distances", 16) or head.scores != Scores():
        yield "YOLOv8's head, with 16 bins for each side"


def _seeed(head: Detector) -> Iterator[str]:
    yield from _three_strides(head)
    if head.size[0] != head.size[1] or head.size[0] % 32:
        yield f"a square input that is a multiple of 32, not {head.size[0]}x{head.size[1]} (see --input-size)"
    if len(head.names) > 80:
        yield f"at most 80 classes, not {len(head.names)} (see --classes)"


LAYOUTS = {
    "himax": Layout("[1,4,N] normalised centres and sizes, then [1,N,C] probabilities", _himax, _any_detector),
    "seeed": Layout("one [1,4+C,N], normalised, for a square input and up to 80 classes", _one_output, _seeed),
    "openmv": Layout("one [1,4+C,N], normalised", _one_output, _any_detector),
    "nuvoton": Layout("six of [1,hw,64] bins and [1,hw,C] logits, in the sample's order", _nuvoton, _yolov8_maps),
}
