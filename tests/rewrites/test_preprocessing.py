import numpy as np
import pytest

from edgeport.errors import UsageError
from edgeport.graph import Quant
from edgeport.manifest import Preprocessing
from edgeport.rewrites import build_in_preprocessing, lower, simplify
from tests.rewrites.harness import U55, assert_close, graph_of, run, types

PICTURE = (1, 16, 16, 3)
IMAGENET = Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
RAW = Preprocessing(std=(1.0,))
PIXELS = np.random.default_rng(0).integers(0, 256, PICTURE)


def padded(n, x):
    return n.layer(n.margin(x, 1), 8, 3, stride=2, padding="VALID")


def unpadded(n, x):
    return n.layer(x, 8, 3, padding="VALID")


def focus(n, x):
    return n.layer(n.concat([n.slice(n.slice(x, 1, a, 16, 2), 2, b, 16, 2) for a, b in np.ndindex(2, 2)]), 8, 3)


def results(body, preprocessing):
    """The graph with preprocessing built in, its results from pixels, and those of the source."""
    source = simplify(graph_of(PICTURE, body))
    built = build_in_preprocessing(source, preprocessing)
    assert source.inputs[0].quant is None
    assert built.inputs[0].name == "x"
    normalised = (PIXELS[..., :: -1 if preprocessing.bgr else 1] - preprocessing.mean) / preprocessing.std
    actual = run(lower(built, U55), [built.inputs[0].quant.dequantize(PIXELS - 128)])
    return built, actual, run(source, [normalised])


@pytest.mark.parametrize(
    ("body", "preprocessing", "quant", "extra"),
    [
        (padded, Preprocessing(), Quant.of(1 / 255, -128), ""),
        (padded, Preprocessing((127.0,), (128.0,), bgr=True), Quant.of(1 / 128, -1), ""),
        (padded, Preprocessing(std=(50.0, 60.0, 70.0), bgr=True), Quant.of(1 / 60, -128), ""),
        (focus, Preprocessing(std=(1.0,), bgr=True), Quant.of(1, -128), ""),
        (unpadded, IMAGENET, None, ""),
        (padded, IMAGENET, None, "ADD"),
        (padded, Preprocessing((104.0, 117.0, 123.0), (1.0,), bgr=True), None, "ADD"),
        (padded, Preprocessing((-10.0,), (2.0,)), Quant.of(0.5, -128), "ADD"),
        (lambda n, x: n.depthwise(x), Preprocessing(bgr=True), None, "GATHER"),
        (lambda n, x: n.op("ADD", x, n.layer(x, 3, 3)), IMAGENET, None, "ADD MUL"),
        (lambda n, x: padded(n, n.op("SUB", n.op("DIV", x, 128.0), 1.0)), RAW, Quant.of(1 / 128, 0), ""),
        (lambda n, x: padded(n, n.op("SUB", 1.0, n.op("DIV", x, 255.0))), RAW, Quant.of(1 / 255, 127), ""),
        (lambda n, x: unpadded(n, n.op("ADD", n.op("REVERSE_V2", x, n.indices([3])), n.random(3))), IMAGENET, None, ""),
    ],
)
def test_pixels_give_the_sources_results_borders_included(body, preprocessing, quant, extra):
    built, actual, expected = results(body, preprocessing)
    assert_close(actual, expected)
    assert set(types(built)) - {"PAD", "CONV_2D", "DEPTHWISE_CONV_2D"} == set(extra.split())
    assert quant in (None, built.inputs[0].quant)


def test_a_mean_between_two_levels_costs_no_operator():
    built, (actual,), (expected,) = results(padded, Preprocessing((127.5,), (127.5,)))
    assert set(types(built)) == {"PAD", "CONV_2D"}
    assert_close([actual[:, 1:, 1:]], [expected[:, 1:, 1:]])
    half_a_level = 0.5 / 127.5 * np.abs(built.ops[-1].inputs[1].value).sum((1, 2, 3))
    assert (np.abs(actual - expected) < half_a_level).all()


@pytest.mark.parametrize(
    ("preprocessing", "message"),
    [(Preprocessing(mean=(1.0, 2.0)), "--mean has 2 values"), (Preprocessing(std=(0.0,)), "--std cannot be 0")],
)
def test_impossible_values_are_refused(preprocessing, message):
    with pytest.raises(UsageError, match=message):
        build_in_preprocessing(graph_of(PICTURE, padded), preprocessing)
