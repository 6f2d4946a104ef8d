"""Bring a static graph to another input size, as if it had been exported at that size."""

from collections.abc import Iterator
from itertools import islice

from edgeport import limits
from edgeport.errors import UsageError
from edgeport.graph import Graph, Shape, Tensor
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import RESIZES, is_static
from edgeport.rewrites.resizing.factors import CannotResize, Factor
from edgeport.rewrites.resizing.operators import Sizes, repad, resize_operator

Size = tuple[int, int]
_SEARCH_DISTANCE = 128  # Past the largest stride that networks use.


def resize(graph: Graph, size: Size) -> Graph:
    """Change a simplified graph with an NHWC image input to a `size` of (height, width)."""
    pictures = _pictures(graph)
    if not pictures:
        raise UsageError("--input-size is for image models, and this model takes no picture.", "Leave the option out.")
    limits.require_within(
        "The number of input pixels", size[0] * size[1], limits.IMAGE_PIXELS, "Choose a smaller size."
    )
    try:
        resized = _resized(graph, size)
    except CannotResize as problem:
        raise UsageError(
            f"The model cannot run at {_text(size)}: {problem.reason}.", _advice(graph, size, problem)
        ) from None
    largest = max(tensor.size for tensor in resized.tensors())
    limits.require_within("The largest tensor's size", largest, limits.TENSOR_ELEMENTS, "Choose a smaller size.")
    return resized


def _pictures(graph: Graph) -> list[Tensor]:
    """The inputs that change: the first picture, and any of the same height and width."""
    pictures = [x for x in graph.inputs if (image := image_shape(x.shape)) and not image.channels_first]
    return [x for x in graph.inputs if pictures and len(x.shape) == 4 and x.shape[1:3] == pictures[0].shape[1:3]]


def _resized(graph: Graph, size: Size) -> Graph:
    graph, sizes = graph.copy(), Sizes()
    pictures = _pictures(graph)
    for x in pictures:
        sizes.record(x, [(Factor(old, new),) for old, new in zip(x.shape, (1, *size, x.shape[3]), strict=True)])
    writers, ops = graph.producers(), []
    for op in graph.ops:
        if any(map(sizes.changes, op.inputs)) or (op.type in RESIZES and is_static(op)):
            try:
                ops += repad(op, writers.get(op.inputs[0]), sizes)
                resize_operator(op, sizes)
            except CannotResize as problem:
                raise CannotResize(f"{op.label} {problem.reason}", problem.at_any_size) from None
        ops.append(op)
    graph.ops = ops
    graph.prune()
    _require_same_strides(pictures[0], graph.outputs, sizes)
    for tensor, shape in [(tensor, sizes.shape(tensor)) for tensor in sizes.axes]:
        tensor.shape, tensor.signature = shape, None
    return graph


def _require_same_strides(picture: Tensor, outputs: list[Tensor], sizes: Sizes) -> None:
    """If each output map is the input size divided by a whole stride, that stride must stay: decoders rely on it."""
    maps = [y for y in outputs if len(y.shape) == 4 and min(y.shape[1:3]) > 1 and sizes.shape(y)[3] == y.shape[3]]
    strides = [picture.shape[1] // y.shape[1] for y in maps]
    tiles = [
        (y, stride) for y, stride in zip(maps, strides, strict=True) if _times(y.shape, stride) == picture.shape[1:3]
    ]
    if len(tiles) == len(maps) and any(_times(sizes.shape(y), step) != sizes.shape(picture)[1:3] for y, step in tiles):
        raise CannotResize(f"height and width must be multiples of its stride, {max(strides)}")


def _times(shape: Shape, stride: int) -> Size:
    return shape[1] * stride, shape[2] * stride


def _advice(graph: Graph, size: Size, problem: CannotResize) -> str:
    original = _pictures(graph)[0].shape[1:3]
    if not problem.at_any_size:
        heights, widths = (_nearest(graph, size[axis], axis) for axis in (0, 1))
        nearest = dict.fromkeys(((heights[0], widths[0]), (heights[-1], widths[-1])) if heights and widths else ())
        if working := [_text(other) for other in nearest if _works(graph, other)]:
            return f"Use --input-size {' or '.join(working)}."
    return f"Leave out --input-size to keep {_text(original)}, or train and export the model at the size you need."


def _nearest(graph: Graph, length: int, axis: int) -> list[int]:
    """The closest lengths of one axis that work, at or below `length` and at or above it."""
    _, height, width, _ = _pictures(graph)[0].shape

    def working(lengths: range) -> Iterator[int]:
        return islice((n for n in lengths if _works(graph, (height, n) if axis else (n, width))), 1)

    below = working(range(length, max(length - _SEARCH_DISTANCE, 0), -1))
    return [*below, *working(range(length, length + _SEARCH_DISTANCE))]


def _works(graph: Graph, size: Size) -> bool:
    try:
        _resized(graph, size)
    except CannotResize:
        return False
    return True


def _text(size: Shape) -> str:
    return f"{size[0]}x{size[1]}"
