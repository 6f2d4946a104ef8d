"""Read a TFLite flatbuffer into a Graph. Any file gives a Graph whose references all hold, or an EdgeportError."""

import struct
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from edgeport import limits
from edgeport.errors import UnreadableModel
from edgeport.graph import schema
from edgeport.graph.model import ABSENT, Array, Graph, Op, Quant, Signature, Tensor
from edgeport.graph.sniff import needs_converting, not_a_model

T = TypeVar("T")

_SCHEMA_VERSION = 3
_HIGHEST_RANK = 16
_DAMAGED_FIX = "If this is the right file, it is damaged: export or download the model again."
_TABLES_PER_OPERATOR = 8
_LARGEST_EXPANSION = 16
"""Tables may share a string or a vector, but what they unpack to stays within this many times the file's size."""


def load_tflite(path: Path, options: Sequence[str] = ()) -> Graph:
    """`options` go into the command that is suggested for a model that needs converting."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            if problem := needs_converting(path, b"", options):
                raise UnreadableModel(*problem)
            raise UnreadableModel(f"{path} is {'a folder' if path.is_dir() else 'not a file'}.", "Name a .tflite file.")
        limits.require_within(f"The size of {path.name} in bytes", size, limits.MODEL_BYTES, _DAMAGED_FIX)
        content = path.read_bytes()
    except OSError as error:
        raise UnreadableModel(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    if problem := needs_converting(path, content, options):
        raise UnreadableModel(*problem)
    return read_tflite(content, path.name)


def read_tflite(content: bytes, name: str = "The file") -> Graph:
    """`name` is what error messages call the file."""
    if content[4:8] != b"TFL3":
        raise UnreadableModel(*not_a_model(name, content, "a TFLite model"))
    try:
        _require_plausible_counts(content, name)
        return _Reader(content, name).graph()
    # These are how the flatbuffers library and NumPy report an offset or a length that is out of range.
    except (struct.error, OverflowError, TypeError, ValueError) as error:
        raise UnreadableModel(
            f"{name} is a truncated or corrupted TFLite model ({len(content):,} bytes).",
            "Export or download the model again.",
            details=[str(error)],
        ) from error


class _BoundedBytes(bytes):
    """The flatbuffers library trusts every length, so this refuses slices past the end, and excessive unpacking."""

    spent = 0

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            if index.stop > len(self):
                raise ValueError(f"{index.stop - index.start:,} bytes at offset {index.start:,} lie past the end")
            self.spend(index.stop - index.start)
        return super().__getitem__(index)

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > _LARGEST_EXPANSION * len(self):
            raise ValueError("its tables describe far more data than it holds")


def _require_plausible_counts(content: bytes, name: str) -> None:
    """Check the length of each vector of flatbuffer tables against the file's size, before any is unpacked."""
    model = tflite.Model.GetRootAs(content, 0)
    tables = operators = 0

    def counted(length: int) -> int:
        nonlocal tables
        tables += length
        if 4 * tables > len(content):
            raise ValueError(f"a list of {length:,} entries does not fit in it")
        most = _TABLES_PER_OPERATOR * limits.OPERATORS
        limits.require_within(f"The number of tensors, buffers and operators in {name}", tables, most, _DAMAGED_FIX)
        return length

    counted(model.BuffersLength() + model.OperatorCodesLength() + model.MetadataLength())
    for index in range(counted(model.SubgraphsLength())):
        subgraph = model.Subgraphs(index)
        operators += counted(subgraph.OperatorsLength())
        limits.require_within(f"The number of operators in {name}", operators, limits.OPERATORS, _DAMAGED_FIX)
        counted(subgraph.TensorsLength())
    for index in range(counted(model.SignatureDefsLength())):
        counted(model.SignatureDefs(index).InputsLength() + model.SignatureDefs(index).OutputsLength())


def _entry(items: Sequence[T], index: int, kind: str) -> T:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {kind} {index}, and has {len(items)}")
    return items[index]


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _fields(table: object, *names: str) -> dict[str, Any]:
    return {name: getattr(table, name) for name in names if np.any(getattr(table, name))}


class _Reader:
    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self.content = _BoundedBytes(content)
        self.model = tflite.ModelT.InitFromPackedBuf(self.content, 0)

    def graph(self) -> Graph:
        if self.model.version != _SCHEMA_VERSION:
            raise ValueError(f"its schema version is {self.model.version}")
        subgraphs = self._items(self.model.subgraphs)
        tensors = [[self._tensor(tensor) for tensor in self._items(subgraph.tensors)] for subgraph in subgraphs]
        graphs = [self._subgraph(subgraph, own) for subgraph, own in zip(subgraphs, tensors, strict=True)]
        for entry in self._items(self.model.signatureDefs):
            own = _entry(tensors, entry.subgraphIndex, "subgraph")
            inputs, outputs = (
                {_text(port.name): _entry(own, port.tensorIndex, "tensor") for port in self._items(ports)}
                for ports in (entry.inputs, entry.outputs)
            )
            graphs[entry.subgraphIndex].signatures.append(Signature(_text(entry.signatureKey), inputs, outputs))
        main = _entry(graphs, 0, "subgraph")
        main.subgraphs = graphs[1:]
        main.description = _text(self.model.description)
        for entry in self._items(self.model.metadata):
            main.metadata[_text(entry.name)] = self._bytes(self._buffer(entry.buffer))
        if (plan := main.metadata.pop(schema.MEMORY_PLAN, None)) is not None:
            _apply_memory_plan(plan, main, [tensor for own in tensors for tensor in own])
        return main

    def _items(self, vector: Any) -> list[Any]:
        self.content.spend(0 if vector is None else len(vector))
        return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else list(vector)

    def _bytes(self, vector: Array) -> bytes:
        self.content.spend(vector.size)
        return vector.tobytes()

    def _buffer(self, index: int) -> Array:
        # Buffer 0 is the empty one, even in a file that lists none.
        buffer = _entry(self.model.buffers or [tflite.BufferT()], index, "buffer")
        if buffer.offset > 1:
            return np.frombuffer(self.content, np.uint8, buffer.size, buffer.offset)
        return np.zeros(0, np.uint8) if buffer.data is None else np.asarray(buffer.data)

    def _tensor(self, stored: Any) -> Tensor:
        name, shape = _text(stored.name), tuple(self._items(stored.shape))
        if stored.type not in schema.DTYPE_NAMES or len(shape) > _HIGHEST_RANK or min(shape, default=0) < -1:
            raise ValueError(f"tensor {name} has type {stored.type} and shape {shape[: _HIGHEST_RANK + 1]}")
        elements = prod(max(size, 1) for size in shape)
        what = f"The number of elements in tensor {name[:80]} of {self.name}"
        limits.require_within(what, elements, limits.TENSOR_ELEMENTS, _DAMAGED_FIX)
        # Some converters mark a dynamic dimension in the shape itself.
        tensor = Tensor(name, tuple(map(abs, shape)), schema.DTYPE_NAMES[stored.type])
        tensor.signature = tuple(self._items(stored.shapeSignature)) or (shape if -1 in shape else None)
        tensor.extra = _fields(stored, "isVariable", "sparsity", "hasRank", "variantTensors")
        if (quantization := stored.quantization) is not None:
            if scales := self._items(quantization.scale):
                zero_points = self._items(quantization.zeroPoint) or [0]
                zero_points *= len(scales) if len(zero_points) == 1 else 1
                tensor.quant = Quant(tuple(scales), tuple(zero_points), quantization.quantizedDimension)
            with np.errstate(invalid="ignore"):
                if rest := _fields(quantization, "min", "max", "detailsType", "details"):
                    tensor.extra["quantization"] = rest
        if (raw := self._buffer(stored.buffer)).size:
            # Strings, packed int4 and sparse data stay the bytes that they were.
            dense = tensor.dtype in schema.NUMPY_DTYPES and stored.sparsity is None
            tensor.data = raw.view(tensor.dtype).reshape(tensor.shape) if dense else raw
        return tensor

    def _subgraph(self, stored: Any, tensors: list[Tensor]) -> Graph:
        inputs, outputs = (
            [_entry(tensors, index, "tensor") for index in self._items(ports)]
            for ports in (stored.inputs, stored.outputs)
        )
        graph = Graph(inputs, outputs, [self._op(op, tensors) for op in self._items(stored.operators)])
        graph.name = _text(stored.name)
        # An empty constant, such as a scalar's shape, has no buffer to tell it by.
        written = {*inputs, *graph.producers()}
        for tensor in tensors:
            if not tensor.size and tensor not in written and tensor.dtype in schema.NUMPY_DTYPES:
                tensor.data = np.zeros(tensor.shape, tensor.dtype)
        return graph

    def _op(self, stored: Any, tensors: list[Tensor]) -> Op:
        code = _entry(self.model.operatorCodes or [], stored.opcodeIndex, "operator code")
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        if number < 0:
            raise ValueError(f"it has operator code {number}")
        inputs, outputs, intermediates = (
            [ABSENT if index == -1 else _entry(tensors, index, "tensor") for index in self._items(indices)]
            for indices in (stored.inputs, stored.outputs, stored.intermediates)
        )
        newer_than_schema = cast(schema.OpType, f"BUILTIN_{number}")
        op = Op(schema.OPERATOR_NAMES.get(number, newer_than_schema), inputs, outputs, intermediates=intermediates)
        op.sources = tuple(tensor.name for tensor in outputs[:1])
        op.custom_code, op.version = _text(code.customCode), code.version
        op.custom_options = b"" if stored.customOptions is None else self._bytes(stored.customOptions)
        if (start := stored.largeCustomOptionsOffset) > 1:
            op.custom_options = self.content[start : start + stored.largeCustomOptionsSize]
        op.extra = _fields(stored, "customOptionsFormat", "mutatingVariableInputs")
        if stored.builtinOptions2 is not None:
            op.extra |= _fields(stored, "builtinOptions2Type", "builtinOptions2")
        if (table := stored.builtinOptions) is not None:
            if type(table).__name__ == f"{schema.options_table(op.type)}T":
                op.options = schema.options_to_dict(table)
                self.content.spend(sum(len(value) for value in op.options.values() if isinstance(value, tuple)))
            else:
                op.extra |= _fields(stored, "builtinOptionsType", "builtinOptions")
        return op


def _apply_memory_plan(plan: bytes, main: Graph, tensors: list[Tensor]) -> None:
    """The plan is a version, two counts, and an offset or -1 for each tensor of each subgraph."""
    offsets = np.frombuffer(plan, "<i4", len(plan) // 4)[3:].tolist()
    for tensor, offset in zip(tensors, offsets, strict=False):
        tensor.arena_offset = offset if offset >= 0 else None
    if all(tensor.arena_offset is None for tensor in main.tensors()):
        # An empty plan still stops Vela from writing its own, so the checks must be able to see it.
        for tensor in main.inputs:
            tensor.arena_offset = -1
