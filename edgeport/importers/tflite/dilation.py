"""Fold TensorFlow's way of dilating a convolution back into the convolution."""

from collections.abc import Mapping

import numpy as np

from edgeport.graph import Builder, Graph, Op, Tensor
from edgeport.graph.ops import ELEMENTWISE
from edgeport.graph.shapes import same_padding, window
from edgeport.importers.tflite.opaque import make_opaque


def fold_dilations(graph: Graph) -> None:
    """SPACE_TO_BATCH_ND -> CONV_2D -> BATCH_TO_SPACE_ND    becomes    [PAD ->] dilated CONV_2D

    A 1-D convolution has reshapes around it, and a bias or activation may lie inside the pair. Any other use of the
    two operators becomes opaque.
    """
    producers = graph.producers()
    graph.ops = [new for op in graph.ops for new in (op.type == "BATCH_TO_SPACE_ND" and _fold(op, producers)) or [op]]
    graph.prune()
    for op in graph.ops:
        if op.is_a("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"):
            op.type, op.options = (opaque := make_opaque(op)).type, opaque.options


def _fold(end: Op, producers: Mapping[Tensor, Op]) -> list[Op] | None:
    chain: list[Op] = []
    start = producers.get(end.inputs[0])
    while start and _works_on_blocks(start):
        chain.insert(0, start)
        start = producers.get(start.inputs[0])
    chain = [op for op in chain if op.type != "RESHAPE"]
    if not (start and start.type == "SPACE_TO_BATCH_ND" and chain and all(op.type in ELEMENTWISE for op in chain[1:])):
        return None
    conv, x, block = chain[0], start.inputs[0], start.inputs[1].value.tolist()
    if conv.type in ELEMENTWISE or block != end.inputs[1].value.tolist():
        return None
    rates, margins = block, (start.inputs[2].value - end.inputs[2].value).tolist()
    b = Builder(conv.sources)
    if len(x.shape) == 3:
        flat = 0 if conv.inputs[0].shape[1] == 1 else 1
        x = b.reshape(x, np.insert(x.shape, 1 + flat, 1).tolist())
        rates, margins = np.insert(rates, flat, 1).tolist(), np.insert(margins, flat, 0, axis=0).tolist()
    if len(rates) != 2 or np.min(margins) < 0:
        return None
    same = margins == [
        list(same_padding(size, kernel, 1, rate))
        for size, kernel, rate in zip(x.shape[1:3], window(conv)[0], rates, strict=True)
    ]
    if not same and np.any(margins):
        x = b.pad(x, [(0, 0), *margins, (0, 0)])
    dilated = {"padding": "SAME" if same else "VALID", "dilation_h_factor": rates[0], "dilation_w_factor": rates[1]}
    x = b.op(conv.type, x, *conv.inputs[1:], quant=conv.output.quant, **conv.options | dilated)
    for op in chain[1:]:
        x = b.op(op.type, x, *op.inputs[1:], quant=op.output.quant, **op.options)
    if x.shape != end.output.shape:
        b.reshape(x, end.output.shape)
    b.ops[-1].outputs = end.outputs
    return b.ops


def _works_on_blocks(op: Op) -> bool:
    """Whether an operator gives the same result on space-to-batch blocks as on the whole tensor."""
    if op.type == "RESHAPE":
        return [size for size in op.inputs[0].shape if size > 1] == [size for size in op.output.shape if size > 1]
    if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D"):
        return op.options.get("padding") == "VALID" and window(op)[1:] == ((1, 1), (1, 1))
    return op.type in ELEMENTWISE and all(t.is_constant and t.size == (t.shape or (1,))[-1] for t in op.inputs[1:])
