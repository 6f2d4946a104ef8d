"""Bias correction: layer by layer, cancel the mean error that the integer model has accumulated so far.

Rounding and clipping errors do not average to zero: flat areas of a picture all round the same way, as does a SiLU's
tail. The error is averaged where the layer's activation passes it on. A plain mean would be set by the background,
and correcting that lowers every detection's score.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor, data_input
from edgeport.graph.ops import op_types
from edgeport.progress import Progress
from edgeport.quantize.apply import apply
from edgeport.quantize.calibration import Samples, largest_activation, spaced_samples
from edgeport.quantize.operators import has_weights, only_moves
from edgeport.quantize.sharing import QuantSpec
from edgeport.quantize.vjp import is_unclamped
from edgeport.quantize.weights import WeightLayer
from edgeport.runtime import Runner, side_threads

_VALUES = 2**19
"""A sample whose largest tensor is bigger than this counts as several."""
_LEAST_SAMPLES = 4
_POSITIONS = 1024
_ONE_SIDED = op_types("ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "PRELU", "RELU", "RELU6")

Values = dict[Tensor, list[Array]]
"""Each live tensor's value for each sample."""


def correct_biases(
    graph: Graph,
    specs: Mapping[Tensor, QuantSpec],
    layers: Sequence[WeightLayer],
    samples: Samples,
    count: int,
    progress: Progress,
) -> None:
    """Changes the biases of `layers`. Runs at most `count` samples, one layer at a time to bound memory."""
    batch = list(spaced_samples(samples, max(min(count, count * _VALUES // largest_activation(graph)), _LEAST_SAMPLES)))
    if len(batch) < _LEAST_SAMPLES or not layers:
        return
    exact = {tensor: [sample[index] for sample in batch] for index, tensor in enumerate(graph.inputs)}
    stored = {
        tensor: [specs[tensor].quant.quantize(value) for value in values] if tensor in specs else values
        for tensor, values in exact.items()
    }
    layer_of = {op: layer for layer in layers for op in layer.ops}
    readers = graph.consumers()
    stages = list(_stages(graph))
    last_use = {tensor: stage for stage in stages for tensor in (*stage.outputs, *stage.inputs)}
    with side_threads(1) as pool:
        # The float model depends on no correction, so another thread runs it one stage ahead.
        pending = pool.submit(_run, stages[0], stages[0], dict(exact), len(batch))
        for done, stage in enumerate(stages, 1):
            op, weights = stage.ops[0], {}
            exact |= pending.result()
            if done < len(stages):
                pending = pool.submit(_run, stages[done], stages[done], dict(exact), len(batch))
            if layer := layer_of.get(op):
                if (source := data_input(op)) in stored and not only_moves(op):
                    inputs = (specs[source].quant.dequantize(value) for value in stored[source])
                    error = _mean_error(op, exact[op.output], inputs, readers[op.output])
                    layer.biases[op] = layer.biases[op] + error
                weights = {layer.tensor: layer.quantize()}
            stored |= _run(stage, apply(stage, specs, weights, "int8"), stored, len(batch))
            for tensor in (*stage.inputs, *stage.outputs):
                if last_use[tensor] is stage:
                    del exact[tensor], stored[tensor]
            progress("Correcting biases", done, len(stages))


def _stages(graph: Graph) -> Iterator[Graph]:
    """Split the graph before each layer with weights. A piece outputs that layer's result and what later ones read."""
    starts = sorted({0, *(index for index, op in enumerate(graph.ops) if has_weights(op))})
    last_read = {tensor: index for index, op in enumerate(graph.ops) for tensor in op.inputs}
    for start, end in zip(starts, [*starts[1:], len(graph.ops)], strict=True):
        ops = graph.ops[start:end]
        written = dict.fromkeys(tensor for op in ops for tensor in op.outputs)
        read = dict.fromkeys(tensor for op in ops for tensor in op.inputs if not tensor.is_constant)
        outputs = [tensor for tensor in written if last_read.get(tensor, 0) >= end or tensor is ops[0].output]
        yield Graph([tensor for tensor in read if tensor not in written], outputs, ops)


def _run(stage: Graph, runnable: Graph, values: Values, count: int) -> Values:
    runner = Runner(runnable)
    results = [runner(*(values[tensor][index] for tensor in stage.inputs)) for index in range(count)]
    return dict(zip(stage.outputs, map(list, zip(*results, strict=True)), strict=True))


def _mean_error(op: Op, references: list[Array], inputs: Iterator[Array], readers: list[Op]) -> Array:
    """Each channel's mean error when the layer reads `inputs`, shrunk where two halves of the samples disagree."""
    linear = replace(op, options=op.options | {"fused_activation_function": "NONE"})
    runner = Runner(Graph([data_input(op)], [op.output], [linear]))
    channels = op.output.shape[-1]
    one_sided = op.output.is_score or any(reader.type in _ONE_SIDED for reader in readers)
    # An odd step, so that the positions do not line up in columns.
    positions = slice(None, None, op.output.size // channels // _POSITIONS | 1)
    errors, totals = np.zeros((2, channels)), np.ones((2, channels))
    for index, (result, value) in enumerate(zip(references, inputs, strict=True)):
        reference, actual = (array.reshape(-1, channels)[positions] for array in (result, runner(value)[0]))
        weight = _squared_slope(op, reference, one_sided)
        errors[index % 2] += (weight * (reference - actual)).sum(axis=0)
        totals[index % 2] += weight.sum(axis=0)
    first, second = errors / totals
    agreement = np.clip(4 * (first @ second) / (np.square(first + second).sum() + 1e-30), 0, 1)
    return np.asarray(agreement * (first + second) / 2, np.float32)


def _squared_slope(op: Op, results: Array, one_sided: bool) -> Array:
    """Roughly how much of a squared error in each result the activation function passes on."""
    if op.activation != "NONE":
        return is_unclamped(op, results).astype(np.float32)
    return np.asarray((1 + np.exp(-np.maximum(results, -20))) ** -2) if one_sided else np.ones_like(results)
