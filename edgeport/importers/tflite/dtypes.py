"""Give a file one activation type: unwrap a model that is integer inside, and dequantize any other to float32."""

from dataclasses import replace

import numpy as np

from edgeport.errors import ImportMismatch
from edgeport.graph import Array, Builder, Graph, Op, Quant, Tensor
from edgeport.graph.compare import rms
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import CONVERSIONS, ELEMENTWISE, POOLS, REDUCTIONS, WEIGHTED, op_types
from edgeport.importers.tflite.opaque import computable
from edgeport.runtime import Runner

_ARITHMETIC = WEIGHTED | ELEMENTWISE | POOLS | REDUCTIONS | op_types("BATCH_MATMUL", "CONCATENATION", "SOFTMAX")
_ACTIVATION_RANGES = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_MATERIAL = 0.1
"""The share of a tensor's RMS beyond which a difference is more than rounding or a clipped outlier."""


def is_integer(graph: Graph) -> bool:
    """Whether no activation is float or uint8."""
    activations = (*graph.inputs, *(tensor for op in graph.ops for tensor in op.outputs))
    return not any(tensor.is_float or tensor.dtype == "uint8" for tensor in activations)


def signed(tensor: Tensor) -> Quant | None:
    """The int8 parameters that give the real values of an int8 or uint8 tensor."""
    if tensor.quant is None or tensor.dtype not in ("int8", "uint8"):
        return None
    return tensor.quant if tensor.dtype == "int8" else Quant.of(tensor.quant.scale, tensor.quant.zero_point - 128)


def unwrap(file: Graph) -> Graph:
    """A copy whose ports, under their own names, are the integer tensors next to them.

    float -> QUANTIZE -> ... -> DEQUANTIZE -> float    becomes    int8 -> ... -> int8

    A conversion that also changes the scale stays, as one between integer types.
    """
    graph = file.copy()
    producers, consumers = graph.producers(), graph.consumers()
    for port in graph.inputs:
        if (readers := consumers[port]) and all(op.type == "QUANTIZE" for op in readers):
            inner = readers[0].output
            if port.dtype == "uint8":
                port.dtype, port.quant = "int8", signed(port)
            elif port.is_float and all(op.output.quant == inner.quant for op in readers):
                port.dtype, port.quant = inner.dtype, inner.quant
    for port in graph.outputs:
        if (op := producers.get(port)) and op.type in CONVERSIONS and not consumers[port]:
            inner = op.inputs[0]
            if port.dtype == "uint8":
                port.dtype, port.quant = "int8", signed(port)
            elif port.is_float and inner.quant:
                op.type, op.version, port.dtype, port.quant = "QUANTIZE", 2, inner.dtype, inner.quant
    return graph


def dequantize(file: Graph) -> Graph:
    """Activations become float, with their 8-bit parameters as `quant`, and operators read constants as float.

    A stored constant stays as it is, behind a DEQUANTIZE. LiteRT then computes in float what a weights-only file
    means, where on the file itself it would round each layer's input to 8 bits.
    """
    graph = file.copy()
    copies = dict(zip(file.tensors(), graph.tensors(), strict=True))
    arithmetic = [op for op in file.ops if op.type in _ARITHMETIC and not all(t.is_constant for t in op.inputs)]
    copied = dict(zip(file.ops, graph.ops, strict=True))
    pairs = [(stored, copied[stored]) for stored in arithmetic if stored.output.quant]
    for subgraph in (graph, *graph.subgraphs):
        _retype(subgraph)
    for stored, op in pairs:
        if op.type in WEIGHTED | op_types("ADD") and op.activation in ("NONE", "RELU"):
            op.options["fused_activation_function"] = _activation_of_range(stored)
    if pairs:
        clipped = _compare_kernels(file, graph, pairs, copies)
        graph.ops = [new for op in graph.ops for new in (_clamped(op, *clipped[op]) if op in clipped else [op])]
    return graph


def _retype(graph: Graph) -> None:
    ops: list[Op] = []
    readable: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        if op.type == "DENSIFY":
            op.output.quant = op.inputs[0].quant
            dense = replace(op.output, name=f"{op.output.name}/dense")
            ops += [replace(op, outputs=[dense]), _to_float(dense, op.output)]
            continue
        for tensor in op.inputs:
            if tensor.is_constant and tensor not in readable:
                readable[tensor] = _float_constant(tensor, ops)
        op.inputs = [readable.get(tensor, tensor) for tensor in op.inputs]
        if op.type in CONVERSIONS:
            op.type = "CAST"
        op.version, op.intermediates = 2 if op.type == "BROADCAST_TO" else 1, []
        ops.append(op)
    consumers = graph.consumers()
    for port in graph.inputs:
        holds_pixels = port.dtype == "uint8" or (port.dtype == "int32" and image_shape(port.shape))
        if holds_pixels and port.quant is None and all(op.type == "CAST" for op in consumers[port]):
            port.dtype = "float32"
    states = (tensor for tensor in graph.tensors() if tensor.extra.get("isVariable"))
    for tensor in (*graph.inputs, *states, *(tensor for op in graph.ops for tensor in op.outputs)):
        if tensor.dtype != "float32" and (tensor.quant or tensor.is_float):
            tensor.dtype, tensor.quant = "float32", signed(tensor)
            tensor.extra.pop("quantization", None)
    graph.ops = ops


def _float_constant(tensor: Tensor, ops: list[Op]) -> Tensor:
    """Append what expands a stored constant, and return the result."""
    if "sparsity" in tensor.extra:
        dense = replace(tensor, name=f"{tensor.name}/dense", data=None, extra={})
        ops.append(Op("DENSIFY", [tensor], [dense]))
        tensor = dense
    if tensor.dtype == "float32" or not (tensor.quant or tensor.is_float):
        return tensor
    real = Tensor(f"{tensor.name}/float", tensor.shape)
    if tensor.dtype in ("int32", "int64"):  # A bias: DEQUANTIZE has no kernel for its type.
        real.data = tensor.real(tensor.value)
        return real
    ops.append(_to_float(tensor, real))
    return real


def _to_float(stored: Tensor, real: Tensor) -> Op:
    return Op("DEQUANTIZE" if stored.quant else "CAST", [stored], [real])


def _range(tensor: Tensor) -> tuple[float, float]:
    limits = np.iinfo(tensor.dtype)
    low, high = tensor.real(np.array([limits.min, limits.max])).tolist()
    return low, high


def _activation_of_range(op: Op) -> str:
    """The fused activation that the output's quantized range implies. Converters drop it as redundant."""
    (low, high), step = _range(op.output), _step(op.output)
    for name, bounds in _ACTIVATION_RANGES.items():
        if np.allclose((low, high), bounds, rtol=0, atol=step):
            return name
    return "RELU" if low == 0 else op.activation


def _step(tensor: Tensor) -> float:
    return tensor.quant.scale if tensor.quant else 0.0


def _probe(tensor: Tensor) -> Array:
    """Test noise in the middle half of an input's range, where few activations saturate."""
    if not tensor.is_float and tensor.quant is None:
        return np.zeros(tensor.shape)
    low, high = _range(tensor) if tensor.quant else (0.0, 1.0)
    return low + (high - low) * np.random.default_rng(0).uniform(0.25, 0.75, tensor.shape)


def _compare_kernels(
    file: Graph, graph: Graph, pairs: list[tuple[Op, Op]], copies: dict[Tensor, Tensor]
) -> dict[Op, tuple[float, float]]:
    """Check each float operator against its quantized kernel, and return those whose range does a clamp's work.

    Both get the same inputs, so rounding errors do not add up along the graph and the bound can be tight.
    """
    reachable = set(computable(file).values())
    pairs = [(stored, op) for stored, op in pairs if stored.output in reachable]
    ports = (tensor for stored, _ in pairs for tensor in (*stored.inputs, stored.output))
    watched = [tensor for tensor in dict.fromkeys(ports) if tensor in reachable]
    values = dict(zip(watched, Runner(file, watched).real(*map(_probe, file.inputs)), strict=True))

    fed = {copies[tensor]: Tensor(tensor.name, value.shape, copies[tensor].dtype) for tensor, value in values.items()}
    isolated = [replace(op, inputs=[fed.get(tensor, tensor) for tensor in op.inputs]) for op in graph.ops]
    results = Runner(
        replace(graph, inputs=[*fed.values(), *graph.inputs], ops=isolated), [op.output for _, op in pairs]
    )
    clipped = {}
    for (stored, op), result in zip(pairs, results(*values.values(), *map(_probe, file.inputs)), strict=True):
        expected, (low, high) = values[stored.output], _range(stored.output)
        allowed = 2 * _step(stored.output) + _MATERIAL * rms(expected)
        if rms(np.clip(result, low, high) - expected) > allowed:
            raise ImportMismatch(
                f"{stored.label} ({stored.type}) gives other results in float than its quantized kernel does.",
                "Its quantization parameters may be damaged; convert the model from its float source.",
                layers=stored.sources,
            )
        if rms(np.clip(result, low, high) - result) > allowed:
            clipped[op] = low, high
    return clipped


def _clamped(op: Op, low: float, high: float) -> list[Op]:
    b = Builder(op.sources)
    free = replace(op.output, name=f"{op.output.name}/unclamped")
    b.op("MINIMUM", b.op("MAXIMUM", free, low, shapes=[free.shape], quant=free.quant), high, shapes=[free.shape])
    b.ops[-1].outputs = op.outputs
    return [replace(op, outputs=[free]), *b.ops]
