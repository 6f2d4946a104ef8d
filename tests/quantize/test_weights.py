import numpy as np
import pytest

from edgeport.graph import Builder
from edgeport.quantize import Quantizer, Recipe, quantize
from edgeport.quantize.observers import patches
from edgeport.quantize.weights import as_matrix
from edgeport.runtime import Runner
from tests.quantize.harness import conv, decibels, normal, samples_for


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"dilation": 2}, {"padding": "VALID", "stride": (1, 2)}])
def test_patches_times_weights_is_the_convolution(depthwise, options):
    b, rng = Builder(), np.random.default_rng(0)
    weights = normal(rng, 1, 3, 2, 6) if depthwise else normal(rng, 6, 3, 2, 3)
    graph = b.graph(b.conv(b.input("x", (1, 6, 7, 3)), weights, depthwise=depthwise, **options))
    x, (op,) = normal(rng, 1, 6, 7, 3), graph.ops
    product = np.einsum("grd,god->rgo", patches(op, x, 999, rng), as_matrix(op, weights))
    np.testing.assert_allclose(product.reshape(op.output.shape), Runner(graph)(x)[0], atol=1e-5)


def coarse_decibels(recipe, offset=0.0):
    """One convolution with weights within ±7, over smooth inputs."""
    b, rng = Builder(), np.random.default_rng(0)
    graph = b.graph(conv(b, rng, b.input("x", (1, 12, 12, 8)), 16, padding="VALID"))
    samples = [[x.cumsum(1).cumsum(2) / 12 + offset] for (x,) in samples_for(graph, 40)]
    quantizer = Quantizer(graph, samples[:32], recipe)
    (layer,) = quantizer.layers
    return decibels(graph, quantizer.quantize({layer.name: layer.finest_scales * 127 / 7}), samples[32:])


def test_compensated_rounding_beats_nearest_on_unseen_samples():
    assert coarse_decibels(Recipe()) > coarse_decibels(Recipe(compensated_depth=0)) + 3


def test_bias_correction_removes_the_mean_error():
    corrected = coarse_decibels(Recipe(compensated_depth=0), offset=2)
    assert corrected > coarse_decibels(Recipe(correct_bias=False, correction_samples=0), offset=2) + 6


def test_equalisation_is_exact_and_rescues_weak_channels():
    b, rng = Builder(), np.random.default_rng(0)
    strengths = np.geomspace(1, 60, 8).astype(np.float32)
    x = b.input("x", (1, 8, 8, 4))
    x = b.conv(x, normal(rng, 8, 1, 1, 4) * strengths[:, None, None, None], fused_activation_function="RELU")
    graph = b.graph(b.conv(x, normal(rng, 1, 3, 3, 8) / strengths, depthwise=True))
    samples = samples_for(graph)
    quantizer = Quantizer(graph, samples)
    np.testing.assert_allclose(Runner(quantizer.graph)(*samples[0])[0], Runner(graph)(*samples[0])[0], atol=1e-4)
    unequal = quantize(graph, samples, Recipe(equalise=False, gradient_samples=0))
    assert decibels(graph, quantizer.quantize(), samples) > decibels(graph, unequal, samples) + 10


def test_weights_that_were_int8_come_back_unchanged():
    b, rng = Builder(), np.random.default_rng(0)
    original = rng.integers(-126, 127, (4, 3, 3, 4))
    original[:, 0, 0, 0] = 127
    graph = b.graph(b.conv(b.input("x", (1, 8, 8, 4)), original * rng.uniform(0.001, 0.01, (4, 1, 1, 1))))
    np.testing.assert_array_equal(quantize(graph, samples_for(graph)).ops[0].inputs[1].data, original)


@pytest.mark.parametrize(("spread", "forced", "scales"), [(1, (), 1), (1000, (), 6), (1000, ("dense",), 1)])
def test_dense_layers_are_per_channel_only_where_they_need_it(spread, forced, scales):
    b, rng = Builder(["dense"]), np.random.default_rng(0)
    graph = b.graph(b.dense(b.input("x", (1, 32)), normal(rng, 6, 32) * np.geomspace(1, spread, 6)[:, None]))
    (op,) = Quantizer(graph, samples_for(graph)).quantize(one_scale=forced).ops
    assert len(op.inputs[1].quant.scales) == scales


def test_drift_from_flat_inputs_is_taken_out_of_the_bias():
    """One channel sets the scale. The others sit at levels of their own, which always round the same way."""
    b, rng = Builder(), np.random.default_rng(0)
    weights = normal(rng, 4, 1, 1, 8) * np.float32([0] + [1] * 7)
    graph = b.graph(b.conv(b.input("x", (1, 8, 8, 8)), weights))
    levels = normal(rng, 8)
    samples = [[x * np.float32([9] + [0.005] * 7) + levels] for (x,) in samples_for(graph)]
    corrected, plain = (quantize(graph, samples, Recipe(correction_samples=n, gradient_samples=0)) for n in (16, 0))
    assert decibels(graph, corrected, samples) > decibels(graph, plain, samples) + 6


def test_weak_channels_behind_a_silu_get_a_scale_of_their_own():
    b, rng = Builder(), np.random.default_rng(0)
    strengths = np.float32([40, 0.2, 30, 0.1, 0.2, 20, 0.1, 0.3])
    x = b.input("x", (1, 12, 12, 8))
    for _ in range(2):
        x = b.silu(b.conv(x, normal(rng, 8, 1, 1, 8, scale=0.35) * strengths[:, None, None, None]))
        x = b.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        x = b.silu(b.conv(x, normal(rng, 1, 3, 3, 8, scale=0.5) / strengths, depthwise=True, padding="VALID"))
    graph = b.graph(conv(b, rng, x, 4, 1))
    samples = samples_for(graph)
    quantizer = Quantizer(graph, samples)
    quantizer.graph.validate()
    assert sum(op.type == "CONCATENATION" for op in quantizer.graph.ops) == 2
    np.testing.assert_allclose(Runner(quantizer.graph)(*samples[0])[0], Runner(graph)(*samples[0])[0], atol=1e-4)
    together = quantize(graph, samples, Recipe(equalise=False))
    assert decibels(graph, quantizer.quantize(), samples) > decibels(graph, together, samples) + 10
