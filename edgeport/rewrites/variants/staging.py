"""Where inputs and outputs lie in DRAM, move them through the NPU's cache in long bursts.

x [H, W, 3] -> CONV_2D   =>   RESHAPE to 16 channels -> DEPTHWISE_CONV_2D 1x1 with weights of 1 -> RESHAPE -> CONV_2D

A layer reads and writes DRAM a pixel at a time unless the tensor has exactly 16 channels. By Vela's estimate that takes
YOLOv8n's first layer on an Ethos-U65 three times as long as a copy and the layer together.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

from edgeport.graph import Builder, Graph, Op, Tensor
from edgeport.rewrites.variants.copies import copied

_CHANNELS = 16
_LEAST_BYTES = 4096


def stage_inputs(graph: Graph, cache_bytes: int) -> Graph:
    graph = graph.copy()
    for port in graph.inputs:
        if _gains(port, cache_bytes) and port not in graph.outputs:
            staged = replace(port, name=f"{port.name}/staged", signature=None)
            graph.ops = _copy(port, staged, [port.name]) + _with(graph.ops, port, staged)
    return graph


def stage_outputs(graph: Graph, cache_bytes: int) -> Graph:
    graph = graph.copy()
    writers = graph.producers()
    for port in dict.fromkeys(graph.outputs):
        if _gains(port, cache_bytes) and port in writers:
            staged = replace(port, name=f"{port.name}/staged", signature=None)
            ops = _with(graph.ops, port, staged)
            after = 1 + next(index for index, op in enumerate(ops) if staged in op.outputs)
            graph.ops = ops[:after] + _copy(staged, port, writers[port].sources) + ops[after:]
    return graph


def _gains(port: Tensor, cache_bytes: int) -> bool:
    suits = port.dtype == "int8" and port.quant is not None and port.size % _CHANNELS == 0
    return suits and _LEAST_BYTES <= port.size <= cache_bytes and port.shape[-1] != _CHANNELS


def _copy(source: Tensor, result: Tensor, labels: Sequence[str]) -> list[Op]:
    build, pixels = Builder(labels), source.size // _CHANNELS
    height = next(height for height in range(isqrt(pixels), 0, -1) if pixels % height == 0)
    rows = build.reshape(source, (1, height, pixels // height, _CHANNELS))
    build.reshape(copied(rows, rows, build), result.shape)
    build.ops[-1].outputs = [result]
    return build.ops


def _with(ops: Sequence[Op], old: Tensor, new: Tensor) -> list[Op]:
    def swapped(tensors: list[Tensor]) -> list[Tensor]:
        return [new if tensor is old else tensor for tensor in tensors]

    return [replace(op, inputs=swapped(op.inputs), outputs=swapped(op.outputs)) for op in ops]
