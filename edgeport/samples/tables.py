"""Read a sensor's log: a CSV file with a row for each reading, and perhaps a header, a time column and gaps."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Array
from edgeport.samples.files import read_text

SUFFIXES = (".csv", ".tsv")
LONGEST_FILLED_GAP = 3
_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "?")
_TIME = re.compile(r"(t|ts|ms|us|secs?|seconds|millis|micros|elapsed|epoch|date|\w*time|\w*timestamp)(?![a-z])")
_NOT_A_READING = re.compile(r"|index|idx|id|sample|row|unnamed: 0|label|class|target|activity")
_PAUSE = 2.5
"""A step in time of this many usual steps is a gap. Less may be a logger's jitter."""


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    """The header's, or else each column's number from 1."""
    has_header: bool
    cells: list[list[str]]
    """By column."""
    lines: list[int]
    """Each row's line in the file."""

    def is_numeric(self, column: int) -> bool:
        given = [cell for cell in self.cells[column] if cell.lower() not in _MISSING][:100]
        return 2 * sum(_number(cell) is not None for cell in given) > len(given)

    def numbers(self, column: int) -> Array:
        """NaN stands for a missing reading."""
        values = [np.nan if cell.lower() in _MISSING else _number(cell) for cell in self.cells[column]]
        if None in values:
            row = values.index(None)
            raise BadSamples(
                f"Line {self.lines[row]} of {self.path} has {self.cells[column][row]!r} in column "
                f"`{self.names[column]}`, which is not a number.",
                "Correct it, or leave the cell empty.",
            )
        return np.where(np.isfinite(np.array(values)), np.array(values), np.nan)

    def time_column(self) -> int | None:
        """The first that is named for time or holds dates. Without a header, a first column that only ever rises."""
        for column, name in enumerate(self.names):
            if _TIME.match(name.lower()) and self._rises(column, share=0.9, strictly=False):
                return column
            if not self.is_numeric(column) and _seconds(self.cells[column][0]) is not None:
                return column
        unnamed = not self.has_header and len(self.names) > 1
        return 0 if unnamed and len(self.lines) >= 8 and self._rises(0, share=1, strictly=True) else None

    def times(self, column: int) -> Array:
        """In the column's own unit, or in seconds for dates; NaN where a cell is neither."""
        parse = _number if self.is_numeric(column) else _seconds
        return np.array([parse(cell) for cell in self.cells[column]], np.float64)

    def reading_columns(self) -> list[int]:
        """The numeric columns, but for the time, a row number and a label."""
        time = self.time_column()
        return [
            column
            for column, name in enumerate(self.names)
            if column != time and self.is_numeric(column) and not _NOT_A_READING.fullmatch(name.lower())
        ]

    def _rises(self, column: int, share: float, strictly: bool) -> bool:
        steps = np.diff(self.times(column))
        return not steps.size or bool(np.mean(steps > 0 if strictly else steps >= 0) >= share)


@dataclass(frozen=True)
class Readings:
    stretches: list[Array]
    """[rows, columns] for each part of the log that has no gap."""
    interval: float | None
    """The usual step of the time column, in its own unit."""
    filled: int
    """The number of missing values that were interpolated."""
    gaps: list[int]
    """The line at which each stretch but the first begins."""


def read_table(path: Path) -> Table:
    numbered = [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    numbered = [(number, line) for number, line in numbered if not line.startswith("#")]
    texts = [line.strip(" ") for _, line in numbered]
    if not texts:
        raise BadSamples(f"{path} is empty.", "Remove the file.")
    # The comma comes late, since beside another separator it is a decimal comma.
    separator = next((mark for mark in ";\t|," if mark in texts[0]), " " if " " in texts[-1] else ",")
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(texts, delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise BadSamples(f"{path} cannot be read as CSV: {error}.", "Save it again as CSV.") from error
    lines, first = [number for number, _ in numbered], rows[0]
    has_header = any(_is_word(cell) and not _is_word(below) for cell, below in zip(first, rows[:2][-1], strict=False))
    if len(rows) > 2 and len(rows[-1]) < len(first):
        rows.pop()  # A logger that is switched off leaves half a line.
    for line, row in zip(lines, rows, strict=False):
        if len(row) < len(first) or any(row[len(first) :]):
            raise BadSamples(
                f"Line {line} of {path} has {len(row)} columns, and line {lines[0]} has {len(first)}.",
                "Give every line the same columns. A missing reading may be an empty cell.",
            )
    names = first if has_header else [str(number) for number in range(1, len(first) + 1)]
    cells = [[row[column] for row in rows[has_header:]] for column in range(len(first))]
    return Table(path, names, has_header, cells, lines[has_header : len(rows)])


def readings(table: Table, columns: Sequence[int], fill: bool = True) -> Readings:
    """Interpolate short runs of missing values, and split the log at longer ones and where its time jumps."""
    values = np.stack([table.numbers(column) for column in columns], axis=1)
    time, interval, jumps = table.time_column(), None, np.zeros(len(values) - 1, bool)
    if time is not None and time not in columns:
        steps = np.diff(table.times(time))
        # A clock that is coarser than the readings shows neither their rate nor their gaps.
        if steps.size and np.mean(steps > 0) > 0.9:
            interval = float(np.median(steps[steps > 0]))
            jumps = (steps > _PAUSE * interval) | (steps < 0)
    parts = np.split(values, np.flatnonzero(jumps) + 1)
    filled = sum(_interpolate(column) for part in parts for column in part.T) if fill else 0
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    breaks = np.flatnonzero((np.diff(rows) > 1) | jumps[rows[:-1]]) + 1
    stretches = [values[run].astype(np.float32) for run in np.split(rows, breaks)]
    return Readings(stretches, interval, filled, [table.lines[row] for row in rows[breaks]])


def _interpolate(column: Array) -> int:
    """Fill the short gaps in place, and return how many values that took."""
    known, missing = np.flatnonzero(~np.isnan(column)), np.flatnonzero(np.isnan(column))
    if len(known) < 2:
        return 0
    missing = missing[(missing > known[0]) & (missing < known[-1])]
    following = np.searchsorted(known, missing)
    short = missing[known[following] - known[following - 1] <= LONGEST_FILLED_GAP + 1]
    column[short] = np.interp(short, known, column[known])
    return len(short)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _seconds(cell: str) -> float | None:
    """Of an ISO date, or of a time of day."""
    try:
        moment = datetime.fromisoformat(f"2000-01-01 {cell}" if cell[2:3] == ":" else cell)
    except ValueError:
        return None
    return (moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta()) - datetime(2000, 1, 1)).total_seconds()


def _is_word(cell: str) -> bool:
    return cell.lower() not in _MISSING and _number(cell) is None and _seconds(cell) is None
