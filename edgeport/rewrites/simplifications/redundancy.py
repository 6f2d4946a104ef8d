"""Remove needless work: constant folding, common subexpression elimination, and operators that return their input.

constant -> DEQUANTIZE -> CONV_2D   =>   constant -> CONV_2D

x -> TRANSPOSE -> a                          +-> a
x -> TRANSPOSE -> b    =>   x -> TRANSPOSE --+-> b

x -> MUL by 1, a slice of everything, a RESHAPE to the same shape, ... -> y   =>   x -> y
"""

from collections.abc import Hashable

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import OPAQUE, Array, Graph, Op, OpType, Tensor
from edgeport.graph.ops import PADS, RESIZES, SLICES, is_static, op_types
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import LAYOUT_OPS, Editor, rewrite
from edgeport.rewrites.operands import ARITHMETIC, affine
from edgeport.rewrites.simplifications.slices import plain_ranges
from edgeport.rewrites.spacers import is_spacer
from edgeport.rewrites.views import keeps_quant
from edgeport.runtime import Runner

_IMPURE = (OPAQUE, "CUSTOM", "BUILTIN_", "CALL", "IF", "WHILE", "RANDOM", "MULTINOMIAL", "STABLEHLO", "HASHTABLE")
_MAX_COMPARED = 1024  # Larger constants are weights, which two layers on one input do not have in common.
_POOLS = op_types("AVERAGE_POOL_2D", "MAX_POOL_2D")
_BY_SHAPE = PADS | op_types("BROADCAST_TO", "CAST", "CONCATENATION", "QUANTIZE", "RESHAPE", "TILE")


def is_pure(op: Op) -> bool:
    """Whether an operator's outputs depend on its inputs and options alone."""
    return bool(op.inputs) and not op.type.startswith(_IMPURE) and is_static(op)


def fold_constants(graph: Graph) -> bool:
    """Evaluate the operators with constant inputs in LiteRT, which gives the values that the model would compute."""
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


def merge_duplicates(graph: Graph, only: OpType | None = None) -> bool:
    outputs = set(graph.outputs)
    first: dict[Hashable, Op] = {}
    replacements: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        op.inputs = [replacements.get(tensor, tensor) for tensor in op.inputs]
        if op.extra or only not in (None, op.type) or not outputs.isdisjoint(op.outputs):
            continue
        results = tuple((tensor.shape, tensor.dtype, tensor.quant, tensor.logit_range) for tensor in op.outputs)
        key = op.type, repr(sorted(op.options.items())), tuple(map(_identity, op.inputs)), results
        if (earlier := first.setdefault(key, op)) is not op and is_pure(op):
            replacements.update(zip(op.outputs, earlier.outputs, strict=True))
            if op.type not in LAYOUT_OPS:
                earlier.sources += tuple(name for name in op.sources if name not in earlier.sources)
    return bool(replacements)


def _identity(tensor: Tensor) -> Hashable:
    if not tensor.is_constant or tensor.size > _MAX_COMPARED:
        return tensor
    return tensor.shape, tensor.dtype, tensor.quant, tensor.value.tobytes()


@rewrite(*_BY_SHAPE, *SLICES, *_POOLS, *RESIZES)
def drop_identity(op: Op, edit: Editor) -> Tensor | None:
    x = op.inputs[0]
    if x.shape != op.output.shape or not keeps_quant(op) or op.activation != "NONE":
        return None
    if is_spacer(op) or (op.type in SLICES and not plain_ranges(op)):
        return None
    return None if op.type in _POOLS and window(op)[0] != (1, 1) else x


@rewrite("DEPTHWISE_CONV_2D")
def drop_copy(op: Op, edit: Editor) -> Tensor | None:
    """Drop a depthwise convolution that only copies, as `variants` may have added for another NPU."""
    x, weights = op.inputs[:2]
    if x.shape != op.output.shape or not keeps_quant(op) or op.activation != "NONE" or weights.shape[1:3] != (1, 1):
        return None
    constants = [tensor.real(tensor.data) for tensor in op.inputs[1:] if tensor.data is not None]
    return x if len(constants) == 2 and (constants[0] == 1).all() and not constants[1].any() else None


@rewrite(*ARITHMETIC, float_only=True)
def drop_neutral_arithmetic(op: Op, edit: Editor) -> Tensor | None:
    scaling = affine(op)
    if not scaling or op.activation != "NONE" or scaling.shift.any() or (abs(scaling.scale - 1) > 1e-6).any():
        return None
    return scaling.x
