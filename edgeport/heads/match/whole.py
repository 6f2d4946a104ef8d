"""What a `@graph_family` returns: how to read a graph's outputs, and where the graph could end earlier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.heads.record import Head


@dataclass(frozen=True)
class Cut:
    """A proposal to end the graph at feature maps. It is used only if it reproduces the source's own outputs."""

    maps: dict[str, Tensor]
    """The new outputs, which are NHWC, by the names that they get."""
    head: Head
    """Reads `maps`."""
    reproduced: Callable[[Sequence[Array], Sequence[Array]], float]
    """From the values of `maps` and of the source's outputs: the share of those outputs that `head` reproduces."""
    score_logits: Sequence[Tensor] = ()
    """Those of `maps` whose sigmoids are confidence scores."""


@dataclass(frozen=True)
class GraphMatch:
    head: Head | None
    """Reads the graph's outputs as they are; None if no record can describe them."""
    cuts: Sequence[Cut] = ()
    """The readings that the graph's structure allows, likeliest first. The one that fits the source best is taken."""


def noise(graph: Graph, seed: int = 0) -> list[Array]:
    """Random real values for the inputs: from 0 to 1, or over the whole range of an input that has a scale."""
    rng = np.random.default_rng(seed)
    values = []
    for tensor in graph.inputs:
        value = rng.random(tensor.shape, np.float32)
        if tensor.quant:
            value = tensor.quant.dequantize(np.rint(value * 255 - (0 if tensor.dtype == "uint8" else 128)))
        values.append(value if tensor.is_float or tensor.quant else np.zeros(tensor.shape, tensor.dtype))
    return values
