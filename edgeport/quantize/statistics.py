"""Run the float graph over the samples and keep what quantization needs. Memory does not grow with their number."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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

_BATCH_BYTES = 24 << 20


@dataclass
class Statistics:
    histograms: dict[Tensor, Histogram]
    moments: dict[Tensor, Moments]
    """By weight tensor, so that the steps of an unrolled recurrent layer share theirs."""


def some_of(samples: Samples, count: int) -> Iterator[list[Array]]:
    """At most `count` samples, evenly spaced."""
    return (samples[index] for index in np.unique(np.linspace(0, len(samples) - 1, count).astype(int)))


def _observe(graph: Graph, tensors: Sequence[Tensor], samples: Samples) -> Iterator[tuple[int, dict[Tensor, Array]]]:
    """The tensors' values, stacked over as many samples as fit a batch, with the number of samples in the batch.

    Another thread computes each batch while the caller uses the one before.
    """
    runner = Runner(graph, tensors)
    size = max(1, _BATCH_BYTES // max(4 * sum(tensor.size for tensor in tensors), 1))

    def batch(start: int) -> tuple[int, dict[Tensor, Array]]:
        results = [runner(*sample) for sample in samples[start : start + size]]
        stacks = (values[0][None] if len(values) == 1 else np.array(values) for values in zip(*results, strict=True))
        return len(results), dict(zip(tensors, stacks, strict=True))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(batch, 0)
        for start in range(size, len(samples), size):
            ready, coming = coming.result(), pool.submit(batch, start)
            yield ready
        yield coming.result()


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
