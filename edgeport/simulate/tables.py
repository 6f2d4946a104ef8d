"""Check all 256 entries of each table in a compiled model, which no sample is sure to reach.

The expected tables are worked out here from the int8 graph, by other code than the code that fused them.
"""

import heapq
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Op, Quant, Tensor
from edgeport.runtime import Runner

_CURVES = "ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC PRELU RSQRT TANH"
_OTHERS = """ABS ADD CAST CEIL COS DEQUANTIZE DIV EQUAL FLOOR FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW QUANTIZE RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND SELECT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB"""
_POINTWISE = {*_CURVES.split(), *_OTHERS.split()}
_INNER_LENGTH = 16
"""How many operators are followed from a tensor in the middle of a chain. The limit keeps the work linear."""
_TIE = 0.02


class Tables:
    """For each 8-bit tensor, the operators whose results depend on one element of it and on nothing else."""

    def __init__(self, graph: Graph) -> None:
        self._ops, self._readers = graph.ops, graph.consumers()
        self._positions = {op: position for position, op in enumerate(graph.ops)}
        self._scalars = {
            op.output: op for op in graph.ops if op.is_a("QUANTIZE", "DEQUANTIZE") and _is_uniform(op.inputs[0])
        }
        self.chains: dict[Tensor, list[Op]] = {}
        inner: set[Tensor] = set()
        for root in graph.tensors():
            if _is_8_bit(root) and not root.is_constant:
                self.chains[root] = self._follow(root, _INNER_LENGTH if root in inner else len(graph.ops))
                inner.update(op.output for op in self.chains[root])

    def first_wrong(self, tables: Sequence[Array]) -> tuple[Op, str] | None:
        """A table is wrong if it resembles an expected one and equals none. The samples judge those like no other."""
        if not tables:
            return None
        expected = [(root, op, table) for root in self.chains for op, table in self._tabulate(root)]
        if not expected:
            return None
        every = np.array([table for _, _, table in expected], np.int16)
        for table in tables:
            errors = np.abs(every - table)
            if not errors.any(axis=1).all():
                continue
            close = (expected[index] for index in np.flatnonzero(errors.max(axis=1) == 1))
            if any(self._is_vela_rounding(*candidate, table) for candidate in close):
                continue
            wrong = np.count_nonzero(errors, axis=1)
            nearest = wrong.argmin() if wrong.min() <= 32 else errors.sum(axis=1).argmin()
            if wrong[nearest] <= 32 or errors[nearest].mean() <= 4:
                return expected[nearest][1], f"its table is wrong in {wrong[nearest]} of 256 entries"
        return None

    def _follow(self, root: Tensor, limit: int) -> list[Op]:
        known, chain = {root}, list[Op]()
        waiting = sorted(self._positions[op] for op in self._readers[root])
        while waiting and len(chain) < limit:
            op = self._ops[heapq.heappop(waiting)]
            if op.type not in _POINTWISE or op.output in known:
                continue
            if all(tensor in known or tensor in self._scalars or _is_uniform(tensor) for tensor in op.inputs):
                known.add(op.output)
                chain.append(op)
                for reader in self._readers[op.output]:
                    heapq.heappush(waiting, self._positions[reader])
        return chain

    def _tabulate(self, root: Tensor) -> list[tuple[Op, Array]]:
        ends = [op for op in self.chains[root] if op.output.dtype == root.dtype]
        tables: list[tuple[Op, Array]] = []
        # An operator that LiteRT refuses for some inputs, such as RSQRT, takes only those behind it along.
        for group in (ends, *([op] for op in ends)) if ends else ():
            with suppress(CannotRun):
                results = self._runner(root, group, as_float=False)(_every_value(root))
                tables += zip(group, results, strict=True)
                if group is ends:
                    break
        return tables

    def _is_vela_rounding(self, root: Tensor, op: Op, expected: Array, table: Array) -> bool:
        """Vela makes the table of a lone curve itself, and may round an entry better than LiteRT or a tie otherwise."""
        if op.type not in _CURVES.split() or op.inputs[0] is not root or op.output.quant is None:
            return False
        try:
            real = self._runner(root, [op], as_float=True)(root.real(_every_value(root)))[0]
        except CannotRun:
            return False
        changed = table != expected
        exact = real[changed] / op.output.quant.scale + op.output.quant.zero_point
        return bool(np.all(np.abs(table[changed] - exact) <= np.abs(expected[changed] - exact) + _TIE))

    def _runner(self, root: Tensor, ends: Iterable[Op], as_float: bool) -> Runner:
        chain = self.chains[root]
        scalars = dict.fromkeys(self._scalars[t] for op in chain for t in op.inputs if t in self._scalars)
        ops = [*scalars, *chain]
        twins = {tensor: _as_row(tensor, as_float) for op in ops for tensor in (*op.inputs, op.output)}
        ops = [replace(op, inputs=[twins[t] for t in op.inputs], outputs=[twins[op.output]]) for op in ops]
        return Runner(Graph([twins[root]], [twins[op.output] for op in ends], ops), kernels="reference")


def _as_row(tensor: Tensor, as_float: bool) -> Tensor:
    quant = tensor.quant and Quant.of(tensor.quant.scale, tensor.quant.zero_point)
    row = Tensor(tensor.name, (256,), tensor.dtype, None, quant)
    row.data = None if tensor.data is None else np.full(256, tensor.data.flat[0])
    if as_float:
        return Tensor(row.name, row.shape, data=None if row.data is None else row.real(row.data))
    return row


def _every_value(tensor: Tensor) -> Array:
    return (np.arange(256) + np.iinfo(tensor.dtype).min).astype(tensor.dtype)


def _is_8_bit(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8") and tensor.quant is not None


def _is_uniform(tensor: Tensor) -> bool:
    if tensor.data is None or not tensor.data.size or tensor.data.shape != tensor.shape:
        return False
    real = tensor.real(tensor.data)
    return bool(real.min() == real.max())
