"""Build a graph in a line, and compare it in LiteRT with its rewritten form."""

import zlib
from collections import Counter

import numpy as np

from edgeport.graph import Builder, write_tflite
from edgeport.hardware import find_target
from edgeport.quantize import Recipe, quantize
from edgeport.runtime import Runner

U55, U65, U85 = map(find_target, ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256"))
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Net(Builder):
    """A builder with seeded weights, which depend on their shape and order alone."""

    def __init__(self):
        super().__init__()
        self.drawn = 0

    def random(self, *shape):
        self.drawn += 1
        rng = np.random.default_rng([self.drawn, *shape])
        return (rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def layer(self, x, channels=8, kernel=1, groups=1, **options):
        weights = self.random(channels, *np.broadcast_to(kernel, 2), x.shape[3] // groups)
        return self.conv(x, weights, self.random(channels), **options)

    def depthwise(self, x, kernel=3, multiplier=1, **options):
        channels = x.shape[3] * multiplier
        return self.conv(
            x, self.random(1, kernel, kernel, channels) * 3, self.random(channels), depthwise=True, **options
        )

    def margin(self, x, before, after=None, value=None):
        amounts = [(0, 0), *[(before, before if after is None else after)] * 2, (0, 0)]
        return self.pad(x, amounts) if value is None else self.op("PADV2", x, self.indices(amounts), value)

    def onnx_conv(self, x, channels=8, kernel=3, stride=1):
        """On NCHW, as the ONNX importer emits it."""
        x = self.margin(self.transpose(x, TO_NHWC), kernel // 2)
        return self.transpose(self.layer(x, channels, kernel, stride=stride, padding="VALID"), TO_NCHW)

    def upsample(self, x, size, type="RESIZE_NEAREST_NEIGHBOR", **options):
        return self.op(type, x, self.indices(size), **options)

    def deconv(self, x, kernel, stride, size, padding, channels=4):
        (stride_h, stride_w), shape = np.broadcast_to(stride, 2).tolist(), self.indices([1, *size, channels])
        weights = self.random(channels, *np.broadcast_to(kernel, 2), x.shape[3])
        options = {"padding": padding, "stride_h": stride_h, "stride_w": stride_w}
        return self.op("TRANSPOSE_CONV", shape, weights, x, self.random(channels), **options)

    def view(self, x, shape, order, result):
        return self.reshape(self.transpose(self.reshape(x, shape), order), result)


def graph_of(shape, body):
    net = Net()
    outputs = body(net, net.input("x", shape))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    for index, output in enumerate(outputs):
        output.name = f"y{index}"
    return net.graph(*outputs)


def types(graph):
    return Counter(op.type for op in graph.ops)


def noise(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [tensor.stored(rng.normal(size=tensor.shape)) for tensor in graph.inputs]


def run(graph, inputs):
    return Runner(graph, kernels="reference")(*inputs)


def int8_of(graph):
    return quantize(
        graph,
        [noise(graph)],
        Recipe(clip_penalty=None, equalise=False, correct_bias=False, correction_samples=0, compensated_depth=0),
    )


def assert_close(actual, expected):
    """Integers must be equal."""
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        tolerance = 1e-4 * max(np.abs(wanted).max(), 1) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)


def rewritten(graph, rewrite, *arguments):
    """The rewritten graph, once it has been shown to compute the same and to leave the original alone."""
    before = zlib.crc32(write_tflite(graph))
    result = rewrite(graph, *arguments)
    result.validate()
    assert zlib.crc32(write_tflite(graph)) == before
    for old, new in zip(graph.inputs + graph.outputs, result.inputs + result.outputs, strict=True):
        assert (new.name, new.shape, new.dtype) == (old.name, old.shape, old.dtype)
    inputs = noise(graph, seed=1)
    assert_close(run(result, inputs), run(graph, inputs))
    return result
