"""Build the integer graph from the chosen activation specs and rounded weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edgeport.graph import ABSENT, Graph, Op, Quant, Tensor, data_input
from edgeport.graph.chains import is_uniform
from edgeport.graph.ops import COMPARISONS, ELEMENTWISE
from edgeport.quantize.activation_functions import table_chains
from edgeport.quantize.expansions import expand, wide_softmax
from edgeport.quantize.operators import SAME_SCALE, can_compare, fixed_output, has_weights, integer_type
from edgeport.quantize.sharing import QuantSpec, shared_spec, spec_for
from edgeport.quantize.weights import Weights


@dataclass(frozen=True)
class Int16Plan:
    """What an int16 model needs beside its specs."""

    in_int8: frozenset[Op] = frozenset()
    """These operators are built as in the int8 model, with a requantization on either side."""
    int8_specs: Mapping[Tensor, QuantSpec] = field(default_factory=dict)
    lowest: Mapping[str, float] = field(default_factory=dict)
    """Each tensor's calibrated minimum, by name."""
    int8_ports: frozenset[Tensor] = frozenset()
    """The graph's inputs and outputs that are int8, whatever the type of the operators next to them."""


def apply(
    graph: Graph,
    specs: Mapping[Tensor, QuantSpec],
    weights: Mapping[Tensor, Weights],
    activations: str,
    plan: Int16Plan | None = None,
) -> Graph:
    """Tensors keep their names. An operator without an integer kernel stays in float, between conversions."""
    return _IntegerGraph(graph, specs, weights, activations, plan or Int16Plan()).build()


class _IntegerGraph:
    def __init__(
        self,
        graph: Graph,
        specs: Mapping[Tensor, QuantSpec],
        weights: Mapping[Tensor, Weights],
        activations: str,
        plan: Int16Plan,
    ) -> None:
        self.graph, self.specs, self.activations, self.plan = graph, specs, activations, plan
        self.weights = {
            tensor: Tensor(tensor.name, tensor.shape, "int8", rounded.values, rounded.quant)
            for tensor, rounded in weights.items()
        }
        self.named = {**specs, **{port: plan.int8_specs[port] for port in plan.int8_ports}}
        """The spec of the version that keeps a tensor's name."""
        self.rounded = weights
        self.ops: list[Op] = []
        self.versions: dict[Tensor, dict[QuantSpec | None, Tensor]] = {}
        """The versions of each activation built so far, by spec (None for float). Its producer writes the first."""
        self.producers = graph.producers()
        self.private = {t for t, ops in graph.consumers().items() if len(set(ops)) == 1} - set(graph.outputs)
        """Tensors that only one operator, or one chain, reads."""
        self.in_float: set[Op] = set()
        """A chain with a float operator becomes one lookup table, so rounding inside it would only lose accuracy."""
        for chain in table_chains(graph):
            inner = [op.output for op in chain.ops[:-1]]
            self.private.update(inner)
            is_int8 = activations == "int8" or plan.in_int8.issuperset(chain.ops)
            if is_int8 and not all(map(self._type, chain.ops)) and not any(tensor.quant for tensor in inner):
                self.in_float.update(chain.ops)

    def build(self) -> Graph:
        graph = self.graph
        inputs = [self._define(tensor, self.named.get(tensor)) for tensor in graph.inputs]
        for op in graph.ops:
            self._add(op)
        outputs = [self._in_spec(tensor, self.named.get(tensor), ()) for tensor in graph.outputs]
        return Graph(inputs, outputs, self.ops, metadata=dict(graph.metadata))

    def _add(self, op: Op) -> None:
        dtype, specs = self._type(op), self._specs(op)
        options = dict(op.options)
        if dtype is None:
            inputs = [self._float_input(op, tensor) for tensor in op.inputs]
        elif has_weights(op):
            inputs = self._weighted_inputs(op, dtype)
        else:
            inputs = [self._in_spec(tensor, self._input_spec(op, tensor, dtype), op.sources) for tensor in op.inputs]
        if dtype == "int16" and op.is_a("ADD", "SUB"):
            options["pot_scale_int16"] = False
        outputs = [self._define(tensor, specs.get(tensor) if dtype else None) for tensor in op.outputs]
        built = replace(op, inputs=inputs, outputs=outputs, options=options)
        if dtype == "int16" and outputs[0].dtype == "int16":
            lowest = self.plan.lowest
            pairs = zip((*op.inputs, *op.outputs), (*inputs, *outputs), strict=False)
            self.ops += expand(built, {new.name: lowest[t.name] for t, new in pairs if t.name in lowest})
        elif op.type == "SOFTMAX" and dtype and built.output.quant != fixed_output(op, dtype):
            self.ops += wide_softmax(built)
        else:
            self.ops.append(built)

    def _specs(self, op: Op | None) -> Mapping[Tensor, QuantSpec]:
        return self.plan.int8_specs if op in self.plan.in_int8 else self.specs

    def _type(self, op: Op) -> str | None:
        if op in self.in_float:
            return None
        dtype = integer_type(op, "int8" if op in self.plan.in_int8 else self.activations)
        if dtype and op.type in COMPARISONS:
            scales = {t: spec.quant.scale for t in op.inputs if (spec := self._input_spec(op, t, dtype))}
            return dtype if can_compare(scales) else None
        return dtype

    def _input_spec(self, op: Op, tensor: Tensor, dtype: str) -> QuantSpec | None:
        """The spec in which `op` must read `tensor`."""
        if not tensor.is_float or tensor is ABSENT:
            return None
        specs = self._specs(op)
        if op.type in COMPARISONS and not any(map(is_uniform, op.inputs)):
            # Across two scales, Vela and LiteRT decide near ties differently.
            return shared_spec([spec_for(operand, specs, dtype) for operand in op.inputs])
        return specs[op.output] if op.type in SAME_SCALE else spec_for(tensor, specs, dtype)

    def _float_input(self, op: Op, tensor: Tensor) -> Tensor:
        """An elementwise operator gets its own float tensor: a shared one would keep it out of a lookup table."""
        if op.type not in ELEMENTWISE or tensor not in self.specs:
            return self._in_spec(tensor, None, op.sources)
        written = next(iter(self.versions[tensor].values()))
        if written.is_float and tensor in self.private:
            return written
        stored = self._in_spec(tensor, self._specs(op)[tensor], op.sources)
        real = Tensor(f"{tensor.name}/float", tensor.shape)
        self.ops.append(Op("DEQUANTIZE", [stored], [real], sources=op.sources))
        return real

    def _weighted_inputs(self, op: Op, dtype: str) -> list[Tensor]:
        source = data_input(op)
        data = self._in_spec(source, self._input_spec(op, source, dtype), op.sources)
        weights = self.weights[op.inputs[1]]
        assert data.quant and weights.quant
        quant = Quant.of(data.quant.scale * np.array(weights.quant.scales))
        bias_type = "int32" if dtype == "int8" else "int64"
        values = quant.quantize(self.rounded[op.inputs[1]].biases[op], bias_type)
        bias = Tensor(f"{op.output.name}/bias", values.shape, bias_type, values, quant)
        return [op.inputs[0], weights, data, bias] if op.type == "TRANSPOSE_CONV" else [data, weights, bias]

    def _define(self, tensor: Tensor, spec: QuantSpec | None, suffix: str = "") -> Tensor:
        dtype, quant = (spec.dtype, spec.quant) if spec else (tensor.dtype, None)
        data = tensor.data if tensor.data is None or quant is None else quant.quantize(tensor.data, dtype)
        version = Tensor(tensor.name + suffix, tensor.shape, dtype, data, quant)
        self.versions.setdefault(tensor, {})[spec] = version
        return version

    def _in_spec(self, tensor: Tensor, spec: QuantSpec | None, sources: tuple[str, ...]) -> Tensor:
        if tensor is ABSENT:
            return tensor
        versions = self.versions.get(tensor, {})
        if spec in versions:
            return versions[spec]
        if tensor.is_constant:
            return self._define(tensor, spec)
        written, producer = next(iter(versions.values())), self.producers.get(tensor)
        own = self._specs(producer).get(tensor)
        if written.is_float and spec != own:
            # Only one conversion reads a float result, so that a lookup table can end there.
            written = self._in_spec(tensor, own, producer.sources if producer else sources)
        own_name = spec == self.named.get(tensor)
        for version in versions.values() if own_name else ():
            if version.name == tensor.name:
                version.name += "/float" if version.is_float else f"/{version.dtype}"
        converted = self._define(tensor, spec, "" if own_name else "/rescaled" if spec else "/float")
        self.ops.append(Op("QUANTIZE" if spec else "DEQUANTIZE", [written], [converted], sources=sources))
        return converted
