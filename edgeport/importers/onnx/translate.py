"""Translate an ONNX graph in one pass: fold constants, convert nodes, and make the unsupported ones opaque.

If is inlined, and Loop and Scan are unrolled, where the condition or the trip count is constant.
"""

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from edgeport import limits
from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph import OPAQUE, Array, Graph, Op, Shape, Tensor
from edgeport.graph.layout import image_shape
from edgeport.importers.inputs import require_tensor_size
from edgeport.importers.onnx import proto
from edgeport.importers.onnx.opaque import computed_type, has_open_shape, inferred_outputs, opaque_op
from edgeport.importers.onnx.operators import REFUSALS, quantized
from edgeport.importers.onnx.proto import attributes, label, reads
from edgeport.importers.onnx.reference import OnnxReference, RuntimeFailure, evaluate
from edgeport.importers.onnx.registry import OPERATORS, UNKNOWN_FORM, Context, Converter, Node, Unsupported
from edgeport.importers.source import Source
from edgeport.importers.verify import require_finite_weights

_signature = cache(inspect.signature)
_CAN_GROW = frozenset({"Expand", "Range", "Tile"})
Call = Callable[[GraphProto, Sequence[Tensor]], list[Tensor]]
"""Translates a body for these inputs, and returns its outputs."""

_Inputs = Sequence[Tensor | None]
_OPEN_LOOP = "its length depends on an input, and the NPU has no loops"


class Translator:
    """Translates one model, whose inputs must be static."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.opset = proto.opset(model)
        self.values: ChainMap[str, Tensor] = ChainMap()
        self.ops: list[Op] = []
        self.context = Context.before(model.graph)

    def translate(self) -> Source:
        source, inputs, recorded = self.model.graph, [], proto.metadata(self.model)
        for value in source.input:
            element_type = value.type.tensor_type.elem_type
            # Bytes are pixels or quantized values: real numbers, where other integers are indices.
            dtype = "float32" if element_type in (TensorProto.UINT8, TensorProto.INT8) else computed_type(element_type)
            readers = {node.op_type for node in source.node if value.name in node.input}
            is_picture = len(source.input) == 1 and image_shape(proto.static_shape(value)) and readers == {"Cast"}
            if is_picture and element_type in (TensorProto.UINT8, TensorProto.INT32):  # MoveNet takes int32 pixels.
                dtype, recorded = "float32", {"mean": "[0]", "std": "[1]"} | recorded
            inputs.append(Tensor(value.name, proto.static_shape(value), dtype))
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
        # The computed tensors that onnxruntime can be asked for.
        visible = {name for node in source.node for name in node.output} | {value.name for value in source.input}
        named = {tensor.name: tensor for tensor in graph.tensors() if tensor.name in visible and tensor.data is None}
        reference = OnnxReference(self.model, named, self.context.encodings)
        names = frozenset(named)
        return Source(graph, reference, names, "onnxruntime", recorded, constants, remainder=reference.remainder)

    def _graph(self, graph: GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.values = self.values.new_child(dict(zip((value.name for value in graph.input), inputs, strict=False)))
        for stored in graph.initializer:
            try:
                self._bind_constants([stored.name], [numpy_helper.to_array(stored)])
            except (ValueError, TypeError, KeyError) as error:
                raise UnreadableModel(
                    f"The weights {stored.name} are damaged: {error}.", "Download or export the model again."
                ) from error
        for node in proto.needed_nodes(graph, [value.name for value in graph.output]):
            self._node(node)
        outputs = [self.values[value.name] for value in graph.output]
        self.values = self.values.parents
        return outputs

    def _node(self, node: NodeProto) -> None:
        kind = node.op_type if node.domain in proto.DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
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
        raise Unsupported(f"{UNKNOWN_FORM}: {error}") from error
    quantized.pass_encoding_on(b)
    with np.errstate(all="ignore"):  # Weights that are not finite are reported together, at the end.
        result = operator.convert(b, *inputs, **options)
    return [result] if isinstance(result, Tensor) else list(result)


def branch(b: Node, node: NodeProto, inputs: _Inputs, call: Call) -> list[Tensor]:
    reason = "its condition depends on an input; if that input is a setting, give it a value with --fix-input"
    return call(_body(node, "then_branch" if _decided(inputs[0], reason) else "else_branch"), [])


def loop(b: Node, node: NodeProto, inputs: _Inputs, call: Call) -> list[Tensor]:
    """Unroll a Loop. tf2onnx exports recurrent layers that it does not recognise as one."""
    count, condition, carried = inputs[0], inputs[1], [tensor for tensor in inputs[2:] if tensor]
    length = _decided(count, _OPEN_LOOP) if count else np.inf
    proceed = condition or b.constant(True)
    steps: list[list[Tensor]] = []
    while len(steps) < length and (not condition or _decided(proceed, _OPEN_LOOP)):
        what = f"The number of steps in {b.sources[0]}"
        limits.require_within(what, len(steps), limits.OPERATORS, "Export the model for shorter sequences.")
        proceed, *results = call(_body(node, "body"), [b.constant(np.int64(len(steps))), proceed, *carried])
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    if not steps and len(carried) < len(node.output):
        raise Unsupported("it runs no step, so its results are empty")
    return [*carried, *(b.stack(items, 0) for items in zip(*steps, strict=True))]


def scan(b: Node, node: NodeProto, inputs: _Inputs, call: Call) -> list[Tensor]:
    if b.opset < 9:
        raise Unsupported("it has the form of opset 8; export the model with a later opset")
    options, tensors = attributes(node), [tensor for tensor in inputs if tensor]

    def setting(name: str, index: int) -> int:
        return int(options[name][index]) if name in options else 0

    carried, sequences = tensors[: -options["num_scan_inputs"]], tensors[-options["num_scan_inputs"] :]
    columns = [
        b.unstack(x, setting("scan_input_axes", index))[:: -1 if setting("scan_input_directions", index) else 1]
        for index, x in enumerate(sequences)
    ]
    steps = []
    for items in zip(*columns, strict=True):
        results = call(_body(node, "body"), [*carried, *items])
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return carried + [
        b.stack(items[:: -1 if setting("scan_output_directions", index) else 1], setting("scan_output_axes", index))
        for index, items in enumerate(zip(*steps, strict=True))
    ]


CONTROL_FLOW = {"If": branch, "Loop": loop, "Scan": scan}


def _body(node: NodeProto, name: str) -> GraphProto:
    body: GraphProto = next(attribute.g for attribute in node.attribute if attribute.name == name)
    return body


def _decided(tensor: Tensor | None, reason: str) -> int:
    if tensor is None or tensor.data is None:
        raise Unsupported(reason)
    return int(tensor.data.item())
