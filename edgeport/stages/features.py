"""Part of lowering: choose each feature's offset and scale for `--input-scaling per-feature`."""

from collections.abc import Sequence

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import Array, Graph
from edgeport.graph.features import FeatureScaling, feature_scalings
from edgeport.graph.states import state_pairs
from edgeport.quantize import Samples
from edgeport.rewrites.feature_scaling import leading_normalisation, take_scaled_features

_UNEQUAL = 16
"""A feature with this many times less than the input's range loses four of its eight bits."""


def with_scaled_features(graph: Graph, samples: Samples, takes_pictures: bool) -> Graph:
    """The graph that takes scaled features, with the record of how to scale them."""
    ranges = {} if takes_pictures else _feature_ranges(graph, samples)
    if not ranges:
        cause = "takes pictures" if takes_pictures else "has no float input with several values along its last axis"
        fix = "Use --mean and --std, or --input-kind data if it is no picture." if takes_pictures else "Leave it out."
        raise UsageError(f"--input-scaling per-feature cannot apply: the model {cause}.", fix)
    return take_scaled_features(graph, {index: _scaling(graph, index, *bounds) for index, bounds in ranges.items()})


def unequal_features(graph: Graph, samples: Samples) -> dict[str, tuple[Array, Array]]:
    """By name, the unscaled inputs that one scale serves badly, with each feature's least and greatest value."""
    scaled = feature_scalings(graph)
    ranges = _feature_ranges(graph, samples).items()
    return {graph.inputs[i].name: bounds for i, bounds in ranges if i not in scaled and _are_unequal(*bounds)}


def _feature_ranges(graph: Graph, samples: Sequence[list[Array]]) -> dict[int, tuple[Array, Array]]:
    states = {state_in for state_in, _ in state_pairs(graph)}
    ranges = {
        index: (np.full(tensor.shape[-1], np.inf), np.full(tensor.shape[-1], -np.inf))
        for index, tensor in enumerate(graph.inputs)
        if tensor.is_float and tensor not in states and tensor.shape[-1:] > (1,)
    }
    for sample in samples:
        for index, (low, high) in ranges.items():
            rows = sample[index].reshape(-1, len(low))
            np.minimum(low, rows.min(axis=0), out=low)
            np.maximum(high, rows.max(axis=0), out=high)
    return ranges


def _are_unequal(low: Array, high: Array) -> bool:
    widths = (high - low)[high > low]
    return bool(widths.size and max(high.max(), 0) - min(low.min(), 0) > _UNEQUAL * widths.min())


def _scaling(graph: Graph, index: int, low: Array, high: Array) -> FeatureScaling:
    """The model's own normalisation, if it has one that evens the features out. Else each range becomes -1..1."""
    normalised, gain, shift = leading_normalisation(graph, graph.inputs[index])
    offset, scale = -shift / gain + 0.0, 1 / np.abs(gain)
    if normalised is not graph.inputs[index] and not _are_unequal((low - offset) / scale, (high - offset) / scale):
        return FeatureScaling.of(offset, scale)
    # A feature that never varies in the samples keeps room to vary by as much as its own size.
    constant = scale if normalised is not graph.inputs[index] else np.where(low == 0, 1, np.abs(low))
    return FeatureScaling.of((low + high) / 2, np.where(high > low, (high - low) / 2, constant))
