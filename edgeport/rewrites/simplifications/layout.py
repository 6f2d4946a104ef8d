"""Choose the layout (order of axes) of each region of the graph, so that transposes meet and cancel.

CONV_2D -> TRANSPOSE -> LOGISTIC, ADD, CONCATENATION, PAD, MEAN, ... -> TRANSPOSE -> CONV_2D
=>   CONV_2D -> LOGISTIC, ADD, CONCATENATION, PAD, MEAN, ... -> CONV_2D

A region is a connected set of operators that work in any order of axes. It takes the order that leaves the fewest
elements to transpose at its edges. Unlike pushing transposes down one operator at a time, that never adds work.
"""

from collections.abc import Iterator
from dataclasses import replace

from edgeport.graph import Graph, Op, Shape, Tensor
from edgeport.graph.ops import is_static
from edgeport.rewrites import views
from edgeport.rewrites.driver import LAYOUT_OPS, Editor, inherit
from edgeport.rewrites.simplifications import axis_order

_MAX_CHAIN = 4
_MAX_CANDIDATES = 6
_EARLY_PENALTY = 1.001  # Of two equal choices, transposing later lets activations join the layer above.


def choose_layouts(graph: Graph) -> bool:
    if not any(op.type == "TRANSPOSE" for op in graph.ops):
        return False
    edit = Editor(graph)
    edit.kept = {op: op.type in LAYOUT_OPS and is_static(op) for op in graph.ops}
    orders: dict[Op, Shape] = {}
    claimed: set[Tensor] = set()
    for ops in _regions(graph):
        region = _Region(ops, edit)
        # Neighbours that both changed could undo each other's gain, so one waits for the next round.
        if claimed.isdisjoint(region.neighbours) and (order := region.best_order()):
            orders |= dict.fromkeys(ops, order)
            claimed |= region.written
    if orders:
        _reorder(graph, orders, edit)
    return bool(orders)


def _regions(graph: Graph) -> Iterator[list[Op]]:
    members = [op for op in graph.ops if axis_order.takes_any_order(op)]
    links: dict[Op, list[Tensor]] = {}
    touching: dict[Tensor, list[Op]] = {}
    for op in members:
        rank = axis_order.rank(op)
        links[op] = [t for t in (*axis_order.data_inputs(op), op.output) if not t.is_constant and len(t.shape) == rank]
        for tensor in links[op]:
            touching.setdefault(tensor, []).append(op)
    visited: set[Op] = set()
    for start in members:
        if start not in visited:
            visited.add(start)
            region = [start]
            for op in region:
                for other in (other for tensor in links[op] for other in touching.pop(tensor, ())):
                    if other not in visited:
                        visited.add(other)
                        region.append(other)
            # TFLite Micro cannot transpose int32, so a region that reads indices keeps its order.
            if not any(x.dtype == "int32" and not x.is_constant for op in region for x in axis_order.data_inputs(op)):
                yield region


class _Region:
    def __init__(self, ops: list[Op], edit: Editor) -> None:
        self.rank = axis_order.rank(ops[0])
        self.written = {op.output for op in ops}
        self.neighbours: set[Tensor] = set()
        self._edit = edit
        self._ops = set(ops)
        inputs = dict.fromkeys(x for op in ops for x in axis_order.data_inputs(op) if not x.is_constant)
        self._entries = [
            (x, *views.trace(x, edit)) for x in inputs if x not in self.written or len(x.shape) < self.rank
        ]
        self._exits = [(op, chains) for op in ops if (chains := list(self._chains(op.output, ())))]
        self.neighbours.update(source for _, source, _ in self._entries)

    def _chains(self, x: Tensor, chain: tuple[Op, ...]) -> Iterator[tuple[Op, ...]]:
        """The reshapes and transposes on each path from a tensor to a reader that needs a fixed layout."""
        needed = self._edit.is_port(x)
        for reader in self._edit.readers(x):
            if self._edit.kept[reader] and len(chain) < _MAX_CHAIN:
                yield from self._chains(reader.output, (*chain, reader))
            elif chain or reader not in self._ops or len(x.shape) < self.rank:
                self.neighbours.update(reader.outputs)
                needed |= not _absorbs_any_order(reader, x)
        if needed:
            yield chain

    def best_order(self) -> Shape | None:
        """None if the present order is as good as any."""
        present = tuple(range(self.rank))
        candidates = [order for order in dict.fromkeys(self._candidates()) if order and len(order) == self.rank]
        if not candidates:
            return None
        best = min([present, *candidates[:_MAX_CANDIDATES]], key=self._cost)
        return None if best == present else best

    def _candidates(self) -> Iterator[Shape | None]:
        for x, _, view in self._entries:
            if transpose := self._edit.writer(x, "TRANSPOSE"):
                yield views.inverse(views.permutation(transpose))
            elif views.moves_data(view):
                yield views.storage_order(view, x.shape)
        for op, chains in self._exits:
            for chain in chains:
                if chain and chain[0].type == "TRANSPOSE":
                    yield views.permutation(chain[0])
                elif (result := _after(views.identity(op.output.size), chain)) and views.moves_data(result):
                    yield views.visiting_order(result, op.output.shape)

    def _cost(self, order: Shape) -> float:
        cost = 0.0
        for x, _, view in self._entries:
            reordered = views.permute(view, _at_rank(x.shape, self.rank), order)
            cost += _EARLY_PENALTY * x.size * _transposes_needed(reordered)
        for op, chains in self._exits:
            y, result_order = op.output, axis_order.output_order(op, order)
            shape = tuple(y.shape[axis] for axis in result_order)
            restored = views.permute(views.identity(y.size), shape, views.inverse(result_order))
            cost += y.size * sum(map(_transposes_needed, {_after(restored, chain) for chain in chains}))
        return cost


def _absorbs_any_order(op: Op, x: Tensor) -> bool:
    """A dense layer on one row takes its input in any order, by reordering its weights."""
    return op.type == "FULLY_CONNECTED" and op.inputs[1].is_constant and op.inputs[1].shape[-1] == x.size


def _after(view: views.View | None, chain: tuple[Op, ...]) -> views.View | None:
    for op in chain:
        view = views.follow(view, op)
    return view


def _transposes_needed(view: views.View | None) -> int:
    return 2 if view is None else views.moves_data(view)


def _at_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _reorder(graph: Graph, orders: dict[Op, Shape], edit: Editor) -> None:
    """Rewrite operators for their new layouts. A transpose after each restores its old output for other readers."""
    transposed_by: dict[tuple[Tensor, Shape], Tensor] = {}

    def in_layout(x: Tensor, order: Shape) -> Tensor:
        if x.size == 1 and len(x.shape) < len(order):
            return x
        if (x, order) not in transposed_by:
            transposed_by[x, order] = edit.transposed(edit.reshaped(x, _at_rank(x.shape, len(order))), order)
        return transposed_by[x, order]

    for op in graph.ops:
        if op not in orders:
            edit.ops.append(op)
            continue
        edit.sources, order, old = op.sources, orders[op], op.output
        inputs = [in_layout(x, order) for x in axis_order.data_inputs(op)]
        new = inherit(axis_order.reorder(op, inputs, order, edit), old)
        result_order = axis_order.output_order(op, order)
        transposed_by[old, result_order] = new
        if len(result_order) > 1:
            edit.transpose(new, views.inverse(result_order))
        edit.ops[-1] = replace(edit.ops[-1], outputs=[old])
        if len(result_order) <= 1:
            transposed_by[old, result_order] = old
    graph.ops = edit.ops
