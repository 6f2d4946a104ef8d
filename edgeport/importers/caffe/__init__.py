"""The Caffe front end: reads a .prototxt and its .caffemodel without Caffe. OpenCV's DNN module is the reference."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from edgeport import limits
from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph import Array, Tensor
from edgeport.graph.sniff import not_a_model
from edgeport.importers.caffe.layers import MissingWeights
from edgeport.importers.caffe.prototxt import Message, Net, deployed, parse
from edgeport.importers.caffe.reference import opencv, run_in_opencv
from edgeport.importers.caffe.translate import translate
from edgeport.importers.inputs import require_file_size, static_shapes
from edgeport.importers.source import Source
from edgeport.importers.verify import require_finite_weights
from edgeport.options import ImportOptions

# A message's fields as (number, type, whether repeated). `Layer`, `LayerV1` and `LayerV0` are Caffe's three formats.
_SCHEMA = {
    "Net": {"layers": (2, "LayerV1", True), "layer": (100, "Layer", True)},
    "Layer": {"name": (1, "bytes", False), "blobs": (7, "Blob", True)},
    "LayerV1": {"layer": (1, "LayerV0", False), "name": (4, "bytes", False), "blobs": (6, "Blob", True)},
    "LayerV0": {"name": (1, "bytes", False), "blobs": (50, "Blob", True)},
    "Blob": {"data": (5, "float", True), "double_data": (8, "double", True)},
}


def import_caffe(path: Path, options: ImportOptions) -> Source:
    """`path` is the .prototxt. Its weights are the .caffemodel of the same name, or else the only one beside it."""
    net = _read_net(path)
    weights_path = _weights_beside(path)
    content = _read(weights_path)
    try:
        weights = read_weights(content)
    except DecodeError as error:
        raise UnreadableModel(*not_a_model(weights_path.name, content, "a Caffe weights file")) from error
    if options.fix_input:
        raise UsageError("--fix-input does not apply to a Caffe network.", "Leave it out.")
    inputs = [Tensor(name, shape) for name, shape in zip(net.inputs, static_shapes(net.inputs, options), strict=True)]
    try:
        translation = translate(inputs, net.layers, weights)
    except MissingWeights as error:
        raise UnreadableModel(
            f"{weights_path.name} does not fit {path.name}: {error}.",
            "Use the weights that were trained with this prototxt, and its input size.",
        ) from error
    require_finite_weights(translation.graph)
    opencv()

    def reference(values: Sequence[Array], names: Sequence[str]) -> list[Array]:
        tops = [translation.origins[name] for name in names]
        return run_in_opencv(net.layers, content, dict(zip(inputs, values, strict=True)), tops) if names else []

    names = frozenset(translation.origins)
    return Source(translation.graph, reference, names, "OpenCV", _preprocessing(net.transform), translation.constants)


def _read(path: Path) -> bytes:
    try:
        require_file_size(path)
        return path.read_bytes()
    except OSError as error:
        raise UnreadableModel(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error


def _read_net(path: Path) -> Net:
    content = _read(path)
    try:
        net = deployed(parse(content.decode("utf-8-sig", errors="replace")))
    except (AttributeError, TypeError, ValueError) as error:
        if b"layer" not in content:
            raise UnreadableModel(*not_a_model(path.name, content, "a Caffe network")) from error
        raise UnreadableModel(f"{path.name} is not a valid prototxt: {error}.", "Correct it there.") from error
    if not net.layers or not net.inputs:
        raise UnreadableModel(
            f"{path.name} has no {'inputs' if net.layers else 'layers'}, so it does not describe a network.",
            "Give the network's deploy prototxt, not its solver or label map.",
        )
    limits.require_within(f"The number of layers in {path.name}", len(net.layers), limits.OPERATORS, "Check the file.")
    # Caffe lets layers without weights share a name or have none; OpenCV finds a layer's result by its name.
    repeats: Counter[str] = Counter()
    for layer in net.layers:
        name = layer.one("name") or layer.one("top", "")
        layer["name"] = [f"{name}#{repeats[name]}" if repeats[name] else name]
        repeats[name] += 1
    return net


def _weights_beside(path: Path) -> Path:
    files = sorted(file for file in path.parent.iterdir() if file.suffix.lower() == ".caffemodel")
    visible = [file for file in files if not file.name.startswith(".")]
    candidates = [file for file in visible if file.stem.lower() == path.stem.lower()] or visible
    if len(candidates) != 1:
        problem = f"Several weights files lie beside {path.name}" if candidates else f"{path.name} has no weights"
        raise UnreadableModel(f"{problem}.", f"Put its weights in the same folder, as {path.stem}.caffemodel.")
    return candidates[0]


def _preprocessing(transform: Message) -> dict[str, str]:
    """A data layer's (pixel - mean) * scale, as `mean` and `std` metadata."""
    if not transform or "mean_file" in transform:
        return {}
    return {"mean": str(transform.all("mean_value") or [0]), "std": str([1 / (transform.one("scale") or 1)])}


def net_type() -> Any:
    """The protobuf class of a .caffemodel. It declares only the fields that lead to weights."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="weights.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, (number, kind, repeated) in fields.items():
            label = field_type.LABEL_REPEATED if repeated else field_type.LABEL_OPTIONAL
            typed = {"type_name": f".{kind}"} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Net"))


def read_weights(content: bytes) -> dict[str, list[Array]]:
    """Each layer's blobs, flat: the network decides their shapes. Raises protobuf's DecodeError."""
    net = net_type().FromString(content)
    layers = [*net.layer, *(layer.layer if layer.HasField("layer") else layer for layer in net.layers)]
    return {
        layer.name.decode(errors="replace"): [
            np.array(blob.data or blob.double_data, np.float32) for blob in layer.blobs
        ]
        for layer in layers
        if layer.blobs
    }
