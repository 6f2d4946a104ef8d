"""Integer weights, their scales, and the bias that makes up for their mean error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgeport.graph import ABSENT, Array, Op, Quant, Tensor, data_input
from edgeport.quantize.moments import Moments, as_matrix, from_matrix
from edgeport.quantize.rounding import Rounder
from edgeport.quantize.sharing import Format

_LARGEST_BIAS = 2.0**30
_SMALLEST_MULTIPLIER = 2.0**-30
_EVEN_CHANNELS = 3.0
"""A dense layer whose largest weight is within this factor of a typical channel's largest gets one scale."""


@dataclass(frozen=True)
class Weights:
    values: Array
    quant: Quant
    bias_shift: Array
    """To add to the real bias, for each output channel: it makes up for the mean error of the rounded weights."""


def bias_of(op: Op) -> Array:
    index = 3 if op.type == "TRANSPOSE_CONV" else 2
    present = len(op.inputs) > index and op.inputs[index] is not ABSENT
    return op.inputs[index].value if present else np.zeros(op.output.shape[-1], np.float32)


def without_drift(op: Op, drift: Array) -> Array:
    """The bias that cancels a mean error of `drift` in each channel of the operator's input."""
    matrix = as_matrix(op, op.inputs[1].value)
    if op.type == "DEPTHWISE_CONV_2D":
        return np.asarray(bias_of(op) - (matrix.sum(axis=2) * drift[:, None]).ravel())
    if matrix.shape[2] % len(drift):
        return bias_of(op)
    return np.asarray(bias_of(op) - matrix[0] @ np.tile(drift, matrix.shape[2] // len(drift)))


def lies_on_grid(op: Op) -> bool:
    """Whether the weights were int8 before, so that rounding to nearest loses nothing."""
    if op.inputs[1].quant:
        return True
    matrix = as_matrix(op, op.inputs[1].value)
    steps = matrix * (127 / np.maximum(np.abs(matrix).max(axis=2, keepdims=True), 1e-30))
    return bool(np.abs(steps - np.rint(steps)).mean() < 0.01)


class Layer:
    """One weight tensor and the operators that use it."""

    def __init__(self, ops: Sequence[Op], formats: Mapping[Tensor, Format], moments: Moments | None) -> None:
        self.ops = ops
        self.tensor = ops[0].inputs[1]
        self.matrix = as_matrix(ops[0], self.tensor.value)
        self._mean = None if moments is None else moments.mean
        self._rounder = Rounder(moments)
        self._floor = np.max([_smallest_scales(op, formats) for op in ops], axis=0).reshape(self.matrix.shape[:2])

    @cached_property
    def spread(self) -> Array:
        """[groups, outputs]: the mean size of a channel's weights."""
        return np.asarray(np.abs(self.matrix).mean(axis=2))

    @cached_property
    def finest_scales(self) -> Array:
        """[groups, outputs]: those that use all of int8, or that the source was trained with."""
        trained = self.tensor.quant
        if trained and not any(trained.zero_points) and len(trained.scales) in (1, self._floor.size):
            scales = np.broadcast_to(trained.scales, self._floor.size).reshape(self._floor.shape)
            if np.all(np.abs(self.matrix).max(axis=2) < 128.5 * scales):
                return np.where(scales > 0, scales, self._floor)
        return np.asarray(np.maximum(np.abs(self.matrix).max(axis=2) / 127, self._floor))

    def quantize(self, steps: Array | float = 0.0, one_scale: bool = False) -> Weights:
        """With scales of at least `steps`: coarser weights take less flash."""
        op = self.ops[0]
        scales = np.maximum(self.finest_scales, steps).astype(np.float32)
        # Older releases of Vela and TFLite Micro get per-channel dense layers wrong, so those are a last resort.
        one_scale = op.type == "FULLY_CONNECTED" and (one_scale or scales.max() < _EVEN_CHANNELS * np.median(scales))
        if one_scale:
            scales[...] = scales.max()
        rounded = self._rounder(self.matrix / scales[..., None])
        shift = np.zeros(scales.shape)
        if self._mean is not None:
            shift = np.einsum("god,gd->go", self.matrix - rounded * scales[..., None], self._mean)
        axis = 3 if op.type == "DEPTHWISE_CONV_2D" else 0
        return Weights(
            from_matrix(op, rounded), Quant.of(scales.max() if one_scale else scales, 0, axis), shift.ravel()
        )


def _smallest_scales(op: Op, formats: Mapping[Tensor, Format]) -> Array:
    """Below these, a nearly dead channel's bias would overflow or its output multiplier vanish."""
    source = formats.get(data_input(op))
    input_scale = source.quant.scale if source else 1.0
    for_multiplier = _SMALLEST_MULTIPLIER * formats[op.output].quant.scale / input_scale
    return np.asarray(np.maximum(np.abs(bias_of(op)).astype(np.float64) / input_scale / _LARGEST_BIAS, for_multiplier))
