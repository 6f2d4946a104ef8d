"""Learn what a tail does by running it: which map values reach each output, and what becomes of them.

Exporters spell the same decoding in many ways, so it is measured, not matched operator by operator.
"""

from dataclasses import dataclass

import numpy as np

from edgeport.graph import ABSENT, Array, Builder, Graph, Op, Tensor, data_input
from edgeport.heads.tail import ARITHMETIC, CLIPS, MOVES, RETYPES, SUMS, holds_reals
from edgeport.runtime import Runner

_NOTHING = -1e9
_PROBES = 5


@dataclass(frozen=True)
class Trace:
    """For each value of one output, what it depends on. Channels are numbered through all maps; -1 is a constant."""

    lowest: Array
    highest: Array
    cell: Array


def in_float(tail: Graph, *, clipping: bool) -> Graph:
    """The tail on real numbers. Without `clipping`, limits such as the picture's edges are left out."""
    twin = tail.copy()
    for tensor in filter(holds_reals, twin.tensors()):
        if tensor.data is not None:
            tensor.data = np.asarray(tensor.real(tensor.data), np.float32).reshape(tensor.shape)
        tensor.dtype, tensor.quant = "float32", None
    for index, op in enumerate(twin.ops):
        live = [tensor for tensor in op.inputs if not tensor.is_constant]
        op.version = op.version if op.type in MOVES else 1
        if len(live) == 1 and (op.type in RETYPES or (op.type in CLIPS and not clipping)):
            twin.ops[index] = _copy(live[0], op.output)
        elif op.type in ARITHMETIC and not clipping:
            op.options.pop("fused_activation_function", None)
    return twin


def trace(tail: Graph) -> list[Trace] | None:
    """Follow a float tail's dependencies. None if any value mixes cells."""
    run = Runner(_as_maxima(tail), kernels="reference")
    starts = np.cumsum([0, *(tensor.shape[3] for tensor in tail.inputs)])
    channels, cells = [], []
    for tensor, start in zip(tail.inputs, starts, strict=False):
        cell, channel = np.indices((tensor.size // tensor.shape[3], tensor.shape[3]), np.float32)
        channels.append(channel + np.float32(start))
        cells.append(cell)

    def extreme(labels: list[Array], sign: int) -> list[Array]:
        reached = run(*(sign * label for label in labels))
        return [np.where(value > _NOTHING / 2, sign * value, -1).astype(np.int32) for value in reached]

    last_cells = extreme(cells, 1)
    if not all(map(np.array_equal, extreme(cells, -1), last_cells)):
        return None
    return list(map(Trace, extreme(channels, -1), extreme(channels, 1), last_cells))


def random_maps(tail: Graph) -> list[list[Array]]:
    """Values for the maps under which every anchor detects something. The first set is all zeros."""
    rng = np.random.default_rng(0)
    return [
        [(rng.random(tensor.shape, np.float32) * 6 - 3) * np.float32(index > 0) for tensor in tail.inputs]
        for index in range(_PROBES)
    ]


def _copy(source: Tensor, target: Tensor) -> Op:
    return Op("MAXIMUM", [source, Builder().constant([_NOTHING])], [target])


def _as_maxima(tail: Graph) -> Graph:
    """The same moves, with each computation replaced by the greatest of what it reads."""
    twin, build = tail.copy(), Builder()
    for tensor in twin.tensors():
        if tensor.is_constant and tensor.is_float and tensor is not ABSENT:
            tensor.data = np.full(tensor.shape, _NOTHING, np.float32)
    for op in twin.ops:
        if op.type in MOVES:
            build.ops.append(op)
        elif op.type in SUMS:
            source, axes = _summed(op)
            greatest = build.reduce("REDUCE_MAX", source, axes)
            if greatest.size != op.output.size:
                columns = op.output.size // greatest.size
                greatest = build.op("MAXIMUM", build.reshape(greatest, (-1, 1)), np.full(columns, _NOTHING))
            build.ops.append(Op("RESHAPE", [greatest, build.indices(op.output.shape)], op.outputs))
        elif len(op.inputs) == 2 and not (op.type == "DIV" and not any(t.is_constant for t in op.inputs)):
            build.ops.append(Op("MAXIMUM", op.inputs, op.outputs))
        else:
            # A softmax's value, spelled out or not, is followed to its own logit.
            build.ops.append(_copy(data_input(op), op.output))
    return Graph(twin.inputs, twin.outputs, build.ops)


def _summed(op: Op) -> tuple[Tensor, list[int]]:
    """What a sum or a product with constant weights reads, and along which axes."""
    if op.type == "SUM":
        return op.inputs[0], op.inputs[1].value.ravel().tolist()
    if op.type == "BATCH_MATMUL" and op.inputs[0].is_constant:
        return op.inputs[1], [-1 if op.options.get("adj_y") else -2]
    return op.inputs[0], [-2 if op.options.get("adj_x") else -1]
