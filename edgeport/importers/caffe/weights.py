"""Read the learned values in a .caffemodel. Only the fields that lead to them are declared; protobuf skips the rest."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from edgeport.graph import Array

# A message's fields as (number, type, whether repeated). `Layer`, `LayerV1` and `LayerV0` are Caffe's three formats.
_SCHEMA = {
    "Net": {"layers": (2, "LayerV1", True), "layer": (100, "Layer", True)},
    "Layer": {"name": (1, "bytes", False), "blobs": (7, "Blob", True)},
    "LayerV1": {"layer": (1, "LayerV0", False), "name": (4, "bytes", False), "blobs": (6, "Blob", True)},
    "LayerV0": {"name": (1, "bytes", False), "blobs": (50, "Blob", True)},
    "Blob": {"data": (5, "float", True), "double_data": (8, "double", True)},
}


def net_type() -> Any:
    """The protobuf class of a whole file."""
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
