"""The state of a streaming model: outputs that the caller feeds back as inputs."""

from difflib import SequenceMatcher

from edgeport.graph.layout import image_shape
from edgeport.graph.model import Graph, Tensor


def state_pairs(graph: Graph) -> list[tuple[Tensor, Tensor]]:
    """(input, output) pairs of one shape, in a model that has other inputs and outputs too. Names break ties."""
    if len(graph.inputs) < 2 or len(graph.outputs) < 2:
        return []
    candidates = [
        (state_in, state_out)
        for state_in in graph.inputs
        for state_out in graph.outputs
        if state_in.shape == state_out.shape and state_in.size > 1 and not _is_picture(state_in)
    ]
    candidates.sort(key=lambda pair: -SequenceMatcher(None, pair[0].name, pair[1].name).ratio())
    pairs: dict[Tensor, Tensor] = {}
    for state_in, state_out in candidates:
        if state_in not in pairs and state_out not in pairs.values():
            pairs[state_in] = state_out
    if len(pairs) == len(graph.inputs):
        del pairs[graph.inputs[0]]  # A filter's signal has its result's shape, and is no state.
    return [(state_in, pairs[state_in]) for state_in in graph.inputs if state_in in pairs]


def _is_picture(tensor: Tensor) -> bool:
    shape = image_shape(tensor.shape)
    return shape is not None and shape.channels == 3
