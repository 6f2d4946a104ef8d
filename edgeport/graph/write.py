"""Write a Graph as a TFLite flatbuffer. The same graph always gives the same bytes."""

from collections import Counter
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from edgeport.graph import schema
from edgeport.graph.model import ABSENT, Graph, Op, Signature, Tensor

_BUFFER_ALIGNMENT = 16  # The Ethos-U driver refuses command streams and weights that are aligned to less.


def write_tflite(graph: Graph) -> bytes:
    """Tensors are numbered as `Graph.tensors` lists them and named by `unique_names`. Operators keep their order."""
    return _Writer().write(graph)


def unique_names(graph: Graph) -> dict[Tensor, str]:
    """Each tensor's name in a written file. The graph's inputs and outputs have first claim on a shared name."""
    names: dict[Tensor, str] = {}
    taken: set[str] = set()
    repeats: Counter[str] = Counter()
    for tensor in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.tensors())):
        name = tensor.name
        while name in taken:
            repeats[tensor.name] += 1
            name = f"{tensor.name}_{repeats[tensor.name]}"
        names[tensor] = name
        taken.add(name)
    return names


class _AlignedBuffer:
    def __init__(self, content: bytes) -> None:
        self.content = content

    def Pack(self, builder: Any) -> Any:  # The name that the schema's generated code calls.
        if self.content:
            builder.Prep(_BUFFER_ALIGNMENT, len(self.content))
            vector = builder.CreateByteVector(self.content)
        tflite.BufferStart(builder)
        if self.content:
            tflite.BufferAddData(builder, vector)
        return tflite.BufferEnd(builder)


def _table(kind: str, /, **fields: Any) -> Any:
    table = getattr(tflite, kind + "T")()
    vars(table).update(fields)
    return table


class _Writer:
    def __init__(self) -> None:
        self.buffers: dict[bytes, int] = {b"": 0}
        self.codes: dict[tuple[str, str, int], int] = {}

    def write(self, main: Graph) -> bytes:
        graphs = [main, *main.subgraphs]
        numbers = [{tensor: index for index, tensor in enumerate(graph.tensors())} for graph in graphs]
        metadata = dict(main.metadata)
        offsets = [-1 if tensor.arena_offset is None else tensor.arena_offset for own in numbers for tensor in own]
        if any(offset >= 0 for offset in offsets):
            metadata[schema.MEMORY_PLAN] = np.array([0, len(graphs), len(offsets), *offsets], "<i4").tobytes()
        model = _table("Model", version=3, description=main.description)
        model.subgraphs = [self._subgraph(graph, own) for graph, own in zip(graphs, numbers, strict=True)]
        model.metadata = [_table("Metadata", name=name, buffer=self._buffer(data)) for name, data in metadata.items()]
        model.signatureDefs = [
            _signature(signature, index, numbers[index])
            for index, graph in enumerate(graphs)
            for signature in graph.signatures
            # A signature does not outlive a change to the inputs or outputs that it names.
            if {*signature.inputs.values(), *signature.outputs.values()} <= {*graph.inputs, *graph.outputs}
        ]
        model.operatorCodes = [_operator_code(*key) for key in self.codes]
        model.buffers = [_AlignedBuffer(content) for content in self.buffers]
        builder = flatbuffers.Builder(sum(map(len, self.buffers)) + 512 * len(offsets) + 1024)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _buffer(self, content: bytes) -> int:
        return self.buffers.setdefault(content, len(self.buffers))

    def _subgraph(self, graph: Graph, numbers: dict[Tensor, int]) -> Any:
        names = unique_names(graph)
        return _table(
            "SubGraph",
            name=graph.name,
            tensors=[self._tensor(tensor, names[tensor]) for tensor in numbers],
            inputs=_indices(graph.inputs, numbers),
            outputs=_indices(graph.outputs, numbers),
            operators=[self._op(op, numbers) for op in graph.ops],
        )

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        extra = dict(tensor.extra)
        quantization = extra.pop("quantization", {})
        if tensor.quant and not tensor.is_float:
            quantization = quantization | {
                "scale": np.array(tensor.quant.scales, np.float32),
                "zeroPoint": np.array(tensor.quant.zero_points, np.int64),
                "quantizedDimension": tensor.quant.axis,
            }
        return _table(
            "Tensor",
            name=name,
            shape=list(tensor.shape),
            shapeSignature=None if tensor.signature is None else list(tensor.signature),
            type=schema.DTYPE_CODES[tensor.dtype],
            buffer=0 if tensor.data is None else self._buffer(tensor.data.tobytes()),
            quantization=_table("QuantizationParameters", **quantization) if quantization else None,
            **extra,
        )

    def _op(self, op: Op, numbers: dict[Tensor, int]) -> Any:
        stored = _table(
            "Operator",
            opcodeIndex=self.codes.setdefault((op.type, op.custom_code, op.version), len(self.codes)),
            inputs=_indices(op.inputs, numbers),
            outputs=_indices(op.outputs, numbers),
            intermediates=_indices(op.intermediates, numbers) or None,
            customOptions=np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None,
        )
        if table := schema.options_table(op.type):
            stored.builtinOptionsType = getattr(tflite.BuiltinOptions, table)
            stored.builtinOptions = schema.options_from_dict(table, op.options)
        vars(stored).update(op.extra)
        return stored


def _indices(tensors: list[Tensor], numbers: dict[Tensor, int]) -> list[int]:
    return [-1 if tensor is ABSENT else numbers[tensor] for tensor in tensors]


def _operator_code(type: str, custom_code: str, version: int) -> Any:
    number = int(type.removeprefix("BUILTIN_")) if type.startswith("BUILTIN_") else schema.OPERATOR_CODES[type]
    return _table(
        "OperatorCode",
        builtinCode=number,
        deprecatedBuiltinCode=min(number, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        customCode=custom_code or None,
        version=version,
    )


def _signature(signature: Signature, subgraph: int, numbers: dict[Tensor, int]) -> Any:
    inputs, outputs = (
        [_table("TensorMap", name=name, tensorIndex=numbers[tensor]) for name, tensor in ports.items()]
        for ports in (signature.inputs, signature.outputs)
    )
    return _table("SignatureDef", signatureKey=signature.key, subgraphIndex=subgraph, inputs=inputs, outputs=outputs)
