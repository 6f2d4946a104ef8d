"""Run a streaming model over sequences, feeding its state back, and keep steps of the run as samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Array, Graph
from edgeport.graph.states import carried, state_indices
from edgeport.progress import Progress, silent
from edgeport.runtime import Runner
from edgeport.samples.lazy import Lazy, Sample, spread
from edgeport.samples.sequences import Recording


class StreamedSamples(Lazy[Sample]):
    """Steps of sequences, each a sample by itself: it has the float model's state, or without one the initial state.

    What judges the model feeds back its own state over `recordings` instead, since error builds up along them.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        recordings: Sequence[Recording],
        peaks: Mapping[int, tuple[float, Recording]] | None = None,
    ) -> None:
        super().__init__(range(len(samples)), samples.__getitem__)
        self.recordings = recordings
        self.peaks = peaks or {}
        """By input index: its greatest magnitude, and the sequence that has it."""


def recordings_of(samples: Sequence[Sample]) -> Sequence[Recording]:
    """The sequences that the samples are steps of; empty for independent samples."""
    return samples.recordings if isinstance(samples, StreamedSamples) else ()


def feed_back(
    graph: Graph, call: Callable[..., list[Array]], steps: Iterable[Sample], limits: Mapping[int, float] | None = None
) -> Iterator[tuple[Sample, list[Array]]]:
    """The inputs and the outputs of each step, with the state fed back. All are as the graph stores them.

    `limits` clips float states, by input index, to a magnitude.
    """
    pairs = state_indices(graph)
    states: dict[int, Array] = {}
    for step in steps:
        inputs = [states.get(index, value) for index, value in enumerate(step)]
        outputs = call(*inputs)
        states = {
            first: carried(graph.inputs[first], graph.outputs[second], outputs[second]) for first, second in pairs
        }
        states |= {index: states[index].clip(-limit, limit) for index, limit in (limits or {}).items()}
        yield inputs, outputs


def real_outputs(graph: Graph, run: Callable[..., list[Array]], recording: Recording) -> Iterator[list[Array]]:
    """The real outputs at each step of a sequence of real values."""
    for _, outputs in feed_back(graph, run, map(graph.stored, recording.steps)):
        yield [tensor.real(value) for tensor, value in zip(graph.outputs, outputs, strict=True)]


def streamed_samples(
    graph: Graph,
    recordings: Sequence[Recording],
    count: int,
    limits: Mapping[int, float] | None = None,
    progress: Progress = silent,
) -> StreamedSamples:
    """Run the float graph over the sequences, and keep about `count` steps.

    Those are evenly spaced, with the steps added at which an input or an output is least or greatest, so that a state
    gets its whole range. They are shuffled, so that the first few stand for all.
    """
    run, total = Runner(graph), sum(len(recording.steps) for recording in recordings)
    wanted = set(spread(range(total), count))
    kept: dict[int, Sample] = {}
    # For each input and output in turn, how far it has reached below zero and above.
    peaks = np.full(2 * len(graph.inputs + graph.outputs), -np.inf)
    at_peak: dict[int, tuple[int, Sample]] = {}
    magnitudes: dict[int, tuple[float, Recording]] = {}
    done = 0
    for recording in recordings:
        for step, (inputs, outputs) in enumerate(feed_back(graph, run, map(graph.stored, recording.steps), limits)):
            reach = np.array([(-float(v.min(initial=0)), float(v.max(initial=0))) for v in inputs + outputs]).ravel()
            if not np.isfinite(reach[: 2 * len(inputs)]).all():
                raise BadSamples(
                    f"The float model's state is NaN or infinity at step {step} of {recording.name}.",
                    "Check that the samples are scaled as in training, and that --state pairs the right tensors.",
                )
            for index in np.flatnonzero(reach > peaks).tolist():
                peaks[index], at_peak[index] = reach[index], (done, inputs)
                if index // 2 < len(inputs) and reach[index] >= peaks[index ^ 1]:
                    magnitudes[index // 2] = float(reach[index]), recording
            if done in wanted:
                kept[done] = inputs
            done += 1
            progress("Running the sequences", done, total)
    kept |= dict(at_peak.values())
    order = np.random.default_rng(0).permutation(sorted(kept)).tolist()
    return StreamedSamples([kept[index] for index in order], recordings, magnitudes)
