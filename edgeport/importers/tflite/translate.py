"""Rebuild a TFLite graph with static shapes: fold constants, unroll loops, and canonicalize operators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgeport import limits
from edgeport.errors import CannotRun, UnsupportedOperator, UsageError
from edgeport.graph import OPAQUE, Array, Graph, Op, Tensor
from edgeport.graph.ops import op_types
from edgeport.graph.schema import NUMPY_DTYPES
from edgeport.importers.tflite.dilation import fold_dilations
from edgeport.importers.tflite.opaque import RANDOM, make_opaque
from edgeport.importers.tflite.operators import CONVERTERS, shape_parameters
from edgeport.importers.tflite.unrolling import SequenceBuilder, TensorLists
from edgeport.runtime import Runner

_NEVER_FOLDED = RANDOM | op_types("CUSTOM", "WHILE", "IF", "VAR_HANDLE")
_FOLLOWS = "the shape of its input is known only at run time"


def make_static(
    file: Graph, fixed_inputs: Mapping[str, float], integer: bool, unroll: bool
) -> tuple[Graph, dict[str, Array]]:
    """Return the static graph, and separately the outputs that are constant. The inputs of `file` must be static."""
    translator = _Translator(file, integer, unroll)
    inputs = [replace(port, extra={}) for port in file.inputs]
    for port in inputs:
        if port.name in fixed_inputs:
            port.data = port.stored(np.full(port.shape, fixed_inputs[port.name]))
    outputs: list[Tensor] = []
    constants = {}
    for port, result in zip(file.outputs, translator.graph(file, inputs), strict=True):
        if result.is_constant:
            constants[port.name] = result.real(result.value)
            continue
        if result in inputs or result in outputs:
            result = translator.b.reshape(result, result.shape, quant=result.quant)
        result.name = port.name
        outputs.append(result)
    free = [port for port in inputs if not port.is_constant]
    graph = Graph(free, outputs, translator.b.ops, file.name, metadata=dict(file.metadata))
    fold_dilations(graph)
    _drop_or_refuse_variables(graph)
    if any(option.endswith("subgraph_index") for op in graph.ops for option in op.options):
        graph.subgraphs = file.subgraphs
    return graph, constants


def _drop_or_refuse_variables(graph: Graph) -> None:
    """Drop variables that reach no output, such as Keras's random seeds. Refuse others in a float model."""
    stateless = replace(graph, ops=[op for op in graph.ops if op.outputs])
    stateless.prune()
    if not (reads := [op for op in stateless.ops if op.kind == "VAR_HANDLE"]):
        graph.ops = stateless.ops
    elif draws := [op.label for op in stateless.ops if "Random" in op.kind]:
        raise UnsupportedOperator(
            f"The model draws random numbers in {draws[0]}: it was exported with its training layers active.",
            "Convert its .keras file, or export it without its augmentation and dropout layers.",
            layers=draws,
        )
    elif reads[0].type == OPAQUE:
        raise UnsupportedOperator(
            f"The model keeps state between calls, in the variable {reads[0].label}, which cannot be calibrated.",
            "Add --state explicit, which makes each variable an input and an output of the model.",
            ops={"VAR_HANDLE": len(reads)},
            layers=[op.label for op in reads],
        )


class _Translator:
    def __init__(self, file: Graph, integer: bool, unroll: bool) -> None:
        self.file, self.integer, self.unroll = file, integer, unroll
        self.b = SequenceBuilder()
        self.lists = TensorLists(self.b)
        self._unsized: set[Tensor] = set()
        self._named: set[Tensor] = set()
        self._folded: dict[tuple[object, ...], list[Tensor]] = {}
        self._steps = 0

    def graph(self, graph: Graph, inputs: Sequence[Tensor], caller: tuple[str, ...] = ()) -> list[Tensor]:
        """Add a graph's operators, reading `inputs`, and return its outputs."""
        values = dict(zip(graph.inputs, inputs, strict=True))
        self._named.update(inputs)
        for stored in graph.ops:
            op = replace(stored, inputs=[values.get(t, t) for t in stored.inputs], sources=caller or stored.sources)
            self.b.sources = op.sources
            for port, result in zip(op.outputs, self._apply(stored, op), strict=True):
                values[port] = result
                if result.is_constant:
                    continue
                if result.is_float:
                    result.quant = result.quant or port.quant
                if result not in self._named:
                    # A name from inside a loop would stand for many values.
                    result.name = f"{op.label}/{len(self.b.ops)}" if caller else port.name
                    self._named.update([] if caller else [result])
        return [values.get(tensor, tensor) for tensor in graph.outputs]

    def _apply(self, stored: Op, op: Op) -> list[Tensor]:
        try:
            if not self._unsized.isdisjoint(op.inputs):
                raise NotImplementedError(_FOLLOWS if op.type in CONVERTERS or op.is_a("FILL", "RANGE") else "")
            if op.inputs and op.outputs and op.type not in _NEVER_FOLDED and all(t.is_constant for t in op.inputs):
                if (key := (stored, *op.inputs)) not in self._folded:
                    self._folded[key] = _fold(op)
                return self._folded[key]
            return self._convert(op)
        except NotImplementedError as refusal:
            opaque = make_opaque(op, str(refusal))
            opaque.options["follows"] = str(refusal) == _FOLLOWS
            self.b.ops.append(opaque)
            for tensor in opaque.outputs:
                if opaque.options["follows"] or -1 in (tensor.signature or ()) or tensor.dtype not in NUMPY_DTYPES:
                    self._unsized.add(tensor)
            return opaque.outputs

    def _convert(self, op: Op) -> list[Tensor]:
        if self.unroll and op.is_a("WHILE", "IF"):
            return self._loop(op) if op.type == "WHILE" else self._branch(op)
        if self.unroll and op.custom_code.startswith("FlexTensorList"):
            return [self.lists.apply(op)]
        if not all(tensor.is_constant for tensor in shape_parameters(op)):
            raise NotImplementedError("its shape is known only at run time")
        # An integer graph is not quantized again, so any builtin operator may stay, and a fused LSTM must.
        if self.integer and op.type != "CUSTOM" and (op.type.endswith("LSTM") or op.type not in CONVERTERS):
            outputs = [replace(tensor, signature=None) for tensor in op.outputs]
            self.b.ops.append(replace(op, outputs=outputs))
            return outputs
        if op.type not in CONVERTERS:
            raise NotImplementedError
        try:
            results = CONVERTERS[op.type](self.b, op)
        except ValueError as error:
            if not any(-1 in (port.signature or ())[1:] for port in op.outputs):
                raise
            shapes = " and ".join(str(list(tensor.shape)) for tensor in op.inputs if not tensor.is_constant)
            raise UsageError(
                f"The input size does not suit the model: {op.label} ({op.type}) cannot take {shapes}.",
                "Give a size that it was trained for, usually a multiple of 32.",
            ) from error
        return results if isinstance(results, list) else [results]

    def _subgraph(self, op: Op, role: str, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.graph(self.file.subgraphs[op.options[f"{role}_subgraph_index"] - 1], inputs, op.sources)

    def _branch(self, op: Op) -> list[Tensor]:
        condition, *inputs = op.inputs
        if not condition.is_constant:
            raise NotImplementedError
        return self._subgraph(op, "then" if condition.value.all() else "else", inputs)

    def _loop(self, op: Op) -> list[Tensor]:
        """Unroll a WHILE. If that fails, the operators added so far have no readers and are pruned later."""
        state = op.inputs
        while (condition := self._subgraph(op, "cond", state)[0]).is_constant:
            if not condition.value.all():
                return state
            state = self._subgraph(op, "body", state)
            self._steps += 1
            size = len(self.b.ops) + self._steps
            fix = "Give the model a shorter sequence, or make its state an input and an output."
            limits.require_within(f"The operator count of {op.label}, unrolled,", size, limits.OPERATORS, fix)
        raise NotImplementedError("it is a loop whose length is known only at run time")


def _fold(op: Op) -> list[Tensor]:
    """Constant-fold an operator. Dequantized weights keep their scales if they are symmetric, as the NPU needs."""
    first = op.inputs[0]
    if op.type == "CAST" and first.dtype in NUMPY_DTYPES:
        values = [first.value.astype(op.output.dtype, copy=False)]
    elif op.type == "DEQUANTIZE" and first.quant and first.dtype in NUMPY_DTYPES:
        values = [first.real(first.value)]
    else:
        try:
            outputs = [replace(tensor, signature=None) for tensor in op.outputs]
            values = Runner(Graph([], outputs, [replace(op, outputs=outputs)]), kernels="reference")()
        except CannotRun as error:
            raise NotImplementedError from error
    results = [
        Tensor(port.name, value.shape, port.dtype, value, None if port.is_float else port.quant)
        for port, value in zip(op.outputs, values, strict=True)
    ]
    if op.is_a("CAST", "DEQUANTIZE") and results[0].is_float and first.dtype in ("int8", "float32"):
        results[0].quant = first.quant if first.quant and not any(first.quant.zero_points) else None
    return results
