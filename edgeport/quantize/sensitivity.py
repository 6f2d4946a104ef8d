"""Each layer's sensitivity: how much coarser weights there raise the error at the model's outputs.

Rounding with a step adds noise to a layer's results, of variance step ** 2 / 12 times the variance of its inputs that
compensated rounding cannot cancel. The squared gradients from calibration say what that noise costs at the outputs.
"""

from collections.abc import Iterable

import numpy as np

from edgeport.graph import Array, data_input
from edgeport.quantize.operators import only_moves
from edgeport.quantize.quantizer import Quantizer
from edgeport.quantize.weights import WeightLayer

_SMALLEST_SHARE = 0.002
"""A layer with less of the model's weights than this has nothing to save."""
_OWN_SHARE = 0.5
"""The rest of a channel's sensitivity is its layer's mean: a channel that no sample needed may matter in use."""
_LEAST = 1e-30


def worth_coarsening(quantizer: Quantizer) -> list[WeightLayer]:
    total = sum(layer.matrix.size for layer in quantizer.layers)
    return [x for x in quantizer.layers if x.matrix.size >= _SMALLEST_SHARE * total and not only_moves(x.ops[0])]


def has_gradients(quantizer: Quantizer, layer: WeightLayer) -> bool:
    """Whether its sensitivity is measured. Gradients stop at an operator that has no rule for them."""
    statistics = quantizer.weight_statistics
    return all(
        op.output in statistics.costs
        and np.isfinite(statistics.costs[op.output]).all()
        and data_input(op) in statistics.input_variances
        for op in layer.ops
    )


def sensitivities(quantizer: Quantizer, layers: Iterable[WeightLayer]) -> dict[WeightLayer, Array]:
    """[groups, outputs]: the error at the model's outputs, over the square of a channel's step.

    A layer without gradients is taken to be as sensitive, relative to its weights, as the most sensitive of the others.
    """
    spreads = {layer: np.maximum(layer.spread.astype(np.float64), 1e-12) for layer in layers}
    relative = {x: _measured(quantizer, x) * spread**2 for x, spread in spreads.items() if has_gradients(quantizer, x)}
    assumed = max((errors.sum() for errors in relative.values()), default=1.0)
    by_layer = {}
    for layer, spread in spreads.items():
        errors = relative.get(layer, np.asarray(assumed / spread.size))
        by_layer[layer] = np.maximum(_OWN_SHARE * errors + (1 - _OWN_SHARE) * errors.mean(), _LEAST) / spread**2
    return by_layer


def activation_error(quantizer: Quantizer) -> float:
    """The error at the model's outputs from rounding its activations, in the units of `sensitivities`."""
    producers = quantizer.graph.producers()
    return sum(
        float(costs.sum()) * quantizer.specs[tensor].quant.scale ** 2 / 12
        for tensor, costs in quantizer.weight_statistics.costs.items()
        if tensor in quantizer.specs and tensor in producers and not only_moves(producers[tensor])
    )


def _measured(quantizer: Quantizer, layer: WeightLayer) -> Array:
    statistics = quantizer.weight_statistics
    costs = sum(statistics.costs[op.output] for op in layer.ops)
    variance = layer.coarse_rounder.uncancelled_variance
    if variance is None:
        variance = np.array([layer.matrix.shape[2] * statistics.input_variances[data_input(layer.ops[0])]])
    return np.asarray(np.reshape(costs, layer.spread.shape) * variance[:, None] / 12)
