"""Quantize a layer's weights: per-channel scales, error-compensated rounding, and correction of their mean error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from edgeport.graph import ABSENT, Array, Op, Quant, Tensor, data_input
from edgeport.quantize.observers import Moments
from edgeport.quantize.sharing import QuantSpec

_BLOCK = 96
_DAMPING = 0.01
_DAMPING_PER_MISSING_ROW = 0.1
_LARGEST_BIAS = 2.0**30
_SMALLEST_MULTIPLIER = 2.0**-30
_FEWEST_LEVELS = 2
"""No channel's largest weight is rounded to less than this."""
_EVEN_CHANNELS = 3.0
"""A dense layer whose largest weight is within this factor of a typical channel's largest gets one scale."""


@dataclass(frozen=True)
class Weights:
    values: Array
    quant: Quant
    biases: dict[Op, Array]
    """The float bias of each operator that uses the weights, corrected for the mean rounding error."""


def as_matrix(op: Op, weights: Array) -> Array:
    """An operator's weights as [groups, outputs, depth], in the order of `patches`."""
    if op.type == "DEPTHWISE_CONV_2D":
        return weights.reshape(-1, weights.shape[3]).T.reshape(op.inputs[0].shape[3], -1, weights[..., 0].size)
    return weights.reshape(1, len(weights), -1)


def from_matrix(op: Op, matrix: Array) -> Array:
    rows = matrix.reshape(-1, matrix.shape[2])
    return np.ascontiguousarray(rows.T if op.type == "DEPTHWISE_CONV_2D" else rows).reshape(op.inputs[1].shape)


def bias_of(op: Op) -> Array:
    index = 3 if op.type == "TRANSPOSE_CONV" else 2
    present = len(op.inputs) > index and op.inputs[index] is not ABSENT
    return op.inputs[index].value if present else np.zeros(op.output.shape[-1], np.float32)


def lies_on_grid(op: Op) -> bool:
    """Whether the weights were int8 before, so that rounding to nearest loses nothing."""
    if op.inputs[1].quant:
        return True
    matrix = as_matrix(op, op.inputs[1].value)
    steps = matrix * (127 / np.maximum(np.abs(matrix).max(axis=2, keepdims=True), 1e-30))
    return bool(np.abs(steps - np.rint(steps)).mean() < 0.01)


class WeightLayer:
    """One weight tensor and the operators that use it.

    `deferred` gives a better rounder than `moments` do. It is called only if coarser weights are asked for.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        specs: Mapping[Tensor, QuantSpec],
        moments: Moments | None,
        deferred: Callable[[], "Rounder"] | None = None,
    ) -> None:
        self.ops = ops
        self.tensor = ops[0].inputs[1]
        self.name = self.tensor.name
        self.matrix = as_matrix(ops[0], self.tensor.value)
        self.biases = {op: bias_of(op) for op in ops}
        self._floor = np.max([_smallest_scales(op, specs) for op in ops], axis=0).reshape(self.matrix.shape[:2])
        self._rounder, self._deferred = Rounder(moments), deferred
        self._latest: tuple[Array, Array, Array] | None = None
        """The scales last asked for, with their rounded weights and mean error: rounding is the slow part."""

    @property
    def coarse_rounder(self) -> "Rounder":
        return self._deferred() if self._deferred else self._rounder

    @cached_property
    def is_on_grid(self) -> bool:
        return lies_on_grid(self.ops[0])

    @property
    def has_trained_scales(self) -> bool:
        """Whether the source computes this layer in integers. Weights that are only stored as int8 do not count."""
        return bool(self.tensor.quant) and any(op.output.quant or data_input(op).quant for op in self.ops)

    @cached_property
    def spread(self) -> Array:
        """[groups, outputs]: the mean absolute weight of each channel."""
        return np.asarray(np.abs(self.matrix).mean(axis=2))

    @cached_property
    def finest_scales(self) -> Array:
        """[groups, outputs]: the scales that use all of int8, or those that the source was trained with."""
        trained, largest = self.tensor.quant, np.abs(self.matrix).max(axis=2)
        if trained and not any(trained.zero_points) and len(trained.scales) in (1, largest.size):
            scales = np.broadcast_to(trained.scales, largest.size).reshape(largest.shape)
            if np.all(largest < 128.5 * scales):
                return np.where(scales > 0, scales, self._floor)
        return np.asarray(np.maximum(largest / 127, self._floor))

    def possible_steps(self, steps: Array) -> Array:
        """The nearest that are no finer than int8 allows, and that leave each channel a few levels."""
        return np.asarray(np.clip(steps, self.finest_scales, self.finest_scales * 127 / _FEWEST_LEVELS))

    def estimated_bytes(self, steps: Array) -> float:
        """The entropy of the rounded weights, if each channel's follow a Laplace distribution."""
        return float(self.matrix.shape[2] * np.log2(1 + (2 * np.e * self.spread / steps) ** 2).sum() / 16)

    def quantize(self, steps: ArrayLike = 0.0, one_scale: bool = False) -> Weights:
        """Round with scales of at least `steps`: coarser weights take less flash. `one_scale` forbids per-channel."""
        op = self.ops[0]
        finest = self.finest_scales
        scales = np.maximum(finest.ravel(), np.ravel(steps)).reshape(finest.shape).astype(np.float32)
        # Older releases of Vela and TFLite Micro get per-channel dense layers wrong, so those are a last resort.
        one_scale = op.type == "FULLY_CONNECTED" and (one_scale or scales.max() < _EVEN_CHANNELS * np.median(scales))
        if one_scale:
            scales[...] = scales.max()
        if self._latest is None or not np.array_equal(self._latest[0], scales):
            rounder = self.coarse_rounder if np.any(steps) else self._rounder
            rounded = rounder(self.matrix / scales[..., None])
            shift: Array = np.zeros(scales.shape)
            if rounder.mean is not None:
                shift = np.einsum("god,gd->go", self.matrix - rounded * scales[..., None], rounder.mean)
            self._latest = scales, from_matrix(op, rounded), shift.ravel()
        _, values, shift = self._latest
        quant = Quant.of(scales.max() if one_scale else scales, 0, 3 if op.type == "DEPTHWISE_CONV_2D" else 0)
        return Weights(values, quant, {user: bias + shift for user, bias in self.biases.items()})


def _smallest_scales(op: Op, specs: Mapping[Tensor, QuantSpec]) -> Array:
    """Below these, a nearly dead channel's bias would overflow or its output multiplier vanish."""
    source = specs.get(data_input(op))
    input_scale = source.quant.scale if source else 1.0
    for_multiplier = _SMALLEST_MULTIPLIER * specs[op.output].quant.scale / input_scale
    return np.asarray(np.maximum(np.abs(bias_of(op)).astype(np.float64) / input_scale / _LARGEST_BIAS, for_multiplier))


class Rounder:
    """Rounds one input column at a time, and moves each error onto later columns whose inputs correlate with it.

    This is Babai's nearest-plane method, as in GPTQ. Without the inputs' covariance it rounds to nearest.
    """

    def __init__(self, moments: Moments | None) -> None:
        self._feedback = None
        self.mean = None if moments is None else moments.mean
        self.uncancelled_variance: Array | None = None
        """[groups]: the variance that rounding errors of variance 1 leave in a result, if the covariance is known."""
        covariance = None if moments is None else moments.covariance
        if moments is None or covariance is None:
            return
        depth = covariance.shape[1]
        variance = np.diagonal(covariance, axis1=1, axis2=2).copy()
        # The strongest inputs go first, while the most columns remain to make up for their errors.
        self._order = np.argsort(-variance.sum(axis=0), kind="stable")
        # A covariance from few rows is noisy, so it is damped more.
        damping = (_DAMPING + _DAMPING_PER_MISSING_ROW * depth / moments.count) * variance.mean(axis=1) + 1e-20
        backwards = self._order[::-1]
        covariance = covariance.take(backwards, axis=1).take(backwards, axis=2)
        covariance[:, np.arange(depth), np.arange(depth)] += damping[:, None]
        lower = np.linalg.cholesky(covariance)
        self.uncancelled_variance = np.square(np.diagonal(lower, axis1=1, axis2=2), dtype=np.float64).sum(axis=1)
        lower /= np.diagonal(lower, axis1=1, axis2=2).copy()[:, None, :]
        self._feedback = np.ascontiguousarray(lower[:, ::-1, ::-1].transpose(0, 2, 1))

    def __call__(self, steps: Array) -> Array:
        """`steps` is [groups, outputs, depth]: weights in units of their scale."""
        if self._feedback is None:
            return np.asarray(np.clip(np.rint(steps), -127, 127), np.int8)
        exact = np.ascontiguousarray(steps[:, :, self._order].transpose(0, 2, 1), np.float32)
        rounded, errors = np.empty_like(exact), np.empty_like(exact)
        for start in range(0, exact.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            adjusted = exact[:, block] + self._feedback[:, block, :start] @ errors[:, :start]
            for offset in range(adjusted.shape[1]):
                column = start + offset
                carried = self._feedback[:, column, None, start:column] @ errors[:, start:column]
                rounded[:, column] = np.rint(adjusted[:, offset] + carried[:, 0]).clip(-127, 127)
                errors[:, column] = exact[:, column] - rounded[:, column]
        return rounded.transpose(0, 2, 1)[:, :, np.argsort(self._order)].astype(np.int8)
