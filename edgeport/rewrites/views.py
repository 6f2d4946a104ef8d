"""Views: a chain of reshapes and transposes as one value, which can be composed, compared and rebuilt.

A view is a tuple of nested (size, stride) loops, outermost first, that visit the source's elements in the order of the
result. A reshape does not change the view, and a view with a single loop moves no data.
"""

from collections.abc import Sequence
from math import isqrt, prod

import numpy as np

from edgeport.graph import Array, Op, Shape, Tensor
from edgeport.graph.schema import OpType
from edgeport.rewrites.driver import Editor

Loop = tuple[int, int]
View = tuple[Loop, ...]
_LONGEST_VIEW: tuple[OpType, ...] = ("RESHAPE", "TRANSPOSE", "RESHAPE")


def identity(size: int) -> View:
    return ((size, 1),) if size > 1 else ()


def as_square(length: int) -> tuple[int, int]:
    """The two factors of a length that are closest to each other, the smaller first."""
    rows = next(n for n in range(isqrt(length), 0, -1) if length % n == 0)
    return rows, length // rows


def moves_data(view: View | None) -> bool:
    return view is None or len(view) > 1


def permutation(op: Op) -> Shape:
    return tuple((op.inputs[1].value % len(op.output.shape)).tolist())


def inverse(order: Sequence[int]) -> Shape:
    return tuple(np.argsort(order).tolist())


def keeps_quant(op: Op) -> bool:
    """Whether an operator's input and output have the same type and, if quantized, the same scale and zero point."""
    x, y = op.inputs[0], op.output
    return x.dtype == y.dtype and (x.is_float or x.quant == y.quant)


def by_axis(view: View, shape: Shape) -> list[list[Loop]] | None:
    """Divide a view's loops among the axes of `shape`. None if a loop cannot be split where an axis ends."""
    loops = list(view[::-1])
    axes: list[list[Loop]] = []
    for remaining in shape:
        axes.append([])
        while remaining > 1:
            size, stride = loops.pop()
            if size > remaining and size % remaining == 0:
                loops.append((size // remaining, stride))
                size, stride = remaining, stride * (size // remaining)
            if remaining % size:
                return None
            axes[-1].append((size, stride))
            remaining //= size
    return axes


def permute(view: View | None, shape: Shape, order: Sequence[int]) -> View | None:
    """The view after transposing a tensor of `shape`; None if no single transpose gives it."""
    if view is None or (axes := by_axis(view, shape)) is None:
        return None
    loops: list[Loop] = []
    for size, stride in (loop for axis in order for loop in axes[axis]):
        if loops and loops[-1][1] == size * stride:
            size *= loops.pop()[0]
        loops.append((size, stride))
    return tuple(loops)


def follow(view: View | None, op: Op) -> View | None:
    """The view after a reshape or a transpose."""
    return permute(view, op.inputs[0].shape, permutation(op)) if op.type == "TRANSPOSE" else view


def trace(x: Tensor, edit: Editor) -> tuple[Tensor, View]:
    """Follow `x` back through reshapes and at most one transpose. Returns the source tensor and the view of it."""
    chain: list[Op] = []
    for type in _LONGEST_VIEW:
        if (op := edit.writer(x, type)) and keeps_quant(op):
            chain.append(op)
            x = op.inputs[0]
    view: View | None = identity(x.size)
    for op in reversed(chain):
        view = follow(view, op)
    assert view is not None
    return x, view


def trace_through(op: Op, edit: Editor) -> tuple[Tensor, View | None]:
    """Like `trace`, for the output of the reshape or transpose that is being rewritten."""
    if not keeps_quant(op):
        return op.inputs[0], None
    x, view = trace(op.inputs[0], edit)
    return x, follow(view, op)


def positions(view: View) -> Array:
    """For each element of the result, its index in the flattened source."""
    indices = np.zeros(1, np.int64)
    for size, stride in view:
        indices = np.add.outer(indices, np.arange(size) * stride).ravel()
    return indices


def within_rows(view: View, width: int) -> Array | None:
    """The column order, if the view applies one permutation to every row of `width` elements and does nothing else."""
    axes = by_axis(view, (prod(size for size, _ in view) // width, width))
    if axes is None or [stride for _, stride in axes[0]] not in ([], [width]):
        return None
    return positions(tuple(axes[1]))


def minimal_transpose(view: View) -> tuple[Shape, Shape]:
    """The shape of least rank, and its permutation, that give a view."""
    stored = sorted(view, key=lambda loop: -loop[1])
    return tuple(size for size, _ in stored), tuple(stored.index(loop) for loop in view)


def storage_order(view: View, shape: Shape) -> Shape | None:
    """The permutation that undoes a view of this shape, if there is one. Axes of size 1 go first."""
    if (axes := by_axis(view, shape)) is None or any(len(loops) > 1 for loops in axes):
        return None
    return tuple(sorted(range(len(shape)), key=lambda axis: -axes[axis][0][1] if axes[axis] else -prod(shape)))


def visiting_order(view: View, shape: Shape) -> Shape:
    """The axes of a view's source, in the order in which the view runs through them. Axes of size 1 go first."""

    def place(axis: int) -> tuple[int, int]:
        step = prod(shape[axis + 1 :])
        loops = (index for index, (size, stride) in enumerate(view) if stride <= step < size * stride)
        return (next(loops) if shape[axis] > 1 else -1), axis

    return tuple(sorted(range(len(shape)), key=place))


def build(x: Tensor, view: View, shape: Shape, edit: Editor) -> Tensor:
    """Add at most a reshape, a transpose and a reshape that give a view of `x`."""
    if not moves_data(view):
        return edit.reshaped(x, shape)
    if order := storage_order(view, shape):
        return edit.transposed(edit.reshaped(x, [shape[axis] for axis in order]), inverse(order))
    sizes, order = minimal_transpose(view)
    return edit.reshaped(edit.transposed(edit.reshaped(x, sizes), order), shape)
