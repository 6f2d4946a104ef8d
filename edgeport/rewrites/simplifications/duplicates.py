"""Compute each value once.

x -> TRANSPOSE -> a                          +-> a
x -> TRANSPOSE -> b    =>   x -> TRANSPOSE --+-> b
"""

from collections.abc import Hashable

from edgeport.graph import Graph, Op, Tensor
from edgeport.rewrites.editor import MOVES
from edgeport.rewrites.simplifications.constants import is_pure

_MAX_COMPARED = 1024  # Larger constants are weights, which two layers on one input do not have in common.


def merge_duplicates(graph: Graph) -> bool:
    outputs = set(graph.outputs)
    first: dict[Hashable, Op] = {}
    twins: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        op.inputs = [twins.get(tensor, tensor) for tensor in op.inputs]
        if op.extra or not outputs.isdisjoint(op.outputs):
            continue
        results = tuple((tensor.shape, tensor.dtype, tensor.quant, tensor.logit_range) for tensor in op.outputs)
        key = op.type, repr(sorted(op.options.items())), tuple(map(_identity, op.inputs)), results
        if (earlier := first.setdefault(key, op)) is not op and is_pure(op):
            twins.update(zip(op.outputs, earlier.outputs, strict=True))
            if op.type not in MOVES:
                earlier.sources += tuple(name for name in op.sources if name not in earlier.sources)
    return bool(twins)


def _identity(tensor: Tensor) -> Hashable:
    if not tensor.is_constant or tensor.size > _MAX_COMPARED:
        return tensor
    return tensor.shape, tensor.dtype, tensor.quant, tensor.value.tobytes()
