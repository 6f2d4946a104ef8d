"""Splits a graph into its body, a tail that treats every anchor alike, and the post-processing after it.

body: learned layers -> feature maps -> tail: reshapes and arithmetic -> ends -> post-processing: NMS, TopK, loops
"""

import numpy as np

from edgeport.graph import ABSENT, Graph, Op, Tensor, data_input
from edgeport.graph.ops import CONVOLUTIONS

TFLITE_SSD = "TFLite_Detection_PostProcess"
CAFFE_SSD = "DetectionOutput"
MOVES = frozenset({
    "BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "GATHER", "PACK", "RESHAPE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE",
    "STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK",
})  # fmt: skip
RETYPES = frozenset({"CAST", "DEQUANTIZE", "QUANTIZE"})
CLIPS = frozenset({"MAXIMUM", "MINIMUM", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"})
FUNCTIONS = frozenset({"COS", "EXP", "LOGISTIC", "NEG", "SIN", "SOFTMAX", "SQRT", "SQUARE", "TANH"})
ARITHMETIC = frozenset({"ADD", "DIV", "MUL", "POW", "SUB"})
SUMS = frozenset({"BATCH_MATMUL", "CONV_2D", "FULLY_CONNECTED", "SUM"})
LOOPS = frozenset({"If", "IF", "Loop", "Scan", "WHILE"})
_TAIL = MOVES | RETYPES | CLIPS | FUNCTIONS | ARITHMETIC | SUMS
_LAYERS = CONVOLUTIONS | {
    "BIDIRECTIONAL_SEQUENCE_LSTM", "CONV_3D", "Conv", "Convolution", "ConvTranspose", "Deconvolution", "DeformConv",
    "FULLY_CONNECTED", "Gemm", "GRU", "InnerProduct", "LSTM", "RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM",
}  # fmt: skip


def is_learned(op: Op) -> bool:
    """Whether this is a layer of the network. Two kinds of product with constants are decoding instead.

    They are the ramp 0, 1, 2... that takes a distribution's mean, and the halves that turn centres into corners.
    """
    if op.kind == "MatMul":
        return any(tensor.is_constant for tensor in op.inputs)
    if not op.is_a("CONV_2D", "FULLY_CONNECTED"):
        return op.kind in _LAYERS
    weights = op.inputs[1]
    if weights.is_constant and weights.size == 16 and weights.shape[0] == weights.shape[-1] == 4:
        halves = 2 * weights.real(weights.value)
        return not (np.abs(halves).max() < 2.1 and np.allclose(halves, np.rint(halves), atol=0.02))
    if not weights.is_constant or weights.size != weights.shape[-1] or weights.size < 4 or op.output.shape[-1] != 1:
        return True
    ramp = weights.real(weights.value).ravel()
    return not np.allclose(ramp, np.linspace(0, ramp[-1], ramp.size), rtol=0, atol=abs(ramp[-1]) / 100)


def inside(op: Op, graph: Graph) -> list[Op]:
    """The operators that a loop or branch holds. For one from TFLite, those of all the file's subgraphs."""
    if op.kind not in LOOPS:
        return []
    return [*op.options.get("inner", ()), *(inner for subgraph in graph.subgraphs for inner in subgraph.ops)]


def body(graph: Graph) -> set[Op]:
    """The learned layers and all that they depend on."""
    ops: set[Op] = set()
    needed: set[Tensor] = set()
    for op in reversed(graph.ops):
        if is_learned(op) or not needed.isdisjoint(op.outputs):
            ops.add(op)
            needed.update(op.inputs)
    return ops


def ends(graph: Graph) -> list[Tensor]:
    """The last tensors of the tail: the graph's outputs, unless selection follows."""
    network = body(graph)
    computed = {tensor for op in network for tensor in op.outputs}
    fixed: set[Tensor] = set()
    read = []
    for op in graph.ops:
        if op in network:
            continue
        live = [tensor for tensor in op.inputs if not tensor.is_constant and tensor not in fixed]
        if op.type in _TAIL and not live:
            fixed.update(op.outputs)
        elif op.type in _TAIL and computed.issuperset(live) and all(map(holds_reals, op.outputs)):
            computed.update(op.outputs)
        else:
            read += live
    producers = graph.producers()
    read = [_before_flattening(tensor, producers[tensor]) for tensor in read if tensor in computed]
    return [tensor for tensor in dict.fromkeys([*read, *graph.outputs]) if tensor in computed]


def _before_flattening(end: Tensor, op: Op) -> Tensor:
    """A table that is flattened for TopK no longer shows its rows."""
    ranks = [sum(size > 1 for size in tensor.shape) for tensor in (*op.inputs[:1], end)]
    return op.inputs[0] if op.type == "RESHAPE" and ranks == [2, 1] else end


def tail(graph: Graph, outputs: list[Tensor]) -> Graph:
    """The operators between the body and `outputs`. Its inputs are the maps that the body ends in."""
    network = body(graph)
    part = Graph([], outputs, [op for op in graph.ops if op not in network])
    part.prune()
    written = part.producers()
    part.inputs = [tensor for tensor in part.tensors() if not tensor.is_constant and tensor not in written]
    return part


def before_moves(graph: Graph, tensor: Tensor) -> Tensor:
    """The tensor whose values this one holds in another shape or type."""
    producers = graph.producers()
    while (op := producers.get(tensor)) and op.type in MOVES | RETYPES and data_input(op).size == tensor.size:
        tensor = data_input(op)
    return tensor


def holds_reals(tensor: Tensor) -> bool:
    return tensor is not ABSENT and (tensor.is_float or tensor.quant is not None)
