"""Cross-layer equalisation: scale up an activation's weak channels, and scale down the weights that read them.

    conv(W) -> ReLU -> conv(V)    ==>    conv(g W) -> ReLU -> conv(V / g),  g > 0 for each channel

An activation has one scale for all channels, so in depthwise networks a few strong channels leave the others a handful
of levels. The float result does not change.
"""

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.ops import WEIGHTED, op_types
from edgeport.quantize.calibration import Samples, spaced_samples
from edgeport.quantize.operators import has_weights
from edgeport.quantize.weights import bias_of
from edgeport.rewrites.weights import output_axis, scaled
from edgeport.runtime import Runner

_SAMPLES = 48
_HEADROOM = 1.5
_LARGEST_GAIN = 32.0
_LAYERS = WEIGHTED - op_types("TRANSPOSE_CONV")


def equalise(graph: Graph, samples: Samples) -> None:
    """Changes `graph` in place."""
    links = _links(graph)
    if not links:
        return
    tensors = [writer.output for writer in links]
    peaks = {tensor: np.zeros(tensor.shape[-1], np.float32) for tensor in tensors}
    runner = Runner(graph, tensors)
    for sample in spaced_samples(samples, _SAMPLES):
        for peak, values in zip(peaks.values(), runner(*sample), strict=True):
            np.maximum(peak, np.abs(values).reshape(-1, len(peak)).max(axis=0), out=peak)
    for writer, readers in links.items():
        peak = peaks[writer.output]
        if np.isfinite(peak).all() and peak.any():
            _rescale(writer, readers, _gains(readers, peak))


def is_trained_for_int8(op: Op) -> bool:
    """Whether the source fixes the scales of a layer's weights and of its result. Weights-only files do not."""
    return bool(op.inputs[1].quant and op.output.quant)


def _links(graph: Graph) -> dict[Op, list[Op]]:
    """Each layer whose result can be equalised, with the layers that read it."""
    readers = graph.consumers()

    def adjustable(op: Op) -> bool:
        is_free = op.type in _LAYERS and has_weights(op) and not is_trained_for_int8(op)
        return is_free and len(readers[op.inputs[1]]) == 1

    def reading_layers(tensor: Tensor) -> list[Op] | None:
        """The layers that read `tensor`, if nothing else does but operators that commute with a positive gain."""
        if tensor in graph.outputs or tensor.quant or tensor.is_score:
            return None
        layers = []
        for op in readers[tensor]:
            if adjustable(op) and op.inputs[0] is tensor and _input_channels(op) == tensor.shape[-1]:
                layers.append(op)
            elif _commutes(op, tensor) and (further := reading_layers(op.output)):
                layers += further
            else:
                return None
        return layers

    return {
        op: layers
        for op in graph.ops
        if adjustable(op) and op.activation in ("NONE", "RELU") and (layers := reading_layers(op.output))
    }


def _commutes(op: Op, tensor: Tensor) -> bool:
    keeps_channels = op.inputs[0] is tensor and op.output.shape[-1:] == tensor.shape[-1:]
    if op.type == "MEAN":
        return keeps_channels and len(tensor.shape) - 1 not in op.inputs[1].value % len(tensor.shape)
    moves = op.is_a("AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR")
    return keeps_channels and (moves or op.is_a("RELU", "LEAKY_RELU")) and op.activation in ("NONE", "RELU")


def _input_channels(op: Op) -> int:
    return op.inputs[0].shape[-1] if op.type == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1]


def _gains(readers: list[Op], peak: Array) -> Array:
    # A channel that is weak on the samples may be strong on other inputs, so it keeps headroom and its gain is capped.
    gains = np.clip(peak.max() / np.maximum(_HEADROOM * peak, 1e-30), 1, _LARGEST_GAIN)
    gains[peak == 0] = 1
    # A depthwise layer has a scale for each channel and absorbs any gain. Other layers pay in weight precision.
    return np.asarray(gains if all(op.type == "DEPTHWISE_CONV_2D" for op in readers) else np.sqrt(gains))


def _rescale(writer: Op, readers: list[Op], gains: Array) -> None:
    """Weights that were stored as int8 keep their integers wherever a per-channel scale can take the gain."""
    axis = output_axis(writer)
    bias = Tensor(f"{writer.output.name}/bias", gains.shape, data=bias_of(writer) * gains)
    writer.inputs = [writer.inputs[0], scaled(writer.inputs[1], gains, axis, axis), bias]
    for reader in readers:
        weights = reader.inputs[1]
        factors = 1 / np.repeat(gains, weights.shape[-1] // len(gains))
        reader.inputs[1] = scaled(weights, factors, len(weights.shape) - 1, output_axis(reader))
