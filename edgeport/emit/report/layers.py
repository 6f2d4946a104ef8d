"""The layer table: a row for each operator, under the source model's names."""

import csv
import io
from collections import defaultdict
from dataclasses import dataclass, fields, replace

from edgeport.build import Accuracy
from edgeport.checks.subject import cpu_layers_in_subgraphs
from edgeport.emit.report import text
from edgeport.emit.report.subject import Reported
from edgeport.findings import Finding
from edgeport.graph import Op
from edgeport.graph.ops import WEIGHTED
from edgeport.npu import Compiled, is_npu_op


@dataclass
class Row:
    """Its fields are the CSV's columns, which docs/report.md describes. None is a figure that is not known."""

    index: int
    layer: str
    type: str
    shape: str = ""
    dtype: str = ""
    runs_on: str = ""
    reason: str = ""
    fused: str = ""
    cycles: int | None = None
    cycle_share: float | None = None
    macs: int | None = None
    utilisation: float | None = None
    bound: str = ""
    weight_bytes: int | None = None
    sram_bytes: int | None = None
    own_error: float | None = None
    accumulated_error: float | None = None
    other_layers: str = ""


def layer_rows(reported: Reported) -> list[Row]:
    """One row for each operator, in the graph's order, then the CPU's in subgraphs. Cycles add up to Vela's total."""
    ops = reported.graph.ops
    rows = [_plain_row(index, op) for index, op in enumerate(ops)]
    if compiled := reported.compiled:
        _add_estimates(rows, compiled, reported.itemised)
    elif reported.footprint:
        for row, op in zip(rows, ops, strict=True):
            row.runs_on = "NPU" if is_npu_op(op) else "CPU"
    for layer in cpu_layers_in_subgraphs(reported.footprint) if reported.footprint else []:
        reason = "; ".join(filter(None, ("In a subgraph", layer.reason)))
        rows.append(replace(_plain_row(len(rows), layer.op), runs_on="CPU", reason=reason))
    if compiled:
        _add_shares(rows, compiled)
    if (build := reported.build) and build.accuracy:
        _add_errors(rows, build.compiled, build.accuracy)
    return rows


def rows_of(finding: Finding, rows: list[Row]) -> list[int]:
    """The indices of the rows that a finding names."""
    names = set(finding.layers)
    return [row.index for row in rows if row.layer in names and (not finding.ops or row.type in finding.ops)]


def int16_rows(rows: list[Row]) -> list[int]:
    """The indices of the int16 rows in a model of mixed precision; none if its weighted layers have one type."""
    mixed = {"int8", "int16"} <= {row.dtype for row in rows if row.type in WEIGHTED}
    return [row.index for row in rows if mixed and row.dtype == "int16"]


def to_csv(rows: list[Row]) -> bytes:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(column.name for column in fields(Row))
    writer.writerows(map(_cell, vars(row).values()) for row in rows)
    return file.getvalue().encode()


def _cell(value: str | float | None) -> str | float | None:
    return text.cell(value) if isinstance(value, str) else f"{value:.6f}" if isinstance(value, float) else value


def _plain_row(index: int, op: Op) -> Row:
    row = Row(index, op.label, op.kind, other_layers=", ".join(op.sources[1:]))
    if op.outputs:
        row.shape, row.dtype = ", ".join(text.shape(tensor.shape) for tensor in op.outputs), op.output.dtype
    row.fused = "" if op.activation == "NONE" else op.activation
    return row


def _add_estimates(rows: list[Row], compiled: Compiled, itemised: bool) -> None:
    row_of = {layer.op: index for index, layer in enumerate(compiled.layers)}
    merged_ops: defaultdict[Op, list[str]] = defaultdict(list)
    for layer in compiled.layers:
        if layer.merged_into:
            merged_ops[layer.merged_into].append(layer.fused or layer.op.kind)
    for row, layer in zip(rows, compiled.layers, strict=True):
        row.runs_on, row.reason = "NPU" if layer.on_npu else "CPU", layer.reason
        if layer.merged_into:
            row.fused = f"{layer.fused} in #{row_of[layer.merged_into]}".strip()
        else:
            row.fused = ", ".join(dict.fromkeys(filter(None, (row.fused, layer.fused, *merged_ops[layer.op]))))
        if layer.on_npu and itemised:
            row.cycles, row.macs, row.weight_bytes = layer.cycles, layer.macs, layer.weight_bytes
            if layer.bound:
                row.utilisation, row.bound, row.sram_bytes = layer.utilisation, layer.bound, layer.sram_bytes


def _add_shares(rows: list[Row], compiled: Compiled) -> None:
    if unattributed := compiled.unattributed_cycles:
        reason = "Vela counts these cycles in its total and gives them to no operator of the main graph"
        rows.append(Row(len(rows), "(unattributed)", "(unattributed)", reason=reason, cycles=unattributed))
    for row in rows:
        if row.cycles is not None and compiled.cycles:
            row.cycle_share = row.cycles / compiled.cycles


def _add_errors(rows: list[Row], compiled: Compiled, accuracy: Accuracy) -> None:
    """Add the quantization errors. That of a fused activation goes in the row of the layer it is fused into."""
    by_op = {layer.op: row for layer, row in zip(compiled.layers, rows, strict=False)}
    for layer in compiled.layers:
        if layer.op.outputs and (error := accuracy.layers.get(layer.op.output.name)):
            host = layer.merged_into
            unmeasured = host and host.output.name not in accuracy.layers and by_op[host].own_error is None
            row = by_op[host if host and unmeasured else layer.op]
            row.own_error, row.accumulated_error = error.own, error.accumulated
