"""The one measure of error at a model's outputs: a weighted squared error in the results of its last layers.

The range search and the choice of coarser weights both minimise it through gradients.
"""

from collections.abc import Sequence

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.quantize.operators import has_weights, only_moves

_SCORE_EXPONENT = 1.5
"""An error in a logit costs the sigmoid's slope to this power. At 2, weak detections would count for nothing."""
_SHARE_OF_ALL_SCORES = 0.2
"""Every score also costs this share of its level's mean. A detector suppresses duplicates with a few very large
activations, and their scores are then so low that, by the slope alone, clipping those activations would look free."""


def last_layers(graph: Graph) -> list[Tensor]:
    """The results of the last trained layers. Decoding and softmax after them would hide most of their errors.

    A layer whose output scale is already fixed is skipped.
    """
    needed, results = set(graph.outputs), []
    for op in reversed(graph.ops):
        if not needed.isdisjoint(op.outputs):
            if op.output.is_score or (has_weights(op) and not (only_moves(op) or op.output.quant)):
                results.append(op.output)
            else:
                needed.update(op.inputs)
    return results


def error_costs(tensors: Sequence[Tensor], results: Sequence[Array]) -> list[Array]:
    """The weight of a squared error in each value of `tensors`, given their float results for a batch of samples.

    A detector's scores count most where they are uncertain, and its other outputs where it detects something. Any
    other output counts relative to its own variance.
    """
    pairs = list(zip(tensors, results, strict=True))
    scores = {tensor: 1 / (1 + np.exp(-np.maximum(values, -30))) for tensor, values in pairs if tensor.is_score}
    best_scores: dict[tuple[int, ...], Array] = {}
    for score in scores.values():
        grid = score.shape[:-1]
        best_scores[grid] = np.maximum(best_scores.get(grid, 0), score.max(axis=-1, keepdims=True))
    costs = []
    for tensor, values in pairs:
        if tensor in scores:
            cost = (scores[tensor] * (1 - scores[tensor])) ** _SCORE_EXPONENT
            costs.append(cost + _SHARE_OF_ALL_SCORES * cost.mean(axis=tuple(range(1, cost.ndim)), keepdims=True))
        elif values.shape[:-1] in best_scores:
            costs.append(best_scores[values.shape[:-1]] ** _SCORE_EXPONENT / values.shape[-1])
        else:
            costs.append(np.asarray(1 / (tensor.size * max(float(values.var()), 1e-12))))
    return costs


def unsaturated(tensor: Tensor, values: Array) -> Array:
    """A tensor's values, with score logits clipped to where their sigmoid is not saturated."""
    return np.clip(values, tensor.logit_range[0], -tensor.logit_range[0]) if tensor.logit_range else values


def output_error(costs: Sequence[Array], expected: Sequence[Array], actual: Sequence[Array]) -> float:
    return sum(float((cost * (a - e) ** 2).sum()) for cost, e, a in zip(costs, expected, actual, strict=True))
