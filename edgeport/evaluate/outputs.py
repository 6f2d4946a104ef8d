"""Compare a float model's output tensors with a quantized model's."""

from collections import Counter
from collections.abc import Mapping
from zlib import crc32

import numpy as np

from edgeport.evaluate.confidence import Figure, signal_to_noise
from edgeport.evaluate.decisions import ClassDecisions, IntegerDecisions, ThresholdDecisions, class_axis
from edgeport.graph import Array, Op, Tensor
from edgeport.graph.ops import moving, op_types
from edgeport.heads import Classifier
from edgeport.heads.decode import apply

# Probabilities are compared as log-odds within these bounds, beyond which int8 resolves nothing.
_LEAST_PROBABILITY = 1 / 128
_HARMLESS_LOG_ODDS = 0.3
_ENOUGH_VALUES = 8
_ENOUGH_SAMPLES = 4
_VALUES_KEPT = 256
_HARMLESS_PROBABILITY = 0.1
_HARMLESS_VARIATION = 1e-3
_ONE_OUTLIER_IN = 50
_KEEP_PROBABILITIES = moving("reshape", "slice", "average") | op_types(
    "TRANSPOSE", "GATHER", "MEAN", "REDUCE_MAX", "MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE"
)
Decisions = ClassDecisions | ThresholdDecisions | IntegerDecisions


class Signal:
    """Running sums for one tensor. Errors up to `tolerance`, such as its own rounding, are ignored."""

    def __init__(self, tolerance: float = 0.0, probabilities: bool = False) -> None:
        self._tolerance = _HARMLESS_LOG_ODDS if probabilities else tolerance
        self._probabilities = probabilities
        self._samples = 0
        self._sum = self._squares = np.zeros(())
        self._squared_error = 0.0
        self._history: list[tuple[int, Array]] = []
        """For each sample, a checksum of the integer model's values, and some of the float model's."""

    def add(self, expected: Array, actual: Array) -> None:
        self._history.append((crc32(actual.tobytes()), expected.ravel()[:: expected.size // _VALUES_KEPT + 1].copy()))
        expected, actual = (self._comparable(values.astype(np.float64).ravel()) for values in (expected, actual))
        self._samples += 1
        self._sum, self._squares = self._sum + expected, self._squares + expected**2
        self._squared_error += float(np.mean(np.maximum(np.abs(actual - expected) - self._tolerance, 0) ** 2))

    @property
    def constant(self) -> bool:
        """Whether the quantized model gives the same output for samples that the float model tells apart.

        A few samples may differ: an outlier that has set the scales is the only one that they still resolve.
        """
        checksum, count = Counter(checksum for checksum, _ in self._history).most_common(1)[0]
        if count < max(_ENOUGH_SAMPLES, self._samples - 1 - self._samples // _ONE_OUTLIER_IN):
            return False
        expected = np.stack([values for other, values in self._history if other == checksum])
        if self._probabilities:
            return bool(np.ptp(expected, axis=0).max() > _HARMLESS_PROBABILITY)
        return bool(expected.var(axis=0).mean() > _HARMLESS_VARIATION**2 * np.mean(expected**2) + 1e-12)

    @property
    def collapsed(self) -> bool:
        """Whether the error is comparable to the float signal's variance. False if there is no signal to lose."""
        error, means, squares = (
            self._squared_error / self._samples,
            self._sum / self._samples,
            self._squares / self._samples,
        )
        power = float(squares.mean())
        if not np.isfinite(error):
            return True
        if self._samples * means.size < _ENOUGH_VALUES:
            return error > (2.0 if self._probabilities else power / 4)
        if error <= (1e-6 if self._probabilities else power / 400):
            return False
        variance, between_samples = power - float(means.mean()) ** 2, power - float((means**2).mean())
        # Much of the spread can be a fixed pattern, such as biases, that a model blind to its input still gets right.
        ignores_input = self._samples >= _ENOUGH_SAMPLES and error > max(0.6 * between_samples, variance / 20)
        return ignores_input or error > variance / (3 if self._probabilities else 2)

    def _comparable(self, values: Array) -> Array:
        if not self._probabilities:
            return values
        bounded = np.clip(values, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.asarray(np.log(bounded / (1 - bounded)))


class OutputComparison:
    """A concatenation is judged part by part: boxes in pixels would hide scores that were rounded to nothing."""

    def __init__(
        self,
        output: Tensor,
        quantized: Tensor,
        producers: Mapping[Tensor, Op],
        clipped: bool,
        head: Classifier | None = None,
        streamed: bool = False,
    ) -> None:
        """If the output's range is `clipped` on purpose, both models' values are clipped to it.

        `streamed` says that the samples are consecutive steps of sequences.
        """
        self.name, self._streamed = output.name, streamed
        self._size, self._head = output.size, head
        self._bounds = (output.logit_range[0], -output.logit_range[0]) if output.logit_range else (-np.inf, np.inf)
        if clipped and not output.logit_range and quantized.quant:
            limits = np.iinfo(quantized.dtype)
            self._bounds = tuple(quantized.real(np.array([limits.min, limits.max])).tolist())
        self._is_integer = not (output.is_float or output.quant)
        self._is_probability = _is_probability(output, producers)
        last = producers.get(output)
        parts = last.inputs if last and last.type == "CONCATENATION" else [output]
        self._axis = int(last.options.get("axis", 0)) if last and len(parts) > 1 else 0
        self._cuts = np.cumsum([part.shape[self._axis] for part in parts[:-1]], dtype=int)
        step = quantized.quant.scale if quantized.quant else 0.0
        self._signals = [Signal(step, _is_probability(part, producers)) for part in parts]
        self.energies: list[tuple[float, float]] = []
        """For each sample, the sums of squares of the float values and of the error."""
        self._decisions: Decisions | None = None
        self._logarithms = False
        self.finite = True

    def add(self, expected: Array, actual: Array) -> None:
        actual = np.reshape(actual, expected.shape)
        expected, actual = (
            np.clip(np.atleast_1d(values), *self._bounds, dtype=np.float64) for values in (expected, actual)
        )
        self.finite &= bool(np.isfinite(expected).all() and np.isfinite(actual).all())
        expected, actual = (np.nan_to_num(values, posinf=0, neginf=0) for values in (expected, actual))
        if not self.energies:
            self._decisions = self._choose_decisions(expected)
        self.energies.append((float((expected**2).sum()), float(((actual - expected) ** 2).sum())))
        pairs = zip(*(np.split(values, self._cuts, self._axis) for values in (expected, actual)), strict=True)
        for signal, pair in zip(self._signals, pairs, strict=True):
            signal.add(*pair)
        if self._head:
            expected, actual = apply(self._head.function, expected.ravel()), actual.ravel()
        if self._decisions:
            self._decisions.add(np.exp(expected) if self._logarithms else expected, actual)

    @property
    def snr(self) -> Figure:
        return signal_to_noise(self.energies, self._size, self._streamed)

    @property
    def figure(self) -> Figure:
        if self._decisions is None or (isinstance(self._decisions, ThresholdDecisions) and self._decisions.graded):
            return self.snr
        # What is only guessed to be logits may be a regression, whose largest value decides nothing.
        if self._head and self._head.guessed and self.snr.poor:
            return self.snr
        return self._decisions.figure

    @property
    def constant(self) -> bool:
        return not self._is_integer and any(signal.constant for signal in self._signals)

    @property
    def varied(self) -> bool:
        """False while further samples may still show a rare class."""
        return self._decisions is None or self._decisions.varied

    @property
    def ruin(self) -> str:
        """What shows that the output no longer follows float, as a clause; empty if it does."""
        at_rest = isinstance(self._decisions, ThresholdDecisions) and self._decisions.at_rest
        if not self.finite:
            fault = "holds NaN or infinity on some samples"
        elif self.constant:
            fault = "is constant, while the float model's varies"
            fault = fault if len(self._signals) == 1 else f"has a part that {fault}"
        elif self._decisions and self._decisions.ruin:
            fault = self._decisions.ruin
        elif not (self._is_integer or at_rest) and any(signal.collapsed for signal in self._signals):
            fault = "is mostly error"
        else:
            return ""
        return f"its output `{self.name}` {fault}"

    def _choose_decisions(self, values: Array) -> Decisions | None:
        """Which decisions the output stands for, judged by its values: lowering can hide a softmax."""
        if self._is_integer:
            return IntegerDecisions(self._streamed)
        if self._head:
            return ClassDecisions(0, self._streamed)
        self._logarithms = bool(values.max() <= 0 and class_axis(np.exp(values)) is not None)
        if self._logarithms or self._is_probability:
            axis = class_axis(np.exp(values) if self._logarithms else values)
            return ThresholdDecisions(self._streamed) if axis is None else ClassDecisions(axis, self._streamed)
        return None


def _is_probability(tensor: Tensor, producers: Mapping[Tensor, Op]) -> bool:
    op = producers.get(tensor)
    while op and op.type in _KEEP_PROBABILITIES:
        op = producers.get(op.inputs[0])
    if op and op.type == "CONCATENATION":
        return all(_is_probability(part, producers) for part in op.inputs)
    return op is not None and op.is_a("SOFTMAX", "LOGISTIC")
