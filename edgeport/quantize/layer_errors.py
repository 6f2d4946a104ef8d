"""Each layer's error against float: what has accumulated up to it, and what it adds itself."""

from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.chains import chain_from
from edgeport.quantize.calibration import Samples
from edgeport.quantize.gradients import Gradients
from edgeport.quantize.objective import unsaturated
from edgeport.runtime import Runner

_VALUES = 2**23
"""About how many values are compared: several samples of a small model, and one of a large one."""
MOST_SAMPLES = 8
_LARGEST_MODEL = 2**27
_LARGEST_WITH_GRADIENTS = 2**25


@dataclass(frozen=True)
class LayerError:
    """RMS error as a share of the float result's RMS. A layer is measured after its activation.

    Values are weighted by their gradients, since ranges clip on purpose those that the outputs do not depend on.
    """

    layer: str
    accumulated: float
    own: float
    """The layer's error when its inputs are the float model's values."""


def layer_errors(float_graph: Graph, integer: Graph, samples: Samples) -> dict[str, LayerError]:
    """By the name of the layer's result, which both graphs share. Empty for a model too large to hold at once."""
    floats = {tensor.name: tensor for tensor in float_graph.tensors() if tensor.is_float and not tensor.is_constant}
    inner = _inside_activations(float_graph)
    labels = {tensor: op.label for tensor, op in integer.producers().items()}
    shared = (tensor for tensor in labels if tensor.name in floats and floats[tensor.name].shape == tensor.shape)
    results = [tensor for tensor in shared if tensor.name not in inner]
    size = sum(tensor.size for tensor in results)
    if not 0 < size <= _LARGEST_MODEL:
        return {}
    feeds = {tensor: replace(tensor) for tensor in results}
    isolated = replace(
        integer,
        inputs=[*integer.inputs, *feeds.values()],
        ops=[replace(op, inputs=[feeds.get(tensor, tensor) for tensor in op.inputs]) for op in integer.ops],
    )
    gradients = Gradients(float_graph) if size <= _LARGEST_WITH_GRADIENTS else None
    float_results = [floats[tensor.name] for tensor in results]
    exact = Runner(float_graph, [*float_results, *(gradients.needs if gradients else ())])
    accumulated, own = Runner(integer, results), Runner(isolated, results)
    sums = np.zeros((len(results), 3))
    for index in range(min(len(samples), max(1, _VALUES // size), MOST_SAMPLES)):
        sample = samples[index]
        values = dict(zip(exact.outputs, exact(*sample), strict=True))
        stacks = {tensor: value[None] for tensor, value in values.items()}
        by_tensor = dict(gradients(stacks, np.random.default_rng(index))) if gradients else {}
        references = [values[tensor] for tensor in float_results]
        measured = accumulated.real(*sample), own.real(*sample, *references)
        rows = zip(float_results, results, references, *measured, strict=True)
        sums += [_powers(real, stored, by_tensor.get(real), *arrays) for real, stored, *arrays in rows]
    shares = np.sqrt(sums[:, 1:] / np.maximum(sums[:, :1], 1e-30)).tolist()
    return {tensor.name: LayerError(labels[tensor], *pair) for tensor, pair in zip(results, shares, strict=True)}


def _inside_activations(graph: Graph) -> set[str]:
    """Tensors that are clipped on purpose, since only an activation's result matters."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    chains = filter(None, (chain_from(op.output, readers, outputs) for op in graph.ops if op.outputs))
    return {tensor.name for chain in chains for tensor in (chain.input, *(op.output for op in chain.ops[:-1]))}


def _powers(tensor: Tensor, stored: Tensor, gradient: Array | None, reference: Array, *others: Array) -> list[float]:
    reference = unsaturated(tensor, reference)
    weights = np.ones(1) if gradient is None else gradient.astype(np.float64)
    parts = (weights * part for part in (reference, *(other - reference for other in others)))
    signal, *errors = (float(np.vdot(part, part)) for part in parts)
    # Scores are next to nothing where nothing is found, and storing them as zero is no loss.
    least = stored.size * stored.quant.scale**2 * float(np.square(weights).mean()) if stored.quant else 0.0
    return [max(signal, least), *errors]
