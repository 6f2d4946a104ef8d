"""A resized graph must equal the same network built at the new size."""

import numpy as np
import pytest

from edgeport.errors import TooLarge, UsageError
from edgeport.importers import load
from edgeport.options import ImportOptions
from edgeport.rewrites import lower, resize, simplify
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network
from tests.rewrites.harness import TO_NCHW, TO_NHWC, U55, assert_close, graph_of, noise, run


def down(n, x):
    return n.layer(n.margin(x, 1), 8, 3, stride=2, padding="VALID")


def doubled(x):
    return 2 * x.shape[1], 2 * x.shape[2]


def pyramid(n, x):
    fine = down(n, x)
    coarse = down(n, down(n, fine))
    y = n.upsample(coarse, doubled(coarse))
    return [n.concat([fine, n.upsample(y, doubled(y), "RESIZE_BILINEAR", half_pixel_centers=True)]), coarse]


def image_pooling(n, x):
    x = down(n, x)
    pooled = n.layer(n.pool("AVERAGE_POOL_2D", x, x.shape[1:3], x.shape[1:3]))
    return n.concat([x, n.upsample(pooled, x.shape[1:3], "RESIZE_BILINEAR")])


def classifier(n, x):
    x = n.pool("MAX_POOL_2D", n.margin(down(n, x), 1, value=-np.inf), 3, 2)
    return n.dense(n.reshape(n.pool("AVERAGE_POOL_2D", x, x.shape[1:3]), (1, 8)), n.random(3, 8))


def focus(n, x):
    _, height, width, _ = x.shape
    return n.layer(n.concat([n.slice(n.slice(x, 1, a, height, 2), 2, b, width, 2) for a, b in np.ndindex(2, 2)]), 8, 3)


def attention(n, x):
    x = down(n, down(n, x))
    _, height, width, _ = x.shape
    qkv = n.reshape(n.transpose(n.layer(x, 32), TO_NCHW), (1, 2, 16, height * width))
    q, k, v = n.slice(qkv, 2, 0, 4), n.slice(qkv, 2, 4, 8), n.slice(qkv, 2, 8, 16)
    y = n.op("BATCH_MATMUL", v, n.softmax(n.op("BATCH_MATMUL", q, k, adj_x=True)), adj_y=True)
    y, v = (n.transpose(n.reshape(each, (1, 16, height, width)), TO_NHWC) for each in (y, v))
    return n.op("ADD", y, n.depthwise(v))


def area_attention(n, x):
    x = down(n, x)
    bands = n.reshape(x, (4, x.size // 32, 8))
    return n.reshape(n.op("BATCH_MATMUL", n.softmax(n.op("BATCH_MATMUL", bands, bands, adj_y=True)), bands), x.shape)


def anchors(n, x):
    fine = down(n, x)
    rows = [n.reshape(y, (1, y.size // 4, 4)) for y in (fine, down(n, fine))]
    return n.transpose(n.softmax(n.concat(rows, 1)), (0, 2, 1))


def pixel_shuffle(n, x):
    _, height, width, _ = x.shape
    y = n.view(
        n.transpose(n.layer(x, 12), TO_NCHW), (1, 3, 2, 2, height, width), (0, 1, 4, 2, 5, 3), (1, 3, *doubled(x))
    )
    return n.layer(n.transpose(y, TO_NHWC), 4, 3)


def pixel_unshuffle(n, x):
    _, height, width, _ = x.shape
    return n.layer(n.view(x, (height // 2, 2, width // 2, 6), (0, 2, 1, 3), (1, height // 2, width // 2, 12)))


def deconvolution(n, x):
    x = down(n, x)
    y = n.deconv(x, 3, 2, np.add(doubled(x), 1), "VALID")
    return n.crop(y, [range(1), range(1, y.shape[1]), range(1, y.shape[2]), range(4)])


def uniform_constant(n, x):
    return n.op("MUL", x, np.broadcast_to([1.0, 2.0, 3.0], x.shape))


NETWORKS = [
    *(pyramid, image_pooling, classifier, focus, attention, area_attention),
    *(anchors, pixel_shuffle, pixel_unshuffle, deconvolution, uniform_constant),
]


def at(size, body):
    return graph_of((1, *size, 3), body)


@pytest.mark.parametrize("size", [(8, 24), (48, 16), (16, 64)])
@pytest.mark.parametrize("body", NETWORKS)
def test_equals_the_network_built_at_that_size(body, size):
    source, expected = simplify(at((32, 32), body)), at(size, body)
    resized = resize(source, size)
    assert source.inputs[0].shape == (1, 32, 32, 3)
    inputs = noise(expected)
    assert_close(run(resized, inputs), run(expected, inputs))
    assert_close(run(lower(resized, U55), inputs), run(expected, inputs))


@pytest.mark.parametrize(("old", "new"), [((15, 15), (16, 20)), ((16, 16), (15, 21))])
def test_padding_keeps_its_meaning_between_odd_and_even_sizes(old, new):
    expected = at(new, classifier)
    inputs = noise(expected)
    assert_close(run(lower(resize(simplify(at(old, classifier)), new), U55), inputs), run(expected, inputs))


@pytest.mark.parametrize(
    ("body", "size", "message"),
    [
        (pyramid, (20, 20), "would join maps that are 10 and 12 long. Use --input-size 16x16 or 24x24"),
        (pyramid, (24, 31), "multiples of its stride, 8. Use --input-size 24x24 or 24x32"),
        (focus, (9, 8), "Use --input-size 8x8 or 10x8"),
        (lambda n, x: n.layer(x, 4, 9, padding="VALID"), (6, 6), "smaller than its kernel. Use --input-size 9x9"),
        (lambda n, x: n.dense(n.reshape(x, (1, 3072)), n.random(2, 3072)), (16, 16), "flattened map.*keep 32x32"),
        (lambda n, x: n.op("ADD", x, n.random(32, 32, 3)), (16, 16), "a value for each position.*keep 32x32"),
        (lambda n, x: n.slice(x, 1, 0, 12), (64, 64), "fixed part of a map"),
        (lambda n, x: n.op("CUSTOM", x, shapes=[x.shape]), (16, 16), "cannot bring to another size"),
    ],
)
def test_a_size_that_cannot_work_is_explained(body, size, message):
    with pytest.raises(UsageError, match=message):
        resize(simplify(at((32, 32), body)), size)


def test_absurd_requests_are_refused():
    with pytest.raises(TooLarge):
        resize(at((32, 32), down), (10**5, 10**5))
    with pytest.raises(UsageError, match="takes no picture"):
        resize(graph_of((1, 8), lambda n, x: n.softmax(x)), (8, 8))


def test_a_static_yolov8_equals_its_dynamic_export(shared):
    static = cut_network(load(shared("models/yolo/yolov8n_320.onnx"))).graph
    dynamic = cut_network(load(shared("models/yolo/yolov8n_dynamic.onnx"), ImportOptions(input_size=(96, 160)))).graph
    inputs = noise(dynamic)
    assert_close(Runner(resize(static, (96, 160)))(*inputs), Runner(dynamic)(*inputs))
