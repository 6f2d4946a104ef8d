"""Run a compiled streaming model over stretches of sequences in the simulator, feeding back its own state."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from edgeport.graph import Array, Graph
from edgeport.graph.states import carried, state_indices
from edgeport.runtime import Runner
from edgeport.samples import Sample
from edgeport.samples.sequences import Recording
from edgeport.samples.streaming import feed_back
from edgeport.simulate.hardware.memory import Probe
from edgeport.simulate.simulator import Arena, Program

_STRETCHES = 4
_LATEST_START = 384
_MOST_STEPS = 32
_OPERATORS_RUN = 2000
"""Limits the steps of a stretch. The simulator's time goes by operators, and hardly by the stretches side by side."""


def stretches(graph: Graph, recordings: Sequence[Recording], most_samples: int) -> list[list[Sample]]:
    """Equally long runs of stored steps, from early to late in the sequences.

    Each begins with the state that the int8 model has there, since the simulator is too slow to get that far.
    """
    longest = max(len(recording.steps) for recording in recordings)
    length = min(max(min(_OPERATORS_RUN // len(graph.ops), most_samples // _STRETCHES, _MOST_STEPS), 2), longest)
    usable = [recording.steps for recording in recordings if len(recording.steps) >= length]
    count, run, result = min(max(most_samples // length, 1), _STRETCHES), Runner(graph), []
    for number in range(count):
        steps = usable[number * len(usable) // count]
        start = min(len(steps) - length, _LATEST_START) * number // (_STRETCHES - 1)
        [(first, _)] = deque(feed_back(graph, run, map(graph.stored, steps[: start + 1])), maxlen=1)
        result.append([first, *map(graph.stored, steps[start + 1 : start + length])])
    return result


def simulate_stretches(
    graph: Graph, program: Program, runs: Sequence[Sequence[Sample]]
) -> tuple[list[Array], list[Array]]:
    """The compiled model's inputs and outputs at every step, each with a leading axis of steps times stretches.

    As on a board, the arena keeps what the step before left in it.
    """
    arena, pairs = Arena(program.graph, len(runs), Probe()), state_indices(graph)
    all_inputs, all_outputs = [], []
    states: dict[int, Array] = {}
    for steps in zip(*runs, strict=True):
        given = zip(graph.inputs, zip(*steps, strict=True), strict=True)
        inputs = [np.array(values, tensor.dtype).reshape(len(runs), *tensor.shape) for tensor, values in given]
        inputs = [states.get(index, values) for index, values in enumerate(inputs)]
        outputs = [np.array(values) for values in program.run(arena, inputs)]
        states = {
            first: np.stack([carried(graph.inputs[first], graph.outputs[second], value) for value in outputs[second]])
            for first, second in pairs
        }
        all_inputs.append(inputs)
        all_outputs.append(outputs)
    return _joined(all_inputs), _joined(all_outputs)


def _joined(steps: Sequence[list[Array]]) -> list[Array]:
    return [np.concatenate(values) for values in zip(*steps, strict=True)]
