"""Make an input take scaled features, so that one int8 scale serves features in unlike units.

x -> SUB mean -> DIV std -> FULLY_CONNECTED   =>   (x - mean) / std -> FULLY_CONNECTED
x -> FULLY_CONNECTED(W, b)                    =>   (x - offset) / scale -> FULLY_CONNECTED(W * scale, b + W . offset)

The second form is written as a MUL and an ADD, which are then folded into the layer.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport.graph import Array, Builder, Graph, Tensor
from edgeport.graph.features import FeatureScaling, record_scalings
from edgeport.graph.ops import is_static
from edgeport.rewrites.driver import run
from edgeport.rewrites.lowerings.channel_scaling import fold_into_layer_below
from edgeport.rewrites.operands import ARITHMETIC, affine

_NEGLIGIBLE = 1e-4
"""What is left of a normalisation after its own offset and scale, in float32, have been taken out."""


def leading_normalisation(graph: Graph, x: Tensor) -> tuple[Tensor, Array, Array]:
    """The last tensor that is `x * gain + shift` along the last axis and that all of `x` goes through, with the two."""
    readers, gain, shift = graph.consumers(), np.ones(x.shape[-1]), np.zeros(x.shape[-1])
    while x not in graph.outputs and len(readers[x]) == 1:
        (op,) = readers[x]
        if op.type not in ARITHMETIC or not is_static(op) or op.activation != "NONE" or op.output in graph.outputs:
            break
        if not (step := affine(op)) or not step.scale.all():
            break
        x, gain, shift = op.output, gain * step.scale, shift * step.scale + step.shift
    return x, gain, shift


def take_scaled_features(graph: Graph, scalings: Mapping[int, FeatureScaling]) -> Graph:
    """A float graph that gives the same results when the inputs at these positions are scaled first."""
    graph = graph.copy()
    for index, scaling in scalings.items():
        old = graph.inputs[index]
        normalised, gain, shift = leading_normalisation(graph, old)
        gain, shift = gain * scaling.scale, gain * scaling.offset + shift
        graph.ops = [op for op in graph.ops if normalised not in op.outputs]
        graph.inputs[index] = x = replace(old, quant=None)
        graph.replace_uses({normalised: x})
        graph.prune()
        _insert_after(graph, _past_reshapes(graph, x), gain, shift, old.name)
    return record_scalings(run(graph, rewrites=(fold_into_layer_below,)), scalings)


def adds_offset_back(graph: Graph, index: int) -> bool:
    """Whether no layer could take in this input's offsets, so that a tensor holds the unscaled readings again."""
    return any(op.type == "ADD" and op.sources == (_source(graph.inputs[index].name),) for op in graph.ops)


def _source(input_name: str) -> str:
    return f"{input_name}/unscale"


def _past_reshapes(graph: Graph, x: Tensor) -> Tensor:
    """The last reshape of `x` alone in which the features still repeat along the last axis, as in a flat window."""
    readers, features = graph.consumers(), x.shape[-1]
    while x not in graph.outputs and len(readers[x]) == 1 and (op := readers[x][0]).type == "RESHAPE":
        if op.output.shape[-1] % features:
            break
        x = op.output
    return x


def _insert_after(graph: Graph, x: Tensor, gain: Array, shift: Array, input_name: str) -> None:
    b, y, repeats = Builder((_source(input_name),)), x, x.shape[-1] // len(gain)
    if np.abs(gain - 1).max() > _NEGLIGIBLE:
        y = b.op("MUL", y, np.tile(gain, repeats))
    if np.abs(shift).max() > _NEGLIGIBLE:
        y = b.op("ADD", y, np.tile(shift, repeats))
    graph.replace_uses({x: y})
    position = next((place + 1 for place, op in enumerate(graph.ops) if x in op.outputs), 0)
    graph.ops[position:position] = b.ops
