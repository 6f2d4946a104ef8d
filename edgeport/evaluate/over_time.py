"""How a streaming model's error against float develops over the steps of its sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_MOST_WINDOWS = 64


@dataclass(frozen=True)
class Window:
    """The same few steps of every sequence. Errors are RMS, as a share of the float output's RMS over all steps."""

    start: int
    stop: int
    sequences: int
    """How many sequences are long enough to reach it."""
    error: float
    worst_error: float
    """Of the one sequence in which it is largest."""


@dataclass(frozen=True)
class ErrorOverTime:
    output: str
    overall_error: float
    """Over all steps. In dB, it is the output's signal-to-noise ratio in `Agreement.snr`."""
    windows: list[Window]


def error_over_time(
    energies: Mapping[str, Sequence[tuple[float, float]]], output: str, lengths: Sequence[int]
) -> ErrorOverTime | None:
    """The error of `output`, or if that is empty, of the output with the most error. None without sequences.

    `energies` has, by output, each step's sums of squares of the float values and of the error. The steps are those of
    sequences with these `lengths`, one sequence after another.

    Each window is divided by the same RMS and not by its own, which would show silence as a large error.
    """
    tables = {name: np.array(rows).reshape(-1, 2) for name, rows in energies.items() if output in (name, "")}
    shares = {name: table[:, 1] / table[:, 0].mean() for name, table in tables.items() if table[:, 0].any()}
    if not shares or max(lengths, default=0) < 2:
        return None
    output = max(shares, key=lambda name: shares[name].mean())
    sequences, longest = np.split(shares[output], np.cumsum(lengths)[:-1]), max(lengths)
    count = min(longest, _MOST_WINDOWS)
    windows = []
    for start, stop in pairwise(index * longest // count for index in range(count + 1)):
        parts = [sequence[start:stop] for sequence in sequences if len(sequence) > start]
        pooled, worst = np.concatenate(parts).mean(), max(part.mean() for part in parts)
        windows.append(Window(start, stop, len(parts), float(pooled**0.5), float(worst**0.5)))
    return ErrorOverTime(output, float(shares[output].mean() ** 0.5), windows)
