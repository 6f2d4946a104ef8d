"""Scale up the weak channels of an activation, and down the weights that read them.

    conv(W) -> ReLU -> conv(V)    ==>    conv(g W) -> ReLU -> conv(V / g),  g > 0 for each channel

An activation has one scale for all channels, so in depthwise networks a few strong channels leave the others a handful
of levels. The float result does not change.
"""

from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.quantize.calibration import Samples, some_of
from edgeport.quantize.operators import has_weights
from edgeport.quantize.weights import bias_of
from edgeport.runtime import Runner

_SAMPLES = 48
_HEADROOM = 1.5
_LARGEST_GAIN = 32.0
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@dataclass(frozen=True)
class _Link:
    writer: Op
    readers: list[Op]


def equalise(graph: Graph, samples: Samples) -> None:
    """Changes `graph` in place."""
    links = _links(graph)
    if not links:
        return
    tensors = [link.writer.output for link in links]
    peaks = {tensor: np.zeros(tensor.shape[-1], np.float32) for tensor in tensors}
    runner = Runner(graph, tensors)
    for sample in some_of(samples, _SAMPLES):
        for peak, values in zip(peaks.values(), runner(*sample), strict=True):
            np.maximum(peak, np.abs(values).reshape(-1, len(peak)).max(axis=0), out=peak)
    for link in links:
        peak = peaks[link.writer.output]
        if np.isfinite(peak).all() and peak.any():
            _rescale(link, _gains(link, peak))


def _links(graph: Graph) -> list[_Link]:
    readers = graph.consumers()

    def adjustable(op: Op) -> bool:
        return op.type in _LAYERS and has_weights(op) and not op.inputs[1].quant and len(readers[op.inputs[1]]) == 1

    def layers_behind(tensor: Tensor) -> list[Op] | None:
        """The layers that read `tensor`, if nothing else does but operators that commute with a positive gain."""
        if tensor in graph.outputs or tensor.quant or tensor.is_score:
            return None
        layers = []
        for op in readers[tensor]:
            if adjustable(op) and op.inputs[0] is tensor and _input_channels(op) == tensor.shape[-1]:
                layers.append(op)
            elif _commutes(op, tensor) and (further := layers_behind(op.output)):
                layers += further
            else:
                return None
        return layers

    return [
        _Link(op, layers)
        for op in graph.ops
        if adjustable(op) and op.activation in ("NONE", "RELU") and (layers := layers_behind(op.output))
    ]


def _commutes(op: Op, tensor: Tensor) -> bool:
    keeps_channels = op.inputs[0] is tensor and op.output.shape[-1:] == tensor.shape[-1:]
    if op.type == "MEAN":
        return keeps_channels and len(tensor.shape) - 1 not in op.inputs[1].value % len(tensor.shape)
    homogeneous = ("AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "PAD", "RELU", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR")
    return keeps_channels and op.type in homogeneous and op.activation in ("NONE", "RELU")


def _input_channels(op: Op) -> int:
    return op.inputs[0].shape[-1] if op.type == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1]


def _gains(link: _Link, peak: Array) -> Array:
    # A channel that the samples barely woke may be strong on others, so it is left room, and its gain is capped.
    gains = np.clip(peak.max() / np.maximum(_HEADROOM * peak, 1e-30), 1, _LARGEST_GAIN)
    gains[peak == 0] = 1
    # A depthwise layer has a scale for each channel and absorbs any gain. Other layers pay in weight precision.
    return np.asarray(gains if all(op.type == "DEPTHWISE_CONV_2D" for op in link.readers) else np.sqrt(gains))


def _rescale(link: _Link, gains: Array) -> None:
    writer, weights = link.writer, link.writer.inputs[1]
    along = gains if writer.type == "DEPTHWISE_CONV_2D" else gains.reshape(-1, *[1] * (len(weights.shape) - 1))
    bias = Tensor(f"{writer.output.name}/bias", gains.shape, data=bias_of(writer) * gains)
    writer.inputs = [writer.inputs[0], replace(weights, data=weights.value * along), bias]
    for reader in link.readers:
        weights = reader.inputs[1]
        reader.inputs[1] = replace(weights, data=weights.value / np.repeat(gains, weights.shape[-1] // len(gains)))
