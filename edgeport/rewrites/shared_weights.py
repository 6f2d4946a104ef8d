"""Keep Vela from giving a layer the biases of another.

Vela 5.2 encodes weights, scales and biases together, and reuses the result for a layer whose weights and scales are the
same, whatever its biases. The least change to one scale makes it encode them again, and the weights stay shared.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from edgeport.graph import Graph, Op, data_input
from edgeport.graph.ops import WEIGHTED

# Vela keeps 31 bits of a scale for 8-bit layers, of which float32 has 24, and 15 bits for 16-bit layers.
_LEAST_CHANGE = {"int8": 2**-22, "uint8": 2**-22, "int16": 2**-14}


def bias_clashes(graph: Graph) -> dict[Op, int]:
    """The layers with an earlier layer's weights and scales but other biases. Each distinct bias is numbered from 1."""
    biases: defaultdict[tuple[bytes, bytes], dict[bytes, int]] = defaultdict(dict)
    clashes = {}
    for op in graph.ops:
        if op.type not in WEIGHTED or op.output.dtype not in _LEAST_CHANGE:
            continue
        source, weights, result = data_input(op).quant, op.inputs[1], op.output.quant
        if source and result and weights.quant and weights.data is not None:
            scales = np.array(weights.quant.scales) * source.scale / result.scale
            bias_inputs = op.inputs[3 if op.type == "TRANSPOSE_CONV" else 2 :]
            bias = b"".join(t.data.tobytes() for t in bias_inputs if t.data is not None and t.data.any())
            numbers = biases[weights.data.tobytes(), scales.tobytes()]
            if number := numbers.setdefault(bias, len(numbers)):
                clashes[op] = number
    return clashes


def without_bias_clashes(graph: Graph) -> Graph:
    def with_nudged_scale(op: Op) -> Op:
        weights = op.inputs[1]
        assert weights.quant
        first, *others = weights.quant.scales
        scale = float(np.float32(first * (1 + clashes[op] * _LEAST_CHANGE[op.output.dtype])))
        nudged = replace(weights, quant=replace(weights.quant, scales=(scale, *others)))
        return replace(op, inputs=[op.inputs[0], nudged, *op.inputs[2:]])

    clashes = bias_clashes(graph)
    return replace(graph, ops=[with_nudged_scale(op) if op in clashes else op for op in graph.ops])
