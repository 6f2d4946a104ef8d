import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeport.errors import NonFiniteWeights
from edgeport.graph import Builder, Quant
from edgeport.quantize import Recipe, quantize
from tests.quantize.harness import conv, normal, quantized_well, samples_for

LAYERS = {
    "conv": lambda b, rng, x: conv(b, rng, x, 8),
    "strided": lambda b, rng, x: conv(b, rng, x, 8, stride=2, fused_activation_function="RELU6"),
    "dilated": lambda b, rng, x: conv(b, rng, x, 8, dilation=2, fused_activation_function="RELU"),
    "depthwise": lambda b, rng, x: b.conv(x, normal(rng, 1, 3, 3, 2 * x.shape[3], scale=0.3), depthwise=True),
    "silu": lambda b, rng, x: b.silu(conv(b, rng, x, 8, 1)),
    "residual": lambda b, rng, x: b.op("ADD", x, conv(b, rng, x, x.shape[3])),
    "scaled": lambda b, rng, x: b.op("MUL", x, 1 + normal(rng, x.shape[3], scale=0.1)),
    "concat": lambda b, rng, x: b.concat([x, conv(b, rng, x, 4)]),
    "gate and values": lambda b, rng, x: b.concat([b.op("LOGISTIC", x), conv(b, rng, x, 4)]),
    "max pool": lambda b, rng, x: b.pool("MAX_POOL_2D", x, 3, 1, "SAME"),
    "average pool": lambda b, rng, x: b.pool("AVERAGE_POOL_2D", x, 2, 1, "SAME"),
    "pad": lambda b, rng, x: b.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)]),
    "tanh": lambda b, rng, x: b.op("TANH", x),
    "clamp": lambda b, rng, x: b.op("MAXIMUM", x, -0.5),
    "leaky": lambda b, rng, x: b.op("LEAKY_RELU", x, alpha=0.1),
}
ENDINGS = {
    "dense": lambda b, rng, x: b.dense(b.reshape(x, (1, -1)), normal(rng, 16, x.size, scale=0.05)),
    "softmax": lambda b, rng, x: b.softmax(x),
    "mean": lambda b, rng, x: b.reduce("MEAN", b.op("RELU", x), (1, 2)),
    "transposed": lambda b, rng, x: b.op(
        "TRANSPOSE_CONV", b.indices([1, 16, 16, 3]), normal(rng, 3, 2, 2, 4), x, normal(rng, 3), stride_h=2, stride_w=2
    ),
}


def build(*layers, seed=0):
    b, rng = Builder(), np.random.default_rng(seed)
    x = b.input("x", (1, 8, 8, 4))
    for layer in layers:
        x = layer(b, rng, x)
    return b.graph(x)


@pytest.mark.parametrize("name", LAYERS | ENDINGS)
def test_layer_is_integer_and_close_to_float(name):
    integer = quantized_well(build((LAYERS | ENDINGS)[name]))
    assert {tensor.dtype for tensor in integer.tensors()} <= {"int8", "int32"}
    assert all(tensor.quant for tensor in integer.tensors() if not tensor.is_constant)


@pytest.mark.parametrize("name", ["conv", "depthwise", "silu", "residual", "concat", "tanh", "dense", "transposed"])
def test_int16_activations_leave_only_the_weights_error(name):
    integer = quantized_well(build((LAYERS | ENDINGS)[name]), 40, Recipe(activations="int16"))
    assert {tensor.dtype for tensor in integer.tensors() if not tensor.is_constant} == {"int16"}


@given(st.lists(st.sampled_from(sorted(LAYERS)), min_size=2, max_size=5), st.integers(0, 99))
def test_random_networks_run_in_tflite_micro(names, seed):
    quantized_well(build(*(LAYERS[name] for name in names), seed=seed), 22)


def test_weights_are_per_channel_and_biases_int32():
    (op,) = quantized_well(build(LAYERS["conv"])).ops
    source, weights, bias = op.inputs
    assert (len(weights.quant.scales), set(weights.quant.zero_points), bias.dtype) == (8, {0}, "int32")
    np.testing.assert_allclose(bias.quant.scales, source.quant.scale * np.array(weights.quant.scales), rtol=1e-6)


def test_a_dead_channel_keeps_its_bias():
    def layer(b, rng, x):
        weights = normal(rng, 4, 1, 1, 4)
        weights[0], weights[1] = 0, 1e-12
        return b.conv(x, weights, np.float32([3, -2, 0, 0]))

    quantized_well(build(layer), 33)


def test_an_operator_without_an_integer_kernel_stays_float_between_conversions():
    integer = quantized_well(build(lambda b, rng, x: b.op("SIN", x)))
    assert [op.type for op in integer.ops] == ["DEQUANTIZE", "SIN", "QUANTIZE"]


def test_trained_parameters_are_kept():
    graph = build(LAYERS["conv"], LAYERS["conv"])
    trained = graph.ops[0].output.quant = Quant.of(0.04, 7)
    assert quantized_well(graph).ops[0].output.quant == trained


def test_overflow_names_the_layer():
    graph = build(lambda b, rng, x: b.op("EXP", b.op("MUL", x, 1e3), name="blows up"))
    with pytest.raises(NonFiniteWeights, match="blows up"):
        quantize(graph, samples_for(graph))
