"""Translate an ONNX graph in one pass: fold constants, convert nodes, and make the unsupported ones opaque."""

import inspect
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from edgeport import limits
from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph import OPAQUE, Array, Graph, Op, Shape, Tensor
from edgeport.importers.inputs import require_tensor_size
from edgeport.importers.onnx.control import CONTROL_FLOW
from edgeport.importers.onnx.opaque import computed_type, has_open_shape, inferred_outputs, opaque_op
from edgeport.importers.onnx.operators import REFUSALS, quantized
from edgeport.importers.onnx.proto import DEFAULT_DOMAINS, attributes, label, needed_nodes, opset, reads, static_shape
from edgeport.importers.onnx.reference import RuntimeFailure, evaluate
from edgeport.importers.onnx.registry import OPERATORS, Context, Converter, Encoding, Node, Unsupported
from edgeport.importers.verify import require_finite_weights

_signature = cache(inspect.signature)
_CAN_GROW = frozenset({"Expand", "Range", "Tile"})


@dataclass
class Translation:
    graph: Graph
    named: dict[str, Tensor]
    """The graph's computed tensors that onnxruntime can be asked for, by their ONNX names."""
    encodings: dict[str, Encoding]
    constants: dict[str, Array]


class Translator:
    """Translates one model, whose inputs must be static."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.opset = opset(model)
        self.values: ChainMap[str, Tensor] = ChainMap()
        self.ops: list[Op] = []
        self.context = Context.before(model.graph)

    def translate(self) -> Translation:
        source, inputs = self.model.graph, []
        for value in source.input:
            element_type = value.type.tensor_type.elem_type
            # Bytes are pixels or quantized values: real numbers, where other integers are indices.
            dtype = "float32" if element_type in (TensorProto.UINT8, TensorProto.INT8) else computed_type(element_type)
            inputs.append(Tensor(value.name, static_shape(value), dtype))
        results = dict(zip((value.name for value in source.output), self._graph(source, inputs), strict=True))
        if lists := [name for name, tensor in results.items() if tensor in self.context.sequences]:
            raise UsageError(f"Output {lists[0]} is a list of tensors.", "Export the model with tensor outputs.")
        constants = {name: tensor.data for name, tensor in results.items() if tensor.data is not None}
        outputs = [self._output(name, tensor) for name, tensor in results.items() if name not in constants]
        if not outputs:
            raise UsageError("None of the model's outputs depends on its inputs.", "Export the whole model again.")
        graph = Graph(inputs, outputs, self.ops)
        graph.prune()
        require_finite_weights(graph)
        visible = {name for node in source.node for name in node.output} | {value.name for value in source.input}
        named = {tensor.name: tensor for tensor in graph.tensors() if tensor.name in visible and tensor.data is None}
        return Translation(graph, named, self.context.encodings, constants)

    def _graph(self, graph: GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.values = self.values.new_child(dict(zip((value.name for value in graph.input), inputs, strict=False)))
        for stored in graph.initializer:
            try:
                self._bind_constants([stored.name], [numpy_helper.to_array(stored)])
            except (ValueError, TypeError, KeyError) as error:
                raise UnreadableModel(
                    f"The weights {stored.name} are damaged: {error}.", "Download or export the model again."
                ) from error
        for node in needed_nodes(graph, [value.name for value in graph.output]):
            self._node(node)
        outputs = [self.values[value.name] for value in graph.output]
        self.values = self.values.parents
        return outputs

    def _node(self, node: NodeProto) -> None:
        kind = node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        operator = OPERATORS.get(kind)
        read = {name: self.values[name] for name in reads(node)}
        constant = all(tensor.is_constant and tensor not in self.context.sequences for tensor in read.values())
        first = len(self.ops)
        try:
            if constant and (operator is None or operator.folds):
                self._fold(node, read)
            elif operator is None and kind not in CONTROL_FLOW:
                raise Unsupported(REFUSALS.get(kind, "edgeport has no TFLite form for it"))
            elif any(map(has_open_shape, read.values())):
                self._leave_opaque(node, "the shape of its input is not known", follows=True)
            else:
                self._convert(node, operator)
        except Unsupported as reason:
            del self.ops[first:]
            self._leave_opaque(node, str(reason), follows=False)

    def _fold(self, node: NodeProto, read: dict[str, Tensor]) -> None:
        if node.op_type.startswith(("Random", "Multinomial")):
            raise Unsupported("it draws random numbers")
        for tensor in inferred_outputs(self.model, node, read) if node.op_type in _CAN_GROW else ():
            require_tensor_size(tensor.name, tensor.shape)
        try:
            results = evaluate(self.model, node, {name: tensor.value for name, tensor in read.items()})
        except RuntimeFailure as error:
            raise Unsupported(f"onnxruntime cannot evaluate it: {error}") from error
        if not all(isinstance(result, np.ndarray) for result in results):
            raise Unsupported("its result is not a tensor")
        self._bind_constants(filter(None, node.output), results)
        model, formulas = self.model, {name: self.context.formulas.get(tensor) for name, tensor in read.items()}

        @cache
        def formula(old: Shape, new: Shape) -> Array:
            values = {name: other(old, new) if other else read[name].value for name, other in formulas.items()}
            return np.asarray(evaluate(model, node, values)[0])

        if len(node.output) == 1 and any(formulas.values()):
            self.context.formulas[self.values[node.output[0]]] = formula

    def _convert(self, node: NodeProto, operator: Converter | None) -> None:
        """Control flow has no `operator`."""
        b = Node(label(node), node.op_type, self.opset, node.input, node.output, self.context)
        inputs = [self.values[name] if name else None for name in node.input]
        first = len(self.ops)
        try:
            if operator:
                results = _apply(operator, b, inputs, node)
            else:
                results = CONTROL_FLOW[node.op_type](b, node, inputs, partial(self._body, b))
        except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in inputs if tensor)
            raise UsageError(
                f"Node {label(node)} ({node.op_type}) cannot take inputs of shapes {shapes}: {error}.",
                "If the input's size is open, choose another with --input-size or --input-shape (detectors usually "
                "need multiples of 32). Otherwise export the model again.",
            ) from error
        if any(name and self.context.readers[name] for name in node.output[len(results) :]):
            raise Unsupported(f"only its first {'output is' if len(results) == 1 else 'outputs are'} supported")
        self._take_ops(b)
        fresh = {tensor for op in self.ops[first:] for tensor in op.outputs}
        for name, tensor in zip(node.output, results, strict=False):
            require_tensor_size(name, tensor.shape)
            if name and tensor in fresh:
                tensor.name = name
                fresh.remove(tensor)
            # An empty tensor has no values to depend on the input.
            self.values[name] = tensor if tensor.size else b.constant(np.zeros(tensor.shape, tensor.dtype))

    def _body(self, b: Node, body: GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._take_ops(b)
        first = len(self.ops)
        outputs = self._graph(body, inputs)
        opaque = next((op for op in self.ops[first:] if op.type == OPAQUE), None)
        if opaque and b.kind != "If":
            raise Unsupported(f"it cannot be unrolled, because of the {opaque.kind} in it: {opaque.options['reason']}")
        return outputs

    def _output(self, name: str, tensor: Tensor) -> Tensor:
        """The tensor under the output's name, through a no-op reshape if an Identity left it under another."""
        if tensor.name == name:
            return tensor
        b = Node(name, "Identity", self.opset, [tensor.name], [name], self.context)
        output = b.reshape(tensor, tensor.shape, name=name, quant=tensor.quant)
        self._take_ops(b)
        return output

    def _take_ops(self, b: Node) -> None:
        self.ops += b.ops
        b.ops.clear()
        limits.require_within("The number of TFLite operators", len(self.ops), limits.OPERATORS, "Shorten the model.")

    def _bind_constants(self, names: Iterable[str], arrays: Iterable[Array]) -> None:
        for name, data in zip(names, arrays, strict=True):
            self.values[name] = Tensor(name, data.shape, data.dtype.name, data)

    def _leave_opaque(self, node: NodeProto, reason: str, follows: bool) -> None:
        self.ops.append(opaque_op(self.model, node, self.values, reason, follows))
        self.values.update((tensor.name, tensor) for tensor in self.ops[-1].outputs)


def _apply(operator: Converter, b: Node, inputs: Sequence[Tensor | None], node: NodeProto) -> list[Tensor]:
    options = attributes(node)
    try:
        _signature(operator.convert).bind(b, *inputs, **options)
    except TypeError as error:
        raise Unsupported(f"edgeport does not know this form of it: {error}") from error
    quantized.pass_encoding_on(b)
    with np.errstate(all="ignore"):  # Weights that are not finite are reported together, at the end.
        result = operator.convert(b, *inputs, **options)
    return [result] if isinstance(result, Tensor) else list(result)
