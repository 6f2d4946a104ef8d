"""Splits a graph into its body, a tail that treats every anchor alike, and the post-processing after it.

body: learned layers -> feature maps -> tail: reshapes and arithmetic -> ends -> post-processing: NMS, TopK, loops
"""

from collections.abc import Iterable, Sequence

import numpy as np

from edgeport.graph import ABSENT, Graph, Op, Tensor, data_input
from edgeport.graph.ops import CONVERSIONS, DETECTION_POSTPROCESS, OPERATORS, moving, of_family, op_types

TFLITE_SSD = DETECTION_POSTPROCESS
CAFFE_SSD = "DetectionOutput"
MOVES = moving("reshape", "slice", "split", "join") | op_types("BROADCAST_TO", "GATHER", "TILE", "TRANSPOSE")
CASTS = CONVERSIONS | op_types("CAST")
CLIPS = op_types("MAXIMUM", "MINIMUM", *(name for name, record in OPERATORS.items() if record.clamp))
ARITHMETIC = op_types("ADD", "DIV", "MUL", "POW", "SUB")
SUMS = op_types("BATCH_MATMUL", "CONV_2D", "FULLY_CONNECTED", "SUM")
_FUNCTIONS = op_types("COS", "EXP", "LOGISTIC", "NEG", "SIN", "SOFTMAX", "SQRT", "SQUARE", "TANH")
_TAIL = MOVES | CASTS | CLIPS | ARITHMETIC | SUMS | _FUNCTIONS
# These hold values of `Op.kind`, which for an operator that was not imported is its name in ONNX or Caffe.
LOOPS = {"If", "Loop", "Scan", *op_types("IF", "WHILE")}
_LAYERS = {"Conv", "Convolution", "ConvTranspose", "Deconvolution", "DeformConv", "Gemm", "GRU", "InnerProduct", "RNN"}
_LAYERS |= of_family("convolution", "recurrent") | op_types("BIDIRECTIONAL_SEQUENCE_LSTM", "CONV_3D")


def is_learned(op: Op) -> bool:
    """Whether this is a layer of the network, as opposed to decoding that is written as one.

    Such decoding is DFL's weights 0, 1, 2..., or the 4x4 matrix that turns centres and sizes into corners.
    """
    if op.kind == "MatMul":
        return any(tensor.is_constant for tensor in op.inputs)
    if not op.is_a("CONV_2D", "FULLY_CONNECTED"):
        return op.kind in _LAYERS
    weights = op.inputs[1]
    if weights.is_constant and weights.size == 16 and weights.shape[0] == weights.shape[-1] == 4:
        halves = 2 * weights.real(weights.value)
        return not (0.9 < np.abs(halves).max() < 2.1 and np.allclose(halves, np.rint(halves), atol=0.02))
    if not weights.is_constant or weights.size != weights.shape[-1] or weights.size < 4 or op.output.shape[-1] != 1:
        return True
    ramp = weights.real(weights.value).ravel()
    return not ramp.any() or not np.allclose(
        ramp, np.linspace(0, ramp[-1], ramp.size), rtol=0, atol=abs(ramp[-1]) / 100
    )


def inside(op: Op, graph: Graph) -> list[Op]:
    """The operators that a loop or branch holds. For one from TFLite, those of all the file's subgraphs."""
    if op.kind not in LOOPS:
        return []
    return [*op.options.get("inner", ()), *(inner for subgraph in graph.subgraphs for inner in subgraph.ops)]


def body(graph: Graph) -> set[Op]:
    """The learned layers and all that they depend on."""
    return upstream(graph.ops, filter(is_learned, graph.ops))


def upstream(ops: Sequence[Op], targets: Iterable[Op]) -> set[Op]:
    """`targets`, and those of `ops` that they depend on."""
    reached, read = set(targets), set[Tensor]()
    for op in reversed(ops):
        if op in reached or not read.isdisjoint(op.outputs):
            reached.add(op)
            read.update(op.inputs)
    return reached


def ends(graph: Graph) -> list[Tensor]:
    """The last tensors of the tail: the graph's outputs, or the inputs of its post-processing."""
    network = body(graph)
    computed = {tensor for op in network for tensor in op.outputs}
    constant: set[Tensor] = set()
    read = []
    for op in graph.ops:
        if op in network:
            continue
        variables = [tensor for tensor in op.inputs if not tensor.is_constant and tensor not in constant]
        if op.type in _TAIL and not variables:
            constant.update(op.outputs)
        elif op.type in _TAIL and computed.issuperset(variables) and all(map(holds_reals, op.outputs)):
            computed.update(op.outputs)
        else:
            read += variables
    producers = graph.producers()
    read = [_before_flattening(tensor, producers[tensor]) for tensor in read if tensor in computed]
    return [tensor for tensor in dict.fromkeys([*read, *graph.outputs]) if tensor in computed]


def _before_flattening(end: Tensor, op: Op) -> Tensor:
    """Step back over a reshape that flattens the anchors for TopK."""
    ranks = [sum(size > 1 for size in tensor.shape) for tensor in (*op.inputs[:1], end)]
    return op.inputs[0] if op.type == "RESHAPE" and ranks == [2, 1] else end


def tail(graph: Graph, outputs: list[Tensor]) -> Graph:
    """The operators between the body and `outputs`. Its inputs are the body's last feature maps."""
    network = body(graph)
    subgraph = Graph([], outputs, [op for op in graph.ops if op not in network])
    subgraph.prune()
    written = subgraph.producers()
    subgraph.inputs = [tensor for tensor in subgraph.tensors() if not tensor.is_constant and tensor not in written]
    return subgraph


def before_moves(graph: Graph, tensor: Tensor) -> Tensor:
    """The tensor whose values this one holds in another shape or type."""
    producers = graph.producers()
    while (op := producers.get(tensor)) and op.type in MOVES | CASTS and data_input(op).size == tensor.size:
        tensor = data_input(op)
    return tensor


def holds_reals(tensor: Tensor) -> bool:
    return tensor is not ABSENT and (tensor.is_float or tensor.quant is not None)
