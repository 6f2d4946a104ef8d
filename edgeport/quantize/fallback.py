"""Choose the operators of an int16 model that stay in int8, where they become lookup tables or have a kernel."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.chains import Chain, is_uniform
from edgeport.graph.ops import ELEMENTWISE, op_types
from edgeport.quantize.activation_functions import chain_results, table_chains
from edgeport.quantize.apply import Int16Plan, apply
from edgeport.quantize.observers import Distribution
from edgeport.quantize.operators import integer_type
from edgeport.quantize.sharing import QuantSpec
from edgeport.runtime import Runner

_LONGEST_TABLE = 32
_INTERPOLATED = op_types("DIV", "ELU", "EXP", "GELU", "LOG", "LOGISTIC", "RSQRT", "SQRT", "TANH")
"""In int16 these are interpolated, which can be worse than int8's exact lookup table."""
_NEGLIGIBLE = 1e-6
"""A squared error under this share of the signal (60 dB) is never a reason to leave int16."""


def plan_int16(
    graph: Graph,
    specs: Mapping[Tensor, QuantSpec],
    int8_specs: Mapping[Tensor, QuantSpec],
    distributions: Mapping[Tensor, Distribution],
) -> Int16Plan:
    """Operators stay in int8 if they have no int16 form, or if that form measures worse on the calibrated values."""
    lowest = {tensor.name: observed.low for tensor, observed in distributions.items()}
    producers, positions = graph.producers(), {op: position for position, op in enumerate(graph.ops)}
    in_int8: set[Op] = set()
    for op in graph.ops:
        lacks_int16 = _lacks_int16(op, lowest)
        # Only the Ethos-U85 has SELECT, so on the others it must be part of a lookup table.
        table = _table_ending_at(op, producers, positions) if lacks_int16 or op.is_a("SELECT", "SELECT_V2") else []
        in_int8.update(table or ([op] if lacks_int16 else []))
    plan = Int16Plan(frozenset(in_int8), int8_specs, lowest)
    for chain in table_chains(graph):
        if chain.input in distributions and any(op.type in _INTERPOLATED or op in plan.in_int8 for op in chain.ops):
            in_int8.update(chain.ops if _is_better_in_int8(chain, distributions[chain.input], specs, plan) else ())
    return replace(plan, in_int8=frozenset(in_int8))


def _lacks_int16(op: Op, lowest: Mapping[str, float]) -> bool:
    if op.type == "DIV" and op.output.is_float:
        return lowest.get(op.inputs[1].name, 0) <= 0
    wide = integer_type(op, "int16")
    return wide == "int8" or (wide is None and op.type in ELEMENTWISE)


def _table_ending_at(last: Op, producers: Mapping[Tensor, Op], positions: Mapping[Op, int]) -> list[Op]:
    """The fewest elementwise operators that compute the result of `last` from one float tensor, if any do."""
    ops: list[Op] = []
    op, frontier = last, set[Tensor]()
    while op.type in ELEMENTWISE and len(ops) < _LONGEST_TABLE:
        ops.append(op)
        frontier = frontier - {op.output} | {tensor for tensor in op.inputs if not is_uniform(tensor)}
        if len(frontier) == 1 and next(iter(frontier)).is_float:
            return ops
        if not (writers := [producers[tensor] for tensor in frontier if tensor in producers]):
            break
        op = max(writers, key=positions.__getitem__)
    return []


def _is_better_in_int8(
    chain: Chain, observed: Distribution, specs: Mapping[Tensor, QuantSpec], plan: Int16Plan
) -> bool:
    probe = chain.as_graph(len(observed.values))
    ops = dict(zip(probe.ops, chain.ops, strict=True))
    originals = {copy.output: op.output for copy, op in ops.items()} | {probe.inputs[0]: chain.input}
    wide, narrow = ({copy: each[t] for copy, t in originals.items()} for each in (specs, plan.int8_specs))
    reference = chain_results(chain, observed.values)[-1].astype(np.float64)
    weights = observed.counts if observed.costs is None else observed.costs

    def error(in_int8: frozenset[Op]) -> float:
        integer = apply(probe, wide, {}, "int16", Int16Plan(in_int8, narrow, plan.lowest))
        try:
            return float(np.square(Runner(integer, kernels="reference").real(observed.values)[0] - reference) @ weights)
        except CannotRun:
            return np.inf

    in_int16 = error(frozenset(copy for copy, op in ops.items() if op in plan.in_int8))
    return bool(in_int16 > _NEGLIGIBLE * (np.square(reference) @ weights) and error(frozenset(ops)) < in_int16)
