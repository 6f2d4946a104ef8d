"""Keep Vela from merging a table into a transpose on the NPUs where it gets that wrong.

Vela 5.2 lays out the NPU's internal memory for a transpose without room for a table. The larger NPUs always reserve
that room. On the two smallest, the table is loaded past the memory's end. An operator that changes nothing parts them:

    TRANSPOSE ─ table    becomes    TRANSPOSE ─ MAXIMUM(x, x) ─ table
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from edgeport.graph import Graph, Op, Tensor
from edgeport.npu.compiled import Layer

AFFECTED_NPUS = ("ethos-u55-32", "ethos-u55-64")


def with_spacers(graph: Graph, results: Collection[Tensor]) -> Graph:
    """Put a spacer before each operator that writes one of `results`."""
    ops = []
    for op in graph.ops:
        if _is_spaced(op, results):
            x = op.inputs[0]
            copy = Tensor(f"{x.name}/spacer", x.shape, x.dtype, quant=x.quant)
            ops += [Op("MAXIMUM", [x, x], [copy]), replace(op, inputs=[copy, *op.inputs[1:]])]
        else:
            ops.append(op)
    return replace(graph, ops=ops)


def without_spacers(layers: Sequence[Layer], graph: Graph, results: Collection[Tensor]) -> dict[Op, Layer]:
    """The layers of `with_spacers(graph, results)` by operator of `graph`. A table runs in its spacer's pass."""
    remaining = iter(layers)
    joined = {}
    for op in graph.ops:
        joined[op] = first = next(remaining)
        if _is_spaced(op, results):
            table = next(remaining)
            joined[op] = replace(first, op=op, cycles=first.cycles + table.cycles, miscompiled=table.miscompiled)
    return joined


def _is_spaced(op: Op, results: Collection[Tensor]) -> bool:
    return bool(op.outputs) and op.output in results and op.inputs[0].dtype in ("int8", "uint8")
