"""Helpers for ONNX's protobuf messages: their fields as Python values, and the dependencies between nodes."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

DEFAULT_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7


def opset(model: ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS), default=OLDEST_OPSET)


def metadata(model: ModelProto) -> dict[str, str]:
    """Without the entries that are not UTF-8, which protobuf hands over as bytes."""
    return {entry.key: entry.value for entry in model.metadata_props if isinstance(entry.value, str)}


def label(node: NodeProto) -> str:
    """What messages call a node. Many exporters leave nodes unnamed."""
    return node.name or next((name for name in node.output if name), node.op_type)


def attributes(node: NodeProto) -> dict[str, Any]:
    """Numbers, strings, arrays and tuples of those. Subgraphs are left out."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, TensorProto):
            return numpy_helper.to_array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {
        attribute.name: plain(helper.get_attribute_value(attribute))
        for attribute in node.attribute
        if attribute.type not in (AttributeProto.GRAPH, AttributeProto.GRAPHS)
    }


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph and every graph nested in it."""
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and then the outer tensors that its subgraphs use."""
    names = [name for name in node.input if name]
    for subgraph in subgraphs(node):
        own = {value.name for value in (*subgraph.input, *subgraph.initializer)}
        own.update(name for inner in subgraph.node for name in inner.output)
        used = [name for inner in subgraph.node for name in reads(inner)] + [value.name for value in subgraph.output]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def dimensions(value: ValueInfoProto) -> tuple[int | None, ...] | None:
    """A declared shape with None for each open dimension, or None if even the rank is open."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)


def static_shape(value: ValueInfoProto) -> tuple[int, ...]:
    """The shape of an input that has been settled."""
    return tuple(size.dim_value for size in value.type.tensor_type.shape.dim)


def numpy_type(element_type: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


def needed_nodes(graph: GraphProto, outputs: Iterable[str], available: Collection[str] = ()) -> list[NodeProto]:
    """The nodes that compute `outputs` when the tensors in `available` are at hand, in order."""
    needed = {name for name in outputs if name not in available}
    nodes = []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(name for name in reads(node) if name not in available)
    return nodes[::-1]


def sort_nodes(graph: GraphProto) -> None:
    """Sort topologically, which graph editors often fail to do. Raises ValueError if that is impossible."""
    available = {value.name for value in (*graph.input, *graph.initializer)}
    available.update(sparse.values.name for sparse in graph.sparse_initializer)
    waiting = [{name for name in reads(node) if name not in available} for node in graph.node]
    readers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            readers[name].append(index)
    ready = [index for index, names in enumerate(waiting) if not names]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        available.update(graph.node[order[-1]].output)
        for name in graph.node[order[-1]].output:
            for index in readers.pop(name, ()):
                waiting[index].remove(name)
                if not waiting[index]:
                    heapq.heappush(ready, index)
    if missing := [value.name for value in graph.output if value.name not in available]:
        stuck = next((index for index, names in enumerate(waiting) if names), None)
        if stuck is None:
            raise ValueError(f"nothing computes its output {missing[0]}")
        raise ValueError(f"node {label(graph.node[stuck])} reads {min(waiting[stuck])}, which nothing computes")
    if order != list(range(len(graph.node))):
        nodes = [NodeProto.FromString(graph.node[index].SerializeToString()) for index in order]
        graph.ClearField("node")
        graph.node.extend(nodes)
