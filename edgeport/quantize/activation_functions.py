"""Find and evaluate a float graph's activation functions: chains of elementwise operators on one tensor."""

from collections import ChainMap
from collections.abc import Collection, Mapping

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.chains import Chain, chain_from
from edgeport.graph.ops import ELEMENTWISE, UNARY
from edgeport.quantize.operators import activations_of
from edgeport.runtime import Runner


def float_chain(tensor: Tensor, readers: Mapping[Tensor, list[Op]], outputs: Collection[Tensor]) -> Chain | None:
    """The activation function that is the only reader of `tensor`, if it computes in float throughout."""
    chain = chain_from(tensor, readers, outputs)
    return chain if chain and all(op.output.is_float for op in chain.ops) else None


def table_chains(graph: Graph) -> list[Chain]:
    """The longest chains that one lookup table could compute, without overlap. Their input may have other readers."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    chains, taken = [], set[Op]()
    for op in graph.ops:
        if op in taken or op.type not in ELEMENTWISE or len(sources := activations_of(op.inputs)) != 1:
            continue
        (x,) = sources
        free = [reader for reader in readers[x] if reader.type in ELEMENTWISE and reader not in taken]
        for first in (free, *([op, other] for other in free if other is not op), [op]):
            if chain := float_chain(x, ChainMap({x: first}, readers), outputs - {x}):
                chains.append(chain)
                taken.update(chain.ops)
                break
    return chains


def activation_chains(graph: Graph) -> list[Chain]:
    """The float graph's activation functions. No two share an operator."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    chains, taken = [], set[Op]()
    for op in graph.ops:
        if op in taken or len(sources := activations_of(op.inputs)) != 1:
            continue
        chain = chain_from(sources[0], readers, outputs) or (Chain(sources[0], (op,)) if op.type in UNARY else None)
        if chain and all(member.output.is_float for member in chain.ops):
            chains.append(chain)
            taken.update(chain.ops)
    return chains


def chain_results(chain: Chain, values: Array) -> list[Array]:
    """The result of each of the chain's operators, for a vector of inputs."""
    graph = chain.as_graph(len(values))
    return Runner(graph, [op.output for op in graph.ops], kernels="reference")(values)
