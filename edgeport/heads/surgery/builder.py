"""Builds operators whose output ranges are known in advance, so the same code extends a float or an int8 graph."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from edgeport.graph import Array, Builder, Quant, Tensor
from edgeport.graph.schema import OpType
from edgeport.heads.record import Function

UNIT = Quant.of(1 / 256, -128)
"""0 to 1, as LOGISTIC and SOFTMAX must have it."""

# Vela's softmax needs about 16 bytes of SRAM for each value.
_SOFTMAX_VALUES = 2**14


def spanning(low: float, high: float) -> Quant:
    low, high = min(low, 0.0), max(high, 1e-6)
    return Quant.of((high - low) / 255, round(-128 - 255 * low / (high - low)))


def bounds(tensor: Tensor) -> tuple[float, float] | None:
    if tensor.quant is None:
        return None
    low, high = tensor.quant.dequantize(np.array([-128, 127])).tolist()
    return low, high


class PinnedBuilder(Builder):
    """Each result is given its `quant`: a float graph's quantizer keeps it, and an int8 graph needs it."""

    def mix(self, x: Tensor, matrix: Array, quant: Quant | None, bias: ArrayLike = 0.0) -> Tensor:
        """A 1x1 convolution by [outputs, inputs]."""
        weights = matrix.astype(np.float32)[:, None, None, :]
        biases = np.broadcast_to(np.asarray(bias, np.float32), len(matrix)).copy()
        if x.is_float or x.quant is None:
            return self.conv(x, weights, biases, quant=quant)
        steps = Quant.of(np.maximum(np.abs(matrix).max(axis=1), 1e-9) / 127)
        bias_steps = Quant.of(np.array(steps.scales) * x.quant.scale)
        stored_bias = self.constant(bias_steps.quantize(biases, "int32"), bias_steps)
        return self.conv(x, self.constant(steps.quantize(weights), steps), stored_bias, quant=quant)

    def combine(
        self, type: OpType, x: Tensor, values: Array, quant: Quant | None, steps: Quant | None = None
    ) -> Tensor:
        """ADD or MUL with [cells, channels] constants, stored in `steps` if given."""
        data = values.astype(np.float32).reshape(x.shape)
        data = data[:, :1, :1].copy() if (data == data[:, :1, :1]).all() else data
        steps = steps or spanning(float(data.min()), float(data.max()))
        return self.op(type, x, self.constant(data if x.is_float else steps.quantize(data), steps), quant=quant)

    def function(self, function: Function, x: Tensor, width: int = 1) -> Tensor:
        """A softmax runs over each `width` channels."""
        if function == "none":
            return x
        if function == "softmax":
            return self._softmax(x, width)
        if function == "tanh":
            return self.op("TANH", x, quant=Quant.of(1 / 128))
        sigmoid = self.op("LOGISTIC", x, quant=UNIT)
        return sigmoid if function == "sigmoid" else self.op("MUL", sigmoid, sigmoid, quant=UNIT)

    def join(self, tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
        """Concatenate on one scale, as TFLM demands."""
        if len(tensors) == 1:
            return tensors[0]
        ranges = [span for tensor in tensors if (span := bounds(tensor))]
        quant = tensors[0].quant if len(ranges) == len(tensors) else None
        if not tensors[0].is_float and any(tensor.quant != quant for tensor in tensors):
            quant = spanning(float(np.min(ranges)), float(np.max(ranges)))
            tensors = [self.op("QUANTIZE", tensor, quant=quant) for tensor in tensors]
        return self.concat(tensors, axis, quant=quant if all(t.quant == quant for t in tensors) else None)

    def shaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.reshape(x, shape, quant=x.quant)

    def _softmax(self, x: Tensor, width: int) -> Tensor:
        """A few rows at a time, so that it does not set peak SRAM."""
        height = x.shape[1]
        grouped = self.shaped(x, (1, height, x.size // height // width, width))
        step = max(_SOFTMAX_VALUES * height // (x.size // width * max(width, 16)), 1)
        pieces = [
            self.softmax(self.slice(grouped, 1, top, min(top + step, height)) if step < height else grouped, quant=UNIT)
            for top in range(0, height, step)
        ]
        return self.shaped(self.join(pieces, 1), x.shape)
