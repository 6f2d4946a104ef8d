"""Which nodes of an ONNX graph feed which."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable

from onnx import GraphProto, NodeProto

from edgeport.importers.onnx.proto import label, reads


def needed_nodes(graph: GraphProto, outputs: Iterable[str], given: Collection[str] = ()) -> list[NodeProto]:
    """The nodes that compute `outputs` when the tensors in `given` are at hand, in order."""
    wanted = {name for name in outputs if name not in given}
    nodes = []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            nodes.append(node)
            wanted.update(name for name in reads(node) if name not in given)
    return nodes[::-1]


def sort_nodes(graph: GraphProto) -> None:
    """Put writers before readers, as graph editors often fail to. Raises ValueError where that cannot be done."""
    given = {value.name for value in (*graph.input, *graph.initializer)}
    given.update(sparse.values.name for sparse in graph.sparse_initializer)
    waiting = [{name for name in reads(node) if name not in given} for node in graph.node]
    readers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            readers[name].append(index)
    ready = [index for index, names in enumerate(waiting) if not names]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        given.update(graph.node[order[-1]].output)
        for name in graph.node[order[-1]].output:
            for index in readers.pop(name, ()):
                waiting[index].remove(name)
                if not waiting[index]:
                    heapq.heappush(ready, index)
    if missing := [value.name for value in graph.output if value.name not in given]:
        stuck = next((index for index, names in enumerate(waiting) if names), None)
        if stuck is None:
            raise ValueError(f"nothing computes its output {missing[0]}")
        raise ValueError(f"node {label(graph.node[stuck])} reads {min(waiting[stuck])}, which nothing computes")
    if order != list(range(len(graph.node))):
        nodes = [NodeProto.FromString(graph.node[index].SerializeToString()) for index in order]
        graph.ClearField("node")
        graph.node.extend(nodes)
