"""One small network for each way in which Vela uses the NPU. Each takes a `Net`, and returns its output."""

import numpy as np


def image(net, height=9, width=10, depth=20):
    return net.input(f"input_{len(net.inputs)}", (1, height, width, depth))


def resized(net, type, x, size, **options):
    return net.op(type, x, net.indices(size), **options)


def transposed_conv(net, x, kernel, stride, padding):
    size = [side * stride + (0 if padding == "SAME" else max(kernel - stride, 0)) for side in x.shape[1:3]]
    weights = net.normal(11, kernel, kernel, x.shape[3]) / 8
    options = {"padding": padding, "stride_h": stride, "stride_w": stride}
    return net.op("TRANSPOSE_CONV", net.indices([1, *size, 11]), weights, x, net.normal(11), **options)


def structured_conv(net, values, kernel=(3, 3), depth=32, sparse=False):
    """Few distinct weights, or two zeros in every four, which a U85 stores in its other formats."""
    weights = net.rng.choice(np.linspace(-1, 1, values), (48, *kernel, depth))
    weights[:, 0, 0, 0] = 1
    if sparse:
        weights[..., 1::4] = weights[..., 2::4] = 0
    return net.conv(image(net, 4, 4, depth), weights, net.normal(48))


def binary(type, *shape):
    return lambda n: n.op(type, image(n), n.op("RELU6", n.input("other", shape or (1, 9, 10, 20))))


def unary(type, **options):
    return lambda n: n.op(type, image(n), **options)


LAYERS = {
    "conv": lambda n: n.random_conv(image(n, depth=70), 50, fused_activation_function="RELU6"),
    "conv 1x1": lambda n: n.random_conv(image(n, depth=130), 150, (1, 1)),
    "conv of 3 channels": lambda n: n.random_conv(image(n, depth=3), 17, (5, 3), stride=(2, 3)),
    "conv to 1 channel": lambda n: n.random_conv(image(n), 1, padding="VALID"),
    "conv dilated": lambda n: n.random_conv(image(n), 9, (5, 2), dilation=(2, 1)),
    "conv dilated by 3": lambda n: n.random_conv(image(n), 9, dilation=3),
    "conv 11x9": lambda n: n.random_conv(image(n, 14, 12, 5), 9, (11, 9), stride=2),
    "conv stride 4": lambda n: n.random_conv(image(n, 16, 16, 4), 9, (4, 4), stride=4),
    "conv 70x1": lambda n: n.random_conv(image(n, 80, 2, 4), 9, (70, 1), padding="VALID"),
    "conv after pad": lambda n: n.random_conv(n.pad(image(n), [[0, 0], [1, 1], [1, 1], [0, 0]]), 8, padding="VALID"),
    "conv of 3 values": lambda n: structured_conv(n, 3),
    "conv of 15 values": lambda n: structured_conv(n, 15, (1, 1), 128),
    "conv sparse": lambda n: structured_conv(n, 255, sparse=True),
    "conv sparse 1x1": lambda n: structured_conv(n, 255, (1, 1), 256, sparse=True),
    "depthwise": lambda n: n.random_depthwise(image(n, depth=70)),
    "depthwise 5x5": lambda n: n.random_depthwise(image(n), (5, 5), stride=2),
    "depthwise 10x4": lambda n: n.random_depthwise(image(n, 12), (10, 4), dilation=(1, 2)),
    "depthwise multiplier": lambda n: n.random_depthwise(image(n, depth=1), multiplier=8),
    "transposed conv": lambda n: transposed_conv(n, image(n), 3, 2, "SAME"),
    "transposed conv valid": lambda n: transposed_conv(n, image(n), 4, 2, "VALID"),
    "transposed conv stride 1": lambda n: transposed_conv(n, image(n), 3, 1, "SAME"),
    "dense": lambda n: n.random_dense(n.input("input", (1, 300)), 77),
    "dense of rows": lambda n: n.random_dense(n.input("input", (1, 12, 9)), 21),
    "matmul": lambda n: n.op("BATCH_MATMUL", n.input("a", (1, 2, 7, 12)), n.input("b", (1, 2, 12, 5))),
    "max pool": lambda n: n.pool("MAX_POOL_2D", image(n), (3, 5), 2, "SAME"),
    "average pool": lambda n: n.pool("AVERAGE_POOL_2D", image(n), 2, 2),
    "average pool padded": lambda n: n.pool("AVERAGE_POOL_2D", image(n), 3, 1, "SAME"),
    "average pool whole": lambda n: n.pool("AVERAGE_POOL_2D", image(n), (9, 10)),
    "mean": lambda n: n.reduce("MEAN", image(n), (1, 2)),
    "mean of channels": lambda n: n.reduce("MEAN", n.input("input", (1, 12, 30)), (2,)),
    "sum": lambda n: n.reduce("SUM", image(n), (3,)),
    "largest": lambda n: n.reduce("REDUCE_MAX", image(n), (1,)),
    "smallest": lambda n: n.reduce("REDUCE_MIN", image(n), (2,)),
    "argmax": lambda n: n.op("ARG_MAX", image(n), n.indices(3), dtype="int32", shapes=[(1, 9, 10)], output_type=2),
    "add": binary("ADD"),
    "add to itself": lambda n: n.op("ADD", x := image(n), x),
    "add a scalar": lambda n: n.op("ADD", image(n), 0.7),
    "subtract from a row": lambda n: n.op("SUB", n.input("row", (1, 1, 10, 20)), image(n)),
    "subtract from a scalar": lambda n: n.op("SUB", n.constant(9.0), image(n)),
    "multiply": binary("MUL"),
    "multiply by channel": binary("MUL", 1, 1, 1, 20),
    "minimum": binary("MINIMUM", 1, 9, 1, 1),
    "maximum": binary("MAXIMUM"),
    "squared difference": binary("SQUARED_DIFFERENCE"),
    "greater": binary("GREATER"),
    "select": lambda n: n.op("SELECT_V2", n.op("LESS", x := image(n), 0.3), x, n.op("MAXIMUM", x, x)),
    "abs": unary("ABS"),
    "relu": unary("RELU"),
    "logistic": unary("LOGISTIC"),
    "tanh": unary("TANH"),
    "exp": unary("EXP"),
    "gelu": unary("GELU"),
    "hard swish": unary("HARD_SWISH"),
    "leaky relu": unary("LEAKY_RELU", alpha=0.1),
    "requantize": unary("QUANTIZE"),
    "prelu": lambda n: n.op("PRELU", image(n), n.normal(1, 1, 20) / 4),
    "prelu steep": lambda n: n.op("PRELU", image(n), n.normal(1, 1, 20) * 2),
    "silu": lambda n: n.silu(n.random_conv(image(n), 16)),
    "softmax": lambda n: n.softmax(image(n)),
    "nearest": lambda n: resized(n, "RESIZE_NEAREST_NEIGHBOR", image(n), (18, 20)),
    "nearest 4x": lambda n: resized(n, "RESIZE_NEAREST_NEIGHBOR", image(n), (36, 40), half_pixel_centers=True),
    "nearest corners": lambda n: resized(n, "RESIZE_NEAREST_NEIGHBOR", image(n), (17, 19), align_corners=True),
    "bilinear": lambda n: resized(n, "RESIZE_BILINEAR", image(n), (18, 20)),
    "bilinear 4x": lambda n: resized(n, "RESIZE_BILINEAR", image(n), (36, 40)),
    "bilinear centres": lambda n: resized(n, "RESIZE_BILINEAR", image(n), (18, 20), half_pixel_centers=True),
    "bilinear corners": lambda n: resized(n, "RESIZE_BILINEAR", image(n), (65, 73), align_corners=True),
    "bilinear of a pixel": lambda n: resized(n, "RESIZE_BILINEAR", image(n, 1, 1), (5, 6)),
    "concatenate": lambda n: n.concat([n.random_conv(x := image(n), 5), x, n.random_conv(x, 16)]),
    "slice": lambda n: n.slice(n.slice(image(n), 3, 3, 19), 1, 1, 9, 2),
    "pad": lambda n: n.pad(image(n), [[0, 0], [1, 2], [3, 0], [2, 1]]),
    "mirror pad": lambda n: n.op("MIRROR_PAD", image(n), n.indices([[0, 0], [1, 2], [2, 1], [0, 0]])),
    "tile": lambda n: n.op("TILE", image(n), n.indices([1, 2, 3, 2])),
    "gather": lambda n: n.op("GATHER", n.input("input", (9, 20)), n.indices([4, 0, 8, 4]), axis=0),
    **{f"reverse {a}": lambda n, a=a: n.op("REVERSE_V2", image(n), n.indices([a])) for a in (1, 2, 3)},
    **{
        f"transpose {axes}": lambda n, axes=axes: n.transpose(n.random_conv(image(n), 18, (1, 1)), [0, *map(int, axes)])
        for axes in ("213", "132", "231", "312", "321")
    },
}


def random_network(net, length, size=24):
    """A seeded mix of layers with branches that meet again, which gives Vela's scheduler something to decide."""
    rng = net.rng

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def conv(x, **options):
        return net.random_conv(x, int(rng.integers(1, 40)), (pick(1, 1, 3, 3, 5), pick(1, 2, 3)), **options)

    def beside(x):
        return net.random_conv(x, x.shape[3], (1, 1))

    def doubled(type, x, **options):
        return resized(net, type, x, [2 * side for side in x.shape[1:3]], **options) if x.size < 8000 else conv(x)

    def attention(x):
        rows = net.reshape(x, (1, 1, -1, x.shape[3]))
        if rows.shape[2] > 40:
            return conv(x, stride=2)
        scores = net.softmax(net.op("BATCH_MATMUL", rows, net.random_dense(rows, x.shape[3]), adj_y=True))
        return net.reshape(net.op("BATCH_MATMUL", scores, rows), x.shape)

    def excite(x):
        pooled = net.random_dense(net.reduce("MEAN", x, (1, 2), keep_dims=False), x.shape[3])
        return net.op("MUL", x, net.reshape(net.op("LOGISTIC", pooled), (1, 1, 1, -1)))

    steps = (
        lambda x: conv(x, stride=pick(1, 2), fused_activation_function=pick("NONE", "RELU", "RELU6")),
        lambda x: conv(x, dilation=2),
        lambda x: net.silu(conv(x)),
        lambda x: net.op(pick("TANH", "RELU", "LOGISTIC"), conv(x)),
        lambda x: net.op("LEAKY_RELU", conv(x), alpha=0.1),
        lambda x: net.op("PRELU", x, net.normal(1, 1, x.shape[3]) / 4),
        lambda x: net.random_depthwise(x, (pick(3, 5), 3), stride=pick(1, 1, 2)),
        lambda x: net.random_dense(x, int(rng.integers(2, 40))),
        lambda x: net.pool(pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, pick(2, 3), pick(1, 2), "SAME"),
        lambda x: net.op(pick("ADD", "SUB", "MUL", "MAXIMUM"), x, beside(x)),
        lambda x: net.concat([beside(x), x], axis=pick(1, 2, 3, 3)),
        lambda x: net.slice(x, axis := pick(1, 2, 3), x.shape[axis] // 3, x.shape[axis]),
        lambda x: net.pad(x, [[0, 0], [1, 0], [1, 2], [0, pick(0, 3)]]),
        lambda x: net.transpose(x, [0, *rng.permutation([1, 2, 3])]),
        lambda x: doubled(pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), x, half_pixel_centers=pick(True, False)),
        # Vela 5.2.0 pads a transposed convolution wrongly if it reads a slice.
        lambda x: transposed_conv(net, conv(x), pick(2, 3), 2, "SAME") if x.size < 8000 else conv(x),
        attention,
        excite,
    )
    x = image(net, *(int(side) for side in rng.integers(3, size, 3)))
    for _ in range(length):
        x = pick(*steps)(x)
    return x
