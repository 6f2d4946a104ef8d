"""Read Vela's summary, log and debug database."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from edgeport.graph import Graph, unique_names
from edgeport.npu.compiled import Layer
from edgeport.npu.payload import all_ops, is_npu_op
from edgeport.npu.vela import VelaRun

_SMALLEST_NPUS = ("ethos-u55-32", "ethos-u55-64")
_REFUSAL = re.compile(
    r"^Warning \(supported operators\) operator: \S+, ofm: '(.*)'\nReason: (.*(?:\n.+)*)", re.MULTILINE
)
_LEGACY_REFUSAL = re.compile(r"^(?:Warning|Info): .*? '(.*)'(?:.* CPU instead\n| is a )(.+(?:\n .+)*)", re.MULTILINE)
_NAME_COLUMN = re.compile(r'^(\d+,[^,]*,[^,]*,"\w*"),.*?,(\d+(?:,\d+){5,})$', re.DOTALL | re.MULTILINE)
"""Vela writes tensors' names into its CSV without escaping them."""


class Totals(NamedTuple):
    npu_ops: int
    cycles: int
    milliseconds: float
    macs: int
    sram_bytes: int


def read_totals(run: VelaRun) -> Totals:
    (row,) = csv.DictReader(run.summary_csv.splitlines())
    return Totals(
        npu_ops=sum(map(int, re.findall(r"^NPU operators = (\d+)", run.log, re.MULTILINE)[-1:])),
        cycles=round(float(row["cycles_total"])),
        milliseconds=1000 * float(row["inference_time"]),
        macs=round(float(row["nn_macs"])),
        sram_bytes=round(1024 * float(row["sram_memory_used"])),
    )


def read_layers(run: VelaRun, graph: Graph, compiled: Graph, accelerator: str) -> list[Layer]:
    """The placement and cost of each operator of `graph`, which must be exactly the graph that Vela was given."""
    layers = [Layer(op) for op in graph.ops]
    _place(layers, run.log, graph, compiled)
    _add_estimates(layers, run.debug_xml, accelerator)
    macs_per_cycle = int(accelerator.rpartition("-")[2])
    for layer in layers:
        if layer.cycles:
            layer.utilisation = min(1.0, layer.macs / (layer.cycles * macs_per_cycle))
    return layers


def _place(layers: list[Layer], log: str, graph: Graph, compiled: Graph) -> None:
    """An operator is on the CPU if the compiled file still has it. Vela keeps the names of such operators' tensors."""
    names = {tensor: name.partition("\0")[0] for tensor, name in unique_names(graph).items()}  # As C strings.
    reasons = dict(_REFUSAL.findall(log) + _LEGACY_REFUSAL.findall(log))
    on_cpu = {(op.type, op.output.name if op.outputs else None) for op in all_ops(compiled) if not is_npu_op(op)}
    for index, layer in enumerate(layers):
        name = names.get(layer.op.output) if layer.op.outputs else None
        if (layer.op.type, name) in on_cpu:
            layer.on_npu = False
            reason = reasons.get(f"placeholder-for-{index}-OFM" if name is None else name, "")
            lines = [" ".join(line.split()).strip("-. ") for line in reason.splitlines()]
            layer.reason = "; ".join(lines)
            layer.constraint = "; ".join(lines[1:]) or layer.reason


def _add_estimates(layers: list[Layer], database: str, accelerator: str) -> None:
    """One operator may take many passes of the NPU. `ext_key` is the operator's index in the input file."""
    keys = _main_graph_keys(database)
    details = {row["id"]: row for row in _rows(database, "perf_debug")}
    groups = {row["id"]: row["group_id"] for row in _rows(database, "group")}
    owners: dict[str, Layer] = {}
    passes: dict[str, str] = {}
    index = 0
    for row in _rows(database, "perf"):
        # A pass that Vela added goes to the operator before it.
        if (key := keys.get(row["source_id"], index)) is None:
            continue
        index = key
        layer = owners[row["id"]] = layers[index]
        passes[row["id"]] = row["operator"]
        layer.cycles += int(row["op_cycles"])
        layer.compute_cycles += int(row["npu_cycles"])
        layer.memory_cycles += max(int(cycles or 0) for column, cycles in row.items() if column.endswith("_ac"))
        layer.macs += int(row["mac_count"])
        layer.sram_bytes = max(layer.sram_bytes, int(row["staging_usage"]))
        detail = details.get(row["id"], {})
        layer.weight_bytes += int(detail.get("weight_total_bytes") or 0)
        layer.weight_wait_cycles += _weight_wait(detail, int(row["npu_cycles"]))
    for member, first in groups.items():
        if (passes.get(first), passes.get(member)) == ("Transpose", "LUT") and accelerator in _SMALLEST_NPUS:
            owners[member].miscompiled = True
        if member in owners and first in owners and owners[member] is not owners[first] and not owners[member].cycles:
            owners[member].merged_into = owners[first].op
    _mark_table_clashes(owners, passes, groups)


def _weight_wait(detail: dict[str, str], compute_cycles: int) -> int:
    """The part of a pass's compute cycles that it would not take if its weights were in their buffer already."""
    if not detail.get("weight_buffering"):
        return 0
    return max(compute_cycles - int(detail.get("est_op_cycles_without_buffering") or compute_cycles), 0)


def _mark_table_clashes(owners: dict[str, Layer], passes: dict[str, str], groups: dict[str, str]) -> None:
    """Vela 5.2 loads all lookup tables of an Ethos-U85 chain up front, but one int16 table fills their memory."""
    tables: defaultdict[str, list[str]] = defaultdict(list)
    for member, first in groups.items():
        if passes.get(member) in ("LUT", "Sigmoid", "Tanh"):
            tables[first].append(member)
    for members in tables.values():
        # The int16 Sigmoid and Tanh read the same lookup table.
        differ = any(passes[member] == "LUT" for member in members)
        if differ and any(owners[member].op.output.dtype == "int16" for member in members):
            for member in members[1:]:
                owners[member].overwrites_table = True


def _main_graph_keys(database: str) -> dict[str, int | None]:
    """`ext_key` by source id. It starts again from 0 in each further subgraph, whose operators get None."""
    rows = [row for row in _rows(database, "source") if row["ext_key"].isdigit()]
    return {row["id"]: place if int(row["ext_key"]) == place else None for place, row in enumerate(rows)}


def _rows(database: str, table: str) -> Iterator[dict[str, str]]:
    match = re.search(
        rf'^<table name="{table}">\n<!\[CDATA\[\n(.*?)^\]\]>\n</table>', database, re.DOTALL | re.MULTILINE
    )
    text = match[1] if match else ""
    return csv.DictReader((_NAME_COLUMN.sub(r"\1,,\2", text) if table == "perf" else text).splitlines())
