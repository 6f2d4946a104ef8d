"""Single-person pose from heat maps: MoveNet with its decoding, its four raw maps, or heat maps alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.compare import rms
from edgeport.graph.layout import image_shape
from edgeport.heads.families import graph_family
from edgeport.heads.keypoints import COCO_KEYPOINTS, coco_indices
from edgeport.heads.kinds.pose import Guide, HeatMapPose
from edgeport.heads.match.settings import recorded_names
from edgeport.heads.match.tail import before_moves, is_learned, tail
from edgeport.heads.match.whole import Cut, GraphMatch
from edgeport.heads.record import Function, Head, Order, Size, View

_STRIDE = 4
_NAMES = ("heat_maps", "centre", "regression", "offsets")
_ORDERS: tuple[Order, ...] = ("yx", "xy")
_SAME_POSITION, _SAME_CONFIDENCE = 0.005, 0.01
"""The position is a fraction of the input's size."""


@graph_family
def _match(graph: Graph, metadata: Mapping[str, str]) -> GraphMatch | None:
    picture = image_shape(graph.inputs[0].shape) if len(graph.inputs) == 1 else None
    if picture is None or metadata.get("task", "pose") != "pose":
        return None
    size = (picture.height, picture.width)
    if len(graph.outputs) == 1 and any(op.kind in ("ARG_MAX", "ArgMax") for op in graph.ops):
        cuts = list(_decoded_readings(graph, size))
        return GraphMatch(_read_table(graph.outputs[0], cuts[0].head), cuts) if cuts else None
    own = _read_maps(graph, graph.outputs, size)
    if own is None or len(recorded_names(metadata)) > 1:
        return None
    own, maps = replace(own, layout="original"), [before_moves(graph, tensor) for tensor in graph.outputs]
    views = _views(own)
    if all(view.value_step == 1 for view in views) or not all(tensor.shape[1:3] == own.grid for tensor in maps):
        return GraphMatch(own)
    # Only the transposes to NCHW are cut off.
    heat, *others = (View(number, view.count, 0, view.count) for number, view in enumerate(views))
    guide = own.guide and Guide(others[0], others[1], others[2], own.guide.order)
    raw = replace(own, layout="raw", heat=heat, guide=guide)
    named = {name: maps[view.output] for name, view in zip(_NAMES, views, strict=False)}
    return GraphMatch(own, [Cut(named, raw, partial(_same_maps, raw, own))])


def _views(head: HeatMapPose) -> list[View]:
    return [head.heat, head.guide.centre, head.guide.regression, head.guide.offsets] if head.guide else [head.heat]


def _person(points: int) -> tuple[str, ...]:
    return ("person",) if coco_indices(points) else ("0",)


def _are_movenets_widths(widths: Sequence[int]) -> bool:
    """One centre map, a heat map for each keypoint, and two maps with a pair for each."""
    widths = sorted(widths)
    return len(widths) == 4 and widths[1] > 2 and widths == [1, widths[1], 2 * widths[1], 2 * widths[1]]


def _decoded_readings(graph: Graph, size: Size) -> Iterator[Cut]:
    """Each way in which the last four layers could give the output. The source's own results choose between them."""
    decoding = tail(graph, graph.outputs)
    maps = sorted(decoding.inputs, key=lambda tensor: tensor.shape[-1:])
    if {len(tensor.shape) for tensor in maps} != {4} or len({tensor.shape[:3] for tensor in maps}) != 1:
        return
    if not _are_movenets_widths([tensor.shape[3] for tensor in maps]):
        return
    centre, heat, *paired = maps
    _, rows, columns, points = heat.shape
    views = View(1, 1, 0, 1), View(2, 2 * points, 0, 2 * points), View(3, 2 * points, 0, 2 * points)
    for pair, order, bias in product(permutations(paired), _ORDERS, _distance_biases(decoding)):
        head = HeatMapPose(
            family="movenet",
            names=_person(points),
            size=size,
            grid=(rows, columns),
            heat=View(0, points, 0, points),
            function="sigmoid",
            guide=Guide(*views, order, bias),
        )
        named = dict(zip(_NAMES, (heat, centre, *pair), strict=True))
        yield Cut(named, head, partial(_same_keypoints, head), (heat, centre))


def _read_table(output: Tensor, raw: Head) -> HeatMapPose | None:
    """The head for the source's own output."""
    assert isinstance(raw, HeatMapPose)
    if output.shape[-2:] != (raw.heat.count, 3):
        return None
    return replace(raw, layout="original", decoded=True, guide=None, assumed="MoveNet's rows of y, x and confidence")


def _distance_biases(decoding: Graph) -> list[float]:
    """The constants that are added to a square root, or else the published one."""
    roots = {op.output for op in decoding.ops if op.kind in ("SQRT", "Sqrt")}
    sums = [op for op in decoding.ops if op.kind in ("ADD", "Add") and not roots.isdisjoint(op.inputs)]
    constants = [tensor.real(tensor.value) for op in sums for tensor in op.inputs if tensor.is_constant]
    return [round(value.item(), 4) for value in constants if value.size == 1 and value > 0] or [Guide.distance_bias]


def _same_keypoints(head: HeatMapPose, maps: Sequence[Array], outputs: Sequence[Array]) -> float:
    if outputs[0].size != 3 * head.heat.count:
        return 0.0
    errors = np.abs(head.keypoints(maps) - replace(head, decoded=True).keypoints(outputs)) / (*head.size[::-1], 1)
    return float(np.mean((errors <= (_SAME_POSITION, _SAME_POSITION, _SAME_CONFIDENCE)).all(axis=1)))


def _same_maps(raw: HeatMapPose, own: HeatMapPose, maps: Sequence[Array], outputs: Sequence[Array]) -> float:
    pairs = [
        (raw.read(ours, maps), own.read(theirs, outputs)) for ours, theirs in zip(*map(_views, (raw, own)), strict=True)
    ]
    return min(float(np.mean(np.abs(ours - theirs) <= 0.01 * np.abs(theirs).max())) for ours, theirs in pairs)


def _read_maps(graph: Graph, outputs: Sequence[Tensor], size: Size) -> HeatMapPose | None:
    """The head for outputs that are still maps. Nothing in such a graph shows how they are decoded."""
    grid = (-(-size[0] // _STRIDE), -(-size[1] // _STRIDE))
    views = []
    for number, tensor in enumerate(outputs):
        if len(tensor.shape) == 4 and tensor.shape[:3] == (1, *grid):
            views.append(View(number, tensor.shape[3], 0, tensor.shape[3]))
        elif len(tensor.shape) == 4 and (tensor.shape[0], *tensor.shape[2:]) == (1, *grid):
            views.append(View(number, tensor.shape[1], 0, 1, 0, grid[0] * grid[1]))
        else:
            return None
    if len(views) == 1:
        points, values = views[0].count, _heat_values(graph, outputs[0])
        if not (coco_indices(points) if values == "sigmoid" else values == "none" and points == len(COCO_KEYPOINTS)):
            return None
        # MoveNet's heat maps mark the cell that holds a keypoint. Those without a sigmoid mark the nearest corner.
        shift, assumed = 0.5 * (values == "sigmoid"), f"the heat maps of one person's {points} keypoints"
        return HeatMapPose(
            family="heat-map", names=_person(points), size=size, grid=grid, heat=views[0], shift=shift, assumed=assumed
        )
    if not _are_movenets_widths([view.count for view in views]):
        return None
    centre, heat, regression, offsets = sorted(views, key=lambda view: view.count)
    values = _heat_values(graph, outputs[heat.output])
    if values is None or values != _heat_values(graph, outputs[centre.output]):
        return None
    # Converters shuffle outputs. Once trained, the regression spans a body and the offsets about a cell.
    if _magnitude(graph, outputs[offsets.output]) > 1.5 * _magnitude(graph, outputs[regression.output]):
        regression, offsets = offsets, regression
    # The usual PyTorch port gives its heat maps first, as NCHW, and has x before y.
    order: Order = "xy" if heat.value_step > 1 and (heat.output, centre.output) == (0, 1) else "yx"
    return HeatMapPose(
        family="movenet",
        names=_person(heat.count),
        size=size,
        grid=grid,
        heat=heat,
        function="sigmoid" if values == "none" else "none",
        guide=Guide(centre, regression, offsets, order),
        assumed=f"MoveNet's four maps, with `{outputs[regression.output].name}` as the regression from the centre, "
        f"`{outputs[offsets.output].name}` as the offsets, and {order[0]} before {order[1]} in both",
    )


def _heat_values(graph: Graph, output: Tensor) -> Function | None:
    """Whether an output comes from a sigmoid or straight from a layer; None for anything else."""
    last = graph.producers().get(before_moves(graph, output))
    if last and last.kind == "ethos-u":
        return "sigmoid" if output.quant and output.quant.scale == 1 / 256 else None
    if last and last.type == "LOGISTIC":
        return "sigmoid"
    return "none" if last and is_learned(last) and last.activation == "NONE" else None


def _magnitude(graph: Graph, output: Tensor) -> float:
    """A measure of an output's range, for comparison with another's: its scale, or the size of its layer's weights."""
    last = graph.producers().get(maps := before_moves(graph, output))
    if maps.quant:
        return maps.quant.scale
    is_layer = last is not None and last.type == "CONV_2D" and last.inputs[1].is_constant
    return rms(last.inputs[1].real(last.inputs[1].value)) if last and is_layer else 0.0
