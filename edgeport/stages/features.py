"""Part of lowering: choose each feature's offset and scale for `--input-scaling per-feature`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import Array, Graph
from edgeport.graph.compare import same_result
from edgeport.graph.features import FeatureScaling, feature_scalings, scaled_sample
from edgeport.graph.states import state_pairs
from edgeport.quantize import Samples
from edgeport.rewrites.driver import RewriteFailed
from edgeport.rewrites.feature_scaling import adds_offset_back, leading_normalisation, take_scaled_features
from edgeport.runtime import Runner
from edgeport.samples import Calibration, Lazy

_TOLERANCE = 0.1
_UNEQUAL = 16
"""A feature with this many times less than the input's range loses four of its eight bits."""


def with_scaled_features(graph: Graph, sample_set: Calibration) -> tuple[Graph, Calibration]:
    """The graph that takes scaled features, with the record of how to scale them, and the samples so scaled."""
    if sample_set.preprocessing:
        raise UsageError(
            "--input-scaling per-feature cannot apply to a model that takes pictures.",
            "Use --mean and --std for pictures, or add --input-kind data if the input is no picture.",
        )
    if not (ranges := _feature_ranges(graph, sample_set.samples)):
        raise UsageError(
            "--input-scaling per-feature needs a float input with several features along its last axis.",
            "Leave it out, or export the model with its features along the last axis.",
        )
    scalings = {index: _scaling(graph, index, *bounds) for index, bounds in ranges.items()}
    scaled, scale = take_scaled_features(graph, scalings), partial(scaled_sample, scalings=scalings)
    sample = sample_set.samples[0]
    for expected, actual in zip(Runner(graph)(*sample), Runner(scaled)(*scale(sample)), strict=True):
        if expected.dtype.kind == "f" and not same_result(
            actual, expected, _TOLERANCE, floor=0.01, where=~np.isnan(expected)
        ):
            raise RewriteFailed(
                "Scaling the input's features changed the model's result.",
                "This is a fault in edgeport; please report it. Meanwhile leave --input-scaling out.",
            )
    recordings = [replace(recording, steps=Lazy(recording.steps, scale)) for recording in sample_set.recordings]
    return scaled, replace(sample_set, samples=Lazy(sample_set.samples, scale), recordings=recordings)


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
    centred = FeatureScaling.of((low + high) / 2, np.where(high > low, (high - low) / 2, constant))
    if not adds_offset_back(take_scaled_features(graph, {index: centred}), index):
        return centred
    # A convolution that pads its input can take in a scale, but no offset.
    reach = np.maximum(-low, high)
    return FeatureScaling.of(np.zeros_like(reach), np.where(reach > 0, reach, 1))
