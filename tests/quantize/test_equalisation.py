"""Equalisation on residual paths, and on weights that were stored as int8."""

import numpy as np
import pytest

from edgeport.checks import check_source
from edgeport.graph import Builder, Quant
from edgeport.hardware import all_targets
from edgeport.quantize import Quantizer, Recipe, quantize
from edgeport.runtime import Runner
from tests.quantize.harness import conv, decibels, normal, samples_for

STRENGTHS = np.float32([40, 0.2, 30, 0.1, 0.2, 20, 0.1, 0.3])
BY_OUTPUT = STRENGTHS[:, None, None, None]


def stored(b, weights, axis=0, per_channel=True):
    """A float constant that lies on the grid of its int8 scales, as a weights-only file's does."""
    others = tuple(other for other in range(4) if other != axis or not per_channel)
    scales = np.abs(weights).max(axis=others, keepdims=True) / 127
    return b.constant(np.rint(weights / scales) * scales, Quant.of(scales.ravel(), 0, axis))


def assert_rescued(graph, by):
    samples = samples_for(graph)
    quantizer = Quantizer(graph, samples)
    np.testing.assert_allclose(Runner(quantizer.graph)(*samples[0])[0], Runner(graph)(*samples[0])[0], atol=1e-3)
    plain = quantize(graph, samples, Recipe(equalise=False, gradient_samples=0))
    assert decibels(graph, quantizer.quantize(), samples) > decibels(graph, plain, samples) + by
    return quantizer.quantize()


@pytest.mark.parametrize("activation", ["RELU", "SiLU"])
def test_a_weights_only_source_is_rescued_and_keeps_its_integers(activation):
    b, rng = Builder(), np.random.default_rng(0)
    first, second = stored(b, normal(rng, 8, 1, 1, 4) * BY_OUTPUT), stored(b, normal(rng, 1, 3, 3, 8) / STRENGTHS, 3)
    x = b.conv(b.input("x", (1, 8, 8, 4)), first)
    x = b.conv(b.silu(x) if activation == "SiLU" else b.op("RELU", x), second, depthwise=True)
    integer = assert_rescued(b.graph(b.conv(x, stored(b, normal(rng, 4, 1, 1, 8)))), by=8)
    kernels = [op.inputs[1].value.reshape(9, -1).T for op in integer.ops if op.type == "DEPTHWISE_CONV_2D"]
    given = second.quant.quantize(second.value).reshape(9, -1).T
    assert set(map(tuple, np.concatenate(kernels))) == set(map(tuple, given))


def test_channels_of_three_magnitudes_get_three_groups_that_each_fill_the_npu():
    b, rng, strengths = Builder(), np.random.default_rng(0), np.float32([0.1, 5, 150] * 3)
    x = b.silu(b.conv(b.input("x", (1, 8, 8, 4)), normal(rng, 9, 1, 1, 4) * strengths[:, None, None, None]))
    x = b.conv(x, normal(rng, 1, 3, 3, 9) / strengths, depthwise=True)
    integer = assert_rescued(b.graph(conv(b, rng, x, 4, 1)), by=12)
    assert [op.output.shape[3] for op in integer.ops if op.type == "DEPTHWISE_CONV_2D"] == [8, 8, 8]


def test_trained_scales_are_kept():
    b, rng = Builder(), np.random.default_rng(0)
    first, trained = stored(b, normal(rng, 8, 1, 1, 4) * BY_OUTPUT), Quant.of(0.9, -128)
    x = b.conv(b.input("x", (1, 8, 8, 4)), first, quant=trained, fused_activation_function="RELU")
    graph = b.graph(b.conv(x, stored(b, normal(rng, 1, 3, 3, 8) / STRENGTHS, 3), depthwise=True))
    layer = quantize(graph, samples_for(graph)).ops[0]
    assert layer.output.quant == trained
    np.testing.assert_allclose(layer.inputs[1].quant.scales, first.quant.scales)


def test_a_residual_path_takes_one_gain_through_additions_and_channel_padding():
    """BlazeFace's block: the shortcut is pooled and padded with channels of zeros."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.conv(b.input("x", (1, 8, 8, 4)), normal(rng, 6, 1, 1, 4) * BY_OUTPUT[:6], fused_activation_function="RELU")
    branch = b.conv(x, normal(rng, 1, 3, 3, 6, scale=0.3) / STRENGTHS[:6], depthwise=True)
    branch = b.conv(branch, normal(rng, 8, 1, 1, 6, scale=0.4) * BY_OUTPUT)
    x = b.op("ADD", branch, b.pad(x, [(0, 0), (0, 0), (0, 0), (0, 2)]), fused_activation_function="RELU")
    assert_rescued(b.graph(conv(b, rng, b.conv(x, normal(rng, 1, 3, 3, 8) / STRENGTHS, depthwise=True), 4, 1)), by=8)


@pytest.mark.parametrize(
    ("per_channel", "strengths", "found"), [(False, BY_OUTPUT, True), (True, BY_OUTPUT, False), (False, 1, False)]
)
def test_one_scale_for_uneven_channels_is_reported(per_channel, strengths, found):
    b, rng = Builder(), np.random.default_rng(0)
    weights = stored(b, rng.uniform(-1, 1, (8, 3, 3, 4)) * strengths, per_channel=per_channel)
    findings = check_source(b.graph(b.conv(b.input("x", (1, 8, 8, 4)), weights)), all_targets()[0])
    assert ["ONNX" in finding.fix for finding in findings] == [True] * found
