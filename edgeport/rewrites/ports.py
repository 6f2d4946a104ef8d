"""Put the channels of a graph's inputs or outputs last."""

from dataclasses import replace

from edgeport.graph import Builder, Graph
from edgeport.graph.layout import image_shape
from edgeport.graph.shapes import is_static
from edgeport.rewrites import views
from edgeport.rewrites.editor import MOVES, inherit

_TO_CHANNELS_FIRST = (0, 3, 1, 2)
_TO_CHANNELS_LAST = (0, 2, 3, 1)


def channels_last(graph: Graph) -> Graph:
    """Make NCHW pictures NHWC. `simplify` then cancels the transposes that this adds.

    x (NCHW) -> ...   =>   x (NHWC) -> TRANSPOSE -> ...
    """
    graph = graph.copy()
    build = Builder()
    for index, old in enumerate(graph.inputs):
        if (image := image_shape(old.shape)) and image.channels_first:
            graph.inputs[index] = replace(old, shape=(1, *image[:3]), signature=None)
            build.sources = (old.name,)
            build.transpose(graph.inputs[index], _TO_CHANNELS_FIRST)
            build.ops[-1].outputs = [old]
            old.name += "/channels_first"
    graph.ops[:0] = build.ops
    return graph


def channels_last_outputs(graph: Graph) -> Graph:
    """Leave as NHWC the outputs of a simplified graph that it only transposes to NCHW.

    ... -> TRANSPOSE -> y (NCHW)   =>   ... -> y (NHWC)
    """
    graph = graph.copy()
    writers = graph.producers()
    ports = {*graph.inputs, *graph.outputs}
    for index, old in enumerate(graph.outputs):
        op = writers.get(old)
        if not op or op.type not in MOVES or len(old.shape) != 4 or not is_static(op) or not views.keeps_values(op):
            continue
        new = op.inputs[0]
        # Where channels, or height and width, are 1, the transpose has become a reshape.
        is_reshape = op.type == "RESHAPE" and not views.moves_data(
            views.permute(views.whole(old.size), old.shape, _TO_CHANNELS_LAST)
        )
        is_transpose = op.type == "TRANSPOSE" and views.permutation(op) == _TO_CHANNELS_FIRST
        if (
            (is_reshape or is_transpose)
            and new not in ports
            and new.shape == tuple(old.shape[axis] for axis in _TO_CHANNELS_LAST)
        ):
            graph.outputs[index] = inherit(new, old)
            ports.add(new)
            new.name, old.name = old.name, f"{old.name}/channels_first"
    graph.prune()
    return graph
