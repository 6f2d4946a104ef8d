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
    """The layers that repeat an earlier one's weights and scales, each with the number, from 1, of its other biases."""
    biases: defaultdict[tuple[bytes, bytes], dict[bytes, int]] = defaultdict(dict)
    clashes = {}
    for op in graph.ops:
        if op.type not in WEIGHTED or op.output.dtype not in _LEAST_CHANGE:
            continue
        source, weights, result = data_input(op).quant, op.inputs[1], op.output.quant
        if source and result and weights.quant and weights.data is not None:
            scales = np.array(weights.quant.scales) * source.scale / result.scale
            own = op.inputs[3 if op.type == "TRANSPOSE_CONV" else 2 :]
            bias = b"".join(tensor.data.tobytes() for tensor in own if tensor.data is not None and tensor.data.any())
            seen = biases[weights.data.tobytes(), scales.tobytes()]
            if number := seen.setdefault(bias, len(seen)):
                clashes[op] = number
    return clashes


def without_bias_clashes(graph: Graph) -> Graph:
    def changed(op: Op) -> Op:
        weights = op.inputs[1]
        assert weights.quant
        first, *others = weights.quant.scales
        scale = float(np.float32(first * (1 + clashes[op] * _LEAST_CHANGE[op.output.dtype])))
        twin = replace(weights, quant=replace(weights.quant, scales=(scale, *others)))
        return replace(op, inputs=[op.inputs[0], twin, *op.inputs[2:]])

    clashes = bias_clashes(graph)
    return replace(graph, ops=[changed(op) if op in clashes else op for op in graph.ops])
