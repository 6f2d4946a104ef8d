"""Where inputs and outputs lie in DRAM, move them through the NPU's cache in long bursts.

x [H, W, 3] -> CONV_2D  =>  RESHAPE to 16 channels -> DEPTHWISE_CONV_2D 1x1 with weights of 1 -> RESHAPE -> CONV_2D
x -> CONV_2D -> SiLU    =>  for each band: slice -> copy -> CONV_2D -> SiLU,  then CONCATENATION
CONV_2D -> y            =>  for each band: slice -> CONV_2D -> copy,  then CONCATENATION

A layer reads and writes DRAM a pixel at a time unless the tensor has exactly 16 channels. By Vela's estimate that takes
YOLOv8n's first layer on an Ethos-U65 three times as long as a copy and the layer together.
A tensor that is too large for the cache is copied and convolved one band of rows at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, gcd

from edgeport.graph import Builder, Graph, Op, Tensor
from edgeport.graph.chains import chain_from
from edgeport.graph.ops import is_static
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor
from edgeport.rewrites.variants.copies import copied
from edgeport.rewrites.views import as_square
from edgeport.rewrites.weights import parameters
from edgeport.rewrites.windows import pad_or_crop, unpadded

_LEAST_BYTES = 4096
_INPUT_SHARE, _OUTPUT_SHARE = 0.4, 0.2
"""The share of the cache that a copy may take. Vela leaves a larger one in DRAM, so it is split into bands."""
BURST_CHANNELS = 16


def stage_inputs(graph: Graph, cache_bytes: int) -> Graph:
    graph, limit = graph.copy(), int(cache_bytes * _INPUT_SHARE)
    for port in filter(_is_worth_staging, graph.inputs):
        if port.size > limit:
            band_input(graph, port, limit)
        elif port not in graph.outputs:
            staged = replace(port, name=f"{port.name}/staged", signature=None)
            graph.ops = _copy(port, staged, [port.name]) + _substituted(graph.ops, port, staged)
    return graph


def stage_outputs(graph: Graph, cache_bytes: int) -> Graph:
    graph, limit = graph.copy(), int(cache_bytes * _OUTPUT_SHARE)
    for port in filter(_is_worth_staging, dict.fromkeys(graph.outputs)):
        writer = graph.producers().get(port)
        if writer and port.size > limit:
            band_output(graph, writer, limit)
        elif writer:
            staged = replace(port, name=f"{port.name}/staged", signature=None)
            after, ops = graph.ops.index(writer) + 1, _substituted(graph.ops, port, staged)
            graph.ops = ops[:after] + _copy(staged, port, writer.sources) + ops[after:]
    return graph


def _is_worth_staging(port: Tensor) -> bool:
    suits = port.dtype == "int8" and port.quant is not None and port.size % BURST_CHANNELS == 0
    return suits and port.size >= _LEAST_BYTES and port.shape[-1] != BURST_CHANNELS


def _copy(source: Tensor, result: Tensor, labels: Sequence[str]) -> list[Op]:
    build, pixels = Builder(labels), source.size // BURST_CHANNELS
    rows = build.reshape(source, (1, *as_square(pixels), BURST_CHANNELS))
    build.reshape(copied(rows, rows, build), result.shape)
    build.ops[-1].outputs = [result]
    return build.ops


def _substituted(ops: Sequence[Op], old: Tensor, new: Tensor) -> list[Op]:
    def swapped(tensors: list[Tensor]) -> list[Tensor]:
        return [new if tensor is old else tensor for tensor in tensors]

    return [replace(op, inputs=swapped(op.inputs), outputs=swapped(op.outputs)) for op in ops]


def band_input(graph: Graph, port: Tensor, band_bytes: int) -> None:
    """Edit `graph` in place so that the convolutions on an input read it through the cache, band by band."""
    edit, readers = Editor(graph, swept=True), graph.consumers()
    layers = [op for op in graph.ops if _can_band(op, edit) and _is_view(unpadded(op, edit)[0], port, edit)]
    if not layers or port.size // port.shape[1] % BURST_CHANNELS:
        return
    edit.sources = (port.name,)
    lines = edit.reshape(port, (1, port.shape[1], -1, BURST_CHANNELS))
    graph.ops.insert(0, edit.ops.pop())

    def staged(x: Tensor, rows: range) -> Tensor:
        part = edit.slice(lines, 1, rows.start, rows.stop)
        return edit.reshape(copied(part, part, edit), (1, len(rows), *x.shape[2:]))

    for op in layers:
        chain = chain_from(op.output, readers, graph.outputs)
        following = chain.ops if chain else ()
        edit.sources, parts = op.sources, []
        for rows in _bands(op.output.shape[1], port.size / band_bytes):
            copies = {op.output: _on_rows(op, rows, staged, edit)}
            for member in following:
                copies[member.output] = edit.clone(member, *(copies.get(tensor, tensor) for tensor in member.inputs))
            parts.append(copies.popitem()[1])
        edit.concat(parts, 1)
        _put_in_place(graph, (op, *following)[-1], edit)


def band_output(graph: Graph, op: Op, band_bytes: int) -> None:
    """Edit `graph` in place so that `op`, if it is a convolution, writes through the cache, band by band."""
    port, edit = op.output, Editor(graph, swept=True)
    if not _can_band(op, edit):
        return
    edit.sources, parts = op.sources, []
    # Bands hold a multiple of this many rows, so that they fill whole bursts.
    row_group = BURST_CHANNELS // gcd(port.size // port.shape[1], BURST_CHANNELS)
    for rows in _bands(port.shape[1] // row_group, port.size / band_bytes):
        part = _on_rows(op, range(rows.start * row_group, rows.stop * row_group), partial(_sliced, edit), edit)
        part = edit.reshape(part, (1, len(rows), -1, BURST_CHANNELS))
        parts.append(copied(part, part, edit))
    edit.reshape(edit.concat(parts, 1), port.shape)
    _put_in_place(graph, op, edit)


def _can_band(op: Op, edit: Editor) -> bool:
    if op.type != "CONV_2D" or not is_static(op) or op.output.shape[0] != 1 or not parameters(op):
        return False
    # No band may lie wholly in the padding.
    return max(unpadded(op, edit)[1][0]) < op.inputs[1].shape[1]


def _is_view(x: Tensor, port: Tensor, edit: Editor) -> bool:
    reshape = edit.writer(x, "RESHAPE")
    return (reshape.inputs[0] if reshape else x) is port and x.shape[:2] == port.shape[:2] and x.quant == port.quant


def _bands(height: int, min_count: float) -> Sequence[range]:
    step = ceil(height / ceil(min_count))
    return [range(start, min(start + step, height)) for start in range(0, height, step)]


def _sliced(edit: Editor, x: Tensor, rows: range) -> Tensor:
    return edit.slice(x, 1, rows.start, rows.stop)


def _on_rows(op: Op, rows: range, fetch: Callable[[Tensor, range], Tensor], edit: Editor) -> Tensor:
    """Add a convolution that computes only these output rows. `fetch` supplies the input rows that it needs."""
    x, ((top, _), (left, _)) = unpadded(op, edit)
    axes = zip((len(rows), op.output.shape[2]), *window(op), strict=True)
    spans = [(count - 1) * stride + (kernel - 1) * dilation + 1 for count, kernel, stride, dilation in axes]
    first = rows.start * window(op)[1][0] - top
    part = fetch(x, range(max(first, 0), min(first + spans[0], x.shape[1])))
    return edit.clone(op, pad_or_crop(part, (max(-first, 0), left), spans, edit), padding="VALID")


def _put_in_place(graph: Graph, old: Op, edit: Editor) -> None:
    edit.ops[-1].outputs = old.outputs
    index = graph.ops.index(old)
    graph.ops[index : index + 1] = edit.ops
    edit.ops = []
    graph.prune()
