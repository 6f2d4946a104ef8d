"""After `--input-size`, a window pads as onnxruntime does at that size."""

import numpy as np
import pytest

from edgeport import rewrites
from edgeport.errors import UsageError
from edgeport.runtime import Runner
from tests.importers.onnx.harness import Net, imported, ints, normal, run

SAME = [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
CEIL = [{"ceil_mode": 1}, {"ceil_mode": 1, "pads": [1, 1, 1, 1]}]
SIZES = [(12, 12), (13, 13), (14, 17), (24, 25)]


def model(kind, size, kernel, stride, computed=False, **options):
    net = Net()
    x = net.Conv(net.input((1, 3, *size)), normal(5, 3, 1, 1))
    if computed:
        remainder = net.Mod(net.Sub(net.Shape(x, start=2), ints(1)), ints(stride))
        total = net.Sub(ints(kernel - 1), remainder)
        half = net.Div(total, ints(2))
        amounts = net.Concat(ints(0, 0), half, ints(0, 0), net.Sub(total, half), axis=0)
        x = net.Pad(x, amounts, 0.0 if kind == "Conv" else -np.inf)
    weights = [normal(6, 5, kernel, kernel)] if kind == "Conv" else []
    y = getattr(net, kind)(x, *weights, kernel_shape=[kernel] * 2, strides=[stride] * 2, **options)
    return net.model(net.Relu(net.Add(y, 0.5)))


def refusals(kind, kernel, stride, **options):
    """Resize between all sizes, assert that every result is right, and count those that were refused."""
    refused = 0
    for old in SIZES[:2]:
        graph = rewrites.simplify(rewrites.channels_last(imported(model(kind, old, kernel, stride, **options)).graph))
        for new in SIZES:
            try:
                resized = rewrites.resize(graph, new)
            except UsageError:
                refused += 1
                continue
            x = normal(1, 3, *new)
            (wanted,) = run(model(kind, new, kernel, stride, **options), [x])
            (got,) = Runner(resized)(x.transpose(0, 2, 3, 1))
            assert got.shape == wanted.shape
            np.testing.assert_allclose(got, wanted, atol=1e-4)
    return refused


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (4, 3)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("Conv", options) for options in SAME),
        *(("MaxPool", options) for options in SAME + CEIL),
        ("Conv", {"computed": True}),
        ("MaxPool", {"computed": True}),
        ("AveragePool", SAME[0]),
        ("AveragePool", SAME[1] | {"count_include_pad": 1}),
    ],
)
def test_padding_follows_the_size(kind, options, kernel, stride):
    assert refusals(kind, kernel, stride, **options) == 0


@pytest.mark.parametrize(
    ("kind", "options"),
    [("AveragePool", options) for options in (SAME[1], *CEIL, {"pads": [1] * 4})]
    + [("MaxPool", CEIL[0] | {"dilations": [2, 2]})],
)
def test_a_pool_that_cannot_follow_is_refused_and_never_wrong(kind, options):
    assert 0 < refusals(kind, 3, 2, **options) < 2 * len(SIZES)
