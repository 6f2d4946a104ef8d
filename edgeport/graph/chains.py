"""Runs of elementwise operators that together are one function of one tensor, such as SiLU's LOGISTIC and MUL."""

import heapq
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph.model import Graph, Op, Tensor
from edgeport.graph.ops import CONVERSIONS, ELEMENTWISE, operator_of

_LONGEST = 24


@dataclass(frozen=True)
class Chain:
    """`ops` read only `input`, scalars and each other's results. Only `output` is used outside the chain."""

    input: Tensor
    ops: tuple[Op, ...]

    @property
    def output(self) -> Tensor:
        return self.ops[-1].output

    def as_graph(self, length: int) -> Graph:
        """The same function over a vector of `length` values."""
        copies = {
            tensor: replace(tensor, shape=(length,), signature=None)
            if tensor.data is None
            else replace(tensor, shape=(1,), signature=None, data=tensor.data.ravel()[:1])
            for op in self.ops
            for tensor in (*op.inputs, op.output)
        }
        ops = [replace(op, inputs=[copies[t] for t in op.inputs], outputs=[copies[op.output]]) for op in self.ops]
        return Graph([copies[self.input]], [copies[self.output]], ops)


def chain_from(tensor: Tensor, readers: Mapping[Tensor, list[Op]], outputs: Collection[Tensor]) -> Chain | None:
    """The longest chain that starts at `tensor` and is its only reader, given a graph's `consumers()` and outputs."""
    members, waiting = {tensor}, list(readers[tensor])
    ops: list[Op] = []
    unread = {tensor: len(waiting) + (tensor in outputs)}
    longest = None
    while len(ops) < _LONGEST and (op := next((op for op in waiting if _continues(op, members, tensor)), None)):
        ops.append(op)
        members.add(op.output)
        waiting = [other for other in dict.fromkeys(waiting + readers[op.output]) if other is not op]
        for source in set(op.inputs) & unread.keys():
            unread[source] -= 1
        if not any(unread.values()):
            longest = Chain(tensor, tuple(ops))
        unread[op.output] = len(readers[op.output]) + (op.output in outputs)
    return longest


def _continues(op: Op, members: set[Tensor], start: Tensor) -> bool:
    return (
        op.type in ELEMENTWISE
        and op.output.shape == start.shape
        and all(tensor in members or is_uniform(tensor) for tensor in op.inputs)
    )


def is_uniform(tensor: Tensor) -> bool:
    """Whether a tensor is a constant whose elements all have the same real value."""
    data, quant = tensor.data, tensor.quant
    if data is None or not data.size or data.dtype.name != tensor.dtype or "sparsity" in tensor.extra:
        return False
    one_scale = quant is None or len(set(quant.scales)) == len(set(quant.zero_points)) == 1
    return one_scale and bool(np.all(data == data.flat[0]))


def chain_name(chain: Chain) -> str:
    """What to call a chain in a report: "SiLU", or its operators' types."""
    steps = [op for op in chain.ops if op.type not in CONVERSIONS] or chain.ops
    types = [op.type for op in steps]
    as_quotient = types[0] in ("NEG", "MUL", "SUB") and types[1:] == ["EXP", "ADD", "DIV"]
    two_variables = len({tensor for tensor in steps[-1].inputs if not tensor.is_constant}) == 2
    return (
        "SiLU"
        if two_variables and (as_quotient or types == ["LOGISTIC", "MUL"])
        else "+".join(types if len(types) > 1 else (op.type for op in chain.ops))
    )


def find_chains(graph: Graph) -> list[Chain]:
    """The longest chains that a lookup table could replace, in execution order and without overlap.

    Each starts and ends in the same 8-bit type, whatever it computes in. Its input may have other readers too.
    A lone operator is a chain of one.
    """
    finder = _LookupChainFinder(graph)
    chains: list[Chain] = []
    claimed: set[Op] = set()
    for op in reversed(graph.ops):
        if op not in claimed and (chain := finder.ending_at(op)):
            chains.append(chain)
            claimed.update(chain.ops)
    return chains[::-1]


def has_one_type(op: Op) -> bool:
    """Whether an elementwise operator's numbers are all of one type, unless it is there to change the type."""
    numbers = {tensor.dtype for tensor in (*op.inputs, *op.outputs)} - {"bool"}
    return op.type in CONVERSIONS or op.is_a("CAST") or len(numbers) <= 1


class _LookupChainFinder:
    def __init__(self, graph: Graph) -> None:
        self.ops = graph.ops
        self.readers = graph.consumers()
        self.outputs = set(graph.outputs)
        self.scalars: dict[Tensor, Op] = {}
        """Scalar constants that an operator converts first, as in a float stretch of an int8 model."""
        self.positions: dict[Tensor, int] = {}
        """For each tensor that is an elementwise function of a single tensor, the index of its operator."""
        origins: dict[Tensor, Tensor] = {}
        for position, op in enumerate(graph.ops):
            if op.type not in ELEMENTWISE or len(op.inputs) != operator_of(op).inputs or len(op.outputs) != 1:
                continue
            variables = self._variables(op)
            if not variables and op.type in CONVERSIONS and op.inputs[0].is_constant:
                self.scalars[op.output] = op
            sources = {origins.get(tensor, tensor) for tensor in variables}
            if len(sources) == 1 and all(t.shape == op.output.shape and not t.is_constant for t in variables):
                origins[op.output] = sources.pop()
                self.positions[op.output] = position

    def ending_at(self, last: Op) -> Chain | None:
        """Grow backwards while no result is needed elsewhere, and keep the last state with one 8-bit input."""
        if len(last.outputs) != 1 or last.output not in self.positions or not _is_8_bit(last.output):
            return None
        members: dict[Op, None] = {}
        frontier: set[Tensor] = set()
        pending = [-self.positions[last.output]]
        entry, length = None, 0
        while pending:
            op = self.ops[-heapq.heappop(pending)]
            if members and (op.output in self.outputs or any(r not in members for r in self.readers[op.output])):
                break
            members[op] = None
            frontier.discard(op.output)
            for tensor in set(self._variables(op)) - frontier:
                frontier.add(tensor)
                if tensor in self.positions:
                    heapq.heappush(pending, -self.positions[tensor])
            if len(frontier) == 1 and _is_8_bit(only := next(iter(frontier))) and only.dtype == last.output.dtype:
                entry, length = only, len(members)
        if entry is None:
            return None
        ops = list(members)[:length][::-1]
        scalars = dict.fromkeys(self.scalars[t] for op in ops for t in op.inputs if t in self.scalars)
        return Chain(entry, (*scalars, *ops))

    def _variables(self, op: Op) -> list[Tensor]:
        return [tensor for tensor in op.inputs if tensor not in self.scalars and not is_uniform(tensor)]


def _is_8_bit(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8") and tensor.quant is not None and len(tensor.quant.scales) == 1
