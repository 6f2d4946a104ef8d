from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgeport.errors import ImportMismatch, ModelError, NonFiniteWeights
from edgeport.graph import Quant, Tensor
from edgeport.importers.tflite import dtypes
from edgeport.runtime import Runner
from tests.importers.tflite.harness import agrees, imported, normal, start, types

WEIGHTS = normal(4, 3, 3, 3) / 3
PER_CHANNEL = Quant.of(np.abs(WEIGHTS).max((1, 2, 3)) / 127)
PICTURE = [np.random.default_rng(0).uniform(-1, 0.99, (1, 8, 8, 3)).astype(np.float32)]


def quantized_conv(b, x, quant, **options):
    weights = PER_CHANNEL if x.dtype == "int8" else Quant.of(np.ptp(WEIGHTS) / 240, 140)
    bias = Quant.of(np.multiply(weights.scales, x.quant.scale))
    operands = (
        b.constant(weights.quantize(WEIGHTS, x.dtype), weights),
        b.constant(bias.quantize(normal(4), "int32"), bias),
    )
    return b.conv(x, *operands, quant=quant, **options)


def test_float16_weights_are_expanded():
    b, x = start(1, 8, 8, 3)
    weights = b.op("DEQUANTIZE", b.constant(WEIGHTS.astype(np.float16)), dtype="float32")
    assert types(agrees(b.graph(b.conv(x, weights)))) == {"CONV_2D": 1}


def test_weights_only_file_is_checked_tightly_and_keeps_its_scales():
    b, x = start(1, 8, 8, 3)
    stored = PER_CHANNEL.quantize(WEIGHTS)
    source = agrees(b.graph(b.conv(x, b.constant(stored, PER_CHANNEL))), atol=0.1)
    weights = source.graph.ops[0].inputs[1]
    assert (weights.dtype, weights.quant, source.tolerance) == ("float32", PER_CHANNEL, 1e-3)
    np.testing.assert_array_equal(weights.quant.quantize(weights.value), stored)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
@pytest.mark.parametrize("order", [None, (3, 1, 2, 0)])
def test_fake_quantized_weights_keep_their_trained_scales(dtype, zero_point, order):
    trained = Quant.of(1.5 * np.abs(WEIGHTS).max() / 127)
    b, x = start(1, 8, 8, 3)
    real = b.constant(WEIGHTS.transpose(order) if order else WEIGHTS)
    stored = b.op("QUANTIZE", real, dtype=dtype, quant=Quant.of(trained.scale, zero_point))
    weights = b.op("DEQUANTIZE", stored, dtype="float32")
    (op,) = agrees(b.graph(b.conv(x, b.transpose(weights, order) if order else weights))).graph.ops
    assert (op.inputs[1].quant.scales, op.inputs[1].quant.zero_points) == (trained.scales, (0,))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sparse_weights_are_made_dense(dtype):
    rows, columns = schema.DimensionMetadataT(), schema.DimensionMetadataT()
    rows.denseSize, columns.format = 2, schema.DimensionType.SPARSE_CSR
    columns.arraySegmentsType = columns.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    columns.arraySegments, columns.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
    columns.arraySegments.values, columns.arrayIndices.values = [0, 2, 3], [0, 2, 1]
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.dimMetadata = [0, 1], [rows, columns]
    b, x = start(1, 3)
    weights = Tensor("weights", (2, 3), dtype, np.array([1, 2, 3], dtype), extra={"sparsity": sparsity})
    if dtype == "float16":
        weights = b.op("DEQUANTIZE", b.op("DENSIFY", weights, shapes=[(2, 3)]), dtype="float32")
    (op,) = imported(b.graph(b.dense(x, weights))).graph.ops
    np.testing.assert_array_equal(op.inputs[1].value, np.array([[1, 0, 2], [0, 3, 0]], np.float32), strict=True)


@pytest.mark.parametrize(
    ("low", "high", "activation", "clamped"),
    [
        (0, 6, "RELU6", False),
        (-1, 1, "RELU_N1_TO_1", False),
        (0, 9, "RELU", False),
        (-9, 9, "NONE", False),
        (-0.25, 0.5, "NONE", True),
    ],
)
def test_uint8_becomes_float_with_its_scales_and_clamps(low, high, activation, clamped):
    b, x = start(1, 8, 8, 3, dtype="uint8", quant=Quant.of(1 / 128, 128))
    scale = (high - low) / 255
    y = quantized_conv(b, x, Quant.of(scale, round(-low / scale)))
    source = agrees(b.graph(y), atol=scale + 0.03, inputs=PICTURE)
    graph = source.graph
    assert (graph.ops[0].activation, "MINIMUM" in types(source)) == (activation, clamped)
    assert {tensor.dtype for tensor in graph.tensors()} == {"float32"}
    assert graph.inputs[0].quant == Quant.of(1 / 128, 0)
    assert graph.outputs[0].quant == Quant.of(scale, y.quant.zero_point - 128)
    assert graph.ops[0].inputs[1].quant is None


def test_a_float_operator_that_differs_from_its_quantized_kernel_is_caught(monkeypatch):
    monkeypatch.setattr(dtypes, "_activation_of_range", lambda op: "RELU")
    b, x = start(1, 8, 8, 3, dtype="uint8", quant=Quant.of(1 / 128, 128))
    with pytest.raises(ImportMismatch, match="CONV_2D"):
        imported(b.graph(quantized_conv(b, x, Quant.of(0.05, 128))))


def test_float_island_joins_its_neighbours():
    b, x = start(1, 8, 8, 3, dtype="int8", quant=Quant.of(1 / 128))
    inner = quantized_conv(b, x, Quant.of(0.05, 3))
    y = b.op(
        "QUANTIZE", b.op("ELU", b.op("DEQUANTIZE", inner, dtype="float32")), dtype="int8", quant=Quant.of(0.03, -90)
    )
    conv, elu = agrees(b.graph(y), atol=0.08, inputs=PICTURE).graph.ops
    assert (conv.inputs[1].quant, conv.output.quant, elu.output.quant) == (PER_CHANNEL, inner.quant, y.quant)


@pytest.mark.parametrize(
    ("dtype", "outer", "kept"),
    [("float32", None, 0), ("uint8", Quant.of(1 / 32, 128), 0), ("uint8", Quant.of(0.04, 99), 2)],
)
def test_wrapped_int8_is_unwrapped_bit_for_bit(dtype, outer, kept):
    b, x = start(1, 8, 8, 3, dtype=dtype, quant=outer)
    y = quantized_conv(b, b.op("QUANTIZE", x, dtype="int8", quant=Quant.of(1 / 32)), Quant.of(1 / 32))
    y = b.op("QUANTIZE" if outer else "DEQUANTIZE", y, dtype=dtype, quant=outer, name="y")
    source = agrees(b.graph(y), atol=0, inputs=PICTURE)
    assert [(port.name, port.dtype) for port in (*source.graph.inputs, *source.graph.outputs)] == [
        ("x", "int8"),
        ("y", "int8"),
    ]
    assert (len(source.graph.ops), types(source)["QUANTIZE"]) == (1 + kept, kept)


def test_bias_with_the_axis_of_its_weights_is_repaired():
    b, x = start(1, 8, 8, 3, dtype="int8", quant=Quant.of(1 / 128))
    graph = b.graph(quantized_conv(b, x, Quant.of(0.05)))
    expected = Runner(graph).real(*PICTURE)
    bias = graph.ops[0].inputs[2]
    bias.quant = replace(bias.quant, axis=3)
    np.testing.assert_array_equal(Runner(imported(graph).graph).real(*PICTURE), expected)


def test_raw_pixels_that_are_cast_become_a_float_input():
    b, x = start(1, 8, 8, 3, dtype="uint8")
    source = agrees(b.graph(b.conv(b.op("CAST", x, dtype="float32"), WEIGHTS)), 1e-3, [np.rint(PICTURE[0] * 99 + 99)])
    assert (types(source), source.graph.inputs[0].dtype) == ({"CONV_2D": 1}, "float32")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weights_are_named(value):
    b, x = start(1, 8, 8, 3)
    with pytest.raises(NonFiniteWeights, match="stem"):
        imported(b.graph(b.conv(x, np.where(WEIGHTS > 0.5, np.float32(value), WEIGHTS), name="stem")))


def test_compiled_file_is_refused():
    b, x = start(1, 4, dtype="int8", quant=Quant.of(1))
    y = b.op("CUSTOM", x, shapes=[(1, 4)])
    b.ops[0].custom_code = "ethos-u"
    with pytest.raises(ModelError, match="already compiled"):
        imported(b.graph(y))
