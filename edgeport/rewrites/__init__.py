"""Graph rewrites. Each function returns an equivalent graph and leaves its argument unchanged.

All keep the names and order of inputs and outputs, operators' `sources`, and the scales and ranges on float tensors,
and skip unknown operators. On a quantized graph they are bit-exact, except for `without_bias_clashes`.
"""

from collections.abc import Callable

from edgeport.graph import Graph
from edgeport.hardware import Target
from edgeport.rewrites import lowerings, simplifications
from edgeport.rewrites.driver import run
from edgeport.rewrites.lowerings.selection import is_selection
from edgeport.rewrites.ports import channels_last, channels_last_outputs
from edgeport.rewrites.preprocessing import build_in_preprocessing
from edgeport.rewrites.resizing import resize
from edgeport.rewrites.shared_weights import bias_clashes, without_bias_clashes
from edgeport.rewrites.spacers import with_table_reloads
from edgeport.rewrites.variants import copies, first_layer
from edgeport.rewrites.variants.prelu import prelu_as_convolutions
from edgeport.rewrites.variants.staging import stage_inputs, stage_outputs

__all__ = [
    "VARIANTS",
    "bias_clashes",
    "build_in_preprocessing",
    "channels_last",
    "channels_last_outputs",
    "is_selection",
    "lower",
    "resize",
    "simplify",
    "stage_inputs",
    "stage_outputs",
    "with_table_reloads",
    "without_bias_clashes",
]


def simplify(graph: Graph) -> Graph:
    """Give the smallest, canonical form of a graph, which stays valid if the input size changes later."""
    return run(graph, simplifications.PASSES, simplifications.REWRITES)


def lower(graph: Graph, target: Target) -> Graph:
    """Simplify a graph and adapt it to the target's NPU. The result is valid for the present input size only."""
    graph = simplify(graph)
    for rewrites in (lowerings.FIRST, lowerings.for_target(target)):
        graph = run(graph, simplifications.PASSES, (*simplifications.REWRITES, *rewrites))
    return graph


VARIANTS: dict[str, Callable[[Graph, Target], Graph]] = {
    "lowered": lower,
    "PRELU as convolutions": prelu_as_convolutions,
    "copies as convolutions": copies.with_faster_copies,
    "wider first layer": lambda graph, _: first_layer.with_wider_first_layer(graph),
    "staged inputs": lambda graph, target: stage_inputs(graph, target.cache_bytes) if target.cache_bytes else graph,
    "staged outputs": lambda graph, target: stage_outputs(graph, target.cache_bytes) if target.cache_bytes else graph,
    "table reloads": lambda graph, _: with_table_reloads(graph),
}
"""The rewrites of an integer graph that a plan can name."""
