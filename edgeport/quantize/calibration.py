"""Run the float graph over the samples and keep what quantization needs. Memory does not grow with their number."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.progress import Progress
from edgeport.quantize.gradients import Gradients
from edgeport.quantize.observers import Distribution, HistogramObserver, Moments, patches
from edgeport.quantize.operators import FLATTEST_SOFTMAX
from edgeport.runtime import Runner, side_threads

Samples = Sequence[list[Array]]
"""For each sample, real values for each of a graph's inputs."""

_BATCH_BYTES = 24 << 20
_GRADIENT_VALUES = 2**20
"""A sample whose largest tensor is bigger than this counts as several."""


@dataclass
class Statistics:
    distributions: dict[Tensor, Distribution]
    moments: dict[Tensor, Moments]
    """By weight tensor, so that the steps of an unrolled recurrent layer share theirs."""
    flat_softmaxes: dict[Tensor, float]
    """The results of softmaxes that gave a row too flat for the int8 kernel, each with its largest probability."""


def some_of(samples: Samples, count: int) -> Iterator[list[Array]]:
    """At most `count` samples, evenly spaced."""
    return (samples[index] for index in np.unique(np.linspace(0, len(samples) - 1, count).astype(int)))


def largest_activation(graph: Graph) -> int:
    return max(1, *(tensor.size for tensor in graph.tensors() if not tensor.is_constant))


def _observe(graph: Graph, tensors: Sequence[Tensor], samples: Samples) -> Iterator[tuple[int, dict[Tensor, Array]]]:
    """The tensors' values, stacked over as many samples as fit a batch, with the number of samples in the batch.

    Other threads compute the next batches while the caller uses one.
    """
    sample_bytes = max(4 * sum(tensor.size for tensor in tensors), 1)
    size = max(1, _BATCH_BYTES // sample_bytes)
    starts = range(0, len(samples), size)
    runners = [Runner(graph, tensors) for _ in starts[: 2 if sample_bytes < 2 * _BATCH_BYTES else 1]]

    def batch(runner: Runner, loaded: Samples) -> tuple[int, dict[Tensor, Array]]:
        results = [runner(*sample) for sample in loaded]
        stacks = (values[0][None] if len(values) == 1 else np.array(values) for values in zip(*results, strict=True))
        return len(results), dict(zip(tensors, stacks, strict=True))

    # Samples are read here, in order, since those of one file share its stream.
    jobs = zip(cycle(runners), (list(samples[start : start + size]) for start in starts))
    with side_threads(len(runners)) as pool:
        coming = deque(pool.submit(batch, *job) for job in islice(jobs, len(runners)))
        for job in jobs:
            ready = coming.popleft().result()
            coming.append(pool.submit(batch, *job))
            yield ready
        while coming:
            yield coming.popleft().result()


class _Picker:
    """Picks about `wanted` of `total` samples as they come, each as often as its stake is large.

    Most of a face detector's samples may show no face, and the few that do must set its ranges.
    """

    def __init__(self, wanted: int, total: int) -> None:
        self._share = wanted / total
        self._seen, self._stakes, self._due = 0, 0.0, 0.5

    def __call__(self, stake: float) -> float:
        """How many samples this one stands for, or 0."""
        self._seen += 1
        self._stakes += stake
        chance = min(self._share * self._seen * stake / self._stakes, 1) if self._share < 1 and stake > 0 else 1
        self._due += chance
        if self._due < 1:
            return 0
        self._due -= 1
        return 1 / chance


def gather(
    graph: Graph,
    samples: Samples,
    tensors: Sequence[Tensor],
    layers: Mapping[Op, tuple[int, bool]],
    weighed: int,
    progress: Progress,
) -> Statistics:
    """Distributions of `tensors`, and moments for `layers`: each with the rows to draw and whether it needs covariance.

    About `weighed` of the samples also show what an error in each value costs.
    """
    weighed = min(weighed, weighed * _GRADIENT_VALUES // largest_activation(graph))
    observer, gradients = HistogramObserver(graph, tensors), Gradients(graph) if weighed else None
    moments = {op.inputs[1]: Moments(with_covariance) for op, (_, with_covariance) in layers.items()}
    observed = [*observer.needs, *(op.inputs[0] for op in layers), *(gradients.needs if gradients else ())]
    softmaxes = (op.output for op in graph.ops if op.type == "SOFTMAX" and op.output.is_float)
    peaks = {tensor: (1.0, 0.0) for tensor in softmaxes if tensor.shape[-1] * FLATTEST_SOFTMAX > 1}
    observed += peaks
    rng = np.random.default_rng(0)
    done, pick = 0, _Picker(weighed, len(samples))
    for count, values in _observe(graph, list(dict.fromkeys(observed)), samples):
        observer.add(values)
        for tensor, (least, most) in peaks.items():
            rows = values[tensor].max(axis=-1)
            peaks[tensor] = min(least, float(rows.min())), max(most, float(rows.max()))
        if gradients:
            stands_for = np.array([pick(float(stake)) for stake in np.broadcast_to(gradients.stakes(values), count)])
            if picked := np.flatnonzero(stands_for).tolist():
                some = values if len(picked) == count else {tensor: stack[picked] for tensor, stack in values.items()}
                observer.weigh(some, gradients(some, rng), stands_for[picked])
        for op, (wanted, _) in layers.items():
            share = -(-wanted * count // len(samples))
            moments[op.inputs[1]].add(patches(op, values[op.inputs[0]], share, rng))
        done += count
        progress("Calibrating", done, len(samples))
    flat = {tensor: most for tensor, (least, most) in peaks.items() if least < FLATTEST_SOFTMAX}
    return Statistics(observer.distributions(), moments, flat)
