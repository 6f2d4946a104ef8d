"""Read a TFLite flatbuffer into a Graph."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from edgeport import limits
from edgeport.errors import UnreadableModel
from edgeport.graph import schema
from edgeport.graph.model import ABSENT, Array, Graph, Op, Quant, Signature, Tensor
from edgeport.graph.sniff import not_a_model


def load_tflite(path: Path) -> Graph:
    try:
        limits.require_within(
            f"The size of {path.name} in bytes", path.stat().st_size, limits.MODEL_BYTES, "Check that it is the model."
        )
        content = path.read_bytes()
    except OSError as error:
        raise UnreadableModel(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    return read_tflite(content, path.name)


def read_tflite(content: bytes, name: str = "The file") -> Graph:
    """`name` is what error messages call the file."""
    fix = "Export or download the model again."
    if content[4:8] != b"TFL3":
        raise UnreadableModel(*not_a_model(name, content, "a TFLite model"))
    try:
        return _Reader(content).graph()
    except (struct.error, IndexError, KeyError, TypeError, ValueError) as error:
        raise UnreadableModel(f"{name} is a truncated or corrupted TFLite model.", fix, details=[str(error)]) from error


def _items(vector: Any) -> list[Any]:
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else list(vector)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _fields(table: object, *names: str) -> dict[str, Any]:
    return {name: getattr(table, name) for name in names if np.any(getattr(table, name))}


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.model = tflite.ModelT.InitFromPackedBuf(content, 0)

    def graph(self) -> Graph:
        subgraphs = self.model.subgraphs
        tensors = [[self._tensor(tensor) for tensor in _items(subgraph.tensors)] for subgraph in subgraphs]
        graphs = [self._subgraph(subgraph, own) for subgraph, own in zip(subgraphs, tensors, strict=True)]
        for entry in _items(self.model.signatureDefs):
            own = tensors[entry.subgraphIndex]
            inputs, outputs = (
                {_text(port.name): own[port.tensorIndex] for port in _items(ports)}
                for ports in (entry.inputs, entry.outputs)
            )
            graphs[entry.subgraphIndex].signatures.append(Signature(_text(entry.signatureKey), inputs, outputs))
        main = graphs[0]
        main.subgraphs = graphs[1:]
        main.description = _text(self.model.description)
        main.metadata = {
            _text(entry.name): self._buffer(entry.buffer).tobytes() for entry in _items(self.model.metadata)
        }
        offsets = np.frombuffer(main.metadata.pop(schema.MEMORY_PLAN, b""), "<i4")[3:].tolist()
        for tensor, offset in zip((tensor for own in tensors for tensor in own), offsets, strict=False):
            tensor.arena_offset = offset if offset >= 0 else None
        return main

    def _buffer(self, index: int) -> Array:
        buffer = self.model.buffers[index]
        if buffer.offset > 1:
            return np.frombuffer(self.content, np.uint8, buffer.size, buffer.offset)
        return np.zeros(0, np.uint8) if buffer.data is None else np.asarray(buffer.data)

    def _tensor(self, stored: Any) -> Tensor:
        tensor = Tensor(_text(stored.name), tuple(_items(stored.shape)), schema.DTYPE_NAMES[stored.type])
        tensor.extra = _fields(stored, "isVariable", "sparsity", "hasRank", "variantTensors")
        if stored.shapeSignature is not None:
            tensor.signature = tuple(_items(stored.shapeSignature))
        if (quantization := stored.quantization) is not None:
            if scales := _items(quantization.scale):
                zero_points = _items(quantization.zeroPoint) or [0]
                zero_points *= len(scales) if len(zero_points) == 1 else 1
                tensor.quant = Quant(tuple(scales), tuple(zero_points), quantization.quantizedDimension)
            if rest := _fields(quantization, "min", "max", "detailsType", "details"):
                tensor.extra["quantization"] = rest
        if (raw := self._buffer(stored.buffer)).size:
            # Strings, packed int4 and sparse data stay the bytes that they were.
            dense = tensor.dtype in schema.NUMPY_DTYPES and stored.sparsity is None
            tensor.data = raw.view(tensor.dtype).reshape(tensor.shape) if dense else raw
        return tensor

    def _subgraph(self, stored: Any, tensors: list[Tensor]) -> Graph:
        inputs, outputs = ([tensors[index] for index in _items(ports)] for ports in (stored.inputs, stored.outputs))
        return Graph(inputs, outputs, [self._op(op, tensors) for op in _items(stored.operators)], _text(stored.name))

    def _op(self, stored: Any, tensors: list[Tensor]) -> Op:
        code = self.model.operatorCodes[stored.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        inputs, outputs, intermediates = (
            [ABSENT if index == -1 else tensors[index] for index in _items(indices)]
            for indices in (stored.inputs, stored.outputs, stored.intermediates)
        )
        op = Op(schema.OPERATOR_NAMES.get(number, f"BUILTIN_{number}"), inputs, outputs, intermediates=intermediates)
        op.sources = tuple(tensor.name for tensor in outputs[:1])
        op.custom_code, op.version = _text(code.customCode), code.version
        op.custom_options = bytes(_items(stored.customOptions))
        if (start := stored.largeCustomOptionsOffset) > 1:
            op.custom_options = self.content[start : start + stored.largeCustomOptionsSize]
        op.extra = _fields(
            stored, "customOptionsFormat", "mutatingVariableInputs", "builtinOptions2Type", "builtinOptions2"
        )
        if (table := stored.builtinOptions) is not None:
            if type(table).__name__ == f"{schema.options_table(op.type)}T":
                op.options = schema.options_to_dict(table)
            else:
                op.extra |= _fields(stored, "builtinOptionsType", "builtinOptions")
        return op
