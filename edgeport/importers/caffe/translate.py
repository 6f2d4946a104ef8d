"""Turn a network's layers into a graph, in Caffe's own layout and with its blobs' names."""

from dataclasses import dataclass, field

from edgeport.errors import UnreadableModel
from edgeport.graph import OPAQUE, Array, Graph, Op, Tensor
from edgeport.importers.caffe.layers import LAYERS, LayerBuilder, detection_output
from edgeport.importers.caffe.prototxt import Message
from edgeport.importers.onnx.registry import Unsupported


@dataclass
class Translation:
    graph: Graph
    constants: dict[str, Array] = field(default_factory=dict)
    origins: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For a tensor's name: the number of the layer that writes it, and which of that layer's tops it is."""


def translate(inputs: list[Tensor], messages: list[Message], weights: dict[str, list[Array]]) -> Translation:
    """A blob that layers overwrite in place names its last value; the earlier ones go by `blob@layer`.

    The outputs are the blobs that nothing reads, in the order in which they are written.
    """
    result = Translation(Graph(inputs, [], []))
    blobs = {tensor.name: tensor for tensor in inputs}
    last_writers = {top: message for message in messages for top in message.all("top")}
    unread: dict[str, None] = {}
    unsized: set[Tensor] = set()
    for number, message in enumerate(messages):
        b = LayerBuilder(message, weights.get(message.one("name"), []))
        if absent := [name for name in message.all("bottom") if name not in blobs]:
            raise UnreadableModel(
                f"Layer {b.sources[0]} reads {absent[0]}, which no input or earlier layer gives.",
                "Use the network's deploy prototxt.",
            )
        bottoms = [blobs[name] for name in message.all("bottom")]
        tops = _convert(b, bottoms, unsized)
        for name in message.all("bottom"):
            unread.pop(name, None)
        for index, (name, top) in enumerate(zip(b.output_names, tops, strict=True)):
            if top in bottoms and not top.is_constant:
                top = b.op("RESHAPE", top, b.indices(top.shape))  # A tensor of its own, to bear this blob's name.
            is_last = last_writers[name] is message and all(name != port.name for port in inputs)
            top.name = name if is_last else f"{name}@{b.sources[0]}"
            blobs[name], unread[name] = top, None
            if top not in unsized:
                result.origins[top.name] = number, index
        result.graph.ops += b.ops
    result.constants = {name: blobs[name].value for name in unread if blobs[name].is_constant}
    result.graph.outputs = [blobs[name] for name in unread if name not in result.constants]
    result.graph.prune()
    return result


def _convert(b: LayerBuilder, bottoms: list[Tensor], unsized: set[Tensor]) -> list[Tensor]:
    try:
        if not unsized.isdisjoint(bottoms):
            raise Unsupported("it follows a layer that edgeport does not know")
        if b.kind not in LAYERS:
            raise Unsupported("edgeport does not know this Caffe layer")
        tops = LAYERS[b.kind](b, *bottoms)
    except Unsupported as refusal:
        return _opaque(b, bottoms, str(refusal), unsized)
    except (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
        shapes = " and ".join(str(list(bottom.shape)) for bottom in bottoms) or "no input"
        raise UnreadableModel(
            f"Layer {b.sources[0]} ({b.kind}) cannot take {shapes} with the settings that it has.",
            "Check the layer's parameters and the network's input shape.",
            details=[str(error)],
        ) from error
    return tops if isinstance(tops, list) else [tops]


def _opaque(b: LayerBuilder, bottoms: list[Tensor], reason: str, unsized: set[Tensor]) -> list[Tensor]:
    op = Op(
        OPAQUE, bottoms, [Tensor(name, ()) for name in b.output_names], {"kind": b.kind, "reason": reason}, b.sources
    )
    if b.kind == "DetectionOutput" and len(bottoms) == 3 and unsized.isdisjoint(bottoms):
        options, op.output.shape = detection_output(b, bottoms[2])
        op.options |= options | {"reason": "the number of its results depends on the data"}
    else:
        op.options["follows"] = not unsized.isdisjoint(bottoms)
        unsized.update(op.outputs)
    b.ops = [op]
    return op.outputs
