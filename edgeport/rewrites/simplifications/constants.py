"""Compute what does not depend on the input.

constant -> DEQUANTIZE -> CONV_2D   =>   constant -> CONV_2D
"""

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import OPAQUE, Array, Graph, Op, Tensor
from edgeport.graph.ops import is_static
from edgeport.runtime import Runner

_IMPURE = (OPAQUE, "CUSTOM", "BUILTIN_", "CALL", "IF", "WHILE", "RANDOM", "MULTINOMIAL", "STABLEHLO", "HASHTABLE")


def is_pure(op: Op) -> bool:
    """Whether an operator's outputs depend on its inputs and options alone."""
    return bool(op.inputs) and not op.type.startswith(_IMPURE) and is_static(op)


def fold_constants(graph: Graph) -> bool:
    """All such operators run together in LiteRT, so the results are those that the model would have computed."""
    values = {op.output: np.array(op.inputs[0].shape, op.output.dtype) for op in graph.ops if _is_known_shape(op)}
    _freeze(graph, values)
    outputs = set(graph.outputs)
    known: set[Tensor] = set()
    foldable = []
    for op in graph.ops:
        if all(t.is_constant or t in known for t in op.inputs) and outputs.isdisjoint(op.outputs) and is_pure(op):
            known.update(op.outputs)
            foldable.append(op)
    if foldable:
        results = [tensor for op in foldable for tensor in op.outputs]
        try:
            computed = Runner(Graph([], results, foldable), kernels="reference")()
        except CannotRun:
            return bool(values)  # Whoever runs the model next reports the operator, with its context.
        values |= {
            tensor: value for tensor, value in zip(results, computed, strict=True) if value.shape == tensor.shape
        }
        _freeze(graph, values)
    return bool(values)


def _is_known_shape(op: Op) -> bool:
    # A dynamic batch counts as the 1 that the file declares; other dynamic sizes may depend on the data.
    return op.type == "SHAPE" and is_static(op) and -1 not in (op.inputs[0].signature or ())[1:]


def _freeze(graph: Graph, values: dict[Tensor, Array]) -> None:
    frozen = {op for op in graph.ops if op.outputs and all(tensor in values for tensor in op.outputs)}
    for op in frozen:
        for tensor in op.outputs:
            tensor.data = values[tensor]
    graph.ops = [op for op in graph.ops if op not in frozen]
