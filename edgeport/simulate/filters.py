"""Check the weights and biases in a compiled model, since a small change in one need not show in any sample."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edgeport.graph import ABSENT, Array, Graph, Op, Shape

_RESEMBLANCE = 0.75
"""The share of non-zero weights that must agree before two filters count as the same layer's."""


@dataclass(frozen=True, eq=False)
class _Layer:
    op: Op
    weights: Array
    """[out, height, width, in], less their zero point."""
    bias: Array


class Filters:
    """The source's weights, found by content. An NPU operation has a run of one layer's output channels."""

    def __init__(self, graph: Graph) -> None:
        self._by_channel: defaultdict[tuple[Shape, int], list[tuple[_Layer, int]]] = defaultdict(list)
        self._by_shape: defaultdict[Shape, list[_Layer]] = defaultdict(list)
        distinct = {(op.type, *op.inputs[1:]): op for op in reversed(graph.ops)}
        for layer in filter(None, map(_layer, reversed(distinct.values()))):
            self._by_shape[layer.weights.shape].append(layer)
            for index, channel in enumerate(layer.weights):
                self._by_channel[_key(channel)].append((layer, index))

    def first_wrong(self, used: Iterable[tuple[Array, Array]]) -> tuple[Op, str] | None:
        """Weights like no layer's are ones that Vela made or rearranged, and the samples judge those."""
        for weights, bias in used:
            if weights.any() and (problem := self._problem(weights, bias)):
                return problem
        return None

    def _problem(self, weights: Array, bias: Array) -> tuple[Op, str] | None:
        problems = []
        for layer, start in self._placements(weights):
            channels = slice(start, start + len(weights))
            wrong = int(np.count_nonzero(layer.weights[channels] != weights))
            biases = int(np.count_nonzero(layer.bias[channels] != bias))
            if not wrong and not biases:
                return None
            if wrong <= (1 - _RESEMBLANCE) * np.count_nonzero(weights):
                problems.append((wrong, biases, layer.op))
        if not problems:
            return None
        wrong, biases, op = min(problems, key=lambda problem: problem[:2])
        return op, f"its {'weights' if wrong else 'biases'} are wrong (changed values: {wrong or biases})"

    def _placements(self, weights: Array) -> Iterator[tuple[_Layer, int]]:
        live = np.flatnonzero(weights.any(axis=(1, 2, 3)))
        for anchor in dict.fromkeys(live[[0, len(live) // 2, -1]].tolist()):
            for layer, index in self._by_channel.get(_key(weights[anchor]), ()):
                if 0 <= index - anchor <= len(layer.weights) - len(weights):
                    yield layer, index - anchor
        for layer in self._by_shape.get(weights.shape, ()):
            yield layer, 0


def _key(channel: Array) -> tuple[Shape, int]:
    return channel.shape, hash(channel.tobytes())


def _layer(op: Op) -> _Layer | None:
    if op.type not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
        return None
    tensor = op.inputs[1]
    if tensor.data is None or tensor.quant is None or tensor.dtype not in ("int8", "uint8"):
        return None
    if tensor.data.shape != tensor.shape:
        return None
    weights = tensor.data.astype(np.int16)
    if op.type == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    elif op.type == "FULLY_CONNECTED":
        weights = weights.reshape(len(weights), 1, 1, -1)
    elif op.type == "TRANSPOSE_CONV":
        weights = weights[:, ::-1, ::-1]
    weights = weights - np.array(tensor.quant.zero_points, np.int16).reshape(-1, 1, 1, 1)
    bias = next(iter(op.inputs[3 if op.type == "TRANSPOSE_CONV" else 2 :]), ABSENT)
    if bias.data is None:
        return None
    return _Layer(op, weights, np.zeros(len(weights), np.int32) if bias is ABSENT else bias.data.ravel())
