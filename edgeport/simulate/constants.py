"""Check a compiled model's weights, biases, scales and lookup tables, since a wrong one need not show in any sample.

The expected lookup tables are computed here from the int8 graph, independently of the code that fused them.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import ABSENT, Array, Graph, Op, Quant, Shape, Tensor, data_input
from edgeport.graph.ops import CONVERSIONS, ELEMENTWISE, WEIGHTED, op_types
from edgeport.runtime import Runner
from edgeport.simulate.hardware.memory import Filter

_RESEMBLANCE = 0.75
"""The share of non-zero weights that must agree before two filters count as the same layer's."""
_CURVES = op_types("ELU", "EXP", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC", "PRELU", "RSQRT", "TANH")
_INNER_LENGTH = 16
"""How many operators are followed from a tensor in the middle of a chain. The limit keeps the work linear."""
_TIE = 0.02


class Filters:
    """The int8 model's filters, indexed by their weights. An NPU operation uses a range of one layer's channels."""

    def __init__(self, graph: Graph) -> None:
        self._by_channel: defaultdict[tuple[Shape, int], list[tuple[Op, Filter, int]]] = defaultdict(list)
        self._by_shape: defaultdict[Shape, list[tuple[Op, Filter, int]]] = defaultdict(list)
        for op in graph.ops:
            for layer in _filters(op):
                self._by_shape[layer.weights.shape].append((op, layer, 0))
                for index, channel in enumerate(layer.weights):
                    self._by_channel[_key(channel)].append((op, layer, index))

    def first_wrong(self, used: Iterable[Filter]) -> tuple[Op, str] | None:
        """The first layer with wrong constants. Filters that match no layer are Vela's own; only samples test those."""
        return next(filter(None, (self._problem(each) for each in used if each.weights.any())), None)

    def _problem(self, used: Filter) -> tuple[Op, str] | None:
        problems = []
        for op, layer, start in self._placements(used.weights):
            channels = slice(start, start + len(used.weights))
            # Vela may fold what follows into the scales of 16-bit results.
            scaled = op.output.dtype in ("int8", "uint8")
            wrong = [
                np.count_nonzero(layer.weights[channels] != used.weights),
                np.count_nonzero(layer.bias[channels] != used.bias),
                np.count_nonzero(~np.isclose(used.scales, layer.scales[channels], 1e-4, 2**-32)) if scaled else 0,
            ]
            if not any(wrong):
                return None
            if wrong[0] <= (1 - _RESEMBLANCE) * np.count_nonzero(used.weights):
                problems.append((wrong, op))
        if not problems:
            return None
        wrong, op = min(problems, key=lambda problem: problem[0])
        count, what = next(pair for pair in zip(wrong, ("weights", "biases", "scales"), strict=True) if pair[0])
        return op, f"{count} of its {what} {'is' if count == 1 else 'are'} wrong"

    def _placements(self, weights: Array) -> Iterator[tuple[Op, Filter, int]]:
        live = np.flatnonzero(weights.any(axis=(1, 2, 3)))
        for anchor in dict.fromkeys(live[[0, len(live) // 2, -1]].tolist()):
            for op, layer, index in self._by_channel.get(_key(weights[anchor]), ()):
                if 0 <= index - anchor <= len(layer.weights) - len(weights):
                    yield op, layer, index - anchor
        yield from self._by_shape.get(weights.shape, ())


def _key(channel: Array) -> tuple[Shape, int]:
    return channel.shape, hash(channel.tobytes())


def _filters(op: Op) -> Iterator[Filter]:
    if op.type not in WEIGHTED:
        return
    source, tensor, result = data_input(op).quant, op.inputs[1], op.output.quant
    bias = next(iter(op.inputs[3 if op.type == "TRANSPOSE_CONV" else 2 :]), ABSENT)
    if not (source and result and tensor.quant and bias.is_constant and tensor.dtype in ("int8", "uint8")):
        return
    if tensor.data is None or tensor.data.shape != tensor.shape:
        return
    weights = tensor.data.astype(np.int16)
    if op.type == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    elif op.type == "FULLY_CONNECTED":
        weights = weights.reshape(len(weights), 1, 1, -1)
    weights = weights - np.array(tensor.quant.zero_points, np.int16).reshape(-1, 1, 1, 1)
    forms = [weights]
    if op.type == "TRANSPOSE_CONV":
        # It runs mirrored: whole over an upscaled input, or as one small kernel for each phase of the stride.
        mirrored, (down, across) = weights[:, ::-1, ::-1], (op.options.get(f"stride_{axis}", 1) for axis in "hw")
        forms = [mirrored, *(mirrored[:, y::down, x::across] for y, x in product(range(down), range(across)))]
    biases = np.broadcast_to(0 if bias is ABSENT else bias.value.ravel(), len(weights))
    scales = np.broadcast_to(np.array(tensor.quant.scales) * source.scale / result.scale, len(weights))
    yield from (Filter(form, biases, scales) for form in forms)


class LookupTables:
    """The expected lookup tables. `chains` gives the operators that are elementwise functions of each 8-bit tensor."""

    def __init__(self, graph: Graph) -> None:
        self._ops, self._readers = graph.ops, graph.consumers()
        self._positions = {op: position for position, op in enumerate(graph.ops)}
        self._scalars = {op.output: op for op in graph.ops if op.type in CONVERSIONS and _is_uniform(op.inputs[0])}
        self.chains: dict[Tensor, list[Op]] = {}
        inner: set[Tensor] = set()
        for root in graph.tensors():
            if _is_8_bit(root) and not root.is_constant:
                self.chains[root] = self._follow(root, _INNER_LENGTH if root in inner else len(graph.ops))
                inner.update(op.output for op in self.chains[root])

    def first_wrong(self, tables: Sequence[Array]) -> tuple[Op, str] | None:
        """The first lookup table that resembles an expected one but equals none. Only samples test unfamiliar ones."""
        if not tables:
            return None
        expected = [(root, op, table) for root in self.chains for op, table in self._tabulate(root)]
        if not expected:
            return None
        all_expected = np.array([table for _, _, table in expected], np.int16)
        for table in tables:
            errors = np.abs(all_expected - table)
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
        pending = sorted(self._positions[op] for op in self._readers[root])
        while pending and len(chain) < limit:
            op = self._ops[heapq.heappop(pending)]
            if op.type not in ELEMENTWISE or op.output in known:
                continue
            if all(tensor in known or tensor in self._scalars or _is_uniform(tensor) for tensor in op.inputs):
                known.add(op.output)
                chain.append(op)
                for reader in self._readers[op.output]:
                    heapq.heappush(pending, self._positions[reader])
        return chain

    def _tabulate(self, root: Tensor) -> list[tuple[Op, Array]]:
        ends = [op for op in self.chains[root] if op.output.dtype == root.dtype]
        tables: list[tuple[Op, Array]] = []
        # If LiteRT refuses some inputs, as for RSQRT, run each result alone, so that only its dependents are lost.
        for group in (ends, *([op] for op in ends)) if ends else ():
            with suppress(CannotRun):
                results = self._runner(root, group, as_float=False)(_every_value(root))
                tables += zip(group, results, strict=True)
                if group is ends:
                    break
        return tables

    def _is_vela_rounding(self, root: Tensor, op: Op, expected: Array, table: Array) -> bool:
        """Whether Vela's own lookup table for one activation differs only by better rounding, or in breaking ties."""
        if op.type not in _CURVES or op.inputs[0] is not root or op.output.quant is None:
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
        rows = {tensor: _as_row(tensor, as_float) for op in ops for tensor in (*op.inputs, op.output)}
        ops = [replace(op, inputs=[rows[t] for t in op.inputs], outputs=[rows[op.output]]) for op in ops]
        return Runner(Graph([rows[root]], [rows[op.output] for op in ends], ops), kernels="reference")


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
