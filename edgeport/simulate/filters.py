"""Check the weights, biases and scales in a compiled model, since a small change need not show in any sample."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from edgeport.graph import ABSENT, Array, Graph, Op, Shape, data_input
from edgeport.simulate.hardware.probe import Filter

_RESEMBLANCE = 0.75
"""The share of non-zero weights that must agree before two filters count as the same layer's."""


class Filters:
    """The source's filters, found by their weights. An NPU operation has a run of one layer's output channels."""

    def __init__(self, graph: Graph) -> None:
        self._by_channel: defaultdict[tuple[Shape, int], list[tuple[Op, Filter, int]]] = defaultdict(list)
        self._by_shape: defaultdict[Shape, list[tuple[Op, Filter, int]]] = defaultdict(list)
        for op in graph.ops:
            for layer in _filters(op):
                self._by_shape[layer.weights.shape].append((op, layer, 0))
                for index, channel in enumerate(layer.weights):
                    self._by_channel[_key(channel)].append((op, layer, index))

    def first_wrong(self, used: Iterable[Filter]) -> tuple[Op, str] | None:
        """Weights like no layer's are ones that Vela made or rearranged, and the samples judge those."""
        return next(filter(None, (self._problem(each) for each in used if each.weights.any())), None)

    def _problem(self, used: Filter) -> tuple[Op, str] | None:
        problems = []
        for op, layer, start in self._placements(used.weights):
            channels = slice(start, start + len(used.weights))
            # Vela may fold what follows into the scales of 16-bit results.
            scaled = op.output.dtype in ("int8", "uint8")
            wrong = [
                np.count_nonzero(layer.weights[channels] != used.weights),
                np.count_nonzero(layer.bias[channels] != used.bias),
                np.count_nonzero(~np.isclose(used.scales, layer.scales[channels], 1e-4, 2**-32)) if scaled else 0,
            ]
            if not any(wrong):
                return None
            if wrong[0] <= (1 - _RESEMBLANCE) * np.count_nonzero(used.weights):
                problems.append((wrong, op))
        if not problems:
            return None
        wrong, op = min(problems, key=lambda problem: problem[0])
        count, what = next(pair for pair in zip(wrong, ("weights", "biases", "scales"), strict=True) if pair[0])
        return op, f"{count} of its {what} {'is' if count == 1 else 'are'} wrong"

    def _placements(self, weights: Array) -> Iterator[tuple[Op, Filter, int]]:
        live = np.flatnonzero(weights.any(axis=(1, 2, 3)))
        for anchor in dict.fromkeys(live[[0, len(live) // 2, -1]].tolist()):
            for op, layer, index in self._by_channel.get(_key(weights[anchor]), ()):
                if 0 <= index - anchor <= len(layer.weights) - len(weights):
                    yield op, layer, index - anchor
        yield from self._by_shape.get(weights.shape, ())


def _key(channel: Array) -> tuple[Shape, int]:
    return channel.shape, hash(channel.tobytes())


def _filters(op: Op) -> Iterator[Filter]:
    if not op.is_a("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
        return
    source, tensor, result = data_input(op).quant, op.inputs[1], op.output.quant
    bias = next(iter(op.inputs[3 if op.type == "TRANSPOSE_CONV" else 2 :]), ABSENT)
    if not (source and result and tensor.quant and bias.is_constant and tensor.dtype in ("int8", "uint8")):
        return
    if tensor.data is None or tensor.data.shape != tensor.shape:
        return
    weights = tensor.data.astype(np.int16)
    if op.type == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    elif op.type == "FULLY_CONNECTED":
        weights = weights.reshape(len(weights), 1, 1, -1)
    weights = weights - np.array(tensor.quant.zero_points, np.int16).reshape(-1, 1, 1, 1)
    forms = [weights]
    if op.type == "TRANSPOSE_CONV":
        # It runs mirrored: whole over an upscaled input, or as one small kernel for each phase of the stride.
        mirrored, (down, across) = weights[:, ::-1, ::-1], (op.options.get(f"stride_{axis}", 1) for axis in "hw")
        forms = [mirrored, *(mirrored[:, y::down, x::across] for y, x in product(range(down), range(across)))]
    biases = np.broadcast_to(0 if bias is ABSENT else bias.value.ravel(), len(weights))
    scales = np.broadcast_to(np.array(tensor.quant.scales) * source.scale / result.scale, len(weights))
    yield from (Filter(form, biases, scales) for form in forms)
