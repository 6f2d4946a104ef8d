import numpy as np
import pytest

from edgeport.quantize import quantize
from edgeport.rewrites import lower
from edgeport.runtime import Runner
from tests.rewrites.harness import U55, graph_of, rewritten, types

SHAPE = (1, 12, 12, 16)


def normalisation(axes):
    def body(net, x):
        d = net.op("SUB", x, net.reduce("MEAN", x, axes))
        return net.op("MUL", d, net.op("RSQRT", net.op("ADD", net.reduce("MEAN", net.op("MUL", d, d), axes), 1e-5)))

    return graph_of(SHAPE, body)


def magnitude(net, x):
    real, imaginary = net.slice(x, 3, 0, 8), net.slice(x, 3, 8, 16)
    return net.op("SQRT", net.op("ADD", net.op("MUL", real, real), net.op("MUL", imaginary, imaginary)))


def int8_error(graph, source):
    """On channels whose strengths differ up to sixteenfold."""
    rng = np.random.default_rng(0)
    samples = [[(rng.normal(size=SHAPE) * 16 ** -rng.random(16)).astype(np.float32)] for _ in range(12)]
    integer = Runner(quantize(graph, samples))
    ours, theirs = (np.array([run(*x) for x in samples]) for run in (integer.real, Runner(source)))
    return np.sqrt(np.mean((ours - theirs) ** 2) / np.mean(theirs**2))


@pytest.mark.parametrize("axes", [(1, 2), (3,)])
def test_two_steps_are_exact(axes):
    assert types(rewritten(normalisation(axes), lower, U55))["RSQRT"] == 2


def test_a_magnitude_is_within_an_int8_step():
    graph, x = graph_of(SHAPE, magnitude), np.random.default_rng(0).normal(size=SHAPE)
    np.testing.assert_allclose(Runner(lower(graph, U55))(x)[0], Runner(graph)(x)[0], rtol=0.004)


@pytest.mark.parametrize("graph", [normalisation((1, 2)), graph_of(SHAPE, magnitude)])
def test_weak_channels_survive_int8(graph):
    assert int8_error(lower(graph, U55), graph) < 0.8 * int8_error(graph, graph)


def test_a_magnitude_may_have_an_epsilon_under_its_root():
    def body(net, x):
        real, imaginary = net.slice(x, 3, 0, 8), net.slice(x, 3, 8, 16)
        power = net.op("ADD", net.op("MUL", real, real), net.op("MUL", imaginary, imaginary))
        return net.op("SQRT", net.op("ADD", power, 1e-12))

    graph, x = graph_of(SHAPE, body), np.random.default_rng(0).normal(size=SHAPE)
    x[:, 0] = 0
    lowered = lower(graph, U55)
    assert "SQRT" not in types(lowered)
    np.testing.assert_allclose(Runner(lowered)(x)[0], Runner(graph)(x)[0], rtol=0.004)
