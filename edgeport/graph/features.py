"""Per-feature scaling: inputs that take (x - offset) / scale, with a pair of numbers for each index of the last axis.

The record travels in the graph's metadata. From there on, such an input's real values are the scaled ones.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeport.errors import UnreadableModel
from edgeport.graph.model import Array, Graph

METADATA_KEY = "edgeport_features"


@dataclass(frozen=True)
class FeatureScaling:
    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def of(cls, offset: Array, scale: Array) -> "FeatureScaling":
        """Rounded to float32, as the firmware holds them."""
        return cls(*(tuple(np.asarray(values, np.float32).tolist()) for values in (offset, scale)))

    def __call__(self, values: Array) -> Array:
        offset, scale = np.array(self.offset, np.float32), np.array(self.scale, np.float32)
        return np.asarray((np.asarray(values, np.float32) - offset) / scale)

    def to_json(self) -> dict[str, list[float]]:
        return {"feature_offset": list(self.offset), "feature_scale": list(self.scale)}


def feature_scalings(graph: Graph) -> dict[int, FeatureScaling]:
    """By the position of the input."""
    try:
        scalings = {
            entry["input"]: FeatureScaling.of(entry["feature_offset"], entry["feature_scale"])
            for entry in json.loads(graph.metadata.get(METADATA_KEY, b"[]"))
        }
        for index, each in scalings.items():
            if not len(each.offset) == len(each.scale) == graph.inputs[index].shape[-1] or not all(each.scale):
                raise ValueError(index)
    except (LookupError, TypeError, ValueError) as error:
        raise UnreadableModel("The model's record of its input scaling is damaged.", "Convert it again.") from error
    return scalings


def record_scalings(graph: Graph, scalings: Mapping[int, FeatureScaling]) -> Graph:
    record = [{"input": index} | scaling.to_json() for index, scaling in scalings.items()]
    return replace(graph, metadata=graph.metadata | {METADATA_KEY: json.dumps(record, separators=(",", ":")).encode()})


def scaled_sample(sample: list[Array], scalings: Mapping[int, FeatureScaling]) -> list[Array]:
    """One sample's readings as the real values of the graph's inputs."""
    return [scalings[index](values) if index in scalings else values for index, values in enumerate(sample)]
