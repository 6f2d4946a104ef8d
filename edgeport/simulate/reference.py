"""What the int8 model computes according to LiteRT's reference kernels, and how far from that Vela may round."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor, data_input
from edgeport.graph.ops import CONVOLUTIONS, COPIES, WEIGHTED, moving, op_types
from edgeport.graph.states import keeps_own_state
from edgeport.runtime import Runner

MOVING = (COPIES | moving("join")) - op_types("GATHER_ND", "RESIZE_NEAREST_NEIGHBOR")
"""Operators that only move values, and for which Vela often needs no NPU operation."""
_SELECTING = (MOVING | moving("pick") | op_types("RESIZE_NEAREST_NEIGHBOR")) - op_types("SELECT", "SELECT_V2")


def allowance(op: Op) -> int:
    """By how many quantization steps the NPU's result may differ from the reference kernel's, given the same inputs."""
    output = op.output
    if output.quant is None or output.is_float:
        return 0
    if op.type in _SELECTING:
        return int(any(t.quant and t.quant != output.quant for t in op.inputs))
    if op.is_a("UNIDIRECTIONAL_SEQUENCE_LSTM"):
        return 4  # Its steps feed each other inside one operator.
    if output.dtype == "int16":
        return 2  # The NPU's multipliers for 16 bits have 15 bits.
    return 0 if op.type in CONVOLUTIONS and output.dtype == "int8" else 1


def work(graph: Graph) -> tuple[int, int]:
    """Multiply-accumulates and computed elements, for one sample."""
    macs = 0
    for op in graph.ops:
        if op.type in WEIGHTED or op.is_a("BATCH_MATMUL"):
            weights = op.inputs[1].shape
            depth = prod(weights[1:3]) if op.type == "DEPTHWISE_CONV_2D" else prod(weights[1:])
            macs += op.output.size * (prod(data_input(op).shape[-1:]) if op.type == "BATCH_MATMUL" else depth)
    return macs, sum(tensor.size for op in graph.ops for tensor in op.outputs)


def loadable(graph: Graph) -> Graph:
    """A copy that LiteRT loads. Old converters give a bias its weights' quantization axis, which LiteRT refuses."""
    graph = graph.copy()
    for tensor in graph.tensors():
        if tensor.quant and tensor.quant.axis >= len(tensor.shape):
            tensor.quant = replace(tensor.quant, axis=0)
    return graph


def reference_values(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """The reference kernels' value of every computed tensor, input and output, with a leading axis of samples."""
    computed = (tensor for op in graph.ops for tensor in op.outputs if tensor.dtype not in ("resource", "variant"))
    tensors = list(dict.fromkeys((*graph.inputs, *computed, *graph.outputs)))
    stateful = keeps_own_state(graph)
    runner, results = None, []
    for sample in zip(*inputs, strict=True):
        if runner is None or stateful:
            runner = Runner(graph, tensors, kernels="reference")
        results.append(runner(*sample))
    return {
        tensor: np.stack(values)
        for tensor, values in zip(tensors, zip(*results, strict=True), strict=True)
        if len({value.shape for value in values}) == 1
    }
