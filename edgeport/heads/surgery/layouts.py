"""Gives a cut graph's outputs a layout: the source's own, or one that a board's stock firmware reads.

docs/detectors.md names the source of each firmware layout.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from edgeport.errors import UsageError
from edgeport.graph import Graph, Tensor
from edgeport.graph.layout import picture_input
from edgeport.heads.output_layout import OutputLayout, OutputSpec, head_for_layout, prototypes_in
from edgeport.heads.record import Boxes, Detector, Head, Part, Scores, View
from edgeport.heads.surgery.ingraph import FixedRangeBuilder, LevelDecoder, extra_as_decoded

_STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class FirmwareLayout:
    description: str
    outputs: Callable[[tuple[int, ...]], OutputLayout]
    """The outputs, given the numbers of the head's levels."""
    misfits: Callable[[Detector], Iterator[str]]
    """The firmware's requirements that a head fails, each worded to follow "The layout needs"."""
    size_misfits: Callable[[tuple[int, int], int], Iterator[str]] = lambda size, classes: iter(())
    """The same for an input size and a number of classes, which a file that is laid out already must meet too."""


def _decoded(*specs: OutputSpec) -> OutputLayout:
    return OutputLayout(specs, boxes="centre", probabilities=True)


def _one_output(levels: tuple[int, ...]) -> OutputLayout:
    return _decoded(OutputSpec("detections", ("box", "classes"), levels, channels_first=True))


def _himax(levels: tuple[int, ...]) -> OutputLayout:
    return _decoded(
        OutputSpec("boxes", ("box",), levels, channels_first=True), OutputSpec("scores", ("classes",), levels)
    )


def _nuvoton(levels: tuple[int, ...]) -> OutputLayout:
    order: list[tuple[Part, int]] = [("box", 0), ("box", 1), ("classes", 0), ("classes", 2), ("classes", 1), ("box", 2)]
    names = {"box": "box", "classes": "class"}
    return OutputLayout(tuple(OutputSpec(f"{names[part]}_{_STRIDES[at]}", (part,), (at,)) for part, at in order))


def _any_detector(head: Detector) -> Iterator[str]:
    if head.centres_only:
        yield "boxes, and this model finds only centres"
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


def _seeed_sizes(size: tuple[int, int], classes: int) -> Iterator[str]:
    if size[0] != size[1] or size[0] % 32:
        yield f"a square input that is a multiple of 32, not {size[0]}x{size[1]} (see --input-size)"
    if classes > 80:
        yield f"at most 80 classes, not {classes} (see --classes)"


LAYOUTS = {
    "himax": FirmwareLayout("[1,4,N] normalised centres and sizes, then [1,N,C] probabilities", _himax, _any_detector),
    "seeed": FirmwareLayout(
        "one [1,4+C,N], normalised, for a square input and up to 80 classes", _one_output, _three_strides, _seeed_sizes
    ),
    "openmv": FirmwareLayout("one [1,4+C,N], normalised", _one_output, _any_detector),
    "nuvoton": FirmwareLayout(
        "six of [1,hw,64] bins and [1,hw,C] logits, in the sample's order", _nuvoton, _yolov8_maps
    ),
}


def arrange(graph: Graph, head: Head | None, name: str) -> tuple[Graph, Head | None]:
    """Lay out a raw graph, float or int8, at any input size. Also returns the head that reads its new outputs."""
    if name not in ("raw", "original", *LAYOUTS):
        raise UsageError(f"There is no output layout named {name!r}.", f"Use raw, original, {', '.join(LAYOUTS)}.")
    if head and (picture := picture_input(graph)):
        head = head.resized([output.shape for output in graph.outputs], (picture.height, picture.width))
    if reason := misfit(head, name):
        raise UsageError(reason, "Use --outputs raw, and decode with the code that --firmware writes.")
    if name == "raw" or not isinstance(head, Detector) or head.centres_only:
        return graph, head
    layout = head.original if name == "original" else LAYOUTS[name].outputs(tuple(range(len(head.levels))))
    assert layout is not None
    if any("box" in spec.parts and len(spec.parts) > 1 for spec in layout.specs) or head.extra:
        layout = replace(layout, pixels=False)
    graph, head = _lay_out(graph.copy(), head, layout)
    return graph, replace(head, layout=name)


def misfit(head: Head | None, name: str) -> str | None:
    """Why a raw head, at its own input size, cannot be given the named layout; None if it can."""
    if name in LAYOUTS:
        layout, needs = LAYOUTS[name], ["a detector that edgeport knows"]
        if isinstance(head, Detector):
            needs = [*layout.misfits(head), *layout.size_misfits(head.size, len(head.names))]
        return next((f"The {name} layout needs {need}." for need in needs), None)
    if name == "original" and isinstance(head, Detector) and head.original is None and not head.centres_only:
        return "This detector's own outputs come after NMS or other steps that the NPU cannot run."
    return None


def could_have_layout(head: Detector, name: str) -> bool:
    """Whether asking for a firmware's layout can help. Decoded outputs hide their strides, so those are not tested."""
    is_decoded = head.levels[0].stride == (0, 0)
    return not (any(_any_detector(head)) if is_decoded else misfit(head, name))


def _lay_out(graph: Graph, head: Detector, layout: OutputLayout) -> tuple[Graph, Detector]:
    build = FixedRangeBuilder()
    decoders = [LevelDecoder(build, graph, head, level, layout) for level in head.levels]
    widths = {part: view.count for part, view in head.levels[0].views()}
    if layout.boxes != "raw":
        widths["box"] = 4
    final_scores = not any("objectness" in spec.parts for spec in layout.specs) and not layout.background
    if final_scores:
        widths["classes"] = len(head.names)
    outputs, prototypes = [], None
    views: list[dict[Part, View]] = [{} for _ in head.levels]
    for number, spec in enumerate(layout.specs):
        if not spec.parts and head.prototypes:
            maps = graph.outputs[head.prototypes.view.output]
            outputs.append(build.transpose(maps, (0, 3, 1, 2)) if spec.channels_first else maps)
            prototypes = prototypes_in(number, maps, channels_first=spec.channels_first)
        else:
            blocks = [
                [decoders[level].part(part, final_scores=final_scores) for part in spec.parts] for level in spec.levels
            ]
            outputs.append(_build_output(build, spec, blocks, head, widths))
            for (level, part), positions in spec.positions(head.levels, widths).items():
                view = View.spanning(number, positions)
                assert view is not None
                views[level][part] = view
        outputs[-1].name = spec.name
    graph.outputs, graph.ops = outputs, graph.ops + build.ops
    graph.prune()
    extra = extra_as_decoded(head.extra, layout) if head.extra and layout.boxes != "raw" else None
    return graph, replace(head_for_layout(head, layout, views, extra), prototypes=prototypes)


def _build_output(
    build: FixedRangeBuilder, spec: OutputSpec, blocks: list[list[Tensor]], head: Detector, widths: dict[Part, int]
) -> Tensor:
    tables = []
    for index, parts in zip(spec.levels, blocks, strict=True):
        cells, anchors = head.levels[index].cells, head.levels[index].anchors
        if anchors > 1:
            parts = [build.shaped(part, (1, cells, anchors, part.shape[3] // anchors)) for part in parts]
        table = build.join(parts)
        if spec.anchors_first:
            table = build.transpose(table, (0, 2, 1, 3), quant=table.quant)
        rows = cells if spec.axes == "grid" else cells * anchors
        tables.append(build.shaped(table, (1, rows, table.size // rows)))
    table = build.join(tables, 1)
    if spec.channels_first and min(table.shape[1:]) > 1:
        table = build.transpose(table, (0, 2, 1), quant=table.quant)
    return build.shaped(table, spec.shape(head.levels, widths))
