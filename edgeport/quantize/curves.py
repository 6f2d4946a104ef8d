"""Find the runs of a float graph that one lookup table could compute."""

from collections import ChainMap

from edgeport.graph import Graph, Op
from edgeport.graph.chains import Chain, chain_from
from edgeport.graph.ops import ELEMENTWISE
from edgeport.quantize.operators import activations_of


def curves_of(graph: Graph) -> list[Chain]:
    """The longest chains, without overlap. Unlike an activation's, their input may have other readers."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    chains, taken = [], set[Op]()
    for op in graph.ops:
        if op in taken or op.type not in ELEMENTWISE or len(sources := activations_of(op.inputs)) != 1:
            continue
        (x,) = sources
        free = [reader for reader in readers[x] if reader.type in ELEMENTWISE and reader not in taken]
        for first in (free, *([op, other] for other in free if other is not op), [op]):
            chain = chain_from(x, ChainMap({x: first}, readers), outputs - {x})
            if chain and all(member.output.is_float for member in chain.ops):
                chains.append(chain)
                taken.update(chain.ops)
                break
    return chains
