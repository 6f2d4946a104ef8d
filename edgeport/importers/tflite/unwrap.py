"""Take the float or uint8 wrapping off a model that is integer inside."""

from edgeport.graph import Graph, Quant, Tensor

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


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
        if (op := producers.get(port)) and op.type in _CONVERSIONS and not consumers[port]:
            inner = op.inputs[0]
            if port.dtype == "uint8":
                port.dtype, port.quant = "int8", signed(port)
            elif port.is_float and inner.quant:
                op.type, op.version, port.dtype, port.quant = "QUANTIZE", 2, inner.dtype, inner.quant
    return graph
