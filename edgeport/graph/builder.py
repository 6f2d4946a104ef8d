"""Build operators without spelling out their shapes and index tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgeport.graph.model import Array, Graph, Op, Quant, Shape, Tensor
from edgeport.graph.ops import COMPARISONS, data_input, output_shapes
from edgeport.graph.schema import OpType

Operand = Tensor | Array | float
Pair = int | Sequence[int]


class Builder:
    """Collects operators in `ops`. Each is attributed to the current `sources`, which also name new tensors.

    An output takes its input's type and, if that is an integer type, its quantization, unless it is given its own.
    """

    def __init__(self, sources: Sequence[str] = ()) -> None:
        self.sources = tuple(sources)
        self.inputs: list[Tensor] = []
        self.ops: list[Op] = []

    def graph(self, *outputs: Tensor) -> Graph:
        return Graph(list(self.inputs), list(outputs), list(self.ops))

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32", quant: Quant | None = None) -> Tensor:
        self.inputs.append(Tensor(name, tuple(shape), dtype, quant=quant))
        return self.inputs[-1]

    def constant(self, value: ArrayLike, quant: Quant | None = None, name: str = "constant") -> Tensor:
        """float64 becomes float32; other types stay."""
        data = np.asarray(value)
        data = data.astype(np.float32) if data.dtype == np.float64 else data
        return Tensor(self._name(name), data.shape, data.dtype.name, data, quant)

    def indices(self, values: ArrayLike) -> Tensor:
        return self.constant(np.asarray(values, np.int32), name="indices")

    def op(self, type: OpType, *inputs: Operand, **options: Any) -> Tensor:
        """Add an operator with one output. Takes the arguments of `multi`."""
        return self.multi(type, *inputs, **options)[0]

    def multi(
        self,
        type: OpType,
        *inputs: Operand,
        name: str | None = None,
        shapes: Sequence[Shape] | None = None,
        dtype: str | None = None,
        quant: Quant | None = None,
        **options: Any,
    ) -> list[Tensor]:
        """Add an operator and return its outputs. `shapes` is for types that `output_shapes` does not know."""
        tensors = [operand if isinstance(operand, Tensor) else self.constant(operand) for operand in inputs]
        op = Op(type, tensors, [], options, self.sources, version=2 if type == "BROADCAST_TO" else 1)
        like = data_input(op)
        dtype = dtype or ("bool" if type in COMPARISONS else like.dtype)
        if quant is None and dtype == like.dtype and not like.is_float:
            quant = like.quant
        op.outputs = [
            Tensor(name or self._name(type.lower()), tuple(map(int, shape)), dtype, quant=quant)
            for shape in (output_shapes(op) if shapes is None else shapes)
        ]
        self.ops.append(op)
        return op.outputs

    def conv(
        self,
        x: Tensor,
        weights: Tensor | Array,
        bias: Tensor | Array | None = None,
        *,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        depthwise: bool = False,
        **options: Any,
    ) -> Tensor:
        """Weights are [out, height, width, in], or [1, height, width, out] if `depthwise`."""
        channels = weights.shape[3 if depthwise else 0]
        if depthwise:
            options["depth_multiplier"] = channels // x.shape[3]
        options["stride_h"], options["stride_w"] = _pair(stride)
        options["dilation_h_factor"], options["dilation_w_factor"] = _pair(dilation)
        bias = np.zeros(channels, np.float32) if bias is None else bias
        return self.op("DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", x, weights, bias, padding=padding, **options)

    def dense(self, x: Tensor, weights: Tensor | Array, bias: Tensor | Array | None = None, **options: Any) -> Tensor:
        """Weights are [out, in], applied along the last axis."""
        bias = np.zeros(weights.shape[0], np.float32) if bias is None else bias
        return self.op("FULLY_CONNECTED", x, weights, bias, keep_num_dims=len(x.shape) != 2, **options)

    def pool(
        self, type: OpType, x: Tensor, kernel: Pair, stride: Pair = 1, padding: str = "VALID", **options: Any
    ) -> Tensor:
        options["filter_height"], options["filter_width"] = _pair(kernel)
        options["stride_h"], options["stride_w"] = _pair(stride)
        return self.op(type, x, padding=padding, **options)

    def silu(self, x: Tensor) -> Tensor:
        return self.op("MUL", x, self.op("LOGISTIC", x))

    def softmax(self, x: Tensor, **options: Any) -> Tensor:
        """Along the last axis."""
        return self.op("SOFTMAX", x, beta=1.0, **options)

    def reshape(self, x: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
        y = self.op("RESHAPE", x, self.indices(shape), **options)
        self.ops[-1].inputs[1] = self.indices(y.shape)
        self.ops[-1].options["new_shape"] = y.shape
        return y

    def transpose(self, x: Tensor, permutation: Sequence[int], **options: Any) -> Tensor:
        return self.op("TRANSPOSE", x, self.indices(permutation), **options)

    def concat(self, tensors: Sequence[Tensor], axis: int = -1, **options: Any) -> Tensor:
        return self.op("CONCATENATION", *tensors, axis=axis % len(tensors[0].shape), **options)

    def slice(self, x: Tensor, axis: int, begin: int, end: int, step: int = 1, **options: Any) -> Tensor:
        """A STRIDED_SLICE of one axis, without masks."""
        ranges = [range(size) for size in x.shape]
        ranges[axis] = range(begin, end, step)
        return self.crop(x, ranges, **options)

    def crop(self, x: Tensor, ranges: Sequence[range], **options: Any) -> Tensor:
        """A STRIDED_SLICE of every axis, without masks."""
        bounds = np.array([[taken.start, taken.stop, taken.step] for taken in ranges])
        return self.op("STRIDED_SLICE", x, *map(self.indices, bounds.T), **options)

    def pad(self, x: Tensor, amounts: Sequence[Sequence[int]], **options: Any) -> Tensor:
        """Zeros, with (before, after) for each axis."""
        return self.op("PAD", x, self.indices(amounts), **options)

    def reduce(self, type: OpType, x: Tensor, axes: Sequence[int], keep_dims: bool = True, **options: Any) -> Tensor:
        return self.op(type, x, self.indices([axis % len(x.shape) for axis in axes]), keep_dims=keep_dims, **options)

    def _name(self, role: str) -> str:
        return f"{self.sources[-1]}/{role}" if self.sources else f"{role}_{len(self.ops)}"


def _pair(value: Pair) -> tuple[int, int]:
    height, width = np.broadcast_to(value, 2).tolist()
    return height, width
