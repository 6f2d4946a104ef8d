"""The one graph type: TFLite's operators and layout, as plain data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeport.graph.schema import OpType

Array = NDArray[Any]
Shape = tuple[int, ...]

OPAQUE: Final = "OPAQUE"
"""The type of a source node that has no TFLite form. Its options hold `kind` (the source's type) and `reason`."""


@dataclass(frozen=True)
class Quant:
    """real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 0) -> "Quant":
        """Parameters as a file will store them: scales rounded to float32."""
        scales = np.asarray(scale, np.float32).ravel()
        zero_points = np.broadcast_to(np.asarray(zero_point, np.int64).ravel(), scales.shape)
        return cls(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    def dequantize(self, stored: Array) -> Array:
        scales, zero_points = self._broadcast(stored.ndim)
        return np.asarray((stored.astype(np.float32) - zero_points.astype(np.float32)) * scales.astype(np.float32))

    def quantize(self, real: Array, dtype: str = "int8") -> Array:
        """Round half away from zero and saturate, as TFLite does."""
        scales, zero_points = self._broadcast(real.ndim)
        steps = real / scales
        limits = np.iinfo(dtype)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + zero_points
        return np.asarray(np.clip(rounded, limits.min, limits.max)).astype(dtype)

    def _broadcast(self, rank: int) -> tuple[Array, Array]:
        # Old converters give a 1-D bias its weights' axis.
        shape = [-1 if index == min(self.axis, rank - 1) else 1 for index in range(rank)]
        return np.reshape(self.scales, shape), np.reshape(self.zero_points, shape)


@dataclass(eq=False, repr=False)
class Tensor:
    """A value in a graph; a constant if it has `data`. Tensors compare by identity, and `data` is never mutated.

    On a float tensor, `quant` holds parameters that the source was trained or published with: quantization keeps them.
    """

    name: str
    shape: Shape
    dtype: str = "float32"
    data: Array | None = None
    quant: Quant | None = None
    span: tuple[float, float] | None = None
    """Holds `logit_range`. The constructor was released with this keyword."""
    signature: Shape | None = None
    """The shape with -1 for each dynamic dimension, where a file gave one."""
    arena_offset: int | None = None
    """Where an offline memory plan, such as Vela's, puts the tensor."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Schema fields that pass through untouched, such as `isVariable` and `sparsity`."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def plain_name(self) -> str:
        """The name in the source model: TensorFlow's converter turns "audio" into "serving_default_audio:0"."""
        return self.name.removeprefix("serving_default_").partition(":")[0]

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_score(self) -> bool:
        """Whether it holds logits whose sigmoid is a detection's or a class's score."""
        return self.logit_range is not None

    @property
    def logit_range(self) -> tuple[float, float] | None:
        """For a head's score logits, (low, high): quantization may clip values below `low`, and must reach `high`."""
        return self.span

    @logit_range.setter
    def logit_range(self, bounds: tuple[float, float] | None) -> None:
        self.span = bounds

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def value(self) -> Array:
        """A constant's data."""
        if self.data is None:
            raise ValueError(f"{self.name} is not a constant")
        return self.data

    def real(self, stored: Array) -> Array:
        """Dequantize values stored in this tensor, if it is quantized."""
        return stored if self.quant is None or self.is_float else self.quant.dequantize(stored)

    def stored(self, real: Array) -> Array:
        """Quantize or cast real numbers to this tensor's type."""
        if self.quant is None or self.is_float:
            return np.asarray(real, self.dtype)
        return self.quant.quantize(real, self.dtype)

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype}{list(self.shape)}{' constant' * self.is_constant}>"


ABSENT = Tensor("", (0,), data=np.zeros(0, np.float32))
"""Stands for an optional input that is left out. Compare with `is`."""


@dataclass(frozen=True)
class PaddingRule:
    """How the source pads a convolution's or pool's input, where the amounts depend on the input's size."""

    size: Shape
    """The height and width of the input as it is now, without padding."""
    margins_at: Callable[[Shape], Sequence[tuple[int, int]]]
    """(before, after) for height and for width, at any size."""
    fill: float | None
    """The value to pad with. None if the operator holds only for sizes that have its present margins."""


@dataclass(eq=False)
class Op:
    """One operator. `type` is TFLite's builtin name, "CUSTOM" or `OPAQUE`.

    `options` has the schema's field names (`stride_h`, `keep_dims`); fields left out take the schema's defaults.
    `padding` and `fused_activation_function` are names, such as "SAME" and "RELU6".
    """

    type: OpType
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    sources: tuple[str, ...] = ()
    """The source model's layers that this operator came from."""
    custom_code: str = ""
    custom_options: bytes = b""
    version: int = 1
    intermediates: list[Tensor] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    """Schema fields that pass through untouched."""
    padding_rule: PaddingRule | None = None
    """For `rewrites.resize`. Files do not store it."""

    def is_a(self, *types: OpType) -> bool:
        """Use this in place of `op.type in (...)`, whose names mypy does not check."""
        return self.type in types

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def activation(self) -> str:
        return str(self.options.get("fused_activation_function", "NONE"))

    @property
    def kind(self) -> str:
        """The type as users know it: a custom or opaque operator goes by its own name."""
        return str(self.options["kind"]) if self.type == OPAQUE else self.custom_code or self.type

    @property
    def label(self) -> str:
        """The name to use in a message."""
        return self.sources[0] if self.sources else self.output.name if self.outputs else self.kind


@dataclass
class Signature:
    """A named entry point of a TFLite file: the names by which callers know a subgraph's inputs and outputs."""

    key: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Graph:
    """Operators in execution order. Only a file's first graph has the fields from `subgraphs` on."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    name: str = "main"
    signatures: list[Signature] = field(default_factory=list)
    subgraphs: list["Graph"] = field(default_factory=list)
    """The file's subgraphs 1, 2, and so on."""
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = "edgeport"

    @property
    def is_quantized(self) -> bool:
        """Whether any activations are; int8 weights alone do not count."""
        return any(tensor.quant and not tensor.is_float for tensor in self.tensors() if not tensor.is_constant)

    def tensors(self) -> list[Tensor]:
        """Every tensor once, in order of first use."""
        used = (tensor for op in self.ops for tensor in (*op.inputs, *op.intermediates, *op.outputs))
        return [tensor for tensor in dict.fromkeys((*self.inputs, *used, *self.outputs)) if tensor is not ABSENT]

    def stored(self, inputs: Sequence[Array]) -> list[Array]:
        """Quantize or cast real values to the types of the graph's inputs."""
        return [tensor.stored(value) for tensor, value in zip(self.inputs, inputs, strict=True)]

    def producers(self) -> dict[Tensor, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    def consumers(self) -> defaultdict[Tensor, list[Op]]:
        """Each tensor's readers, each once."""
        readers: defaultdict[Tensor, list[Op]] = defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(op.inputs):
                readers[tensor].append(op)
        return readers

    def replace_uses(self, replacements: Mapping[Tensor, Tensor]) -> None:
        """Make every reader of a key, the graph's outputs included, read its value."""
        for op in self.ops:
            op.inputs = [replacements.get(tensor, tensor) for tensor in op.inputs]
        self.outputs = [replacements.get(tensor, tensor) for tensor in self.outputs]

    def prune(self) -> bool:
        """Drop the operators that no output needs, and say whether there were any."""
        needed = set(self.outputs)
        kept = []
        for op in reversed(self.ops):
            # An operator without outputs is there for its effect on a resource variable.
            if not op.outputs or not needed.isdisjoint(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        changed = len(kept) != len(self.ops)
        self.ops = kept[::-1]
        return changed

    def copy(self, outputs: Sequence[Tensor] | None = None) -> "Graph":
        """A graph with operators and tensors of its own, sharing constants' arrays; cut at `outputs` if given."""
        copies = {tensor: replace(tensor, extra=dict(tensor.extra)) for tensor in self.tensors()}

        def copies_of(tensors: Iterable[Tensor]) -> list[Tensor]:
            return [copies.get(tensor, tensor) for tensor in tensors]

        def named_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return dict(zip(tensors, copies_of(tensors.values()), strict=True))

        graph = replace(
            self,
            inputs=copies_of(self.inputs),
            outputs=copies_of(self.outputs if outputs is None else outputs),
            ops=[
                replace(
                    op,
                    inputs=copies_of(op.inputs),
                    outputs=copies_of(op.outputs),
                    intermediates=copies_of(op.intermediates),
                    options=dict(op.options),
                )
                for op in self.ops
            ],
            signatures=[Signature(s.key, named_copies(s.inputs), named_copies(s.outputs)) for s in self.signatures],
            subgraphs=[subgraph.copy() for subgraph in self.subgraphs],
            metadata=dict(self.metadata),
        )
        if outputs is not None:
            graph.prune()
        return graph

    def validate(self) -> None:
        """Raise ValueError unless each tensor is written once, before it is read, and constants match their shapes."""
        written = set(self.inputs)

        def require_available(tensor: Tensor, reader: str) -> None:
            if tensor.data is None and tensor not in written and not tensor.extra.get("isVariable"):
                raise ValueError(f"{reader} reads {tensor.name}, which nothing has written")
            packed = tensor.data is None or "sparsity" in tensor.extra or tensor.data.dtype.name != tensor.dtype
            if not packed and tensor.value.shape != tensor.shape:
                raise ValueError(f"{tensor.name} has shape {tensor.shape} and data of shape {tensor.value.shape}")

        for op in self.ops:
            for tensor in op.inputs:
                require_available(tensor, op.label)
            if not written.isdisjoint(op.outputs):
                raise ValueError(f"{op.label} writes a tensor that already has a writer")
            written.update(op.outputs)
        for tensor in self.outputs:
            require_available(tensor, "the graph's output")
