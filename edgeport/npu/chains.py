"""Find groups of elementwise operators that together are a function of one 8-bit tensor.

x ─┬─ LOGISTIC ─┐
   └────────────┴─ MUL ─ y        y[i] depends on x[i] alone, so 256 entries describe it
"""

import heapq

from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.chains import Chain, is_uniform
from edgeport.graph.ops import BROADCASTING, UNARY

_OPERANDS = dict.fromkeys(UNARY, 1) | dict.fromkeys(BROADCASTING, 2) | {"SELECT": 3, "SELECT_V2": 3}
_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}


def chain_name(chain: Chain) -> str:
    """What to call a chain in a report: "SiLU", or its operators' types."""
    steps = [op for op in chain.ops if op.type not in _CONVERSIONS] or chain.ops
    types = [op.type for op in steps]
    as_quotient = types[0] in ("NEG", "MUL", "SUB") and types[1:] == ["EXP", "ADD", "DIV"]
    two_variables = len({tensor for tensor in steps[-1].inputs if not tensor.is_constant}) == 2
    return (
        "SiLU"
        if two_variables and (as_quotient or types == ["LOGISTIC", "MUL"])
        else "+".join(types if len(types) > 1 else (op.type for op in chain.ops))
    )


def find_chains(graph: Graph) -> list[Chain]:
    """The longest chains, in execution order and without overlap. A lone operator is a chain of one.

    Each starts and ends in the same 8-bit type, whatever it computes in. Its input may have other readers too.
    """
    finder = _Finder(graph)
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
    return op.type in (*_CONVERSIONS, "CAST") or len(numbers) <= 1


class _Finder:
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
            if len(op.inputs) != _OPERANDS.get(op.type) or len(op.outputs) != 1:
                continue
            variables = self._variables(op)
            if not variables and op.type in _CONVERSIONS and op.inputs[0].is_constant:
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
        waiting = [-self.positions[last.output]]
        entry, length = None, 0
        while waiting:
            op = self.ops[-heapq.heappop(waiting)]
            if members and (op.output in self.outputs or any(r not in members for r in self.readers[op.output])):
                break
            members[op] = None
            frontier.discard(op.output)
            for tensor in set(self._variables(op)) - frontier:
                frontier.add(tensor)
                if tensor in self.positions:
                    heapq.heappush(waiting, -self.positions[tensor])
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
