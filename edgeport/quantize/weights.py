"""Integer weights, their scales, and the bias that makes up for their mean error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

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
    biases: dict[Op, Array]
    """Real values for each operator that uses the weights. They make up for the mean error of rounding."""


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


class Layer:
    """One weight tensor and the operators that use it."""

    def __init__(self, ops: Sequence[Op], formats: Mapping[Tensor, Format], moments: Moments | None) -> None:
        self.ops = ops
        self.tensor = ops[0].inputs[1]
        self.name = self.tensor.name
        self.matrix = as_matrix(ops[0], self.tensor.value)
        self.biases = {op: bias_of(op) for op in ops}
        self._floor = np.max([_smallest_scales(op, formats) for op in ops], axis=0).reshape(self.matrix.shape[:2])
        self._mean = None if moments is None else moments.mean
        self._rounder = Rounder(moments)
        self._latest: tuple[Array, Array, Array] | None = None
        """The scales last asked for, with their rounded weights and mean error: rounding is the slow part."""

    @cached_property
    def spread(self) -> Array:
        """[groups, outputs]: the mean size of a channel's weights."""
        return np.asarray(np.abs(self.matrix).mean(axis=2))

    @cached_property
    def finest_scales(self) -> Array:
        """[groups, outputs]: those that use all of int8, or that the source was trained with."""
        trained, largest = self.tensor.quant, np.abs(self.matrix).max(axis=2)
        if trained and not any(trained.zero_points) and len(trained.scales) in (1, largest.size):
            scales = np.broadcast_to(trained.scales, largest.size).reshape(largest.shape)
            if np.all(largest < 128.5 * scales):
                return np.where(scales > 0, scales, self._floor)
        return np.asarray(np.maximum(largest / 127, self._floor))

    def quantize(self, steps: ArrayLike = 0.0, one_scale: bool = False) -> Weights:
        """With scales of at least `steps`: coarser weights take less flash."""
        op = self.ops[0]
        finest = self.finest_scales
        scales = np.maximum(finest.ravel(), np.ravel(steps)).reshape(finest.shape).astype(np.float32)
        # Older releases of Vela and TFLite Micro get per-channel dense layers wrong, so those are a last resort.
        one_scale = op.type == "FULLY_CONNECTED" and (one_scale or scales.max() < _EVEN_CHANNELS * np.median(scales))
        if one_scale:
            scales[...] = scales.max()
        if self._latest is None or not np.array_equal(self._latest[0], scales):
            rounded = self._rounder(self.matrix / scales[..., None])
            shift: Array = np.zeros(scales.shape)
            if self._mean is not None:
                shift = np.einsum("god,gd->go", self.matrix - rounded * scales[..., None], self._mean)
            self._latest = scales, from_matrix(op, rounded), shift.ravel()
        _, values, shift = self._latest
        quant = Quant.of(scales.max() if one_scale else scales, 0, 3 if op.type == "DEPTHWISE_CONV_2D" else 0)
        return Weights(values, quant, {user: bias + shift for user, bias in self.biases.items()})


def _smallest_scales(op: Op, formats: Mapping[Tensor, Format]) -> Array:
    """Below these, a nearly dead channel's bias would overflow or its output multiplier vanish."""
    source = formats.get(data_input(op))
    input_scale = source.quant.scale if source else 1.0
    for_multiplier = _SMALLEST_MULTIPLIER * formats[op.output].quant.scale / input_scale
    return np.asarray(np.maximum(np.abs(bias_of(op)).astype(np.float64) / input_scale / _LARGEST_BIAS, for_multiplier))
