import numpy as np

from edgeport.graph import Builder, Quant
from edgeport.quantize import quantize
from edgeport.runtime import Runner
from tests.quantize.harness import conv, normal, samples_for


def test_the_trained_range_of_a_slice_does_not_clip_the_whole_tensor():
    b, rng = Builder(), np.random.default_rng(0)
    strengths = np.float32([0.05] * 4 + [3] * 4)[:, None, None, None]
    x = b.conv(b.input("x", (1, 8, 8, 4)), normal(rng, 8, 1, 1, 4) * strengths)
    weak = b.crop(x, [range(size) for size in (1, 8, 8, 4)], quant=Quant.of(0.004, 0))
    graph = b.graph(conv(b, rng, x, 4, 1), weak)
    samples = samples_for(graph)
    expected, actual = (Runner(each).real(*samples[0])[0] for each in (graph, quantize(graph, samples)))
    assert np.abs(actual - expected).max() < 0.05 * np.abs(expected).max()
