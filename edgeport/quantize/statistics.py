"""Run the float graph over the samples and keep what quantization needs. Memory does not grow with their number."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgeport.errors import NonFiniteWeights
from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.progress import Progress
from edgeport.quantize.histogram import Histogram
from edgeport.quantize.moments import Moments, patches
from edgeport.runtime import Runner

Samples = Sequence[list[Array]]
"""For each sample, real values for each of a graph's inputs."""

_BATCH_BYTES = 64 << 20


@dataclass
class Statistics:
    histograms: dict[Tensor, Histogram]
    moments: dict[Tensor, Moments]
    """By weight tensor, so that the steps of an unrolled recurrent layer share theirs."""


def some_of(samples: Samples, count: int) -> Iterator[list[Array]]:
    """At most `count` samples, evenly spaced."""
    return (samples[index] for index in np.unique(np.linspace(0, len(samples) - 1, count).astype(int)))


def _observe(graph: Graph, tensors: Sequence[Tensor], samples: Samples) -> Iterator[tuple[int, dict[Tensor, Array]]]:
    """The tensors' values, stacked over as many samples as fit a batch, with the number of samples in the batch."""
    runner = Runner(graph, tensors)
    batch = max(1, _BATCH_BYTES // max(4 * sum(tensor.size for tensor in tensors), 1))
    stacks = [np.empty((min(batch, len(samples)), *tensor.shape), tensor.dtype) for tensor in tensors]
    for start in range(0, len(samples), batch):
        count = min(batch, len(samples) - start)
        for index in range(count):
            for stack, value in zip(stacks, runner(*samples[start + index]), strict=True):
                stack[index] = value
        yield count, {tensor: stack[:count] for tensor, stack in zip(tensors, stacks, strict=True)}


def gather(
    graph: Graph,
    samples: Samples,
    tensors: Sequence[Tensor],
    layers: Mapping[Op, tuple[int, bool]],
    progress: Progress,
) -> Statistics:
    """Histograms of `tensors`, and moments for `layers`: each with the rows to draw and whether it needs covariance."""
    statistics = Statistics(
        {tensor: Histogram() for tensor in tensors},
        {op.inputs[1]: Moments(with_covariance) for op, (_, with_covariance) in layers.items()},
    )
    rng = np.random.default_rng(0)
    done = 0
    for count, values in _observe(graph, list(dict.fromkeys([*tensors, *(op.inputs[0] for op in layers)])), samples):
        for tensor, histogram in statistics.histograms.items():
            histogram.add(values[tensor])
        _require_finite(graph, statistics)
        for op, (rows, _) in layers.items():
            share = -(-rows * count // len(samples))
            statistics.moments[op.inputs[1]].add(patches(op, values[op.inputs[0]], share, rng))
        done += count
        progress("Calibrating", done, len(samples))
    return statistics


def _require_finite(graph: Graph, statistics: Statistics) -> None:
    broken = {tensor for tensor, seen in statistics.histograms.items() if not np.isfinite(seen.high - seen.low)}
    if broken:
        op = next(op for op in graph.ops if broken.intersection((*op.inputs, *op.outputs)))
        raise NonFiniteWeights(
            f"On the calibration samples, {op.label} ({op.kind}) meets values that are NaN or infinite.",
            "Check the samples' scale (--mean, --std), and that training did not diverge.",
            layers=op.sources,
        )
