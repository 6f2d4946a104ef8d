"""Slices, gathers and scatters, and the tensor sequences that PyTorch exports for `split`, `chunk` and `unbind`."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from edgeport.graph import Array, Tensor
from edgeport.importers.onnx.registry import Ints, Node, Unsupported, constant_value, integers, operator


@operator("Split", limits="Constant sizes")
def split(
    b: Node, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int = 0, split: Ints = ()
) -> list[Tensor]:
    length, parts = x.shape[axis], len(b.output_names)
    even = [min(index * -(-length // parts), length) for index in range(parts + 1)]
    bounds = [0, *accumulate(integers(sizes or split, "its sizes"))] if sizes or split else even
    if bounds[-1] != length:
        raise ValueError(f"its parts add up to {bounds[-1]}")
    return [b.slice(x, axis, begin, end) for begin, end in pairwise(bounds)]


@operator("Slice", limits="Constant bounds")
def slice_(
    b: Node,
    x: Tensor,
    begin: Tensor | None = None,
    end: Tensor | None = None,
    along: Tensor | None = None,
    step: Tensor | None = None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints = (),
) -> Tensor:
    begins, stops = integers(begin or starts, "its bounds"), integers(end or ends, "its bounds")
    steps = integers(step or [1] * len(begins), "its steps")
    for axis, *bounds in zip(
        integers(along or axes or range(len(begins)), "its axes"), begins, stops, steps, strict=True
    ):
        x = b.take(x, axis, range(x.shape[axis])[slice(*bounds)])
    return x


@operator("Gather", limits="Indices that depend on the input may not be negative")
def gather(b: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= len(x.shape)
    if indices.data is None:
        return b.op("GATHER", x, indices, axis=axis)
    positions = np.arange(x.shape[axis])[indices.data.ravel()]
    return b.reshape(pick(b, x, axis, positions), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("GatherElements", limits="Constant indices")
def gather_elements(b: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    places = list(np.indices(indices.shape))
    places[axis] = constant_value(indices, "its indices")
    return _pick_anywhere(b, x, tuple(places))


@operator("GatherND", limits="Constant indices, or no batch dimensions")
def gather_nd(b: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if indices.data is None and not batch_dims:
        return b.op("GATHER_ND", x, indices, shapes=[indices.shape[:-1] + x.shape[indices.shape[-1] :]])
    batches = np.indices(indices.shape[:-1])[:batch_dims]
    return _pick_anywhere(b, x, (*batches, *np.moveaxis(constant_value(indices, "its indices"), -1, 0)))


@operator("ScatterND", limits="Constant indices; no reduction")
def scatter_nd(b: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """PyTorch exports an assignment to a slice as this. It becomes the concatenation that it usually is."""
    if reduction != "none":
        raise Unsupported(f"it has the reduction {reduction}")
    origins = np.arange(x.size).reshape(x.shape)
    places = tuple(np.moveaxis(constant_value(indices, "its indices"), -1, 0))
    origins[places] = x.size + np.arange(updates.size).reshape(updates.shape)
    written = origins >= x.size
    box = [slice(int(along.min()), int(along.max()) + 1) for along in np.nonzero(written)] if written.any() else []
    if not box or not np.array_equal(origins[tuple(box)].ravel(), x.size + np.arange(updates.size)):
        pool = b.concat([b.reshape(x, (-1,)), b.reshape(updates, (-1,))], 0)
        return b.reshape(pick(b, pool, 0, origins.ravel()), x.shape)
    y = b.reshape(updates, origins[tuple(box)].shape)
    for axis, span in enumerate(box):
        around = x
        for later in range(axis + 1, len(box)):
            around = b.slice(around, later, box[later].start, box[later].stop)
        y = b.concat([b.slice(around, axis, 0, span.start), y, b.slice(around, axis, span.stop, x.shape[axis])], axis)
    return y


@operator("Trilu", limits="Constant diagonal")
def triangle(b: Node, x: Tensor, diagonal: Tensor | None = None, *, upper: int = 1) -> Tensor:
    ones, offset = np.ones(x.shape[-2:], x.dtype), integers(diagonal or [0], "its diagonal")[0]
    return b.op(
        "LOGICAL_AND" if x.dtype == "bool" else "MUL", x, np.triu(ones, offset) if upper else np.tril(ones, offset)
    )


def pick(b: Node, x: Tensor, axis: int, positions: Array) -> Tensor:
    """Gather constant positions; as a slice if they are evenly spaced, since the NPU reads that in place."""
    steps = np.unique(np.diff(positions))
    if len(steps) > 1 or 0 in steps:
        return b.op("GATHER", x, b.indices(positions), axis=axis)
    step = int(steps[0]) if len(steps) else 1
    return b.take(x, axis, range(int(positions[0]), int(positions[-1]) + step, step) if len(positions) else range(0))


def _pick_anywhere(b: Node, x: Tensor, places: tuple[Array, ...]) -> Tensor:
    """x[places], as NumPy means it."""
    leading, trailing = x.shape[: len(places)], x.shape[len(places) :]
    rows = np.arange(prod(leading)).reshape(leading)[places]
    return b.reshape(pick(b, b.reshape(x, (-1, *trailing)), 0, rows.ravel()), rows.shape + trailing)


@operator("SplitToSequence", limits="Constant sizes", folds=False)
def split_to_sequence(b: Node, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    if not (sizes or keepdims):
        return construct(b, *b.unstack(x, axis))
    length, lengths = x.shape[axis], integers(sizes or [1], "its sizes")
    bounds = [0, *accumulate(lengths)] if sizes and sizes.shape else [*range(0, length, lengths[0]), length]
    return construct(b, *(b.slice(x, axis, begin, end) for begin, end in pairwise(bounds)))


@operator("SequenceConstruct", "SequenceEmpty", folds=False)
def construct(b: Node, *tensors: Tensor, dtype: int = 0) -> Tensor:
    """A sequence is a constant handle, with its items in the context. It leaves no operator in the graph."""
    handle = b.constant(np.array(len(tensors), np.int64))
    b.context.sequences[handle] = list(tensors)
    return handle


@operator("SequenceInsert", limits="Constant position", folds=False)
def insert(b: Node, sequence: Tensor, x: Tensor, position: Tensor | None = None) -> Tensor:
    items = _items(b, sequence)
    index = constant_value(position, "its position").item() if position else len(items)
    return construct(b, *items[:index], x, *items[index:])


@operator("SequenceAt", limits="Constant position", folds=False)
def item(b: Node, sequence: Tensor, position: Tensor) -> Tensor:
    return _items(b, sequence)[int(constant_value(position, "its position").item())]


@operator("SequenceLength", folds=False)
def length(b: Node, sequence: Tensor) -> Tensor:
    return b.constant(np.array(len(_items(b, sequence)), np.int64))


@operator("ConcatFromSequence", folds=False)
def join(b: Node, sequence: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    return (b.stack if new_axis else b.concat)(_items(b, sequence), axis)


def _items(b: Node, sequence: Tensor) -> list[Tensor]:
    if sequence not in b.context.sequences:
        raise Unsupported("its list of tensors is not known before the model runs")
    return b.context.sequences[sequence]
