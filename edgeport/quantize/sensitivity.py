"""Each layer's sensitivity: how much coarser weights there raise the error at the model's outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.progress import Progress
from edgeport.quantize.calibration import Samples, spaced_samples
from edgeport.quantize.objective import error_costs, last_layers, output_error
from edgeport.quantize.operators import only_moves
from edgeport.quantize.quantizer import Quantizer
from edgeport.quantize.weights import WeightLayer
from edgeport.runtime import Runner

_SAMPLES = 16
_SMALLEST_SHARE = 0.002
"""A layer with less of the model's weights than this has nothing to save."""
_PROBE_STEP = 0.7
"""In units of a channel's mean absolute weight: coarse enough to measure, and near where budgets end up."""


def sensitivities(quantizer: Quantizer, samples: Samples, progress: Progress) -> dict[str, Array]:
    """By layer name, [groups, outputs]: the error at the model's outputs, over the square of a channel's step.

    It is measured by rounding one layer at a time in the float graph, each channel in proportion to its weights.
    """
    graph = quantizer.graph
    total = sum(layer.matrix.size for layer in quantizer.layers)
    layers = [x for x in quantizer.layers if x.matrix.size >= _SMALLEST_SHARE * total and not only_moves(x.ops[0])]
    if not layers:
        return {}
    batch = list(spaced_samples(samples, _SAMPLES))
    tensors = last_layers(graph, {op for layer in layers for op in layer.ops})
    expected = _results(graph, tensors, batch)
    costs = error_costs(tensors, expected)
    by_layer = {}
    for layer in layers:
        steps = np.maximum(layer.spread, 1e-12) * _PROBE_STEP
        error = output_error(costs, expected, _results(_with_steps(graph, layer, steps), tensors, batch))
        by_layer[layer.name] = max(error, 1e-12) / steps**2
        progress("Weighing layers", len(by_layer), len(layers))
    return by_layer


def _with_steps(graph: Graph, layer: WeightLayer, steps: Array) -> Graph:
    rounded = layer.quantize(steps)
    weights = replace(layer.tensor, data=rounded.quant.dequantize(rounded.values))
    replacements = {}
    for op in layer.ops:
        bias = Tensor("bias", op.output.shape[-1:], data=rounded.biases[op].astype(np.float32))
        data = op.inputs[2:3] if op.is_a("TRANSPOSE_CONV") else []
        replacements[op] = replace(op, inputs=[op.inputs[0], weights, *data, bias])
    return replace(graph, ops=[replacements.get(op, op) for op in graph.ops])


def _results(graph: Graph, tensors: Sequence[Tensor], samples: Samples) -> list[Array]:
    runner = Runner(graph, tensors)
    return [np.array(values, np.float32) for values in zip(*(runner(*sample) for sample in samples), strict=True)]
