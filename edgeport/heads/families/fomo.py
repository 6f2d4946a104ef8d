"""Edge Impulse's FOMO: a grid of class probabilities, background first, that marks the centres of objects.

The graph is not cut. Its record is a detector's whose boxes have a fixed size.
"""

from collections.abc import Mapping

from edgeport.graph import Graph, Op
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import op_types
from edgeport.heads.families import graph_family
from edgeport.heads.match.settings import class_names
from edgeport.heads.match.tail import CASTS, is_learned
from edgeport.heads.match.whole import GraphMatch
from edgeport.heads.record import Boxes, Detector, Level, NmsConfig, Scores, View

_STRIDE = 8
_SIDE = _STRIDE + 0.125
"""A little over one cell, so that the boxes of neighbouring cells overlap, and NMS at an IoU of 0 merges them."""
_TRUNK = CASTS | op_types("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "MUL", "PAD", "RELU", "RELU6", "SOFTMAX", "SUB")


@graph_family
def _match(graph: Graph, metadata: Mapping[str, str]) -> GraphMatch | None:
    picture = image_shape(graph.inputs[0].shape) if len(graph.inputs) == len(graph.outputs) == 1 else None
    if picture is None:
        return None
    grid, shape = (-(-picture.height // _STRIDE), -(-picture.width // _STRIDE)), graph.outputs[0].shape
    if len(shape) != 4 or shape[:3] != (1, *grid) or shape[3] < 2 or min(grid) < 2:
        return None
    if not (_classifies_each_cell(graph) and all(_is_local(op, grid[0]) for op in graph.ops)):
        return None
    # No value is read for a box: its gains and rate are 0, which leaves the prior.
    prior, no_box = (_STRIDE / 2, _STRIDE / 2, 0.0, 0.0, _SIDE, _SIDE), View(0, 4, 0, shape[3], value_step=0)
    head = Detector(
        family="fomo",
        names=class_names(metadata, shape[3] - 1),
        size=(picture.height, picture.width),
        boxes=Boxes("centre", size="exp", rate=0.0),
        scores=Scores("none", background=0),
        levels=(Level(grid, (float(_STRIDE), float(_STRIDE)), 1, (prior,), no_box, View(0, shape[3], 0, shape[3])),),
        selection=NmsConfig(score=0.5, iou=0.0),
    )
    return GraphMatch(head)


def _classifies_each_cell(graph: Graph) -> bool:
    """Whether a depthwise-separable trunk ends in two 1x1 convolutions and a softmax."""
    ops = [op for op in graph.ops if op.type not in CASTS]
    layers = list(filter(is_learned, ops))
    return (
        any(op.type == "DEPTHWISE_CONV_2D" for op in layers[:-2])
        and all(op.type == "CONV_2D" and op.inputs[1].shape[1:3] == (1, 1) for op in layers[-2:])
        and ops[-1].type == "SOFTMAX"
    )


def _is_local(op: Op, rows: int) -> bool:
    """A segmenter gathers context, by pooling, dilation or a coarser level that it enlarges. FOMO does none of it."""
    dilated = max(op.options.get("dilation_h_factor", 1), op.options.get("dilation_w_factor", 1)) > 1
    return op.type in _TRUNK and not dilated and (len(op.output.shape) != 4 or op.output.shape[1] >= rows)
