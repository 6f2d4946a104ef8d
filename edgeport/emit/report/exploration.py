"""The table and the page of `edgeport explore`."""

import math
from dataclasses import dataclass

from edgeport.emit.report.page import render, static_file
from edgeport.exploration import Exploration, Row
from edgeport.text import kib

HEADER = ["board", "input", "frame ms", "fps", "quality", "arena", "flash", "verdict"]
_WIDTH, _HEIGHT = 820, 340


@dataclass(frozen=True)
class Axes:
    """Time runs across on a logarithmic scale, and quality upwards from zero."""

    fastest: float
    slowest: float
    top: float

    def x(self, milliseconds: float) -> float:
        return round(_WIDTH * math.log(milliseconds / self.fastest) / math.log(self.slowest / self.fastest), 1)

    def y(self, quality: float) -> float:
        return round(_HEIGHT * (1 - quality / self.top), 1)

    @property
    def times(self) -> list[float]:
        ticks = (digit * 10.0**power for power in range(-3, 6) for digit in (1, 2, 5))
        return [tick for tick in ticks if self.fastest <= tick <= self.slowest]


def cells(row: Row) -> list[str]:
    """One line of the table, under `HEADER`."""
    verdict = "does not fit" if not row.fits else "fits" if row.meets_fps else "too slow"
    return [
        row.target,
        "{}x{}".format(*row.input_size) if row.input_size else "-",
        f"{'>' * bool(row.cpu_ops)}{row.total_ms:,.2f}",
        f"{'<' * bool(row.cpu_ops)}{1000 / row.total_ms:,.1f}",
        "not measured" if row.quality is None else f"{row.quality:.1f}",
        kib(row.arena_bytes),
        kib(row.flash_bytes),
        verdict,
    ]


def exploration_page(exploration: Exploration) -> bytes:
    plotted = [row for row in exploration.rows if row.quality is not None]
    times = [row.total_ms for row in plotted] + ([1000 / exploration.fps] if exploration.fps else [])
    top = 10 * math.ceil(max((row.quality or 0 for row in plotted), default=0) / 10) or 10
    boards = list(dict.fromkeys(row.target for row in exploration.rows))
    return render(
        "exploration.html.jinja",
        exploration=exploration,
        header=HEADER,
        cells=cells,
        axes=Axes(min(times) / 1.3, max(times) * 1.3, top) if plotted else None,
        lines={board: [row for row in plotted if row.target == board] for board in boards},
        colours={board: f"hsl({round(215 + 137.5 * index) % 360} 65% 48%)" for index, board in enumerate(boards)},
        width=_WIDTH,
        height=_HEIGHT,
        style=static_file("page.css"),
    ).encode()
