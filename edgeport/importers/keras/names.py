"""Restore the Keras names of inputs, outputs and layers in the TFLite file that TensorFlow wrote."""

import re
from collections import Counter
from collections.abc import Sequence

from edgeport.graph import Graph

_MARK = re.compile(r"layer\.(\d+)\.[_\d]*/")
"""The scope that worker.py puts around each layer."""
_CALL = re.compile(r"(Stateful)?PartitionedCall|Identity")


def name_after_keras(file: Graph, inputs: Sequence[str], outputs: Sequence[str], layers: Sequence[str]) -> None:
    """Name the ports, and attribute each operator to its layers."""
    for signature in file.signatures:  # Only the route that keeps variables writes one, and it shuffles the ports.
        file.inputs, file.outputs = (
            [ports[key] for key in sorted(ports)] for ports in (signature.inputs, signature.outputs)
        )
    readers = file.consumers()
    for op in file.ops:
        weights = [tensor for tensor in op.inputs[1:2] if tensor.is_constant and len(readers[tensor]) == 1]
        names = [tensor.name for tensor in op.outputs[:1]]
        # An output has lost its node's name, but its weights have not.
        op.sources = _layers(names, layers) or _layers([tensor.name for tensor in weights], layers)
    for tensor in file.tensors():
        tensor.name = _MARK.sub("", tensor.name.partition(";")[0])
    repeats: Counter[str] = Counter()
    for tensor, name in zip((*file.inputs, *file.outputs), (*inputs, *outputs), strict=True):
        tensor.name = f"{name}_{repeats[name]}" if repeats[name] else name
        repeats[name] += 1
    for op in file.ops:
        op.sources = op.sources or tuple(tensor.name for tensor in op.outputs[:1])


def _layers(names: Sequence[str], layers: Sequence[str]) -> tuple[str, ...]:
    """The Keras layers behind tensors. A fused tensor's name lists its nodes, last first, and shared constants."""
    sources = []
    for node in (node for name in names for node in name.split(";")):
        if marks := _MARK.findall(node):
            sources.append(layers[int(marks[-1])])
        elif scopes := [scope for scope in node.split("/")[:-1] if not _CALL.match(scope)]:
            sources.append(scopes[min(1, len(scopes) - 1)])  # In a SavedModel: the model's scope, then the layer's.
    return tuple(dict.fromkeys(reversed(sources)))
