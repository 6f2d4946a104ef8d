"""Compare the decisions that firmware would take from an output: a class, a class at each position, or a threshold.

Most answers of such outputs are "nothing here". Counting those would hide the loss of all the others, so only the
answers where either model finds something count.
"""

from collections.abc import Sequence

import numpy as np

from edgeport.evaluate.confidence import Figure, Measure, share
from edgeport.graph import Array

_PROBABILITY_STEP = 1 / 256
_THRESHOLD = 0.5
_HARMLESS_SHIFT = 0.1
_CLEAR_LEAD = 0.2
_CLEAR_SCORE = 0.75
_ENOUGH_CLEAR = 8
_ENOUGH_RARE = 3
_MOST_POSITIONS = 4096
_LEAST_SYMBOLS = 8
_BLANK_SHARE = 0.25
_LEAST_MASK = 32


class Classes:
    """The likeliest class, once or at each position. Those within an int8 step in float are one answer."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self._count = 0
        self._in_a_row = False
        self._samples: list[tuple[Array, Array, Array, Array]] = []
        """Each position's float class, its quantized class, its float lead, and whether any class stands out."""

    def add(self, probabilities: Array, got: Array) -> None:
        """`got` need only rank the classes."""
        probabilities, got = (np.moveaxis(values, self._axis, -1) for values in (probabilities, got))
        self._count = probabilities.shape[-1]
        self._in_a_row = sum(size > 1 for size in probabilities.shape[:-1]) == 1
        probabilities, got = (_thinned(values.reshape(-1, self._count)) for values in (probabilities, got))
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        wanted, given = probabilities.argmax(axis=1), got.argmax(axis=1)
        tied = first - probabilities[np.arange(len(given)), given] < _PROBABILITY_STEP
        stands_out = first - probabilities.min(axis=1) >= _PROBABILITY_STEP
        self._samples.append((wanted, np.where(tied, wanted, given), first - second, stands_out))

    @property
    def figure(self) -> Figure:
        wanted, given, _, counted = self._tables()
        if wanted.shape[1] == 1:
            return _share("top1", wanted == given, counted)
        usual = _commonest(wanted)
        counted = counted & ((wanted != usual) | (given != usual))
        has_blank = usual in (0, self._count - 1) and np.mean(wanted == usual) >= _BLANK_SHARE
        if self._in_a_row and self._count >= _LEAST_SYMBOLS and has_blank:
            # CTC output, such as a line of text: one wrong symbol spoils it, and a symbol that shifts does not.
            same = [np.array_equal(_read(a, usual), _read(b, usual)) for a, b in zip(wanted, given, strict=True)]
            return _share("sequences", np.array(same)[:, None], counted.any(axis=1, keepdims=True))
        return _share("positions", wanted == given, counted)

    @property
    def ruin(self) -> str:
        wanted, given, lead, _ = self._tables()
        clear, same = lead > _CLEAR_LEAD, wanted == given
        units = "samples" if wanted.shape[1] == 1 else "positions"
        if clear.sum() >= _ENOUGH_CLEAR and same[clear].mean() < 0.6:
            return f"picks the float model's class for only {same[clear].sum()} of {clear.sum()} clear {units}"
        rare = clear & (wanted != _commonest(wanted))
        if rare.any(axis=1).sum() >= _ENOUGH_RARE and same[rare].mean() < 0.25:
            return f"keeps only {same[rare].sum()} of the {rare.sum()} clear {units} outside the commonest class"
        return ""

    @property
    def varied(self) -> bool:
        """Whether the samples have shown enough besides the commonest class, which a constant output gets right."""
        wanted = self._tables()[0]
        return bool((wanted != _commonest(wanted)).any(axis=1).sum() >= _ENOUGH_RARE)

    def _tables(self) -> Sequence[Array]:
        return [np.stack(column) for column in zip(*self._samples, strict=True)]


class Scores:
    """Independent probabilities, each against a threshold of 0.5. A score that only slips past it is no miss."""

    def __init__(self) -> None:
        self._counts: list[tuple[int, int]] = []
        self._clear: list[tuple[int, int]] = []
        self._low, self._high = 1.0, 0.0
        self._size = 0
        self._undecided: list[float] = []

    def add(self, expected: Array, got: Array) -> None:
        wanted, given = expected > _THRESHOLD, got > _THRESHOLD
        same = (wanted == given) | (np.abs(expected - got) < _HARMLESS_SHIFT)
        self._counts.append((int(same[wanted | given].sum()), int((wanted | given).sum())))
        clear = expected > _CLEAR_SCORE
        self._clear.append((int(given[clear].sum()), int(clear.sum())))
        self._low = min(self._low, float(expected.min()), float(got.min()))
        self._high = max(self._high, float(expected.max()), float(got.max()))
        self._size = expected.size
        self._undecided.append(float(np.mean(np.abs(expected - _THRESHOLD) < 0.4)))

    @property
    def figure(self) -> Figure:
        return share("positives", self._counts)

    @property
    def ruin(self) -> str:
        kept, clear = np.sum(self._clear, axis=0)
        lost = clear >= _ENOUGH_RARE and kept < 0.25 * clear
        return f"keeps only {kept} of the float model's {clear} clear positives" if lost else ""

    @property
    def varied(self) -> bool:
        return self._low < _THRESHOLD < self._high

    @property
    def at_rest(self) -> bool:
        """Whether neither model ever comes near the threshold, so that their differences decide nothing."""
        return self._high < 1 - _CLEAR_SCORE or self._low > _CLEAR_SCORE

    @property
    def graded(self) -> bool:
        """Whether the values are gains or grey levels, as in a spectral mask, and not decisions."""
        return self._size >= _LEAST_MASK and float(np.mean(self._undecided)) > 1 / 3


class Labels:
    """An output of integers, such as an ARG_MAX's."""

    def __init__(self) -> None:
        self._samples: list[tuple[Array, Array]] = []

    def add(self, expected: Array, got: Array) -> None:
        self._samples.append((_thinned(expected.ravel()), _thinned(got.ravel())))

    @property
    def figure(self) -> Figure:
        wanted, given = self._tables()
        if wanted.shape[1] == 1:
            return _share("top1", wanted == given, np.ones_like(wanted, bool))
        usual = _commonest(wanted)
        return _share("values", wanted == given, (wanted != usual) | (given != usual))

    @property
    def ruin(self) -> str:
        wanted, given = self._tables()
        same, rare = wanted == given, wanted != _commonest(wanted)
        if same.size >= _ENOUGH_CLEAR and same.mean() < 0.4:
            return f"has the float model's value in only {same.mean():.0%} of cases"
        if rare.any(axis=1).sum() >= _ENOUGH_RARE and (given == given.flat[0]).all():
            return "is constant, while the float model's varies"
        return ""

    @property
    def varied(self) -> bool:
        wanted = self._tables()[0]
        return bool((wanted != _commonest(wanted)).any(axis=1).sum() >= _ENOUGH_RARE)

    def _tables(self) -> Sequence[Array]:
        return [np.stack(column) for column in zip(*self._samples, strict=True)]


def class_axis(values: Array) -> int | None:
    """The axis along which the values are probabilities that sum to one, if there is one."""
    if not ((values >= 0) & (values <= 1)).all():
        return None
    axes = (axis for axis in reversed(range(values.ndim)) if values.shape[axis] > 1)
    return next((axis for axis in axes if np.allclose(values.sum(axis=axis), 1, rtol=0, atol=1e-4)), None)


def _share(measure: Measure, same: Array, counted: Array) -> Figure:
    """Both arrays have a row for each sample."""
    return share(measure, list(zip((same & counted).sum(axis=1).tolist(), counted.sum(axis=1).tolist(), strict=True)))


def _thinned(rows: Array) -> Array:
    """An odd stride does not keep to the same columns of a map whose width is a power of two."""
    return rows if len(rows) <= _MOST_POSITIONS else rows[:: len(rows) // _MOST_POSITIONS + 1 | 1].copy()


def _commonest(labels: Array) -> float:
    values, counts = np.unique(labels, return_counts=True)
    return float(values[counts.argmax()])


def _read(classes: Array, blank: float) -> Array:
    """Greedy CTC decoding: repeats are merged, and blanks dropped."""
    return np.asarray(classes[(np.diff(classes, prepend=-1) != 0) & (classes != blank)])
