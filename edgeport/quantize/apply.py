"""Build the integer graph from decided formats and weights."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport.graph import ABSENT, Graph, Op, Quant, Tensor, data_input
from edgeport.quantize.operators import SAME_SCALE, has_weights, integer_type
from edgeport.quantize.ranges import covered, parameters
from edgeport.quantize.sharing import Format
from edgeport.quantize.weights import Weights


def apply(graph: Graph, formats: Mapping[Tensor, Format], weights: Mapping[Tensor, Weights], activations: str) -> Graph:
    """Tensors keep their names. An operator without an integer kernel stays in float, between conversions."""
    return _Application(formats, weights, activations).graph(graph)


class _Application:
    def __init__(self, formats: Mapping[Tensor, Format], weights: Mapping[Tensor, Weights], activations: str) -> None:
        self.formats = formats
        self.activations = activations
        self.weights = {
            tensor: Tensor(tensor.name, tensor.shape, "int8", chosen.values, chosen.quant)
            for tensor, chosen in weights.items()
        }
        self.chosen = weights
        self.ops: list[Op] = []
        self.forms: dict[Tensor, dict[Format | None, Tensor]] = {}
        """Each activation as it exists so far, by format (None for float). Its producer writes the first."""

    def graph(self, graph: Graph) -> Graph:
        inputs = [self._define(tensor, self.formats.get(tensor)) for tensor in graph.inputs]
        for op in graph.ops:
            self._add(op)
        outputs = [self._in_format(tensor, self.formats.get(tensor), ()) for tensor in graph.outputs]
        return Graph(inputs, outputs, self.ops, metadata=dict(graph.metadata))

    def _add(self, op: Op) -> None:
        dtype = integer_type(op, self.activations)
        options = dict(op.options)
        if dtype is None:
            inputs = [self._in_format(tensor, None, op.sources) for tensor in op.inputs]
        elif has_weights(op):
            inputs = self._weighted_inputs(op, dtype)
        else:
            inputs = [self._in_format(tensor, self._wanted(op, tensor, dtype), op.sources) for tensor in op.inputs]
        if dtype == "int16" and op.type in ("ADD", "SUB"):
            options["pot_scale_int16"] = False
        outputs = [self._define(tensor, self.formats.get(tensor) if dtype else None) for tensor in op.outputs]
        self.ops.append(replace(op, inputs=inputs, outputs=outputs, options=options))

    def _wanted(self, op: Op, tensor: Tensor, dtype: str) -> Format | None:
        """The format in which `op` must read `tensor`."""
        if not tensor.is_float or tensor is ABSENT:
            return None
        if op.type in SAME_SCALE:
            return self.formats[op.output]
        if tensor.is_constant:
            trained = tensor.quant if dtype == "int8" and tensor.quant and len(tensor.quant.scales) == 1 else None
            return Format(dtype, trained or _constant_parameters(tensor, dtype))
        own = self.formats[tensor]
        if own.dtype == dtype:
            return own
        return Format(dtype, parameters(*covered(own.quant, own.dtype), dtype))

    def _weighted_inputs(self, op: Op, dtype: str) -> list[Tensor]:
        source = data_input(op)
        data = self._in_format(source, self._wanted(op, source, dtype), op.sources)
        weights = self.weights[op.inputs[1]]
        assert data.quant and weights.quant
        quant = Quant.of(data.quant.scale * np.array(weights.quant.scales))
        bias_type = "int32" if dtype == "int8" else "int64"
        values = quant.quantize(self.chosen[op.inputs[1]].biases[op], bias_type)
        bias = Tensor(f"{op.output.name}/bias", values.shape, bias_type, values, quant)
        return [op.inputs[0], weights, data, bias] if op.type == "TRANSPOSE_CONV" else [data, weights, bias]

    def _define(self, tensor: Tensor, stored: Format | None, suffix: str = "") -> Tensor:
        dtype, quant = (stored.dtype, stored.quant) if stored else (tensor.dtype, None)
        data = tensor.data if tensor.data is None or quant is None else quant.quantize(tensor.data, dtype)
        twin = Tensor(tensor.name + suffix, tensor.shape, dtype, data, quant)
        self.forms.setdefault(tensor, {})[stored] = twin
        return twin

    def _in_format(self, tensor: Tensor, stored: Format | None, sources: tuple[str, ...]) -> Tensor:
        if tensor is ABSENT:
            return tensor
        forms = self.forms.get(tensor, {})
        if stored in forms:
            return forms[stored]
        if tensor.is_constant:
            return self._define(tensor, stored)
        written = next(iter(forms.values()))
        if written.is_float and written.name == tensor.name:
            written.name += "/float"
        own_name = written.is_float and stored == self.formats[tensor]
        converted = self._define(tensor, stored, "" if own_name else "/rescaled" if stored else "/float")
        self.ops.append(Op("QUANTIZE" if stored else "DEQUANTIZE", [written], [converted], sources=sources))
        return converted


def _constant_parameters(tensor: Tensor, dtype: str) -> Quant:
    finite = tensor.value[np.isfinite(tensor.value)]
    return parameters(float(finite.min(initial=0)), float(finite.max(initial=0)), dtype)
