"""The top of the report: its verdict, a tile for each main figure, and a diagram of the NPU and CPU stages."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from edgeport.build import Build, Compression
from edgeport.checks.subject import cpu_layers_in_subgraphs
from edgeport.emit.report import frame, text
from edgeport.emit.report.layers import Row, int16_rows
from edgeport.emit.report.subject import Reported
from edgeport.graph import Op, Tensor, unique_names
from edgeport.heads import Detector
from edgeport.heads.record import MapHead
from edgeport.npu import Compiled, Footprint, is_npu_op
from edgeport.text import count, kib, listed

Tone = Literal["good", "warning", "error", "plain"]
_PORTS_SHOWN = 4


class Tile(NamedTuple):
    title: str
    figure: str
    note: str
    tone: Tone = "plain"
    filled: float | None = None
    """The share of its limit that the figure takes."""
    rows: Sequence[int] = ()
    """The table's rows that it links to."""


def headline(reported: Reported) -> tuple[Tone, str]:
    target, footprint = reported.target, reported.footprint
    severities = Counter(finding.severity for finding in reported.findings)
    if errors := severities["error"]:
        exceeded = target.constraints.violations(footprint.arena_bytes, footprint.flash_bytes) if footprint else set()
        options = [target.limit_option(limit) for limit in sorted(exceeded)]
        verdict = "Does not fit" if exceeded else "Not ready for"
        if options and all(options):
            verdict += f" your {listed(map(str, options))} on"
        return "error", f"{verdict} {target.name}: {count(errors, 'error')}"
    limited = target.arena_limit or target.flash_limit or target.total_limit
    on_cpu = footprint.cpu_ops if footprint else 0
    placement = f"with {count(on_cpu, 'operator')} on the CPU" if on_cpu else "entirely on the NPU"
    verdict = f"{'Fits' if limited else 'Runs on'} {target.name}, {placement}"
    if warnings := severities["warning"]:
        return "warning", f"{verdict}: {count(warnings, 'warning')}"
    return "good", verdict


def tiles(reported: Reported, rows: list[Row]) -> Iterator[Tile]:
    if footprint := reported.footprint:
        yield _share(reported, footprint)._replace(rows=[row.index for row in rows if row.runs_on == "CPU"])
        yield _time(reported)
        if reported.build and (time := reported.build.frame):
            note = f"{frame.rate(time)}: {frame.steps(time)}. {frame.basis(time, reported.target)}"
            yield Tile("Whole frame", frame.total(time), note[0].upper() + note[1:])
        yield from _memory(reported, footprint)
    if wide := int16_rows(rows):
        yield _precision(rows, wide)
    if build := reported.build:
        if build.compression:
            yield _compression(build.compression, build.compiled)
        yield _accuracy(build)
        status, reason = build.verification.status, build.verification.reason
        tone: Tone = "warning" if status == "not verified" else "plain"
        yield Tile("Simulated", status, reason[:1].upper() + reason[1:], tone)


def _share(reported: Reported, footprint: Footprint) -> Tile:
    tone: Tone = "warning" if footprint.cpu_ops else "plain"
    if not (compiled := reported.compiled):
        return Tile(
            "On the NPU",
            count(footprint.npu_ops, "stream"),
            f"Compiled already; {footprint.cpu_ops:,} on the CPU",
            tone,
        )
    share, total, rest = text.placement(compiled)
    note = f"Of {total}; {rest}"
    layers = sum(layer.on_npu for layer in compiled.layers)
    if layers != compiled.npu_ops:
        note += f". Compiling turns the {count(layers, 'layer')} on the NPU into {count(compiled.npu_ops, 'operator')}"
    return Tile("On the NPU", share, note, tone)


def _precision(rows: list[Row], wide: list[int]) -> Tile:
    note = f"Of {count(sum(bool(row.dtype) for row in rows), 'layer')}"
    if share := sum(rows[index].cycle_share or 0 for index in wide):
        note += f". They take {share:.0%} of the cycles"
    return Tile("In int16", count(len(wide), "layer"), note, rows=wide)


def _compression(saved: Compression, compiled: Compiled) -> Tile:
    cycles = 1 - compiled.cycles / max(saved.finest_cycles, 1)
    flash = 1 - compiled.flash_bytes / saved.finest_flash_bytes
    note = (
        f"And {max(flash, 0):.0%} of the flash, by coarser weights in {count(saved.layers, 'layer')}. "
        f"The finest take {saved.finest_cycles:,} cycles and {kib(saved.finest_flash_bytes)}"
    )
    return Tile("Compression saved", f"{max(cycles, 0):.0%} of cycles", note)


def _time(reported: Reported) -> Tile:
    if not (compiled := reported.compiled):
        return Tile("Time", "unknown", "A compiled file holds no estimates. Check the int8 file that it came from")
    clock = f" at {hertz / 1e6:,g} MHz" if (hertz := reported.target.clock_hertz) else ""
    note = f"{compiled.cycles:,} cycles{clock}: Vela's estimate" + ", without the CPU's work" * bool(compiled.cpu_ops)
    return Tile("Time", frame.milliseconds(compiled.milliseconds), note)


def _memory(reported: Reported, footprint: Footprint) -> Iterator[Tile]:
    limits, arena, flash = reported.target.constraints, footprint.arena_bytes, footprint.flash_bytes
    exceeded = footprint.violations(limits)
    sram = f"SRAM reserved: {kib(footprint.sram_bytes)}"
    if reported.itemised and (peak := footprint.peak) and kib(peak.sram_bytes) != kib(footprint.sram_bytes):
        sram += f"; the plot's peak, {kib(peak.sram_bytes)}, is only what is live during one layer"
    yield _size_tile("Tensor arena", arena, limits.arena, "arena" in exceeded, sram)
    yield _size_tile("Flash", flash, limits.flash, "flash" in exceeded, "The compiled file")
    if limits.total is not None:
        yield _size_tile("Arena and model", arena + flash, limits.total, "total" in exceeded, "Both lie in one RAM")


def _size_tile(title: str, size: int, limit: int | None, exceeded: bool, note: str) -> Tile:
    if limit is None:
        return Tile(title, kib(size), f"{note}. No limit is set")
    if exceeded:
        return Tile(title, kib(size), f"{kib(size - limit)} over the limit of {kib(limit)}. {note}", "error", 1)
    return Tile(title, kib(size), f"{100 * size // limit}% of {kib(limit)}. {note}", "good", size / limit)


def _accuracy(build: Build) -> Tile:
    if scores := build.evaluation:
        metric = next(iter(scores.metrics))
        figure = f"{scores.headline:.2f} {'mAP' if metric == 'map' else scores.TITLES[metric]}"
        note = f"On {count(scores.samples, 'labelled sample')}"
        if float_scores := scores.float_scores:
            note = f"{scores.headline - float_scores.headline:+.2f} against float's {float_scores.headline:.2f}. {note}"
        return Tile("Accuracy", figure, note)
    if not (accuracy := build.accuracy):
        return Tile("Accuracy", "as the source", "It was quantized already. --data scores it on labelled samples")
    agreement = accuracy.agreement
    if agreement.lacking:
        return Tile("Against float", "not measured", agreement.lacking[0].upper() + agreement.lacking[1:])
    if agreement.value is None:
        return Tile("Against float", "not measured", "The samples were generated. Give --calib", "warning")
    figure = f"{agreement.value:.1f}{agreement.unit}"
    note = f"{str(agreement).removeprefix(figure).strip()}, {agreement.certainty}"
    return Tile("Against float", figure, note, "warning" if agreement.poor else "plain")


class Stage(NamedTuple):
    kind: Literal["port", "npu", "cpu", "cut", "subgraphs"]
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
    aside = list(_cut(reported))
    if kinds := Counter(layer.op.kind for layer in cpu_layers_in_subgraphs(reported.footprint)):
        aside.append(Stage("subgraphs", "CPU, in subgraphs", [_operator_counts(kinds)], len(graph.ops)))
    return [_ports("Input", graph.inputs), *middle, _ports("Output", graph.outputs), *aside]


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
    elif isinstance(head := build.head, Detector | MapHead) and head.firmware_steps:
        yield Stage(
            "cut", "Cut: left to the firmware", [listed(head.firmware_steps), f"{head.family}, {head.layout} layout"]
        )
