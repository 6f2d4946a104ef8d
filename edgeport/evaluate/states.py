"""Test a guess at a model's state against its samples: a state's input and output hold the same kind of values."""

import re
from collections.abc import Sequence

import numpy as np

from edgeport.graph import Array, Graph
from edgeport.graph.states import Pair, candidate_pairs, choose_pairs, record_states, state_pairs, states_are_guessed
from edgeport.runtime import Runner
from edgeport.samples import Sample
from edgeport.samples.lazy import spread

_SAMPLES = 48
_ENOUGH_SAMPLES = 8
_SPREAD_RATIO = 3
_STATE_WORDS = re.compile(r"state|cache|hidden|cell|mem|buf|hist|past|prev|carry|context|^[hc][_\d]*(in)?[_\d]*$")
_DIRECTIONS = re.compile(r"serving_default|input|output|next|new|(?<![a-z])(in|out)|(in|out)(?![a-z])|[^a-z]")


def with_tested_states(graph: Graph, samples: Sequence[Sample]) -> tuple[Graph, list[Pair]]:
    """The graph with the guessed pairs that the samples do not contradict on record, and the pairs that they do."""
    guessed = state_pairs(graph)
    if not guessed or not states_are_guessed(graph):
        return graph, []
    candidates = candidate_pairs(graph)
    doubted = [pair for pair in candidates if not _named_as_state(pair)]
    unlike = []
    if doubted and len(samples) >= _ENOUGH_SAMPLES:
        run, given = Runner(graph), list(spread(samples, _SAMPLES))
        inputs = dict(zip(graph.inputs, zip(*given, strict=True), strict=True))
        outputs = dict(zip(graph.outputs, zip(*(run.real(*sample) for sample in given), strict=True), strict=True))
        unlike = [pair for pair in doubted if _unlike(inputs[pair[0]], outputs[pair[1]])]
    kept = choose_pairs(graph, [pair for pair in candidates if pair not in unlike])
    dropped = [pair for pair in guessed if pair in unlike and pair[0] not in dict(kept)]
    return record_states(graph, kept, guessed=True), dropped


def _named_as_state(pair: Pair) -> bool:
    """Such a name outweighs the samples, since people often give noise for a state."""
    first, second = (tensor.name.lower().removeprefix("serving_default_").partition(":")[0] for tensor in pair)
    stem = _DIRECTIONS.sub("", first)
    return bool(_STATE_WORDS.search(first) or (stem and stem == _DIRECTIONS.sub("", second)))


def _unlike(inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Whether the two differ in mean or in spread, value by value, by more than so few samples would by chance."""
    given, made = (np.array(values, np.float64).reshape(len(values), -1) for values in (inputs, outputs))
    if (given == given[0]).all():
        return False  # An initial state, used with every sample, says nothing of later ones.
    variances = sorted(float(values.var(axis=0).mean()) for values in (given, made))
    gap = float(np.mean((given.mean(axis=0) - made.mean(axis=0)) ** 2))
    return gap > (0.25 + 4 / len(given)) * sum(variances) or variances[1] > _SPREAD_RATIO**2 * variances[0]
