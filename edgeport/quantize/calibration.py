"""Calibration: run the float graph over the samples and feed the observers, in constant memory."""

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
from edgeport.quantize.weight_statistics import WeightStatistics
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


def spaced_samples(samples: Samples, count: int) -> Iterator[list[Array]]:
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
        pending = deque(pool.submit(batch, *job) for job in islice(jobs, len(runners)))
        for job in jobs:
            ready = pending.popleft().result()
            pending.append(pool.submit(batch, *job))
            yield ready
        while pending:
            yield pending.popleft().result()


class _ImportanceSampler:
    """Picks about `count` of `total` samples as they arrive, with probability proportional to their importance.

    Most of a face detector's samples may show no face, and the few that do must set its ranges.
    """

    def __init__(self, count: int, total: int) -> None:
        self._share = count / total
        self._offered, self._total_importance, self._due = 0, 0.0, 0.5

    def __call__(self, importance: float) -> float:
        """How many samples this one represents; 0 if it is not picked."""
        self._offered += 1
        self._total_importance += importance
        is_sampled = self._share < 1 and importance > 0
        chance = min(self._share * self._offered * importance / self._total_importance, 1) if is_sampled else 1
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
    gradient_samples: int,
    progress: Progress,
    weights: WeightStatistics | None = None,
) -> Statistics:
    """Distributions of `tensors`, and moments for `layers`, which maps each to (rows, with covariance).

    About `gradient_samples` of the samples also give gradients. `weights` is a further observer.
    """
    gradient_samples = min(gradient_samples, gradient_samples * _GRADIENT_VALUES // largest_activation(graph))
    observer, gradients = HistogramObserver(graph, tensors), Gradients(graph) if gradient_samples else None
    moments = {op.inputs[1]: Moments(with_covariance) for op, (_, with_covariance) in layers.items()}
    observed = [*observer.needs, *(op.inputs[0] for op in layers), *(gradients.needs if gradients else ())]
    softmaxes = (op.output for op in graph.ops if op.type == "SOFTMAX" and op.output.is_float)
    peaks = {tensor: (1.0, 0.0) for tensor in softmaxes if tensor.shape[-1] * FLATTEST_SOFTMAX > 1}
    observed += [*peaks, *(weights.needs if weights else ())]
    rng = np.random.default_rng(0)
    done, pick = 0, _ImportanceSampler(gradient_samples, len(samples))
    for count, values in _observe(graph, list(dict.fromkeys(observed)), samples):
        observer.add(values)
        if weights:
            weights.add(values)
        for tensor, (least, most) in peaks.items():
            rows = values[tensor].max(axis=-1)
            peaks[tensor] = min(least, float(rows.min())), max(most, float(rows.max()))
        if gradients:
            multiples = np.array([pick(float(x)) for x in np.broadcast_to(gradients.importance(values), count)])
            if picked := np.flatnonzero(multiples).tolist():
                batch = values if len(picked) == count else {t: stack[picked] for t, stack in values.items()}
                found, times = gradients(batch, rng), multiples[picked]
                observer.add_gradients(batch, weights.watch(batch, found, times) if weights else found, times)
        for op, (row_count, _) in layers.items():
            share = -(-row_count * count // len(samples))
            moments[op.inputs[1]].add(patches(op, values[op.inputs[0]], share, rng))
        done += count
        progress("Calibrating", done, len(samples))
    flat = {tensor: most for tensor, (least, most) in peaks.items() if least < FLATTEST_SOFTMAX}
    return Statistics(observer.distributions(), moments, flat)
