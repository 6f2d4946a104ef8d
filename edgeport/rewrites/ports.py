"""Change a graph's inputs or outputs from NCHW to NHWC."""

from collections.abc import Mapping
from dataclasses import replace

from edgeport.graph import Builder, Graph, Op, Tensor, data_input
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import CONVOLUTIONS, ELEMENTWISE, PADS, POOLS, is_static
from edgeport.rewrites import simplifications, views
from edgeport.rewrites.driver import LAYOUT_OPS, inherit, run

_TO_CHANNELS_FIRST = (0, 3, 1, 2)
_TO_CHANNELS_LAST = (0, 2, 3, 1)


def channels_last(graph: Graph) -> Graph:
    """Make NCHW pictures NHWC. `simplify` then cancels the transposes that this adds.

    x (NCHW) -> ...   =>   x (NHWC) -> TRANSPOSE -> ...
    """
    graph = graph.copy()
    build = Builder()
    readers = graph.consumers()
    for index, old in enumerate(graph.inputs):
        if (image := image_shape(old.shape)) and image.channels_first and not _is_read_as_nhwc(old, readers):
            graph.inputs[index] = replace(old, shape=(1, *image[:3]), signature=None)
            build.sources = (old.name,)
            build.transpose(graph.inputs[index], _TO_CHANNELS_FIRST)
            build.ops[-1].outputs = [old]
            old.name += "/channels_first"
    graph.ops[:0] = build.ops
    return graph


def _is_read_as_nhwc(x: Tensor, readers: Mapping[Tensor, list[Op]]) -> bool:
    """A sensor model's [1, 3, 128, 9] looks like a picture, but reaches its first layer without a transpose."""
    reached, visited = [x], {x}
    for tensor in reached:
        for op in readers[tensor]:
            if op.type in CONVOLUTIONS | POOLS and data_input(op) is tensor:
                return True
            if op.type in ELEMENTWISE | PADS and op.output not in visited:
                visited.add(op.output)
                reached.append(op.output)
    return False


def channels_last_outputs(graph: Graph) -> Graph:
    """Make NHWC each output that a simplified graph transposes to NCHW at its end.

    ... -> TRANSPOSE -> y (NCHW)   =>   ... -> y (NHWC)
    """
    graph = graph.copy()
    writers, build = graph.producers(), Builder()
    for index, old in enumerate(graph.outputs):
        if (op := writers.get(old)) and _ends_channels_first(op):
            build.sources = op.sources
            graph.outputs[index] = inherit(build.transpose(old, _TO_CHANNELS_LAST, name=old.name), old)
    graph.ops += build.ops
    return run(graph, simplifications.PASSES, simplifications.REWRITES)


def _ends_channels_first(op: Op) -> bool:
    shape = op.output.shape
    if op.type not in LAYOUT_OPS or len(shape) != 4 or not is_static(op):
        return False
    if op.type == "TRANSPOSE" and views.permutation(op) == _TO_CHANNELS_FIRST:
        return True
    # The transpose of a single pixel has become a reshape, and a picture's may have merged with a pixel shuffle.
    is_pixel = shape[2:] == (1, 1) and op.inputs[0].shape == (shape[0], 1, 1, shape[1])
    return is_pixel or ((image := image_shape(shape)) is not None and image.channels_first)
