"""Equivalent graphs. Each function returns a new graph and leaves its argument alone.

All keep the names and order of inputs and outputs, operators' `sources`, and the scales and spans on float tensors,
and pass over operators that they do not know. On a quantized graph they do only what is bit-exact,
but for `without_bias_clashes`.
"""

from edgeport.graph import Graph
from edgeport.hardware import Target
from edgeport.rewrites import lowerings, simplifications
from edgeport.rewrites.driver import run
from edgeport.rewrites.lowerings.mixing import is_selection
from edgeport.rewrites.ports import channels_last, channels_last_outputs
from edgeport.rewrites.preprocessing import build_in_preprocessing
from edgeport.rewrites.resizing import resize
from edgeport.rewrites.shared_weights import bias_clashes, without_bias_clashes
from edgeport.rewrites.spacers import with_table_reloads
from edgeport.rewrites.variants import VARIANTS, stage_inputs, stage_outputs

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
    """The smallest and most regular form, which means the same at any input size."""
    return run(graph, simplifications.PASSES, simplifications.REWRITES)


def lower(graph: Graph, target: Target) -> Graph:
    """The form that suits the target's NPU, simplified too. It holds for the present input size only."""
    graph = simplify(graph)
    for rewrites in (lowerings.FIRST, lowerings.for_target(target)):
        graph = run(graph, simplifications.PASSES, (*simplifications.REWRITES, *rewrites))
    return graph
