"""How much coarser weights in each layer harm the model's outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.progress import Progress
from edgeport.quantize.calibration import Samples, spaced_samples
from edgeport.quantize.operators import only_moves
from edgeport.quantize.quantizer import Quantizer
from edgeport.quantize.weights import WeightLayer
from edgeport.runtime import Runner

_SAMPLES = 16
_SMALLEST_SHARE = 0.002
"""A layer with less of the model's weights than this has nothing to save."""
_PROBE_STEP = 0.7
"""In units of a channel's mean weight: coarse enough to show, and near where budgets end up."""


def sensitivities(quantizer: Quantizer, samples: Samples, progress: Progress) -> dict[str, Array]:
    """By layer name, [groups, outputs]: the error at the model's outputs, over the square of a channel's step.

    It is measured by rounding one layer at a time in the float graph, each channel in proportion to its weights.
    """
    graph = quantizer.graph
    total = sum(layer.matrix.size for layer in quantizer.layers)
    layers = [x for x in quantizer.layers if x.matrix.size >= _SMALLEST_SHARE * total and not only_moves(x.ops[0])]
    chosen = list(spaced_samples(samples, _SAMPLES))
    wanted = _outputs(graph, chosen)
    found = {}
    for layer in layers:
        steps = np.maximum(layer.spread, 1e-12) * _PROBE_STEP
        error = _distance(graph.outputs, wanted, _outputs(_with_steps(graph, layer, steps), chosen))
        found[layer.name] = max(error, 1e-12) / steps**2
        progress("Weighing layers", len(found), len(layers))
    return found


def _with_steps(graph: Graph, layer: WeightLayer, steps: Array) -> Graph:
    rounded = layer.quantize(steps)
    weights = replace(layer.tensor, data=rounded.quant.dequantize(rounded.values))
    twins = {}
    for op in layer.ops:
        bias = Tensor("bias", op.output.shape[-1:], data=rounded.biases[op].astype(np.float32))
        twins[op] = replace(op, inputs=[op.inputs[0], weights, *op.inputs[2:3] * (op.type == "TRANSPOSE_CONV"), bias])
    return replace(graph, ops=[twins.get(op, op) for op in graph.ops])


def _outputs(graph: Graph, samples: Samples) -> list[Array]:
    runner = Runner(graph)
    return [np.array(values, np.float32) for values in zip(*(runner(*sample) for sample in samples), strict=True)]


def _distance(tensors: Sequence[Tensor], wanted: Sequence[Array], got: Sequence[Array]) -> float:
    """Squared error against each output's own variation. A detector's outputs count where it sees something."""
    interest: dict[tuple[int, ...], Array] = {}
    for tensor, values in zip(tensors, wanted, strict=True):
        if tensor.is_score:
            score = 1 / (1 + np.exp(-np.maximum(values.max(axis=-1, keepdims=True), -30)))
            interest[values.shape[:-1]] = np.maximum(interest.get(values.shape[:-1], 0), score)
    mass = sum(float(score.sum()) for score in interest.values())
    distance = 0.0
    for tensor, theirs, ours in zip(tensors, wanted, got, strict=True):
        error = (ours - theirs) ** 2
        if tensor.is_score:
            distance += float((error / (1 + np.exp(-np.maximum(theirs, -30)))).sum()) / mass
        elif (score := interest.get(theirs.shape[:-1])) is not None:
            distance += float((error * score).sum()) / mass / theirs.shape[-1]
        else:
            distance += float(error.mean()) / max(float(theirs.var()), 1e-12)
    return distance
