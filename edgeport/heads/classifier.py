"""A classifier's head. Its output stays as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array, Graph
from edgeport.graph.layout import image_shape
from edgeport.heads.head import Detections, Function, Head, Size, Task, apply
from edgeport.heads.names import class_names, recorded_names
from edgeport.manifest import Json

_TRANSPARENT = frozenset({"CAST", "DEQUANTIZE", "QUANTIZE", "RESHAPE", "SQUEEZE", "TRANSPOSE"})


@dataclass(frozen=True, kw_only=True)
class Classifier(Head):
    family: str = "classifier"
    function: Function = "none"
    """What turns the output into probabilities."""

    @property
    def task(self) -> Task:
        return "classify"

    def to_json(self) -> Json:
        class_ids = self.class_ids and list(self.class_ids)
        record = {"task": self.task, "family": self.family, "names": list(self.names), "class_ids": class_ids}
        return record | {"function": self.function}

    @classmethod
    def from_json(cls, record: Json) -> "Classifier":
        class_ids = record["class_ids"] and tuple(record["class_ids"])
        return cls(names=tuple(record["names"]), class_ids=class_ids, function=record["function"])

    def decode(
        self,
        outputs: Sequence[Array],
        size: Size,
        *,
        score: float | None = None,
        iou: float | None = None,
        limit: int | None = None,
        every_class: bool = False,
    ) -> Detections:
        """The best classes, five unless `limit` says otherwise, each with the whole input as its box."""
        scores = apply(self.function, np.ravel(outputs[0]).astype(np.float32))
        best = np.argsort(-scores, kind="stable")[: 5 if limit is None else limit]
        if score is not None:
            best = best[scores[best] > score]
        return Detections(np.tile(np.array([0, 0, size[1], size[0]], np.float32), (len(best), 1)), scores[best], best)


def recognise_classifier(graph: Graph, metadata: Mapping[str, str]) -> Classifier | None:
    """One output vector that ends in a softmax, has a recorded name for each value, or is a picture's logits."""
    if len(graph.outputs) != 1 or (count := graph.outputs[0].size) < 2 or count not in graph.outputs[0].shape:
        return None
    producers = graph.producers()
    last = producers.get(graph.outputs[0])
    while last and last.type in _TRANSPARENT:
        last = producers.get(last.inputs[0])
    if last is None or not (graph.outputs[0].is_float or graph.outputs[0].quant):
        return None
    names = class_names(metadata, count)
    if last.type == "SOFTMAX":
        return Classifier(names=names)
    if last.kind == "ethos-u":
        quant = graph.outputs[0].quant
        return Classifier(names=names, function="none" if quant and quant.scale == 1 / 256 else "softmax")
    named = len(recorded_names(metadata)) == count
    if last.type == "LOGISTIC":
        return Classifier(names=names) if named else None
    linear = last.type in ("FULLY_CONNECTED", "CONV_2D", "MEAN", "AVERAGE_POOL_2D") and last.activation == "NONE"
    of_picture = len(graph.inputs) == 1 and image_shape(graph.inputs[0].shape) is not None
    if named or last.type == "LOG_SOFTMAX" or (linear and of_picture):
        return Classifier(names=names, function="softmax")
    return None
