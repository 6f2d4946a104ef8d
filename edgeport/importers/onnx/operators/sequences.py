"""Lists of tensors, which PyTorch exports for `split`, `chunk` and `unbind`. They leave no trace in the graph."""

from itertools import accumulate, pairwise

import numpy as np

from edgeport.graph import Tensor
from edgeport.importers.onnx.registry import Node, Unsupported, integers, known, operator


@operator("SplitToSequence", limits="Constant sizes", folds=False)
def split_to_sequence(b: Node, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    if not (sizes or keepdims):
        return construct(b, *b.unstack(x, axis))
    length, lengths = x.shape[axis], integers(sizes or [1], "its sizes")
    bounds = [0, *accumulate(lengths)] if sizes and sizes.shape else [*range(0, length, lengths[0]), length]
    return construct(b, *(b.slice(x, axis, begin, end) for begin, end in pairwise(bounds)))


@operator("SequenceConstruct", "SequenceEmpty", folds=False)
def construct(b: Node, *tensors: Tensor, dtype: int = 0) -> Tensor:
    handle = b.constant(np.array(len(tensors), np.int64))
    b.history.sequences[handle] = list(tensors)
    return handle


@operator("SequenceInsert", limits="Constant position", folds=False)
def insert(b: Node, sequence: Tensor, x: Tensor, position: Tensor | None = None) -> Tensor:
    items = _items(b, sequence)
    index = known(position, "its position").item() if position else len(items)
    return construct(b, *items[:index], x, *items[index:])


@operator("SequenceAt", limits="Constant position", folds=False)
def item(b: Node, sequence: Tensor, position: Tensor) -> Tensor:
    return _items(b, sequence)[int(known(position, "its position").item())]


@operator("SequenceLength", folds=False)
def length(b: Node, sequence: Tensor) -> Tensor:
    return b.constant(np.array(len(_items(b, sequence)), np.int64))


@operator("ConcatFromSequence", folds=False)
def join(b: Node, sequence: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    return (b.stack if new_axis else b.concat)(_items(b, sequence), axis)


def _items(b: Node, sequence: Tensor) -> list[Tensor]:
    if sequence not in b.history.sequences:
        raise Unsupported("its list of tensors is not known before the model runs")
    return b.history.sequences[sequence]
