"""Run parts of an ONNX model in onnxruntime, and write parts of it as models of their own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
import onnxruntime
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from edgeport.errors import CannotRun
from edgeport.graph import Array, Tensor
from edgeport.importers.onnx.proto import DEFAULT_DOMAINS, needed_nodes, numpy_type, opset, reads
from edgeport.importers.onnx.registry import Encoding

# The newest format and opset that every supported onnxruntime reads. Later formats add only types.
_IR_VERSION = 10
_SAFE_OPSET = 22
_FATAL_ONLY = 4


class RuntimeFailure(Exception):
    """Any error from onnxruntime, whose own exceptions share no base class."""


class OnnxReference:
    """A `Reference` that starts onnxruntime lazily, on only the nodes that the requested tensors need."""

    def __init__(self, model: ModelProto, named: Mapping[str, Tensor], encodings: Mapping[str, Encoding]) -> None:
        self._model = model
        self._types = {name: (tensor.dtype, tensor.shape) for name, tensor in named.items()}
        self._encodings = encodings
        self._session: tuple[list[str], Callable[[Mapping[str, Array]], list[Array]]] | None = None

    def __call__(self, inputs: Sequence[Array], names: Sequence[str]) -> list[Array]:
        graph = self._model.graph
        values = {
            value.name: np.asarray(array, numpy_type(value.type.tensor_type.elem_type), order="C")
            for value, array in zip(graph.input, inputs, strict=True)
        }
        computed = [name for name in dict.fromkeys(names) if name not in values]
        try:
            if computed and (self._session is None or self._session[0] != computed):
                self._session = None
                outputs = [ValueInfoProto(name=name) for name in computed]
                self._session = computed, start_session(self._part(graph.input, outputs))
            if computed and self._session:
                values |= dict(zip(computed, self._session[1](values), strict=True))
        except RuntimeFailure as error:
            raise CannotRun(
                f"onnxruntime cannot run the source model: {error}",
                "If the input's size is open, choose one that the model takes; otherwise export the model again.",
            ) from error
        return [
            self._encodings[name].quant.dequantize(values[name]) if name in self._encodings else values[name]
            for name in names
        ]

    def remainder(self, names: Sequence[str]) -> bytes:
        """See `Source.remainder`."""
        graph = self._model.graph
        used = {value.name for value in graph.output}
        used.update(name for node in needed_nodes(graph, used, names) for name in reads(node))
        inputs = []
        for name in dict.fromkeys(names):
            dtype, shape = self._types[name]
            # Integers that a model computes are int64 in ONNX and int32 in the graph.
            stored = np.dtype("int64" if dtype == "int32" else dtype)
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(stored), shape))
        inputs += [value for value in graph.input if value.name not in names]
        model = ModelProto.FromString(self._part([value for value in inputs if value.name in used], graph.output))
        for value in model.graph.input:
            if encoding := self._encodings.get(value.name):
                _quantize_input(model, value, encoding)
        return bytes(model.SerializeToString())

    def _part(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> bytes:
        graph, input_names = self._model.graph, [value.name for value in inputs]
        nodes = needed_nodes(graph, [value.name for value in outputs], input_names)
        used = {name for node in nodes for name in reads(node)} | {value.name for value in outputs}
        weights = [tensor for tensor in graph.initializer if tensor.name in used]
        return _model_file(
            self._model, [_without_outputs(node, input_names) for node in nodes], inputs, outputs, weights
        )


def evaluate(model: ModelProto, node: NodeProto, values: Mapping[str, Array]) -> list[Array]:
    """The outputs of one of `model`'s nodes, given all that it reads."""
    weights = [numpy_helper.from_array(value, name) for name, value in values.items()]
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    return start_session(_model_file(model, [node], [], outputs, weights))({})


def start_session(content: bytes) -> Callable[[Mapping[str, Array]], list[Array]]:
    """A silent session that runs each node as it is written, and keeps no memory between runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise RuntimeFailure(" ".join(str(error).split())) from error

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return list(session.run(None, dict(inputs)))
        except Exception as error:
            raise RuntimeFailure(" ".join(str(error).split())) from error

    return run


def _quantize_input(model: ModelProto, value: ValueInfoProto, encoding: Encoding) -> None:
    """Put a QuantizeLinear behind a quantized input, so that callers feed real numbers."""
    stored, scale, zero_point = value.name, f"{value.name}/scale", f"{value.name}/zero_point"
    value.name += "/real"
    parameters = np.array(encoding.quant.scale, np.float32), np.array(encoding.quant.zero_point, encoding.dtype)
    model.graph.initializer.extend(map(numpy_helper.from_array, parameters, (scale, zero_point)))
    model.graph.node.insert(0, helper.make_node("QuantizeLinear", [value.name, scale, zero_point], [stored]))


def _without_outputs(node: NodeProto, names: Sequence[str]) -> NodeProto:
    """Rename those outputs of a node that are in `names`, since they have become graph inputs."""
    if not any(name in names for name in node.output):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.output[:] = [f"{name}/unused" if name in names else name for name in node.output]
    return copy


def _use_unsigned_weights(graph: GraphProto) -> None:
    """On many x86 processors onnxruntime saturates products of uint8 with int8. With uint8 weights it is exact."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type in ("QGemm", "QLinearConv", "QLinearMatMul")):
        types = [stored[name].data_type if name in stored else None for name in (*node.input[2:4], *node.input[5:6])]
        for position in (3, 5) if types == [TensorProto.UINT8, TensorProto.INT8, TensorProto.INT8] else ():
            shifted = (numpy_helper.to_array(stored[node.input[position]]).astype(np.int16) + 128).astype(np.uint8)
            node.input[position] = f"{node.output[0]}/unsigned_{position}"
            graph.initializer.append(numpy_helper.from_array(shifted, node.input[position]))


@cache
def _runnable_opset(version: int) -> int:
    """onnxruntime trails ONNX, and refuses a newer opset even where the model's operators have not changed in it."""
    port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "probe", [port], [port])
    for candidate in range(min(version, onnx.defs.onnx_opset_version()), _SAFE_OPSET, -1):
        probe = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", candidate)])
        with suppress(RuntimeFailure):
            start_session(probe.SerializeToString())
            return candidate
    return min(version, _SAFE_OPSET)


def _model_file(
    like: ModelProto,
    nodes: Sequence[NodeProto],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    weights: Sequence[TensorProto],
) -> bytes:
    others = [entry for entry in like.opset_import if entry.domain not in DEFAULT_DOMAINS]
    opsets = [helper.make_opsetid("", _runnable_opset(opset(like))), *others]
    model = ModelProto(ir_version=min(like.ir_version, _IR_VERSION), producer_name="edgeport", opset_import=opsets)
    model.graph.name = "main"
    model.graph.node.extend(nodes)
    model.graph.input.extend(inputs)
    model.graph.output.extend(outputs)
    model.graph.initializer.extend(weights)
    _use_unsigned_weights(model.graph)
    return bytes(model.SerializeToString())
