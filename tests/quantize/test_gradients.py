import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeport.graph import Builder
from edgeport.quantize import Quantizer, Recipe, quantize
from edgeport.quantize.gradients import Gradients
from edgeport.quantize.layer_errors import layer_errors
from edgeport.quantize.observers import HistogramObserver
from edgeport.quantize.ranges import real_range
from edgeport.runtime import Runner
from tests.quantize.harness import conv, decibels, normal, samples_for
from tests.quantize.test_operators import ENDINGS, LAYERS, build


def attention(b, rng, x):
    queries, keys = (b.reshape(conv(b, rng, x, 4, 1), (1, -1, 4)) for _ in range(2))
    weights = b.softmax(b.op("BATCH_MATMUL", queries, keys, adj_y=True))
    return b.reshape(b.op("BATCH_MATMUL", weights, keys), (*x.shape[:3], 4))


MORE = {
    "attention": attention,
    "excite": lambda b, rng, x: b.op("MUL", x, b.op("LOGISTIC", b.reduce("MEAN", x, (1, 2)))),
    "difference": lambda b, rng, x: b.op("SUB", b.reduce("SUM", x, (3,)), x),
    "least": lambda b, rng, x: b.op("MINIMUM", x, conv(b, rng, x, x.shape[3])),
    "prelu": lambda b, rng, x: b.op("PRELU", x, normal(rng, 1, 1, x.shape[3])),
    "slice": lambda b, rng, x: b.slice(b.transpose(x, (0, 2, 1, 3)), 1, 1, 7, 2),
    "upsample": lambda b, rng, x: b.op("RESIZE_NEAREST_NEIGHBOR", x, b.indices([16, 16])),
    "valid": lambda b, rng, x: conv(b, rng, x, 4, stride=2, padding="VALID"),
}


def ending_in_a_layer(*layers, seed=0):
    return build(*layers, lambda b, rng, x: b.dense(b.reshape(x, (1, -1)), normal(rng, 5, x.size)), seed=seed)


def gradients_of(graph, x):
    gradients = Gradients(graph)
    values = {tensor: v[None] for tensor, v in zip(gradients.needs, Runner(graph, gradients.needs)(x), strict=True)}
    return dict(gradients(values, np.random.default_rng(0)))


def assert_matches_differences(graph):
    """LiteRT's own results give the reference: one input value is nudged at a time."""
    (x,), runner = samples_for(graph, 1)[0], Runner(graph)
    found = gradients_of(graph, x)
    nudges = 2e-3 * np.eye(x.size).reshape(-1, *x.shape)
    wanted = [np.vdot(found[graph.outputs[0]], runner(x + d)[0] - runner(x - d)[0]) / 4e-3 for d in nudges]
    # An activation's slope is read from a table, and a nudge may cross a kink.
    assert np.linalg.norm(found[graph.inputs[0]].ravel() - wanted) < 0.1 * np.linalg.norm(wanted)


@pytest.mark.parametrize("name", LAYERS | ENDINGS | MORE)
def test_gradient_equals_finite_differences(name):
    assert_matches_differences(ending_in_a_layer((LAYERS | ENDINGS | MORE)[name]))


@given(st.lists(st.sampled_from(sorted(LAYERS)), min_size=2, max_size=4), st.integers(0, 1000))
def test_gradients_of_random_networks(names, seed):
    assert_matches_differences(ending_in_a_layer(*(LAYERS[name] for name in names), seed=seed))


def test_a_tensor_with_a_reader_that_has_no_rule_gets_no_gradient():
    graph = ending_in_a_layer(lambda b, rng, x: b.op("ADD", b.op("RELU", x), b.reduce("REDUCE_MIN", x, (3,))))
    found = gradients_of(graph, *samples_for(graph, 1)[0])
    assert graph.ops[0].output in found
    assert graph.inputs[0] not in found


def with_a_loud_idle_channel():
    b, rng = Builder(), np.random.default_rng(0)
    loud = b.conv(b.input("x", (1, 16, 16, 4)), np.float32(np.diag([80, 1, 1, 1])).reshape(4, 1, 1, 4))
    return b.graph(b.conv(loud, normal(rng, 4, 1, 1, 4) * np.float32([1e-4, 1, 1, 1])))


def test_large_values_that_nothing_depends_on_are_clipped():
    graph = with_a_loud_idle_channel()
    samples = samples_for(graph)
    weighed, alike = (quantize(graph, samples, Recipe(equalise=False, gradient_samples=count)) for count in (16, 0))
    assert (
        real_range(weighed.ops[0].output.quant, "int8")[1] < 20 < 200 < real_range(alike.ops[0].output.quant, "int8")[1]
    )
    assert decibels(graph, weighed, samples) > decibels(graph, alike, samples) + 10


def test_a_large_activation_that_suppresses_a_score_is_not_clipped():
    """As in a detector that needs no NMS: channel 0 finds an object, and channel 1 outweighs it at a duplicate."""
    b, rng = Builder(), np.random.default_rng(0)
    features = b.conv(b.input("x", (1, 8, 8, 2)), np.float32([[[[1.01, 0]]], [[[0, 1.01]]]]))
    scores = b.conv(features, np.float32([[[[8.01, -1]]]]))
    scores.logit_range = (-10, 4)
    samples = [[normal(rng, 1, 8, 8, 2, scale=0.3)] for _ in range(16)]
    for (x,) in samples:
        x[0, 3, :, 0], x[0, 3, :, 1] = 3, np.geomspace(40, 150, 8) * rng.uniform(0.8, 1.2)
    integer = quantize(b.graph(scores), samples, Recipe(equalise=False))
    assert Runner(integer).real(*samples[0])[0][0, 3, -1, 0] < -9


def test_the_few_samples_with_an_object_set_the_range_of_boxes():
    """Channel 0 says whether there is an object. Elsewhere the boxes are a hundred times too large."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 8, 8, 2))
    scores, boxes = b.conv(x, np.float32([[[[1.01, 0]]]])), b.conv(x, np.float32([[[[0, 1.01]]]]))
    scores.logit_range = (-10, 4)
    samples = [[normal(rng, 1, 8, 8, 2) * np.float32([0, 100]) - np.float32([30, 0])] for _ in range(120)]
    for index in (13, 58, 101):
        samples[index][0][0, 2] = normal(rng, 8, 2)
    objects = np.array([samples[index][0][0, 2, :, 1] for index in (13, 58, 101)])
    low, high = real_range(quantize(b.graph(scores, boxes), samples).outputs[1].quant, "int8")
    assert -10 < low < objects.min() < objects.max() < high < 10


def test_a_layers_error_leaves_out_what_was_clipped_because_nothing_depends_on_it():
    graph = with_a_loud_idle_channel()
    quantizer = Quantizer(graph, samples_for(graph), Recipe(equalise=False))
    errors = layer_errors(quantizer.graph, quantizer.quantize(), samples_for(graph))
    assert 0 < errors[graph.ops[0].output.name].own < 0.05


def test_an_activations_distribution_follows_from_its_inputs():
    graph = build(LAYERS["silu"])
    before, after = graph.ops[0].output, graph.outputs[0]
    runner, observer = Runner(graph, [before, after]), HistogramObserver(graph, [before, after])
    inputs, results = map(np.array, zip(*(runner(*sample) for sample in samples_for(graph)), strict=True))
    observer.add({before: inputs})
    seen = observer.distributions()[after]
    np.testing.assert_allclose([seen.low, seen.high], [results.min(), results.max()], rtol=1e-3)
    np.testing.assert_allclose(np.average(seen.values, weights=seen.counts), results.mean(), rtol=0.01)
