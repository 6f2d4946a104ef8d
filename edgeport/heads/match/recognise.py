"""Recognises a detector's head, and verifies it against the tail that it replaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.layout import image_shape
from edgeport.heads.decode import Rows
from edgeport.heads.families import DETECTOR_FAMILIES, TailKind
from edgeport.heads.match.decoded import fit_decoded_head, position_columns
from edgeport.heads.match.evidence import HeadMatch, ProbedTail
from edgeport.heads.match.probe import Unrecognised, in_float, tabulate
from edgeport.heads.match.settings import is_end_to_end, read_nms_config
from edgeport.heads.match.tail import CAFFE_SSD, MOVES, TFLITE_SSD, before_moves, ends, holds_reals, tail
from edgeport.heads.match.verify import has_detections, require_same_rows, run_tflite_decoder
from edgeport.heads.output_layout import Axes, OutputLayout, OutputSpec, head_for_layout, prototypes_in
from edgeport.heads.record import Detector, NmsConfig, Part, View
from edgeport.runtime import Runner

_FINEST_STRIDE = 2
_MOST_OUTPUTS = 16


@dataclass(frozen=True)
class Recognised:
    """A verified head, and the tensors of the graph between which it does the decoding."""

    head: Detector
    """Decodes `maps`."""
    maps: list[Tensor]
    """The body's last tensors, then any prototypes."""
    ends: list[Tensor]
    """The tail's outputs, then any prototypes."""
    match: HeadMatch
    tolerance: float
    decoder: Op | None
    """This and `tolerance` are those of `ProbedTail`."""
    prototypes_first: bool
    """Whether `ends` has the prototypes with channels first."""

    def source_rows(self, outputs: Sequence[Array]) -> Rows:
        """Decode the values of `ends` as a user of the source model would."""
        gathered: list[Array] = []
        views: list[dict[Part, View]] = []
        for table, columns in zip(self.match.tables, self.match.columns, strict=True):
            values = table.gather(outputs)
            views.append({})
            for part, at in columns.items():
                views[-1][part] = View(len(gathered), len(at), 0, table.anchors * len(at), len(at))
                gathered.append(np.ascontiguousarray(values[..., at]))
        return head_for_layout(self.head, self.match.layout, views, self.match.source_extra).rows(gathered)

    def head_for_ends(self) -> Detector | None:
        """The head that reads `ends` as they are; None if a part is split between them."""
        views: list[dict[Part, View]] = []
        for table, columns in zip(self.match.tables, self.match.columns, strict=True):
            views.append({})
            for part, at in columns.items():
                view = View.spanning(int(table.outputs[at[0]]), table.positions[..., at])
                if view is None or np.ptp(table.outputs[at]):
                    return None
                views[-1][part] = view
        head = head_for_layout(self.head, self.match.layout, views, self.match.source_extra)
        prototypes = head.prototypes and prototypes_in(
            len(self.ends) - 1, self.maps[-1], channels_first=self.prototypes_first
        )
        return replace(head, prototypes=prototypes, layout="original")


def recognise(graph: Graph, metadata: Mapping[str, str], source: Graph | None = None) -> Recognised:
    """Raises Unrecognised. `source` is the whole model, if `graph` already stops before its post-processing."""
    source = source or graph
    picture = image_shape(graph.inputs[0].shape) if graph.inputs else None
    if picture is None:
        raise Unrecognised("its input is not a picture")
    size, outputs = (picture.height, picture.width), ends(graph)
    prototypes = find_prototypes(graph, outputs)
    tail_graph = tail(graph, [tensor for tensor in outputs if not prototypes or tensor is not prototypes.output])
    if any(len(tensor.shape) == 4 and tensor.shape[1] > size[0] / _FINEST_STRIDE + 1 for tensor in tail_graph.inputs):
        raise Unrecognised("its outputs are too fine to be anchors")
    # Quantized constants are coarse: a stride of 8 is stored as 8.03.
    tolerance = 1e-2 if any(tensor.quant for tensor in source.tensors() if holds_reals(tensor)) else 1e-3
    decoder = next((op for op in source.ops if op.kind in (TFLITE_SSD, CAFFE_SSD)), None)
    # Caffe stores four variances beside each prior's four coordinates.
    prior_count = decoder.inputs[2].size // (4 if decoder.kind == TFLITE_SSD else 8) if decoder else None
    try:
        tables = tabulate(tail_graph, prior_count)
        mask_count = prototypes.maps.shape[3] if prototypes else 0
        match = _match(ProbedTail(tables, size, mask_count, metadata, decoder, tolerance))
        head = replace(match.head, selection=read_nms_config(source))
        if head.family == "yolov8" and is_end_to_end(source, metadata):
            head = replace(head, family="yolo-end-to-end", selection=NmsConfig(suppress=False))
        maps, outputs = tail_graph.inputs, tail_graph.outputs
        if prototypes:
            head = replace(head, prototypes=prototypes_in(len(maps), prototypes.maps))
            maps, outputs = [*maps, prototypes.maps], [*outputs, prototypes.output]
        channels_first = bool(prototypes and prototypes.channels_first)
        result = Recognised(head, maps, outputs, match, tolerance, decoder, channels_first)
        _verify(result, tail_graph)
    except CannotRun as error:
        raise Unrecognised("its last operators cannot be run") from error
    if [tensor.name for tensor in graph.outputs] != [tensor.name for tensor in source.outputs]:
        return result
    return replace(result, head=replace(head, original=_original_layout(result, graph)))


def _match(probed: ProbedTail) -> HeadMatch:
    """Ask each family in turn. Decoded boxes that none claims are fitted instead."""
    kind: TailKind = "operator" if probed.decoder else "decoded" if position_columns(probed.tables[0]).any() else "raw"
    if kind != "raw" or _levels_alike(probed):
        for family in DETECTOR_FAMILIES[kind]:
            match = family(probed)
            # A family that reads no mask coefficients would take them for classes.
            if match and (match.head.task == "segment" or not probed.mask_count):
                return match
    if kind == "decoded":
        return fit_decoded_head(probed)
    raise Unrecognised("its graph does not decode boxes, and no known family has such outputs")


def _levels_alike(probed: ProbedTail) -> bool:
    levels = [sorted((str(group.function), len(group.columns)) for group in level) for level in probed.groups]
    return all(level == levels[0] for level in levels)


def _verify(result: Recognised, tail_graph: Graph) -> None:
    """Compare the head with the tail on fresh random logits, which the fit has not used."""
    rng = np.random.default_rng(1)
    maps = [rng.normal(0, 1.5, tensor.shape).astype(np.float32) for tensor in tail_graph.inputs]
    outputs = Runner(in_float(tail_graph, clipping=True), kernels="reference")(*maps)
    rows, expected = result.head.rows(maps), result.source_rows(outputs)
    require_same_rows(rows, expected, result.head.size, 3 * result.tolerance, "on random feature maps")
    if result.decoder and result.decoder.kind == TFLITE_SSD:
        detections = run_tflite_decoder(result.decoder, outputs)
        if not has_detections(rows, detections, result.head.size, result.tolerance):
            raise Unrecognised(f"edgeport's decoding does not reproduce the detections of its {TFLITE_SSD}")


def _original_layout(result: Recognised, graph: Graph) -> OutputLayout | None:
    """The layout of the graph's own outputs; None unless they hold each part exactly once, and nothing else."""
    columns = result.match.columns
    if set(result.ends) != set(graph.outputs) or len(columns[0]) != len(list(result.head.levels[0].views())):
        return None
    specs = []
    for output in graph.outputs:
        index = result.ends.index(output)
        if result.head.prototypes and output is result.ends[-1]:
            specs.append(OutputSpec(output.name, (), (), channels_first=result.prototypes_first, rank=4))
        elif spec := _output_spec(result, index):
            specs.append(spec)
        else:
            return None
    background = len(columns[0]["classes"]) > len(result.head.names)
    return replace(result.match.layout, specs=tuple(specs), background=background)


def _output_spec(result: Recognised, index: int) -> OutputSpec | None:
    output, levels = result.ends[index], result.head.levels
    widths = {part: len(at) for part, at in result.match.columns[0].items()}
    in_output = {
        (number, part): table.positions[..., at]
        for number, (table, columns) in enumerate(zip(result.match.tables, result.match.columns, strict=True))
        for part, at in columns.items()
        if (table.outputs[at] == index).all()
    }
    if sum(at.size for at in in_output.values()) != output.size:
        return None
    order = sorted(in_output, key=lambda key: in_output[key].flat[0])
    numbers, parts = (tuple(dict.fromkeys(keys)) for keys in zip(*order, strict=True))
    for channels_first, anchors_first, axes in product((False, True), (False, True), get_args(Axes)):
        spec = OutputSpec(output.name, parts, numbers, channels_first, anchors_first, axes, len(output.shape))
        if spec.shape(levels, widths) == output.shape:
            positions = spec.positions(levels, widths)
            if all(np.array_equal(positions[key], at) for key, at in in_output.items()):
                return spec
    return None


@dataclass(frozen=True)
class PrototypeOutput:
    maps: Tensor
    """NHWC."""
    output: Tensor
    channels_first: bool
    """The layout of `output`. Its shape can be ambiguous: 32 prototypes are 32x32x32 at an input of 128."""


def find_prototypes(graph: Graph, outputs: list[Tensor]) -> PrototypeOutput | None:
    """The output that is a single feature map, finer than all the detection levels and of another depth."""
    for output in outputs if 1 < len(outputs) <= _MOST_OUTPUTS else ():
        maps = before_moves(graph, output)
        activation = tail(graph, [maps])
        if len(maps.shape) == 4 and len(activation.inputs) == 1 and not any(op.type in MOVES for op in activation.ops):
            others = tail(graph, [tensor for tensor in outputs if tensor is not output]).inputs
            finest = all(len(other.shape) == 4 and other.shape[1] < maps.shape[1] for other in others)
            if finest and any(other.shape[3] != maps.shape[3] for other in others):
                return _with_layout(graph, maps, output)
    return None


def _with_layout(graph: Graph, maps: Tensor, output: Tensor) -> PrototypeOutput | None:
    moves = Graph([maps], [output], [op for op in graph.ops if maps not in op.outputs])
    moves.prune()
    numbers = np.arange(maps.size, dtype=np.float32).reshape(maps.shape)
    (moved,) = Runner(in_float(moves, clipping=True), kernels="reference")(numbers)
    for channels_first, expected in ((False, numbers), (True, numbers.transpose(0, 3, 1, 2))):
        if np.array_equal(moved, expected):
            return PrototypeOutput(maps, output, channels_first)
    return None
