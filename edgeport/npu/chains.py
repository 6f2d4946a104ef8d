"""Find groups of elementwise operators that together are a function of one 8-bit tensor.

x ─┬─ LOGISTIC ─┐
   └────────────┴─ MUL ─ y        y[i] depends on x[i] alone, so 256 entries describe it
"""

import heapq
from dataclasses import dataclass

import numpy as np

from edgeport.graph import Graph, Op, Tensor

_UNARY = """ABS CEIL COS DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG QUANTIZE RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH CAST LOGICAL_NOT"""
_BINARY = """ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB
    EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR"""
_OPERANDS = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2) | {"SELECT": 3, "SELECT_V2": 3}
_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}


@dataclass(frozen=True, eq=False)
class Chain:
    """Operators, in execution order, that read only `input` and scalars, and of whose results only `output` is used."""

    input: Tensor
    ops: tuple[Op, ...]

    @property
    def output(self) -> Tensor:
        return self.ops[-1].output

    @property
    def name(self) -> str:
        """ "SiLU", or the operators' types."""
        types = [op.type for op in self.ops if op.type not in _CONVERSIONS] or ["QUANTIZE"]
        negations = ("NEG", "MUL", "SUB")
        if types == ["LOGISTIC", "MUL"] or (types[0] in negations and types[1:] == ["EXP", "ADD", "DIV"]):
            product = next(op for op in reversed(self.ops) if op.type == types[-1])
            if not any(tensor.is_constant for tensor in product.inputs) and len(set(product.inputs)) == 2:
                return "SiLU"
        return "+".join(types)


def find_chains(graph: Graph) -> list[Chain]:
    """The longest chains, in execution order and without overlap. A lone operator is a chain of one."""
    finder = _Finder(graph)
    chains: list[Chain] = []
    claimed: set[Op] = set()
    for op in reversed(graph.ops):
        if op not in claimed and (chain := finder.ending_at(op)):
            chains.append(chain)
            claimed.update(chain.ops)
    return chains[::-1]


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
        return [tensor for tensor in op.inputs if tensor not in self.scalars and not _is_uniform(tensor)]


def _is_uniform(tensor: Tensor) -> bool:
    """Whether a tensor is a constant that stands for one number, however often it is repeated."""
    data, quant = tensor.data, tensor.quant
    if data is None or not data.size or data.dtype.name != tensor.dtype or "sparsity" in tensor.extra:
        return False
    one_scale = quant is None or len(set(quant.scales)) == len(set(quant.zero_points)) == 1
    return one_scale and bool(np.all(data == data.flat[0]))


def _is_8_bit(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8") and tensor.quant is not None and len(tensor.quant.scales) == 1
