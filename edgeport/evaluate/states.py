"""Check guessed state pairs against the samples: a state's input and output have similar distributions."""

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
    """The graph with the guessed pairs that pass the check recorded in it, and the pairs that fail."""
    guessed = state_pairs(graph)
    if not guessed or not states_are_guessed(graph):
        return graph, []
    candidates = candidate_pairs(graph)
    to_test = [pair for pair in candidates if not _named_as_state(pair)]
    mismatched = []
    if to_test and len(samples) >= _ENOUGH_SAMPLES:
        run, subset = Runner(graph), list(spread(samples, _SAMPLES))
        inputs = dict(zip(graph.inputs, zip(*subset, strict=True), strict=True))
        outputs = dict(zip(graph.outputs, zip(*(run.real(*sample) for sample in subset), strict=True), strict=True))
        mismatched = [pair for pair in to_test if _distributions_differ(inputs[pair[0]], outputs[pair[1]])]
    kept = choose_pairs(graph, [pair for pair in candidates if pair not in mismatched])
    dropped = [pair for pair in guessed if pair in mismatched and pair[0] not in dict(kept)]
    return record_states(graph, kept, guessed=True), dropped


def _named_as_state(pair: Pair) -> bool:
    """Whether the names suggest a state. That outweighs the samples, in which states are often just noise."""
    first, second = (tensor.plain_name.lower() for tensor in pair)
    stem = _DIRECTIONS.sub("", first)
    return bool(_STATE_WORDS.search(first) or (stem and stem == _DIRECTIONS.sub("", second)))


def _distributions_differ(inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Whether the elementwise means or variances differ by more than sampling noise explains."""
    input_rows, output_rows = (np.array(values, np.float64).reshape(len(values), -1) for values in (inputs, outputs))
    if (input_rows == input_rows[0]).all():
        return False  # An initial state, used with every sample, says nothing of later ones.
    variances = sorted(float(values.var(axis=0).mean()) for values in (input_rows, output_rows))
    gap = float(np.mean((input_rows.mean(axis=0) - output_rows.mean(axis=0)) ** 2))
    return gap > (0.25 + 4 / len(input_rows)) * sum(variances) or variances[1] > _SPREAD_RATIO**2 * variances[0]
