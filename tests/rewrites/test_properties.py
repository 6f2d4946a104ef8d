"""Random graphs keep their results through every rewrite."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeport.graph import write_tflite
from edgeport.rewrites import VARIANTS, lower, simplify
from tests.rewrites.harness import TO_NCHW, TO_NHWC, U55, U85, graph_of, int8_of, rewritten, types


def random_graph(seed, steps):
    """Operators on 4-D tensors, each reading any of the last few."""
    rng = np.random.default_rng(seed)

    def body(n, x):
        tensors = [x]
        for _ in range(14):
            x = tensors[-min(rng.geometric(0.6), len(tensors))]
            y = steps[rng.integers(len(steps))](n, x, tensors, rng)
            tensors += [y] if y is not None and 0 < y.size < 20_000 else []
        last = n.op("ABS", tensors[-1])
        return [last, *(tensor for tensor in tensors[1:] if rng.random() < 0.15)]

    return graph_of((1, *rng.choice([4, 6, 8, 9, 12], 2).tolist(), int(rng.choice([2, 8, 16]))), body)


def unary(n, x, _, rng):
    return n.silu(x) if rng.random() < 0.3 else n.op(str(rng.choice(["RELU", "RELU6", "TANH"])), x)


def arithmetic(n, x, _, rng):
    shape = [size if rng.random() < 0.3 else 1 for size in x.shape][rng.integers(4) :]
    operands = [x, n.random(*shape)][:: rng.choice([1, -1])]
    return n.op(str(rng.choice(["ADD", "MUL", "SUB", "MAXIMUM"])), *operands)


def combine(n, x, tensors, rng):
    other = rng.choice([tensor for tensor in tensors if tensor.shape == x.shape])
    return n.op("ADD", x, other) if rng.random() < 0.5 else n.concat([x, other], int(rng.integers(1, 4)))


def cut(n, x, _, rng):
    axis = int(rng.integers(1, 4))
    begin = int(rng.integers(x.shape[axis] + 1) // 2)
    return n.slice(x, axis, begin, int(rng.integers(begin, x.shape[axis])) + 1, int(rng.choice([1, 1, 2])))


def pad(n, x, _, rng):
    return n.pad(x, [(0, 0), *rng.integers(0, 2, (3, 2)).tolist()])


def gate(n, x, _, rng):
    axes = rng.choice([1, 2, 3], rng.integers(1, 3), replace=False).tolist()
    return n.op("MUL", x, n.reduce(str(rng.choice(["MEAN", "REDUCE_MAX"])), x, axes))


def onnx_conv(n, x, _, rng):
    return n.onnx_conv(x, int(rng.choice([4, 8])), int(rng.choice([1, 3])), int(rng.choice([1, 1, 2])))


def transpose(n, x, _, rng):
    return n.transpose(x, (0, *rng.permutation([1, 2, 3]).tolist()))


def shuffle(n, x, _, rng):
    axis = int(rng.integers(1, 4))
    groups = int(rng.choice([k for k in (1, 2, 3, 4) if x.shape[axis] % k == 0]))
    shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    order = (0, *rng.permutation([1, 2, 3, 4]).tolist())
    return n.view(x, shape, order, x.shape if rng.random() < 0.5 else (1, *rng.permutation(x.shape[1:]).tolist()))


def gather(n, x, _, rng):
    axis = int(rng.integers(1, 4))
    return n.op("GATHER", x, n.indices(rng.permutation(x.shape[axis])[: rng.integers(1, 17)]), axis=axis)


def window(n, x, _, rng):
    kernel, stride = int(rng.integers(1, 6)), rng.choice([1, 1, 2, 3, 4, 5], 2).tolist()
    padding, kind = str(rng.choice(["SAME", "VALID"])), rng.integers(4)
    if padding == "VALID":
        x = n.margin(x, kernel // 2, value=-np.inf if kind == 0 else None)
    if kind < 2:
        return n.pool(("MAX_POOL_2D", "AVERAGE_POOL_2D")[kind], x, kernel, stride, padding)
    if kind == 2:
        return n.depthwise(x, kernel, int(rng.integers(1, 3)), stride=stride, padding=padding)
    return n.layer(x, 16, kernel, groups=2 - x.shape[3] % 2, stride=stride, padding=padding)


def enlarge(n, x, _, rng):
    if rng.random() < 0.5:
        options = rng.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
        return n.upsample(
            x, rng.integers(1, 20, 2), str(rng.choice(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])), **options
        )
    kernel, stride, is_same = rng.integers(1, 6, 2), rng.integers(1, 5, 2), rng.random() < 0.5
    size = x.shape[1:3] * stride + (0 if is_same else np.maximum(kernel - stride, 0))
    return n.deconv(x, kernel, stride, size, "SAME" if is_same else "VALID")


BODY = [unary, arithmetic, combine, combine, cut, pad, gate, onnx_conv, onnx_conv]
ALL = [*BODY, transpose, shuffle, gather, window, window, enlarge]
seeds = st.integers(0, 2**32)


@settings(max_examples=60)
@given(seeds)
def test_float_results_are_kept(seed):
    graph = random_graph(seed, ALL)
    rewritten(graph, simplify)
    rewritten(graph, lower, (U55, U85)[seed % 2])


@settings(max_examples=30)
@given(seeds)
def test_int8_results_are_bit_exact(seed):
    graph = rewritten(int8_of(random_graph(seed, ALL)), lower, U55)
    for name in ("copies as convolutions", "wider first layer"):
        graph = rewritten(graph, VARIANTS[name], U55)


@given(seeds)
def test_simplifying_is_repeatable_and_settles(seed):
    once = simplify(random_graph(seed, ALL))
    assert write_tflite(once) == write_tflite(simplify(random_graph(seed, ALL)))
    assert write_tflite(simplify(once)) == write_tflite(once)


@settings(max_examples=30)
@given(seeds)
def test_no_transpose_is_left_in_a_convolutional_body(seed):
    body = random_graph(seed, BODY)

    def wrapped(n, x):
        body.replace_uses({body.inputs[0]: n.transpose(x, TO_NCHW)})
        n.ops += body.ops
        return [n.transpose(y, TO_NHWC) for y in body.outputs]

    _, channels, height, width = body.inputs[0].shape
    assert "TRANSPOSE" not in types(rewritten(graph_of((1, height, width, channels), wrapped), simplify))
