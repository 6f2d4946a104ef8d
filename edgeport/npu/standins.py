"""Lookup table fusion: give Vela a stand-in operator for each chain, then overwrite its table with the chain's.

TFLite has no lookup table operator, but Vela compiles activations such as GELU to one. The command stream does not
depend on a table's contents, and tables are stored uncompressed, so they can be patched in the compiled file. Vela
stores equal tables once, so a stand-in's table must differ from every table that is to hold something else.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.errors import FusionFailed
from edgeport.graph import Array, Graph, Op
from edgeport.graph.chains import Chain
from edgeport.graph.ops import op_types
from edgeport.graph.schema import OpType
from edgeport.npu.lookup_tables import every_value, reference_table
from edgeport.npu.payload import all_ops

_ROUNDING = 2
"""How far Vela's own lookup table for an operator may lie from the predicted one, in quantization steps."""

_erfc = np.vectorize(math.erfc)
_FUNCTIONS: dict[OpType, Callable[[Array], Array]] = {
    "GELU": lambda x: x * 0.5 * _erfc(-x / math.sqrt(2)),
    "ELU": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "TANH": np.tanh,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "EXP": np.exp,
    "LOG": lambda x: np.log(np.maximum(x, 0)),
    "RSQRT": lambda x: 1 / np.sqrt(np.maximum(x, 0)),
}
"""Operators whose lookup tables Vela computes in floating point. For the others it follows the reference kernels."""
_FIXED_POINT_TABLES = op_types("HARD_SWISH", "LEAKY_RELU", "PRELU", "MAXIMUM")
"""The legacy core also makes a lookup table of MUL and MAXIMUM."""


# Varying a leaky ReLU's slope gives distinct markers to layers that have the same scales.
_CANDIDATES: tuple[tuple[OpType, dict[str, float]], ...] = (
    ("GELU", {}),
    ("ELU", {}),
    *(("LEAKY_RELU", {"alpha": alpha}) for alpha in (0.3, -0.3, 0.7, -0.7, 0.05, -0.05, -2.0, 3.0)),
    ("HARD_SWISH", {}),
    ("TANH", {}),
    ("EXP", {}),
    ("LOG", {}),
)


@dataclass(frozen=True)
class StandIn:
    chain: Chain
    op: Op
    marker: bytes
    """The lookup table that Vela will write for `op`, by which it is found in the file."""
    table: bytes
    """The chain's lookup table, which replaces the marker."""


def choose_stand_ins(
    graph: Graph, tables: dict[Chain, bytes], others: Sequence[Chain], failed: Collection[tuple[Chain, OpType]]
) -> list[StandIn]:
    """A stand-in for each chain in `tables` that can have one, of a type that has not `failed` for it.

    `others` are the graph's remaining chains, of which Vela may make lookup tables of its own.
    """
    if not tables:
        return []
    constants = {t.data.tobytes() for t in graph.tensors() if t.data is not None and t.data.nbytes == 256}
    vela_tables = np.array(list(_own_tables(graph, tables, others)), np.uint8).reshape(-1, 256)
    table_by_marker: dict[bytes, bytes] = {}
    stand_ins = []
    for chain, table in tables.items():
        sources = tuple(dict.fromkeys(source for op in chain.ops for source in op.sources))
        for type, options in _CANDIDATES:
            op = Op(type, [chain.input], [chain.output], dict(options), sources)
            if (chain, type) in failed or (predicted := _predict(op)) is None:
                continue
            marker = predicted.tobytes()
            distances = np.abs((vela_tables - predicted.view(np.uint8)).view(np.int8).astype(int))
            distinct = marker not in constants and not np.any(distances.max(axis=1) <= _ROUNDING)
            # A constant lookup table could not be told from padding.
            if distinct and len(set(marker)) > 1 and table_by_marker.setdefault(marker, table) == table:
                stand_ins.append(StandIn(chain, op, marker, table))
                break
    return stand_ins


def with_stand_ins(graph: Graph, stand_ins: Sequence[StandIn]) -> Graph:
    """The graph to hand to Vela. It computes the wrong function, so it must go nowhere else."""
    replacements = {stand_in.chain.ops[-1]: stand_in.op for stand_in in stand_ins}
    replaced = {op for stand_in in stand_ins for op in stand_in.chain.ops}
    # A converted scalar may have readers outside the chains.
    needed = {*graph.outputs, *(tensor for op in graph.ops if op not in replaced for tensor in op.inputs)}
    kept = [op for op in graph.ops if op not in replaced or op in replacements or op.output in needed]
    return replace(graph, ops=[replacements.get(op, op) for op in kept])


def unplaced(regions: Sequence[bytes], stand_ins: Sequence[StandIn]) -> list[StandIn]:
    """The stand-ins whose marker is not among the NPU's constants exactly once."""
    markers = {stand_in.marker for stand_in in stand_ins}
    counts = {marker: sum(len(_offsets(marker, region)) for region in regions) for marker in markers}
    return [stand_in for stand_in in stand_ins if counts[stand_in.marker] != 1]


def write_tables(model: bytes, regions: Sequence[bytes], stand_ins: Sequence[StandIn]) -> bytes:
    """Patch the file in place, so that all else stays as Vela wrote it."""
    patched = bytearray(model)
    tables = {stand_in.marker: stand_in.table for stand_in in stand_ins}
    for region in regions:
        places = {region.find(marker): table for marker, table in tables.items() if marker in region}
        starts = _offsets(region, model) if places else []
        if places and len(starts) != 1:
            raise FusionFailed(
                f"The NPU's constants occur {len(starts)} times in the file that Vela wrote.", "Use --no-fuse."
            )
        for offset, table in places.items():
            patched[starts[0] + offset : starts[0] + offset + len(table)] = table
    return bytes(patched)


def _offsets(needle: bytes, haystack: bytes) -> list[int]:
    """The first two occurrences, enough to test for exactly one. Unlike `bytes.count`, this sees overlapping ones."""
    first = haystack.find(needle)
    second = haystack.find(needle, first + 1) if first >= 0 else -1
    return [offset for offset in (first, second) if offset >= 0]


def _own_tables(graph: Graph, fused: Collection[Chain], others: Sequence[Chain]) -> Iterator[Array]:
    """The lookup tables that Vela may make for the operators that are not fused."""
    replaced = {op for chain in fused for op in chain.ops}
    tables = [
        _predict(op) for op in all_ops(graph) if op not in replaced and op.type in {*_FUNCTIONS, *_FIXED_POINT_TABLES}
    ]
    tables += [reference_table(chain) for chain in others if len(chain.ops) > 1]
    return (table.view(np.uint8) for table in tables if table is not None)


def _predict(op: Op) -> Array | None:
    """The lookup table that Vela makes for an operator, or None if it makes none."""
    x, y = op.inputs[0], op.output
    if x.dtype not in ("int8", "uint8") or y.dtype != x.dtype or x.quant is None or y.quant is None:
        return None
    if op.is_a("ELU", "LOG") and x.dtype == "uint8":
        return None
    if op.type not in _FUNCTIONS:
        return reference_table(Chain(x, (op,))) if all(t.is_constant for t in op.inputs[1:]) else None
    with np.errstate(all="ignore"):
        real = _FUNCTIONS[op.type](x.quant.scale * (every_value(x.dtype).astype(np.float64) - x.quant.zero_point))
        stored = np.nan_to_num(y.quant.zero_point + real / y.quant.scale)
    limits = np.iinfo(y.dtype)
    return np.asarray(np.clip(np.trunc(stored + np.copysign(0.5, stored)), limits.min, limits.max)).astype(y.dtype)
