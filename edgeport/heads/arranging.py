"""Give a cut graph's outputs a layout."""

from dataclasses import replace

from edgeport.errors import UsageError
from edgeport.graph import Graph, Tensor
from edgeport.heads.detector import Detector
from edgeport.heads.form import Form, Sheet
from edgeport.heads.head import Head
from edgeport.heads.ingraph import LevelDecoder, extra_as_decoded
from edgeport.heads.layouts import LAYOUTS
from edgeport.heads.pinned import PinnedBuilder
from edgeport.heads.prototypes import prototypes_in
from edgeport.heads.reading import shown
from edgeport.heads.record import Part, View


def arrange(graph: Graph, head: Head | None, layout: str) -> tuple[Graph, Head | None]:
    """Take a raw graph, float or int8, at any input size. Returns it in `layout`, with the head that reads that."""
    if layout not in ("raw", "original", *LAYOUTS):
        raise UsageError(f"There is no output layout named {layout!r}.", f"Use raw, original, {', '.join(LAYOUTS)}.")
    if isinstance(head, Detector):
        _, height, width, _ = graph.inputs[0].shape
        head = head.resized([output.shape for output in graph.outputs], (height, width))
    if reason := misfit(head, layout):
        raise UsageError(reason, "Use --outputs raw, and decode with the code that --firmware writes.")
    if layout == "raw" or not isinstance(head, Detector):
        return graph, head
    form = head.original if layout == "original" else LAYOUTS[layout].form(tuple(range(len(head.levels))))
    assert form is not None
    if any("box" in sheet.parts and len(sheet.parts) > 1 for sheet in form.sheets) or head.extra:
        form = replace(form, pixels=False)
    graph, head = _lay_out(graph.copy(), head, form)
    return graph, replace(head, layout=layout)


def misfit(head: Head | None, layout: str) -> str | None:
    """Why a raw head, at its own input size, cannot be given `layout`; None if it can."""
    if layout in LAYOUTS:
        needs = LAYOUTS[layout].misfits(head) if isinstance(head, Detector) else ["a detector that edgeport knows"]
        return next((f"The {layout} layout needs {need}." for need in needs), None)
    if layout == "original" and isinstance(head, Detector) and head.original is None:
        return "This detector's own outputs come after NMS or other steps that the NPU cannot run."
    return None


def _lay_out(graph: Graph, head: Detector, form: Form) -> tuple[Graph, Detector]:
    build = PinnedBuilder()
    decoders = [LevelDecoder(build, graph, head, level, form) for level in head.levels]
    widths = {part: view.count for part, view in head.levels[0].views()}
    if form.boxes != "raw":
        widths["box"] = 4
    alone = not any("objectness" in sheet.parts for sheet in form.sheets) and not form.background
    if alone:
        widths["classes"] = len(head.names)
    outputs, prototypes = [], None
    views: list[dict[Part, View]] = [{} for _ in head.levels]
    for number, sheet in enumerate(form.sheets):
        if not sheet.parts and head.prototypes:
            maps = graph.outputs[head.prototypes.view.output]
            outputs.append(build.transpose(maps, (0, 3, 1, 2)) if sheet.channels_first else maps)
            prototypes = prototypes_in(number, maps, channels_first=sheet.channels_first)
        else:
            blocks = [[decoders[level].part(part, alone=alone) for part in sheet.parts] for level in sheet.levels]
            outputs.append(_sheet(build, sheet, blocks, head, widths))
            for (level, part), positions in sheet.positions(head.levels, widths).items():
                view = View.spanning(number, positions)
                assert view is not None
                views[level][part] = view
        outputs[-1].name = sheet.name
    graph.outputs, graph.ops = outputs, graph.ops + build.ops
    graph.prune()
    extra = extra_as_decoded(head.extra, form) if head.extra and form.boxes != "raw" else None
    return graph, replace(shown(head, form, views, extra), prototypes=prototypes)


def _sheet(
    build: PinnedBuilder, sheet: Sheet, blocks: list[list[Tensor]], head: Detector, widths: dict[Part, int]
) -> Tensor:
    tables = []
    for index, parts in zip(sheet.levels, blocks, strict=True):
        cells, anchors = head.levels[index].cells, head.levels[index].anchors
        if anchors > 1:
            parts = [build.shaped(part, (1, cells, anchors, part.shape[3] // anchors)) for part in parts]
        table = build.join(parts)
        if sheet.anchors_first:
            table = build.transpose(table, (0, 2, 1, 3), quant=table.quant)
        tables.append(
            build.shaped(
                table, (1, cells, table.size // cells) if sheet.axes == "grid" else (1, cells * anchors, table.shape[3])
            )
        )
    table = build.join(tables, 1)
    if sheet.channels_first and min(table.shape[1:]) > 1:
        table = build.transpose(table, (0, 2, 1), quant=table.quant)
    return build.shaped(table, sheet.shape(head.levels, widths))
