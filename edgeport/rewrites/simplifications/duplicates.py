"""Compute each value once.

x -> TRANSPOSE -> a                          +-> a
x -> TRANSPOSE -> b    =>   x -> TRANSPOSE --+-> b
"""

from collections.abc import Hashable
from functools import cache
from hashlib import sha256

from edgeport.graph import Graph, Op, Tensor
from edgeport.rewrites.simplifications.constants import is_pure


def merge_duplicates(graph: Graph) -> bool:
    @cache
    def identity(tensor: Tensor) -> Hashable:
        if not tensor.is_constant:
            return tensor
        return tensor.shape, tensor.dtype, tensor.quant, sha256(tensor.value.tobytes()).digest()

    outputs = set(graph.outputs)
    first: dict[Hashable, Op] = {}
    twins: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        op.inputs = [twins.get(tensor, tensor) for tensor in op.inputs]
        if op.extra or not outputs.isdisjoint(op.outputs):
            continue
        results = tuple((tensor.shape, tensor.dtype, tensor.quant, tensor.span) for tensor in op.outputs)
        key = op.type, repr(sorted(op.options.items())), tuple(map(identity, op.inputs)), results
        if (earlier := first.setdefault(key, op)) is not op and is_pure(op):
            twins.update(zip(op.outputs, earlier.outputs, strict=True))
    return bool(twins)
