"""Plots as SVG paths in a box of 1000 by 100, which the page stretches to any width."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from edgeport.emit.report import text
from edgeport.emit.report.layers import Row
from edgeport.evaluate import Agreement
from edgeport.evaluate.over_time import Window
from edgeport.hardware import Target
from edgeport.text import count, kib

WIDTH, HEIGHT = 1000, 100
_TYPES_SHOWN = 8
_MOST_WITH_GAPS = 200
_MOST_HEADROOM = 4
"""The plot does not stretch to a limit that is more than this many times the peak."""


class Series(NamedTuple):
    style: str
    legend: str
    path: str


class Mark(NamedTuple):
    """A labelled point, or without `x` a line across the plot. Both are percentages from the bottom left."""

    label: str
    y: float
    x: float | None = None
    span: int | None = None
    """For a point, its layer's place in `Plot.spans`."""


class TypeShare(NamedTuple):
    type: str
    layers: int
    cycles: int
    share: float


@dataclass(frozen=True)
class Plot:
    key: str
    title: str
    axis: tuple[str, str]
    """The labels at the left and right ends of the x axis."""
    ticks: list[Mark]
    series: list[Series]
    spans: Sequence[tuple[float, int | None, str]]
    """For tooltips: the x at which each span ends, its row in the table if it is a layer, and its text."""
    marks: list[Mark] = field(default_factory=list)
    note: str = ""
    """How to read the plot."""

    @property
    def has_layers(self) -> bool:
        return self.spans[0][1] is not None


def cycles_by_layer(rows: Sequence[Row]) -> Plot | None:
    shown = [row for row in rows if row.bound or row.runs_on == "CPU"]
    if not (largest := max((row.cycles or 0 for row in shown), default=0)):
        return None
    top, ticks = _scale(largest, _short)
    edges = _edges([1] * len(shown))
    series = [
        Series(bound, f"{bound}-bound", _bars(edges, [(row.cycles or 0) / top * (row.bound == bound) for row in shown]))
        for bound in ("compute", "memory")
    ]
    series.append(Series("cpu", "CPU, not estimated", _bars(edges, [row.runs_on == "CPU" for row in shown])))
    figures = [f"{row.cycles:,} cycles, {row.bound}-bound" if row.bound else "on the CPU" for row in shown]
    axis = ("first layer", "last layer")
    return Plot("cycles", "Cycles by layer", axis, ticks, [s for s in series if s.path], _spans(edges, shown, figures))


def cycles_by_type(rows: Sequence[Row]) -> list[TypeShare]:
    """Operator types by falling cycles. The cheapest are grouped as "other types"."""
    cycles: Counter[str] = Counter()
    for row in rows:
        cycles[row.type] += row.cycles or 0
    layers, ranked = Counter(row.type for row in rows if row.cycles), [kind for kind, _ in (+cycles).most_common()]
    groups = {kind: [kind] for kind in ranked}
    if len(ranked) > _TYPES_SHOWN:
        rest = ranked[_TYPES_SHOWN - 1 :]
        groups = {kind: [kind] for kind in ranked[: _TYPES_SHOWN - 1]} | {f"{len(rest)} other types": rest}
    sums = {name: sum(cycles[kind] for kind in kinds) for name, kinds in groups.items()}
    total = sum(sums.values())
    return [
        TypeShare(name, sum(layers[k] for k in groups[name]), type_cycles, type_cycles / total)
        for name, type_cycles in sums.items()
    ]


def sram_over_time(rows: Sequence[Row], target: Target) -> Plot | None:
    shown = [row for row in rows if row.sram_bytes is not None]
    sizes, cycles = [row.sram_bytes or 0 for row in shown], [row.cycles or 0 for row in shown]
    if not (peak := max(sizes, default=0)):
        return None
    name, limit = ("cache", target.cache_bytes) if target.cache_bytes else ("arena limit", target.arena_limit)
    highest = limit if limit and peak < limit <= _MOST_HEADROOM * peak else peak
    top, ticks = _scale(1.12 * highest / 1024, lambda size: f"{size:,g} KiB")
    edges, peak_index, axis_bytes = _edges(cycles), sizes.index(peak), 1024 * top
    peak_x = 50 * (edges[peak_index] + edges[peak_index + 1]) / WIDTH
    marks = [Mark(f"peak {kib(peak)}", 100 * peak / axis_bytes, peak_x, peak_index)]
    marks += [Mark(f"{name} {kib(limit)}", 100 * limit / axis_bytes)] if limit else []
    series = [Series("area", "", f"{_steps(edges, [size / axis_bytes for size in sizes])}V{HEIGHT}H0Z")]
    spans = _spans(edges, shown, [f"{kib(size)} live" for size in sizes])
    return Plot("sram", "SRAM over time", ("0", f"{sum(cycles):,} cycles"), ticks, series, spans, marks)


def error_by_depth(rows: Sequence[Row]) -> Plot | None:
    shown = [row for row in rows if math.isfinite(math.nan if row.own_error is None else row.own_error)]
    pairs = [(row.own_error or 0, row.accumulated_error or 0) for row in shown]
    if not (largest := max(map(max, pairs), default=0)):
        return None
    top, ticks = _scale(min(largest, 1), _percent_tick)
    edges = _edges([1] * len(shown))
    series = [
        Series("own", "the layer's own", _bars(edges, [own / top for own, _ in pairs])),
        Series("line", "accumulated", _steps(edges, [accumulated / top for _, accumulated in pairs])),
    ]
    figures = [f"own error {text.percent(own)}, accumulated {text.percent(total)}" for own, total in pairs]
    axis = ("first layer", "last layer")
    return Plot("error", "Quantization error by depth", axis, ticks, series, _spans(edges, shown, figures))


def error_over_time(agreement: Agreement) -> Plot | None:
    over_time = agreement.over_time
    if not (over_time and agreement.measured and over_time.overall_error):
        return None
    windows, sequences = over_time.windows, agreement.sequences
    top, ticks = _scale(max(window.worst_error for window in windows), _percent_tick)
    edges = _edges([window.stop - window.start for window in windows])
    pooled, worst = [window.error / top for window in windows], [window.worst_error / top for window in windows]
    series = [Series("own", f"all {sequences} sequences" * (sequences > 1), _bars(edges, pooled))]
    series += [Series("line", "the worst at that time", _steps(edges, worst))] * (sequences > 1)
    spans = [(end, None, _window_text(window)) for end, window in zip(edges[1:], windows, strict=True)]
    note = (
        f"The error of `{over_time.output}` against float, as each model feeds back its own state. It is the RMS "
        f"error as a share of that output's RMS, and is {text.percent(over_time.overall_error)} over all the "
        f"{count(agreement.samples, 'step')} that agreement was measured on. Brief peaks come from the input. "
        "A lasting rise suggests that error builds up in the state."
    )
    if (longest := windows[-1].sequences) < sequences:
        note += f" Only {longest} of the {sequences} sequences {'runs' if longest == 1 else 'run'} to the end."
    return Plot("stream", "Error over time", ("step 1", f"step {windows[-1].stop:,}"), ticks, series, spans, note=note)


def _window_text(window: Window) -> str:
    steps = (
        f"Steps {window.start + 1:,} to {window.stop:,}" if window.stop > window.start + 1 else f"Step {window.stop}"
    )
    worst = f", {text.percent(window.worst_error)} in the worst" * (window.sequences > 1)
    return f"{steps}\nerror {text.percent(window.error)} in {count(window.sequences, 'sequence')}{worst}"


def _percent_tick(share: float) -> str:
    return f"{100 * share:,g}%"


def _scale(largest: float, label: Callable[[float], str]) -> tuple[float, list[Mark]]:
    """The top of an axis, a round number at or above `largest`, and its ticks."""
    power = 10 ** math.floor(math.log10(largest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= largest)
    steps = math.ceil(largest / step)
    return steps * step, [Mark(label(step * index), 100 * index / steps) for index in range(steps + 1)]


def _short(number: float) -> str:
    return f"{number / 1e6:g} M" if number >= 1e6 else f"{number / 1e3:g} k" if number >= 1e3 else f"{number:g}"


def _edges(widths: Sequence[int]) -> list[float]:
    total = sum(widths)
    return [round(WIDTH * reached / total, 2) for reached in accumulate(widths, initial=0)]


def _y(share: float) -> str:
    return f"{HEIGHT * (1 - min(share, 1)):.1f}"


def _bars(edges: Sequence[float], shares: Sequence[float]) -> str:
    gap = 0.08 * edges[1] * (len(shares) <= _MOST_WITH_GAPS)
    bars = ((left + gap, right - gap, share) for (left, right), share in zip(pairwise(edges), shares, strict=True))
    return "".join(f"M{left:.2f} {HEIGHT}V{_y(share)}H{right:.2f}V{HEIGHT}Z" for left, right, share in bars if share)


def _steps(edges: Sequence[float], shares: Sequence[float]) -> str:
    return f"M0 {_y(shares[0])}" + "".join(f"V{_y(y)}H{x:g}" for x, y in zip(edges[1:], shares, strict=True))


def _spans(edges: Sequence[float], rows: Sequence[Row], figures: Sequence[str]) -> list[tuple[float, int, str]]:
    return [(end, row.index, figure) for end, row, figure in zip(edges[1:], rows, figures, strict=True)]
