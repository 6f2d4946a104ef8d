"""Compare a float graph's outputs with an integer graph's, one by one."""

from collections.abc import Mapping

import numpy as np

from edgeport.evaluate.signals import Signal
from edgeport.graph import Array, Op, Tensor

_REARRANGING = ("RESHAPE", "SQUEEZE", "TRANSPOSE", "EXPAND_DIMS")
_BEST_DECIBELS = 99.0
_ENOUGH_INTEGERS = 8


class OutputComparison:
    """A concatenation is judged part by part: boxes in pixels would hide scores that were rounded to nothing."""

    def __init__(self, output: Tensor, quantized: Tensor, producers: Mapping[Tensor, Op], clipped: bool) -> None:
        """If it is `clipped` on purpose, values count only as far as its range goes."""
        self.name = output.name
        self._bounds = output.span[0] if output.span else -np.inf, np.inf
        if clipped and not output.span and quantized.quant:
            limits = np.iinfo(quantized.dtype)
            self._bounds = tuple(quantized.real(np.array([limits.min, limits.max])).tolist())
        self._is_integer = not (output.is_float or output.quant)
        last = producers.get(output)
        parts = last.inputs if last and last.type == "CONCATENATION" else [output]
        self._axis = int(last.options.get("axis", 0)) if last and len(parts) > 1 else 0
        self._cuts = np.cumsum([part.shape[self._axis] for part in parts[:-1]], dtype=int)
        step = quantized.quant.scale if quantized.quant else 0.0
        self._signals = [Signal(step, _is_probability(part, producers)) for part in parts]
        self._power = self._noise = 0.0
        self._values = self._equal = 0

    def add(self, expected: Array, got: Array) -> None:
        got = np.reshape(got, expected.shape)
        expected, got = (np.clip(np.atleast_1d(values), *self._bounds, dtype=np.float64) for values in (expected, got))
        self._power += float((expected**2).sum())
        self._noise += float(((got - expected) ** 2).sum())
        self._values += expected.size
        self._equal += int((got == expected).sum())
        pairs = zip(*(np.split(values, self._cuts, self._axis) for values in (expected, got)), strict=True)
        for signal, pair in zip(self._signals, pairs, strict=True):
            signal.add(*pair)

    @property
    def decibels(self) -> float:
        """The signal-to-noise ratio, within +-99."""
        ratio = np.nan_to_num((self._power + 1e-30) / (self._noise + 1e-40), nan=1e-30)
        return float(np.clip(10 * np.log10(ratio + 1e-30), -_BEST_DECIBELS, _BEST_DECIBELS))

    @property
    def ruined(self) -> bool:
        if self._is_integer:
            return self._values >= _ENOUGH_INTEGERS and self._equal < 0.4 * self._values
        return any(signal.ruined for signal in self._signals)


def _is_probability(tensor: Tensor, producers: Mapping[Tensor, Op]) -> bool:
    op = producers.get(tensor)
    while op and op.type in _REARRANGING:
        op = producers.get(op.inputs[0])
    return op is not None and op.type in ("SOFTMAX", "LOGISTIC")
