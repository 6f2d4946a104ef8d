"""Finds the output that holds a segmentation head's mask prototypes."""

from dataclasses import dataclass

import numpy as np

from edgeport.graph import Graph, Tensor
from edgeport.heads.match.probe import in_float
from edgeport.heads.match.tail import MOVES, before_moves, tail
from edgeport.runtime import Runner

_MOST_OUTPUTS = 16


@dataclass(frozen=True)
class PrototypeOutput:
    maps: Tensor
    """NHWC."""
    shown: Tensor
    channels_first: bool
    """The layout of `shown`. Its shape cannot tell: 32 prototypes are 32x32x32 at an input of 128."""


def find_prototypes(graph: Graph, outputs: list[Tensor]) -> PrototypeOutput | None:
    """An output that is one feature map, finer than those that the others come from, and not just another level."""
    for output in outputs if 1 < len(outputs) <= _MOST_OUTPUTS else ():
        maps = before_moves(graph, output)
        activation = tail(graph, [maps])
        if len(maps.shape) == 4 and len(activation.inputs) == 1 and not any(op.type in MOVES for op in activation.ops):
            others = tail(graph, [tensor for tensor in outputs if tensor is not output]).inputs
            finest = all(len(other.shape) == 4 and other.shape[1] < maps.shape[1] for other in others)
            if finest and any(other.shape[3] != maps.shape[3] for other in others):
                return _with_layout(graph, maps, output)
    return None


def _with_layout(graph: Graph, maps: Tensor, shown: Tensor) -> PrototypeOutput | None:
    moves = Graph([maps], [shown], [op for op in graph.ops if maps not in op.outputs])
    moves.prune()
    numbers = np.arange(maps.size, dtype=np.float32).reshape(maps.shape)
    (moved,) = Runner(in_float(moves, clipping=True), kernels="reference")(numbers)
    for channels_first, expected in ((False, numbers), (True, numbers.transpose(0, 3, 1, 2))):
        if np.array_equal(moved, expected):
            return PrototypeOutput(maps, shown, channels_first)
    return None
