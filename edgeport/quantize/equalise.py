"""Cross-layer equalisation: scale up an activation's weak channels, and scale down the weights that read them.

    conv(W) -> ReLU -> conv(V)    ==>    conv(g W) -> ReLU -> conv(V / g),  g > 0 for each channel

An activation has one scale for all channels, so in depthwise networks a few strong channels leave the others a handful
of levels. The float result does not change. On a residual path, every layer that adds to the path takes the same gains.
"""

from dataclasses import dataclass, field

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
_COMMUTING = op_types(
    "AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "PRELU", "RELU", "RESHAPE", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
)  # fmt: skip


@dataclass
class _Path:
    """Tensors that must take the same gain for each channel, and the layers on either side of them."""

    writers: list[Op] = field(default_factory=list)
    readers: list[Op] = field(default_factory=list)
    rounded: list[Tensor] = field(default_factory=list)
    """Those that get a scale of their own: the results of the writers and of additions."""


def equalise(graph: Graph, samples: Samples) -> None:
    """Changes `graph` in place."""
    paths = _paths(graph)
    if not paths:
        return
    peaks = {tensor: np.zeros(tensor.shape[-1], np.float32) for path in paths for tensor in path.rounded}
    runner = Runner(graph, list(peaks))
    for sample in spaced_samples(samples, _SAMPLES):
        for peak, values in zip(peaks.values(), runner(*sample), strict=True):
            np.maximum(peak, np.abs(values).reshape(-1, len(peak)).max(axis=0), out=peak)
    for path in paths:
        own = [peaks[tensor] for tensor in path.rounded]
        if all(np.isfinite(peak).all() and peak.any() for peak in own):
            _rescale(path, _gains(path, own))


def _paths(graph: Graph) -> list[_Path]:
    """The paths that only layers write and read, and on which every other operator commutes with a positive gain."""
    readers, producers = graph.consumers(), graph.producers()

    def adjustable(op: Op) -> bool:
        if op.type not in _LAYERS or not has_weights(op):
            return False
        # Weights that are merely stored as int8 may change. With a scale for their result too, they were trained so.
        return len(readers[op.inputs[1]]) == 1 and not (op.inputs[1].quant and op.output.quant)

    def path_through(start: Tensor) -> _Path | None:
        path, tensors, is_free = _Path(), [start], True
        seen.add(start)
        for tensor in tensors:
            is_free &= not (tensor in graph.outputs or tensor.quant or tensor.is_score)
            writer, neighbours = producers.get(tensor), list[Tensor]()
            if writer and adjustable(writer) and writer.activation in ("NONE", "RELU"):
                path.writers.append(writer)
                path.rounded.append(tensor)
            elif writer and (operands := _commuting_inputs(writer)):
                neighbours += operands
                path.rounded += [tensor] * (len(operands) > 1)
            else:
                is_free = False
            for op in readers[tensor]:
                if adjustable(op) and op.inputs[0] is tensor and _input_channels(op) == tensor.shape[-1]:
                    path.readers.append(op)
                elif tensor in _commuting_inputs(op):
                    neighbours.append(op.output)
                else:
                    is_free = False
            tensors += [other for other in dict.fromkeys(neighbours) if other not in seen]
            seen.update(neighbours)
        # Where only dense layers read a residual path, they lose about as much weight precision as the path gains.
        pays = len(path.writers) == 1 or any(op.type == "DEPTHWISE_CONV_2D" for op in path.readers)
        return path if is_free and path.readers and pays else None

    seen: set[Tensor] = set()
    starts = (op.output for op in graph.ops if adjustable(op))
    return [path for start in starts if start not in seen and (path := path_through(start))]


def _commuting_inputs(op: Op) -> list[Tensor]:
    """The inputs whose gains become those of the operator's result, channel by channel; none if it is not so."""
    if not op.inputs or len(op.outputs) != 1 or op.activation not in ("NONE", "RELU") or not op.inputs[0].shape:
        return []
    x = op.inputs[0]
    keeps_channels = op.output.shape[-1:] == x.shape[-1:]
    if op.is_a("ADD", "SUB"):
        return op.inputs if all(t.shape == op.output.shape and not t.is_constant for t in op.inputs) else []
    if op.type == "PAD":
        # Channels of zeros after the last one leave the others' numbers as they are.
        commutes = op.inputs[1].is_constant and not op.inputs[1].value[-1, 0]
    elif op.type == "MEAN":
        commutes = keeps_channels and len(x.shape) - 1 not in op.inputs[1].value % len(x.shape)
    else:
        commutes = keeps_channels and op.type in _COMMUTING
    return [x] if commutes else []


def _input_channels(op: Op) -> int:
    return op.inputs[0].shape[-1] if op.type == "DEPTHWISE_CONV_2D" else op.inputs[1].shape[-1]


def _gains(path: _Path, peaks: list[Array]) -> Array:
    """The largest gains that widen the range of none of the path's tensors."""
    channels = max(tensor.shape[-1] for tensor in (*path.rounded, *(op.inputs[0] for op in path.readers)))
    shares = np.zeros(channels, np.float32)
    for peak in peaks:
        shares[: len(peak)] = np.maximum(shares[: len(peak)], peak / peak.max())
    # A channel that is weak on the samples may be strong on other inputs, so it keeps headroom and its gain is capped.
    gains = np.clip(1 / np.maximum(_HEADROOM * shares, 1e-30), 1, _LARGEST_GAIN)
    gains[shares == 0] = 1
    # A depthwise layer has a scale for each channel and absorbs any gain. Other layers pay in weight precision.
    return np.asarray(gains if all(op.type == "DEPTHWISE_CONV_2D" for op in path.readers) else np.sqrt(gains))


def _rescale(path: _Path, gains: Array) -> None:
    """Weights that were stored as int8 keep their integers wherever a per-channel scale can take the gain."""
    for writer in path.writers:
        axis, own = output_axis(writer), gains[: writer.output.shape[-1]]
        bias = Tensor(f"{writer.output.name}/bias", own.shape, data=bias_of(writer) * own)
        writer.inputs = [writer.inputs[0], scaled(writer.inputs[1], own, axis, axis), bias]
    for reader in path.readers:
        weights, own = reader.inputs[1], gains[: reader.inputs[0].shape[-1]]
        factors = 1 / np.repeat(own, weights.shape[-1] // len(own))
        reader.inputs[1] = scaled(weights, factors, len(weights.shape) - 1, output_axis(reader))
