"""Compare the decisions that firmware would take from an output: a class, a class at each position, or a threshold.

Most such decisions are background. Counting those would hide the loss of all the others, so only those count where
either model finds something.
"""

from collections.abc import Sequence

import numpy as np

from edgeport.evaluate.confidence import Figure, Measure, match_rate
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


class _Labelled:
    """Decisions that are labels. Each sample adds a tuple of arrays, starting with the float model's labels."""

    def __init__(self, streamed: bool = False) -> None:
        self._streamed = streamed
        self._samples: list[tuple[Array, ...]] = []

    @property
    def varied(self) -> bool:
        """Whether the samples have shown enough besides the commonest class, which a constant output gets right."""
        expected = self._tables()[0]
        return bool((expected != _commonest(expected)).any(axis=1).sum() >= _ENOUGH_RARE)

    def _rate(self, measure: Measure, same: Array, counted: Array) -> Figure:
        """Both arrays have a row for each sample."""
        counts = zip((same & counted).sum(axis=1).tolist(), counted.sum(axis=1).tolist(), strict=True)
        return match_rate(measure, list(counts), self._streamed)

    def _tables(self) -> Sequence[Array]:
        return [np.stack(column) for column in zip(*self._samples, strict=True)]


class ClassDecisions(_Labelled):
    """The argmax, once or at each position. Classes within one int8 step of it in float count as a match."""

    def __init__(self, axis: int, streamed: bool = False) -> None:
        super().__init__(streamed)
        self._axis = axis
        self._count = 0
        self._in_a_row = False

    def add(self, probabilities: Array, outputs: Array) -> None:
        """Record both models' classes, the float margin, and whether any class stands out. `outputs` may be logits."""
        probabilities, outputs = (np.moveaxis(values, self._axis, -1) for values in (probabilities, outputs))
        self._count = probabilities.shape[-1]
        self._in_a_row = sum(size > 1 for size in probabilities.shape[:-1]) == 1
        probabilities, outputs = (_subsampled(values.reshape(-1, self._count)) for values in (probabilities, outputs))
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        expected, actual = probabilities.argmax(axis=1), outputs.argmax(axis=1)
        tied = first - probabilities[np.arange(len(actual)), actual] < _PROBABILITY_STEP
        stands_out = first - probabilities.min(axis=1) >= _PROBABILITY_STEP
        self._samples.append((expected, np.where(tied, expected, actual), first - second, stands_out))

    @property
    def figure(self) -> Figure:
        expected, actual, _, counted = self._tables()
        if expected.shape[1] == 1:
            return self._rate("top1", expected == actual, counted)
        background = _commonest(expected)
        counted = counted & ((expected != background) | (actual != background))
        has_blank = background in (0, self._count - 1) and np.mean(expected == background) >= _BLANK_SHARE
        if self._in_a_row and self._count >= _LEAST_SYMBOLS and has_blank:
            # CTC output, such as a line of text: one wrong symbol spoils it, and a symbol that shifts does not.
            texts = ([_ctc_decode(row, background) for row in rows] for rows in (expected, actual))
            same = list(map(np.array_equal, *texts))
            return self._rate("sequences", np.array(same)[:, None], counted.any(axis=1, keepdims=True))
        return self._rate("positions", expected == actual, counted)

    @property
    def ruin(self) -> str:
        expected, actual, margin, _ = self._tables()
        clear, same = margin > _CLEAR_LEAD, expected == actual
        units = "samples" if expected.shape[1] == 1 else "positions"
        if clear.sum() >= _ENOUGH_CLEAR and same[clear].mean() < 0.6:
            return f"picks the float model's class for only {same[clear].sum()} of {clear.sum()} clear {units}"
        rare = clear & (expected != _commonest(expected))
        if rare.any(axis=1).sum() >= _ENOUGH_RARE and same[rare].mean() < 0.25:
            return f"keeps only {same[rare].sum()} of the {rare.sum()} clear {units} outside the commonest class"
        return ""


class ThresholdDecisions:
    """Independent probabilities, each against a threshold of 0.5. A score that barely crosses it still matches."""

    def __init__(self, streamed: bool = False) -> None:
        self._streamed = streamed
        self._every_decision: list[tuple[int, int]] = []
        self._counts: list[tuple[int, int]] = []
        self._clear: list[tuple[int, int]] = []
        self._low, self._high = 1.0, 0.0
        self._size = 0
        self._undecided: list[float] = []

    def add(self, expected: Array, outputs: Array) -> None:
        positive, detected = expected > _THRESHOLD, outputs > _THRESHOLD
        same = (positive == detected) | (np.abs(expected - outputs) < _HARMLESS_SHIFT)
        self._counts.append((int(same[positive | detected].sum()), int((positive | detected).sum())))
        self._every_decision.append((int((positive == detected).sum()), expected.size))
        clear = expected > _CLEAR_SCORE
        self._clear.append((int(detected[clear].sum()), int(clear.sum())))
        self._low = min(self._low, float(expected.min()), float(outputs.min()))
        self._high = max(self._high, float(expected.max()), float(outputs.max()))
        self._size = expected.size
        self._undecided.append(float(np.mean(np.abs(expected - _THRESHOLD) < 0.4)))

    @property
    def figure(self) -> Figure:
        """The share of positives that match. A stream of single scores, such as voice activity, is acted on at every
        step, so there all decisions count, unless that would hide the loss of rare positives.
        """
        positives = match_rate("positives", self._counts, self._streamed)
        if self._streamed and self._size == 1 and not (positives.poor or positives.lacking):
            return match_rate("decisions", self._every_decision, streamed=True)
        return positives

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


class IntegerDecisions(_Labelled):
    """An output of integers, such as an ARG_MAX's."""

    def add(self, expected: Array, outputs: Array) -> None:
        self._samples.append((_subsampled(expected.ravel()), _subsampled(outputs.ravel())))

    @property
    def figure(self) -> Figure:
        expected, actual = self._tables()
        if expected.shape[1] == 1:
            return self._rate("top1", expected == actual, np.ones_like(expected, bool))
        background = _commonest(expected)
        return self._rate("values", expected == actual, (expected != background) | (actual != background))

    @property
    def ruin(self) -> str:
        expected, actual = self._tables()
        same, rare = expected == actual, expected != _commonest(expected)
        if same.size >= _ENOUGH_CLEAR and same.mean() < 0.4:
            return f"has the float model's value in only {same.mean():.0%} of cases"
        if rare.any(axis=1).sum() >= _ENOUGH_RARE and (actual == actual.flat[0]).all():
            return "is constant, while the float model's varies"
        return ""


def class_axis(values: Array) -> int | None:
    """The axis along which the values are probabilities that sum to one, if there is one."""
    if not ((values >= 0) & (values <= 1)).all():
        return None
    axes = (axis for axis in reversed(range(values.ndim)) if values.shape[axis] > 1)
    return next((axis for axis in axes if np.allclose(values.sum(axis=axis), 1, rtol=0, atol=1e-4)), None)


def _subsampled(rows: Array) -> Array:
    """Limit the number of rows. The stride is odd, so it visits all columns of a power-of-two-wide map."""
    return rows if len(rows) <= _MOST_POSITIONS else rows[:: len(rows) // _MOST_POSITIONS + 1 | 1].copy()


def _commonest(labels: Array) -> float:
    values, counts = np.unique(labels, return_counts=True)
    return float(values[counts.argmax()])


def _ctc_decode(classes: Array, blank: float) -> Array:
    """Greedy CTC decoding: repeats are merged, and blanks dropped."""
    return np.asarray(classes[(np.diff(classes, prepend=-1) != 0) & (classes != blank)])
