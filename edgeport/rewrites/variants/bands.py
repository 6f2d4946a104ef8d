"""Stage an input or output that is too large for the NPU's cache, one band of rows at a time.

x -> CONV_2D -> SiLU   =>   for each band: slice -> copy -> CONV_2D -> SiLU,  then CONCATENATION
CONV_2D -> y           =>   for each band: slice -> CONV_2D -> copy,  then CONCATENATION
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, gcd

from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.chains import chain_from
from edgeport.graph.ops import is_static
from edgeport.graph.shapes import window
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.variants.copies import copied
from edgeport.rewrites.weights import parameters
from edgeport.rewrites.windows import framed, unpadded

BURST_CHANNELS = 16


def band_input(graph: Graph, port: Tensor, band_bytes: int) -> None:
    """Changes `graph` in place, if convolutions read the input."""
    edit, readers = Editor(graph, swept=True), graph.consumers()
    layers = [op for op in graph.ops if _suits(op, edit) and _is_view(unpadded(op, edit)[0], port, edit)]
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
            twins = {op.output: _on_rows(op, rows, staged, edit)}
            for member in following:
                twins[member.output] = edit.redo(member, *(twins.get(tensor, tensor) for tensor in member.inputs))
            parts.append(twins.popitem()[1])
        edit.concat(parts, 1)
        _put_in_place(graph, (op, *following)[-1], edit)


def band_output(graph: Graph, op: Op, band_bytes: int) -> None:
    """Changes `graph` in place, if `op` is a convolution."""
    port, edit = op.output, Editor(graph, swept=True)
    if not _suits(op, edit):
        return
    edit.sources, parts = op.sources, []
    # So many rows fill whole bursts.
    together = BURST_CHANNELS // gcd(port.size // port.shape[1], BURST_CHANNELS)
    for rows in _bands(port.shape[1] // together, port.size / band_bytes):
        part = _on_rows(op, range(rows.start * together, rows.stop * together), partial(_sliced, edit), edit)
        part = edit.reshape(part, (1, len(rows), -1, BURST_CHANNELS))
        parts.append(copied(part, part, edit))
    edit.reshape(edit.concat(parts, 1), port.shape)
    _put_in_place(graph, op, edit)


def _suits(op: Op, edit: Editor) -> bool:
    if op.type != "CONV_2D" or not is_static(op) or op.output.shape[0] != 1 or not parameters(op):
        return False
    # No band may lie wholly in the padding.
    return max(unpadded(op, edit)[1][0]) < op.inputs[1].shape[1]


def _is_view(x: Tensor, port: Tensor, edit: Editor) -> bool:
    reshape = edit.writer(x, "RESHAPE")
    return (reshape.inputs[0] if reshape else x) is port and x.shape[:2] == port.shape[:2] and x.quant == port.quant


def _bands(height: int, least: float) -> Sequence[range]:
    step = ceil(height / ceil(least))
    return [range(start, min(start + step, height)) for start in range(0, height, step)]


def _sliced(edit: Editor, x: Tensor, rows: range) -> Tensor:
    return edit.slice(x, 1, rows.start, rows.stop)


def _on_rows(op: Op, rows: range, fetch: Callable[[Tensor, range], Tensor], edit: Editor) -> Tensor:
    """Some rows of a convolution's result. `fetch` gives some rows of its input."""
    x, ((top, _), (left, _)) = unpadded(op, edit)
    axes = zip((len(rows), op.output.shape[2]), *window(op), strict=True)
    spans = [(count - 1) * stride + (kernel - 1) * dilation + 1 for count, kernel, stride, dilation in axes]
    first = rows.start * window(op)[1][0] - top
    part = fetch(x, range(max(first, 0), min(first + spans[0], x.shape[1])))
    return edit.redo(op, framed(part, (max(-first, 0), left), spans, edit), padding="VALID")


def _put_in_place(graph: Graph, old: Op, edit: Editor) -> None:
    edit.ops[-1].outputs = old.outputs
    index = graph.ops.index(old)
    graph.ops[index : index + 1] = edit.ops
    edit.ops = []
    graph.prune()
