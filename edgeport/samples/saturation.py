"""Find the states that can be clipped to a far smaller range without changing what the model computes.

A few cells of an LSTM often count up without bound, though the tanh that reads them is flat beyond about 4. A scale
that covered those would leave the rest of the state no resolution. An integer state saturates by itself, so it is
enough to calibrate on a run in which the float state is clipped.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edgeport.findings import Observation, rule
from edgeport.graph import Array, Graph
from edgeport.graph.states import state_indices
from edgeport.runtime import Runner
from edgeport.samples.lazy import spread
from edgeport.samples.sequences import Recording
from edgeport.samples.streaming import StreamedSamples, feed_back
from edgeport.text import listed

_RATIO = 4
"""Each limit that is tried is this many times below the last."""
_USUAL_PERCENTILE = 90
_INSPECTED = 64
_RESULT_DECIBELS = 45
_STATE_DECIBELS = 35
_VALUES_COMPARED = 2**22


@rule("info")
def saturated_state(graph: Graph, samples: StreamedSamples, limits: Mapping[int, float]) -> Iterator[Observation]:
    """A state is given a smaller range than it takes in the float model.

    A few of its values grow far beyond the others, as some cells of an LSTM do. The float model was run over the
    sequences with the state clipped, and its results stayed within 45 dB of its own. The quantized state saturates
    near that limit, which leaves more resolution for its other values. The agreement is measured against the float
    model without clipping.
    """
    if limits:
        states = [
            f"`{graph.inputs[index].name}` reaches {samples.peaks[index][0]:.4g} in float "
            f"and is calibrated to ±{limit:.3g}"
            for index, limit in limits.items()
        ]
        yield Observation(
            f"The state {listed(states)}, since clipping it there hardly changes the results.",
            "Nothing to do. Compare the results with the float model's, not the state.",
        )


def state_limits(graph: Graph, samples: StreamedSamples) -> dict[int, float]:
    """By input index, the least harmless limit on the magnitude of each state that has one."""
    limits: dict[int, float] = {}
    for index, _ in state_indices(graph):
        values = np.abs([sample[index] for sample in spread(samples, _INSPECTED)])
        if not graph.inputs[index].is_float or not values.any():
            continue
        usual = float(np.percentile(values[values > 0], _USUAL_PERCENTILE))
        limit, at_peak = samples.peaks[index]
        if limit < _RATIO**2 * usual:
            continue
        trial = _Trial(graph, [at_peak, *[each for each in samples.recordings if each is not at_peak][:1]])
        while (limit := limit / _RATIO) > usual and trial.is_harmless(limits | {index: limit}):
            limits[index] = limit
    return limits


class _Trial:
    """Compares runs of the float model with and without limits."""

    def __init__(self, graph: Graph, recordings: Sequence[Recording]) -> None:
        self._graph, self._recordings, self._run = graph, recordings, Runner(graph)
        steps = sum(len(recording.steps) for recording in recordings)
        self._strides = [steps * tensor.size // _VALUES_COMPARED + 1 for tensor in graph.outputs]
        self._expected = self._outputs({})

    def is_harmless(self, limits: Mapping[int, float]) -> bool:
        """Whether the results stay as they were, and the state's values that are not clipped do too.

        The results alone would not do: a wake word's score stays near zero on most sound, whatever the state.
        """
        inputs_of = {output: index for index, output in state_indices(self._graph)}
        for output, (expected, actual) in enumerate(zip(self._expected, self._outputs(limits), strict=True)):
            limit = limits.get(inputs_of[output], np.inf) if output in inputs_of else np.inf
            within = np.abs(expected).max(axis=0) <= limit
            signal, noise = (np.square(values[:, within]).sum() for values in (expected, actual - expected))
            if not noise <= signal * 10 ** (-(_STATE_DECIBELS if output in inputs_of else _RESULT_DECIBELS) / 10):
                return False
        return True

    def _outputs(self, limits: Mapping[int, float]) -> list[Array]:
        """Each output as [steps, values]. A large one has only some of the steps."""
        rows: list[list[Array]] = [[] for _ in self._strides]
        for recording in self._recordings:
            steps = map(self._graph.stored, recording.steps)
            for step, (_, outputs) in enumerate(feed_back(self._graph, self._run, steps, limits)):
                for kept, stride, values in zip(rows, self._strides, outputs, strict=True):
                    if step % stride == 0:
                        kept.append(values.ravel())
        return [np.array(kept, np.float64) for kept in rows]
