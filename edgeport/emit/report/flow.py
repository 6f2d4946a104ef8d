"""The report's diagram of one inference: runs of NPU operators (islands), CPU operators, and the cut."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from edgeport.emit.report import text
from edgeport.emit.report.subject import Reported
from edgeport.graph import Op, Tensor, unique_names
from edgeport.heads import Detector
from edgeport.npu import Compiled, is_npu_op
from edgeport.text import count, listed

_PORTS_SHOWN = 4


class Stage(NamedTuple):
    kind: Literal["port", "npu", "cpu", "cut"]
    title: str
    lines: list[str]
    row: int | None = None
    """Its first layer in the table."""


def stages(reported: Reported) -> list[Stage]:
    """In the compiled file's order, since Vela moves CPU operators to join islands. Empty without such a file."""
    if not reported.footprint:
        return []
    graph = reported.graph
    middle = _compute_stages(reported, reported.footprint.graph.ops)
    return [_ports("Input", graph.inputs), *middle, _ports("Output", graph.outputs), *_cut(reported)]


def _ports(word: str, tensors: list[Tensor]) -> Stage:
    lines = [f"{tensor.dtype} {text.shape(tensor.shape)}" for tensor in tensors]
    if len(lines) > _PORTS_SHOWN:
        lines[_PORTS_SHOWN - 1 :] = [f"and {len(lines) - _PORTS_SHOWN + 1:,} more"]
    return Stage("port", word + "s" * (len(tensors) != 1), lines)


def _compute_stages(reported: Reported, ops: list[Op]) -> Iterator[Stage]:
    # Vela keeps the names of the tensors that pass between the NPU and the CPU.
    names, compiled = unique_names(reported.graph), reported.compiled
    rows = {names[tensor]: row for row, op in enumerate(reported.graph.ops) for tensor in op.outputs}
    islands = {op: number for number, op in enumerate(filter(is_npu_op, ops), 1)}
    writers = {tensor: row for row, op in enumerate(reported.graph.ops) for tensor in op.outputs}
    for island, group in groupby(ops, islands.get):
        members = list(group)
        output_rows = [rows[tensor.name] for op in members for tensor in op.outputs if tensor.name in rows]
        if island is None:
            yield Stage(
                "cpu", "CPU", [_operator_counts(Counter(op.kind for op in members))], min(output_rows, default=None)
            )
            continue
        title = f"NPU island {island}" if len(islands) > 1 else "NPU"
        if not compiled:
            yield Stage("npu", title, ["one command stream"], min(output_rows, default=None))
            continue
        layer_rows = _take_island(compiled, output_rows, writers)
        cycles = sum(compiled.layers[row].cycles for row in layer_rows)
        lines = [count(len(layer_rows), "layer"), *[f"{cycles:,} cycles"] * reported.itemised]
        yield Stage("npu", title, lines, min(layer_rows, default=None))


def _take_island(compiled: Compiled, output_rows: Iterable[int], writers: dict[Tensor, int]) -> set[int]:
    """The rows of the NPU layers that feed `output_rows`. Removes them from `writers`, so each counts once."""
    layer_rows, pending = set(), list(output_rows)
    while pending:
        layer = compiled.layers[row := pending.pop()]
        if layer.on_npu and row not in layer_rows:
            layer_rows.add(row)
            for tensor in layer.op.outputs:
                writers.pop(tensor, None)
            pending += (writers[tensor] for tensor in layer.op.inputs if tensor in writers)
    return layer_rows


def _operator_counts(kinds: Counter[str]) -> str:
    return listed(kind if number == 1 else f"{number} {kind}" for kind, number in kinds.most_common())


def _cut(reported: Reported) -> Iterator[Stage]:
    if not (build := reported.build):
        return
    removed = next((finding.ops for finding in build.findings if finding.code == "post-processing-cut"), None)
    if removed is not None:
        where = f"kept in {build.remainder}" if build.remainder else "left to the firmware"
        yield Stage("cut", "Cut off", [_operator_counts(Counter(removed)), where])
    elif isinstance(head := build.head, Detector):
        steps = ["decoding" if head.layout == "raw" else "thresholds", *["NMS"] * head.selection.suppress]
        yield Stage("cut", "Cut: left to the firmware", [listed(steps), f"{head.family}, {head.layout} layout"])
