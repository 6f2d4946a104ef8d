import numpy as np

from edgeport.graph import Builder
from edgeport.quantize import Recipe, quantize
from edgeport.quantize.ranges import real_range
from tests.quantize.harness import conv, decibels, normal, quantized_well, samples_for


def range_of(tensor):
    return real_range(tensor.quant, tensor.dtype)


def test_a_concatenation_shares_its_scale_without_rescaling():
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 8, 8, 4))
    first = b.silu(conv(b, rng, x, 8))
    integer = quantized_well(b.graph(conv(b, rng, b.concat([first, b.pool("MAX_POOL_2D", first, 3, 1, "SAME")]), 4)))
    (concat,) = (op for op in integer.ops if op.type == "CONCATENATION")
    assert len({tensor.quant for tensor in (*concat.inputs, concat.output)}) == 1
    assert "QUANTIZE" not in {op.type for op in integer.ops}


def test_a_narrow_tensor_keeps_its_precision_for_its_other_readers():
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 8, 8, 4))
    narrow, wide = conv(b, rng, x, 4), b.op("MUL", x, 200.0)
    quantized_well(b.graph(b.concat([narrow, wide]), conv(b, rng, narrow, 4)), 30)


def test_what_silu_flattens_is_clipped():
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 16, 16, 4))
    weights = normal(rng, 8, 1, 1, 4)
    graph = b.graph(conv(b, rng, b.silu(b.conv(x, weights, np.float32([-60] + [0] * 7))), 4))
    samples = samples_for(graph)
    searched, plain = quantize(graph, samples), quantize(graph, samples, Recipe(clip_penalty=None))
    assert range_of(searched.ops[0].output)[0] > -10 > -60 > range_of(plain.ops[0].output)[0]
    assert decibels(graph, searched, samples) > decibels(graph, plain, samples) + 6


def test_a_rare_high_logit_survives_and_a_span_sets_the_floor():
    b = Builder()
    logits = b.op("MUL", b.input("x", (1, 32, 32, 4)), 10.0)
    logits.logit_range = (-10, 4)
    samples = [[-np.abs(x)] for (x,) in samples_for(b.graph(logits))]
    np.testing.assert_allclose(range_of(quantize(b.graph(logits), samples).outputs[0]), (-10, 4), atol=0.05)
    samples[3][0][0, 0, 0, 0] = 0.9
    np.testing.assert_allclose(range_of(quantize(b.graph(logits), samples).outputs[0]), (-10, 9), atol=0.05)
    samples[3][0][0, 0, 0, 0] = 9
    np.testing.assert_allclose(range_of(quantize(b.graph(logits), samples).outputs[0]), (-10, 10), atol=0.05)


def test_a_state_goes_out_as_it_comes_in():
    b = Builder()
    x, state = b.input("audio", (1, 8)), b.input("state", (1, 8))
    following = b.op("ADD", b.op("MUL", x, 3.0), state, name="next_state")
    integer = quantized_well(b.graph(b.op("TANH", x, name="speech"), following))
    assert integer.inputs[1].quant == integer.outputs[1].quant != integer.inputs[0].quant
