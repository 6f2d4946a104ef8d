"""Give both ends of a reshape or transpose the same trained scale and span, so that they survive its removal.

CONV_2D -> TRANSPOSE -> y (scale s)   =>   CONV_2D -> (scale s) -> TRANSPOSE -> y (scale s)
"""

from edgeport.graph import Graph
from edgeport.rewrites.editor import MOVES, inherit


def spread_hints(graph: Graph) -> bool:
    """Always reports no change: no other rewrite waits for this one."""
    moves = [op for op in graph.ops if op.type in MOVES and op.output.is_float and not op.inputs[0].is_constant]
    for op in reversed(moves):
        inherit(op.inputs[0], op.output)
    for op in moves:
        inherit(op.output, op.inputs[0])
    return False
