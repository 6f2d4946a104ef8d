"""The top of the report: its one-line verdict, and a tile for each main figure."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from edgeport.build import Build
from edgeport.emit.report import text
from edgeport.emit.report.subject import Reported
from edgeport.npu import Footprint
from edgeport.text import count, kib

Tone = Literal["good", "warning", "error", "plain"]


class Tile(NamedTuple):
    title: str
    figure: str
    note: str
    tone: Tone = "plain"
    filled: float | None = None
    """The share of its limit that the figure takes."""


def headline(reported: Reported) -> tuple[Tone, str]:
    target, footprint = reported.target, reported.footprint
    severities = Counter(finding.severity for finding in reported.findings)
    if errors := severities["error"]:
        too_large = footprint and not target.holds(footprint.arena_bytes, footprint.flash_bytes)
        return "error", f"{'Does not fit' if too_large else 'Not ready for'} {target.name}: {count(errors, 'error')}"
    limited = target.arena_limit or target.flash_limit or target.total_limit
    on_cpu = footprint.cpu_ops if footprint else 0
    placement = f"with {count(on_cpu, 'operator')} on the CPU" if on_cpu else "entirely on the NPU"
    verdict = f"{'Fits' if limited else 'Runs on'} {target.name}, {placement}"
    if warnings := severities["warning"]:
        return "warning", f"{verdict}: {count(warnings, 'warning')}"
    return "good", verdict


def tiles(reported: Reported) -> Iterator[Tile]:
    if footprint := reported.footprint:
        yield _share(reported, footprint)
        yield _time(reported)
        yield from _memory(reported, footprint)
    if build := reported.build:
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
    return Tile("On the NPU", share, f"Of {total} in Vela; {rest}", tone)


def _time(reported: Reported) -> Tile:
    if not (compiled := reported.compiled):
        return Tile("Time", "unknown", "A compiled file holds no estimates. Check the int8 file that it came from")
    clock = f" at {hertz / 1e6:,g} MHz" if (hertz := reported.target.clock_hertz) else ""
    note = f"{compiled.cycles:,} cycles{clock}: Vela's estimate" + ", without the CPU's work" * bool(compiled.cpu_ops)
    return Tile("Time", f"{compiled.milliseconds:,.{2 if compiled.milliseconds >= 0.1 else 3}f} ms", note)


def _memory(reported: Reported, footprint: Footprint) -> Iterator[Tile]:
    limits, arena, flash = reported.target.constraints, footprint.arena_bytes, footprint.flash_bytes
    exceeded = footprint.violations(limits)
    sram = f"SRAM in use: {kib(footprint.sram_bytes)}"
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
        figure = f"{scores.headline:.2f} {'mAP' if 'map' in scores.metrics else 'top-1'}"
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
