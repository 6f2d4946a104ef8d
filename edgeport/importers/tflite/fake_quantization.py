"""Keep the weight scales of a file from quantization-aware training (QAT), whose weights are still float."""

from dataclasses import replace

from edgeport.graph import Graph, Op, Tensor


def store_quantized_weights(file: Graph) -> None:
    """float weights -> QUANTIZE -> DEQUANTIZE    becomes    int8 weights -> DEQUANTIZE

    That is the form of a weights-only file, whose scales the import keeps.
    """
    readers = file.consumers()
    for op in [op for op in file.ops if _quantizes_weights(op) and op.output not in file.outputs]:
        real, weights = op.inputs[0], op.output
        assert weights.quant
        only_dequantized = all(reader.type == "DEQUANTIZE" for reader in readers[weights])
        if weights.dtype == "uint8" and only_dequantized:  # Symmetric weights have the zero point 128 there.
            zero_points = tuple(point - 128 for point in weights.quant.zero_points)
            weights.dtype, weights.quant = "int8", replace(weights.quant, zero_points=zero_points)
        weights.data, weights.shape = weights.stored(real.value), real.shape
        file.ops.remove(op)
        if only_dequantized and len(readers[weights]) == 1:
            (dequantize,) = readers[weights]
            after = readers[dequantize.output]
            if len(after) == 1 and after[0].type == "TRANSPOSE" and after[0].inputs[1].is_constant:
                # A transposed convolution's weights change their layout after they are dequantized.
                _transpose(weights, after[0].inputs[1].value.tolist())
                dequantize.outputs = after[0].outputs
                file.ops.remove(after[0])


def _quantizes_weights(op: Op) -> bool:
    if op.type != "QUANTIZE" or op.output.quant is None:
        return False
    real = op.inputs[0]
    return real.is_constant and real.dtype == "float32" and "sparsity" not in real.extra


def _transpose(weights: Tensor, order: list[int]) -> None:
    assert weights.quant
    weights.data = weights.value.transpose(order).copy()
    weights.shape = weights.data.shape
    weights.quant = replace(weights.quant, axis=order.index(weights.quant.axis))
