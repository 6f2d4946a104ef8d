"""The mean error that rounding and clipping leave in each channel of a layer's input.

It is not zero: flat areas of a picture all round the same way, and so does the floor of a SiLU. The layer's bias can
take it out. Each layer is measured with float results from the layers before it, so no error is corrected twice.
"""

from collections.abc import Mapping

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.quantize.apply import apply
from edgeport.quantize.operators import has_weights, only_moves
from edgeport.quantize.sharing import Format
from edgeport.quantize.statistics import Samples, some_of
from edgeport.runtime import Runner

_SAMPLES = 32
_VALUES = 2**26
_LEAST_SAMPLES = 4


def input_drift(graph: Graph, formats: Mapping[Tensor, Format], samples: Samples) -> dict[Tensor, Array]:
    """For the input of each convolution and dense layer: stored minus float, averaged over all but the last axis."""
    layers = [op for op in graph.ops if has_weights(op) and not only_moves(op)]
    ends = [op.inputs[0] for op in layers if op.type != "TRANSPOSE_CONV" and not op.inputs[0].is_constant]
    between = Graph([], list(dict.fromkeys(ends)), [op for op in graph.ops if not has_weights(op)])
    between.prune()
    written = between.producers()
    between.inputs = [tensor for tensor in between.tensors() if tensor not in written and not tensor.is_constant]
    if not between.outputs:
        return {}
    exact = Runner(graph, between.inputs + between.outputs)
    rounded = Runner(apply(between, formats, {}, {}, "int8"))
    count = np.clip(_VALUES // sum(tensor.size for tensor in between.inputs), _LEAST_SAMPLES, _SAMPLES)
    means: dict[Tensor, list[Array]] = {tensor: [] for tensor in between.outputs}
    for sample in some_of(samples, int(count)):
        values = exact(*sample)
        starts, wanted = values[: len(between.inputs)], values[len(between.inputs) :]
        for tensor, got, want in zip(between.outputs, rounded.real(*starts), wanted, strict=True):
            means[tensor].append((got - want).reshape(-1, tensor.shape[-1]).mean(axis=0))
    return {tensor: _significant(np.array(rows)) for tensor, rows in means.items()}


def _significant(means: Array) -> Array:
    """The mean over samples, shrunk towards zero as far as it could be chance."""
    mean, doubt = means.mean(axis=0), means.var(axis=0) / max(len(means) - 1, 1)
    return np.asarray(mean * np.clip(1 - doubt / np.maximum(mean**2, 1e-30), 0, 1) * (len(means) > 1))
