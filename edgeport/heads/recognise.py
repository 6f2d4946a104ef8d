"""Recognise a detector's head, prove it against the tail that it replaces, and cut the graph there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.layout import image_shape
from edgeport.heads.columns import placed
from edgeport.heads.decoded import read_decoded
from edgeport.heads.detector import Detector, Rows
from edgeport.heads.form import Axes, Form, Sheet
from edgeport.heads.head import Size
from edgeport.heads.names import class_names
from edgeport.heads.probe import in_float
from edgeport.heads.prototypes import find_prototypes, prototypes_in
from edgeport.heads.reading import Reading, shown
from edgeport.heads.record import Part, Selection, View
from edgeport.heads.selection import is_end_to_end, read_selection
from edgeport.heads.ssd import CAFFE, TFLITE, has_detections, prior_count, read_ssd, run_tflite_decoder
from edgeport.heads.table import Unrecognised, tabulate
from edgeport.heads.tail import ends, holds_reals, tail
from edgeport.heads.undecoded import read_undecoded
from edgeport.heads.yolov5 import read_raw_yolov5
from edgeport.runtime import Runner

_FINEST_STRIDE = 2


@dataclass(frozen=True)
class Recognised:
    head: Detector
    """Reads `maps`."""
    maps: list[Tensor]
    """The body's last tensors, then any prototypes."""
    ends: list[Tensor]
    """The tail's outputs, then any prototypes."""
    reading: Reading
    slack: float
    """How exact the graph's constants are, as a share of the input's size."""
    decoder: Op | None
    """The operator that holds the priors, for an SSD that ends in one."""
    prototypes_first: bool
    """Whether `ends` has the prototypes with channels first."""

    def rows_shown(self, outputs: Sequence[Array]) -> Rows:
        """What the values of `ends` say, read as the source's own user would."""
        gathered: list[Array] = []
        views: list[dict[Part, View]] = []
        for table, columns in zip(self.reading.tables, self.reading.columns, strict=True):
            values = table.gather(outputs)
            views.append({})
            for part, at in columns.items():
                views[-1][part] = View(len(gathered), len(at), 0, table.anchors * len(at), len(at))
                gathered.append(np.ascontiguousarray(values[..., at]))
        return shown(self.head, self.reading.form, views, self.reading.shown_extra).rows(gathered)

    def head_for_ends(self) -> Detector | None:
        """The head that reads `ends` as they are; None if a part is split between them."""
        views: list[dict[Part, View]] = []
        for table, columns in zip(self.reading.tables, self.reading.columns, strict=True):
            views.append({})
            for part, at in columns.items():
                view = View.spanning(int(table.outputs[at[0]]), table.positions[..., at])
                if view is None or np.ptp(table.outputs[at]):
                    return None
                views[-1][part] = view
        head = shown(self.head, self.reading.form, views, self.reading.shown_extra)
        prototypes = head.prototypes and prototypes_in(
            len(self.ends) - 1, self.maps[-1], channels_first=self.prototypes_first
        )
        return replace(head, prototypes=prototypes, layout="original")


def recognise(graph: Graph, metadata: Mapping[str, str], source: Graph | None = None) -> Recognised:
    """Raises Unrecognised. `source` is the whole model, if `graph` already stops before its selection."""
    source = source or graph
    picture = image_shape(graph.inputs[0].shape) if graph.inputs else None
    if picture is None:
        raise Unrecognised("its input is not a picture")
    size, outputs = (picture.height, picture.width), ends(graph)
    prototypes = find_prototypes(graph, outputs)
    part = tail(graph, [tensor for tensor in outputs if not prototypes or tensor is not prototypes.shown])
    if any(len(tensor.shape) == 4 and tensor.shape[1] > size[0] / _FINEST_STRIDE + 1 for tensor in part.inputs):
        raise Unrecognised("its outputs are too fine to be anchors")
    # Quantized constants are coarse: a stride of 8 is stored as 8.03.
    slack = 1e-2 if any(tensor.quant for tensor in source.tensors() if holds_reals(tensor)) else 1e-3
    decoder = next((op for op in source.ops if op.kind in (TFLITE, CAFFE)), None)
    try:
        tables = tabulate(part, prior_count(decoder) if decoder else None)
        coefficients = prototypes.maps.shape[3] if prototypes else 0
        if decoder:
            reading = read_ssd(decoder, tables, size, slack)
        elif placed(tables[0]).any():
            reading = read_decoded(tables, size, coefficients, slack)
        else:
            reading = read_undecoded(tables, size, coefficients) or read_raw_yolov5(tables, size, metadata)
        names = class_names(metadata, len(reading.head.names))
        head = replace(reading.head, names=names, selection=read_selection(source))
        if head.family == "yolov8" and is_end_to_end(source, metadata):
            head = replace(head, family="yolo-end-to-end", selection=Selection(suppress=False))
        maps, outputs = part.inputs, part.outputs
        if prototypes:
            head = replace(head, prototypes=prototypes_in(len(maps), prototypes.maps))
            maps, outputs = [*maps, prototypes.maps], [*outputs, prototypes.shown]
        found = Recognised(head, maps, outputs, reading, slack, decoder, bool(prototypes and prototypes.channels_first))
        _prove(found, part)
    except CannotRun as error:
        raise Unrecognised("its last operators cannot be run") from error
    return replace(found, head=replace(head, original=_original_form(found, graph))) if _same(graph, source) else found


def require_same_rows(ours: Rows, theirs: Rows, size: Size, tolerance: float, tried_on: str) -> None:
    """Raises Unrecognised, naming the part that two decodings differ in. Positions count as a share of the input."""
    edges = np.array(size[::-1] * 2)
    boxes = [np.abs(ours.boxes - theirs.boxes), np.abs(np.clip(ours.boxes, 0, edges) - theirs.boxes)]
    reach = max(size) + np.abs(ours.boxes[:, 2:] - ours.boxes[:, :2]).max(axis=1, keepdims=True)
    errors = {
        "boxes": min((error / reach).max() for error in boxes),
        "scores": np.abs(ours.scores - theirs.scores).max(),
    }
    if ours.extras is not None and theirs.extras is not None:
        units = np.array([max(size), max(size), 1]) if ours.extras.ndim == 3 else 1 + np.abs(ours.extras).max()
        errors["keypoints, angles or mask coefficients"] = (np.abs(ours.extras - theirs.extras) / units).max()
    for part, error in errors.items():
        if not error <= tolerance:
            raise Unrecognised(
                f"edgeport's decoding does not reproduce its {part}: {tried_on} they differ by up to {error:.1%}, "
                f"and {tolerance:.1%} is allowed"
            )


def _same(graph: Graph, source: Graph) -> bool:
    return [tensor.name for tensor in graph.outputs] == [tensor.name for tensor in source.outputs]


def _prove(found: Recognised, part: Graph) -> None:
    """Compare on values that the fit has not seen, under which every anchor scores."""
    rng = np.random.default_rng(1)
    maps = [rng.normal(0, 1.5, tensor.shape).astype(np.float32) for tensor in part.inputs]
    shown_values = Runner(in_float(part, clipping=True), kernels="reference")(*maps)
    theirs = found.rows_shown(shown_values)
    ours = found.head.rows(maps)
    require_same_rows(ours, theirs, found.head.size, 3 * found.slack, "on random feature maps")
    if found.decoder and found.decoder.kind == TFLITE:
        detections = run_tflite_decoder(found.decoder, shown_values)
        if not has_detections(ours, detections, found.head.size, found.slack):
            raise Unrecognised(f"edgeport's decoding does not reproduce the detections of its {TFLITE}")


def _original_form(found: Recognised, graph: Graph) -> Form | None:
    """The graph's outputs as sheets, if they show each part once and nothing else."""
    columns = found.reading.columns
    if set(found.ends) != set(graph.outputs) or len(columns[0]) != len(list(found.head.levels[0].views())):
        return None
    sheets = []
    for output in graph.outputs:
        index = found.ends.index(output)
        if found.head.prototypes and output is found.ends[-1]:
            sheets.append(Sheet(output.name, (), (), channels_first=found.prototypes_first, rank=4))
        elif sheet := _sheet(found, index):
            sheets.append(sheet)
        else:
            return None
    background = len(columns[0]["classes"]) > len(found.head.names)
    return replace(found.reading.form, sheets=tuple(sheets), background=background)


def _sheet(found: Recognised, index: int) -> Sheet | None:
    output, levels = found.ends[index], found.head.levels
    widths = {part: len(at) for part, at in found.reading.columns[0].items()}
    held = {
        (number, part): table.positions[..., at]
        for number, (table, columns) in enumerate(zip(found.reading.tables, found.reading.columns, strict=True))
        for part, at in columns.items()
        if (table.outputs[at] == index).all()
    }
    if sum(at.size for at in held.values()) != output.size:
        return None
    order = sorted(held, key=lambda key: held[key].flat[0])
    numbers, parts = (tuple(dict.fromkeys(keys)) for keys in zip(*order, strict=True))
    for channels_first, anchors_first, axes in product((False, True), (False, True), get_args(Axes)):
        sheet = Sheet(output.name, parts, numbers, channels_first, anchors_first, axes, len(output.shape))
        if sheet.shape(levels, widths) == output.shape:
            positions = sheet.positions(levels, widths)
            if all(np.array_equal(positions[key], at) for key, at in held.items()):
                return sheet
    return None
