"""The builder that each Caffe layer's function is given, and the table of those functions."""

from collections import Counter
from collections.abc import Callable
from math import prod

from edgeport.graph import Array, Tensor
from edgeport.importers.caffe.prototxt import Message
from edgeport.importers.onnx.history import History
from edgeport.importers.onnx.registry import Node

_OPSET = 13

Convert = Callable[..., Tensor | list[Tensor]]
LAYERS: dict[str, Convert] = {}
"""By type. Each takes a `Layer` and the layer's bottoms."""


class MissingWeights(Exception):
    """The .caffemodel is not this network's."""


class Layer(Node):
    """Caffe's layout and most of its layers are ONNX's too, so they are built by the same functions."""

    def __init__(self, message: Message, blobs: list[Array]) -> None:
        name = message.one("name") or message.one("top", "")
        super().__init__(name, message.one("type", ""), _OPSET, (), message.all("top"), History(Counter()))
        self.blobs = blobs
        self.settings = Message()
        """The fields of its `*_param`, of which a layer has one that matters."""
        for field in message:
            if field.endswith("_param"):
                self.settings.update(message.part(field))

    def blob(self, index: int, *shape: int) -> Array:
        if index >= len(self.blobs):
            raise MissingWeights(f"it has no weights for layer {self.sources[0]}")
        if self.blobs[index].size != prod(shape):
            raise MissingWeights(
                f"layer {self.sources[0]} needs {prod(shape):,} values, not {self.blobs[index].size:,}"
            )
        return self.blobs[index].reshape(shape)

    def axis(self, x: Tensor, default: int = 1, field: str = "axis") -> int:
        return range(len(x.shape))[int(self.settings.one(field, default))]

    def pair(self, field: str, default: int, prefix: str = "") -> list[int]:
        """(height, width) of a setting that may be given once, twice, or as `*_h` and `*_w`."""
        both = self.settings.all(field) or [default]
        return [self.settings.one(f"{prefix or field}_{side}", both[at]) for side, at in (("h", 0), ("w", -1))]


def layer(*types: str) -> Callable[[Convert], Convert]:
    def register(function: Convert) -> Convert:
        LAYERS.update(dict.fromkeys(types, function))
        return function

    return register
