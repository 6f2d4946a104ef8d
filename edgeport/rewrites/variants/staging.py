"""Where inputs and outputs lie in DRAM, move them through the NPU's cache in long bursts.

x [H, W, 3] -> CONV_2D   =>   RESHAPE to 16 channels -> DEPTHWISE_CONV_2D 1x1 with weights of 1 -> RESHAPE -> CONV_2D

A layer reads and writes DRAM a pixel at a time unless the tensor has exactly 16 channels. By Vela's estimate that takes
YOLOv8n's first layer on an Ethos-U65 three times as long as a copy and the layer together.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

from edgeport.graph import Builder, Graph, Op, Tensor
from edgeport.rewrites.variants.bands import BURST_CHANNELS, band_input, band_output
from edgeport.rewrites.variants.copies import copied

_LEAST_BYTES = 4096
_INPUT_SHARE, _OUTPUT_SHARE = 0.4, 0.2
"""Of the cache. Vela leaves a larger copy in DRAM, so that goes in bands."""


def stage_inputs(graph: Graph, cache_bytes: int) -> Graph:
    graph, most = graph.copy(), int(cache_bytes * _INPUT_SHARE)
    for port in filter(_gains, graph.inputs):
        if port.size > most:
            band_input(graph, port, most)
        elif port not in graph.outputs:
            staged = replace(port, name=f"{port.name}/staged", signature=None)
            graph.ops = _copy(port, staged, [port.name]) + _with(graph.ops, port, staged)
    return graph


def stage_outputs(graph: Graph, cache_bytes: int) -> Graph:
    graph, most = graph.copy(), int(cache_bytes * _OUTPUT_SHARE)
    for port in filter(_gains, dict.fromkeys(graph.outputs)):
        writer = graph.producers().get(port)
        if writer and port.size > most:
            band_output(graph, writer, most)
        elif writer:
            staged = replace(port, name=f"{port.name}/staged", signature=None)
            after, ops = graph.ops.index(writer) + 1, _with(graph.ops, port, staged)
            graph.ops = ops[:after] + _copy(staged, port, writer.sources) + ops[after:]
    return graph


def _gains(port: Tensor) -> bool:
    suits = port.dtype == "int8" and port.quant is not None and port.size % BURST_CHANNELS == 0
    return suits and port.size >= _LEAST_BYTES and port.shape[-1] != BURST_CHANNELS


def _copy(source: Tensor, result: Tensor, labels: Sequence[str]) -> list[Op]:
    build, pixels = Builder(labels), source.size // BURST_CHANNELS
    height = next(height for height in range(isqrt(pixels), 0, -1) if pixels % height == 0)
    rows = build.reshape(source, (1, height, pixels // height, BURST_CHANNELS))
    build.reshape(copied(rows, rows, build), result.shape)
    build.ops[-1].outputs = [result]
    return build.ops


def _with(ops: Sequence[Op], old: Tensor, new: Tensor) -> list[Op]:
    def swapped(tensors: list[Tensor]) -> list[Tensor]:
        return [new if tensor is old else tensor for tensor in tensors]

    return [replace(op, inputs=swapped(op.inputs), outputs=swapped(op.outputs)) for op in ops]
