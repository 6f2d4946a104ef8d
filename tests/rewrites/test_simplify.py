import cProfile
import pstats

import numpy as np
import pytest

from edgeport.graph import OPAQUE, Graph, Op, Quant, Tensor
from edgeport.rewrites import channels_last, channels_last_outputs, lower, simplify
from edgeport.rewrites.driver import RewriteFailed, rewrite, run
from edgeport.runtime import Runner
from tests.rewrites.harness import TO_NCHW, TO_NHWC, U55, Net, assert_close, graph_of, int8_of, noise, rewritten, types

MAP = (1, 8, 8, 8)


def nchw(body):
    """Put a body that works on NCHW between two convolutions."""

    def build(n, x):
        return n.transpose(n.onnx_conv(body(n, n.onnx_conv(n.transpose(x, TO_NCHW)))), TO_NHWC)

    return build


def batch_norm(n, x):
    return n.op("RELU", n.op("ADD", n.op("MUL", x, n.random(8, 1, 1)), n.random(1, 8, 1, 1)))


def squeeze_excite(n, x):
    gate = n.dense(n.op("RELU", n.dense(n.reduce("MEAN", x, [2, 3], keep_dims=False), n.random(4, 8))), n.random(8, 4))
    return n.op("MUL", x, n.reshape(n.op("LOGISTIC", gate), (1, 8, 1, 1)))


def conv_squeeze_excite(n, x):
    return n.op(
        "MUL", n.op("LOGISTIC", n.onnx_conv(n.op("RELU", n.onnx_conv(n.reduce("MEAN", x, [2, 3]), 4, 1)), 8, 1)), x
    )


def spatial_attention(n, x):
    summary = n.concat([n.reduce("MEAN", x, [1]), n.reduce("REDUCE_MAX", x, [1])], 1)
    return n.op("MUL", x, n.op("LOGISTIC", n.onnx_conv(summary, 1)))


def split_and_join(n, x):
    a, b = n.multi("SPLIT", n.indices(1), x, num_splits=2)
    return n.concat([a, b, n.op("ADD", b, n.silu(n.onnx_conv(b, 4)))], 1)


def conv_1d(n, x):
    def layer(x):
        y = n.layer(n.transpose(n.reshape(x, (1, 8, 1, 16)), TO_NHWC), 8, (1, 3))
        return n.reshape(n.transpose(y, TO_NCHW), (1, 8, 16))

    y = n.op("RELU", n.op("MUL", layer(n.transpose(x, (0, 2, 1))), n.random(8, 1)))
    return n.transpose(layer(n.op("ADD", y, n.silu(layer(y)))), (0, 2, 1))


def flatten(n, x):
    return n.dense(n.reshape(n.op("RELU", n.transpose(n.layer(x), TO_NCHW)), (1, 512)), n.random(5, 512))


def unflatten(n, x):
    return n.layer(n.transpose(n.reshape(n.dense(x, n.random(48, 6), n.random(48)), (1, 3, 4, 4)), TO_NHWC))


def clip(n, x, low, high):
    return n.op("MINIMUM", n.op("MAXIMUM", x, low), high)


def relu6_of(n, x):
    return n.op("RELU6", n.op("ADD", x, 3.0))


def pool_of(n, x):
    return n.pool("MAX_POOL_2D", x, 5)


def unpack_and_pack(n, x):
    rows = n.multi("UNPACK", x, shapes=[(1, 4)] * 3, num=3, axis=1)
    return n.op("PACK", *rows[::-1], shapes=[(1, 4, 3)], values_count=3, axis=2)


def masked_slice(n, x):
    bounds = map(n.indices, ([0, 0, 2], [0, 0, 3], [1, 1, 1]))
    return n.op("STRIDED_SLICE", x, *bounds, ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4)


def shape_arithmetic(n, x):
    sizes = n.op("SHAPE", x, shapes=[(4,)], dtype="int32", out_type=2)
    wanted = n.concat([n.slice(sizes, 0, 0, 2), n.indices([64])], 0)
    return n.op("RESHAPE", x, wanted, shapes=[(1, 8, 64)])


TWO = {"CONV_2D": 2}
# name: (input shape, body, all that is left)
CASES = {
    "batch norm": (MAP, nchw(batch_norm), TWO),
    "residual": (MAP, nchw(lambda n, x: n.op("RELU", n.op("ADD", x, n.onnx_conv(x)))), {"CONV_2D": 3, "ADD": 1}),
    "prelu": (MAP, nchw(lambda n, x: n.op("PRELU", x, n.random(8, 1, 1))), TWO | {"PRELU": 1}),
    "channel padding": (MAP, nchw(lambda n, x: n.pad(x, [(0, 0), (0, 4), (0, 0), (0, 0)])), TWO | {"PAD": 1}),
    "squeeze-excite": (
        MAP,
        nchw(squeeze_excite),
        TWO | {"MEAN": 1, "FULLY_CONNECTED": 2, "LOGISTIC": 1, "RESHAPE": 1, "MUL": 1},
    ),
    "squeeze-excite by convolutions": (
        MAP,
        nchw(conv_squeeze_excite),
        {"CONV_2D": 4, "MEAN": 1, "LOGISTIC": 1, "MUL": 1},
    ),
    "spatial attention": (
        MAP,
        nchw(spatial_attention),
        {"CONV_2D": 3, "MEAN": 1, "REDUCE_MAX": 1, "CONCATENATION": 1, "LOGISTIC": 1, "MUL": 1},
    ),
    "split and join": (
        MAP,
        nchw(split_and_join),
        {"CONV_2D": 3, "STRIDED_SLICE": 2, "LOGISTIC": 1, "MUL": 1, "ADD": 1, "CONCATENATION": 1},
    ),
    "1-D": ((1, 16, 8), conv_1d, {"CONV_2D": 3, "RESHAPE": 2, "LOGISTIC": 1, "MUL": 1, "ADD": 1}),
    "flatten": (MAP, flatten, {"CONV_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}),
    "unflatten": ((1, 6), unflatten, {"CONV_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}),
    "matmul": (
        (1, 5, 6),
        lambda n, x: n.op("ADD", n.op("BATCH_MATMUL", x, n.random(6, 4)), n.random(4)),
        {"FULLY_CONNECTED": 1},
    ),
    "views cancel": (
        MAP,
        lambda n, x: n.layer(n.view(n.transpose(x, TO_NCHW), (8, 64), (1, 0), MAP)),
        {"CONV_2D": 1},
    ),
    "transpose of ones": ((1, 1, 1, 8), lambda n, x: n.transpose(x, TO_NCHW), {"RESHAPE": 1}),
    "views that do not compose": (
        (2, 3),
        lambda n, x: n.view(n.transpose(x, (1, 0)), (2, 3), (1, 0), (3, 2)),
        {"TRANSPOSE": 2, "RESHAPE": 1},
    ),
    "clip": (MAP, lambda n, x: clip(n, n.op("MUL", n.layer(x), 5.0), 0.0, 6.0), {"CONV_2D": 1}),
    "clip of the input": (MAP, lambda n, x: clip(n, x, -1.0, 1.0), {"RELU_N1_TO_1": 1}),
    "other clip": (MAP, lambda n, x: clip(n, n.layer(x), -0.5, 2.0), {"CONV_2D": 1, "MAXIMUM": 1, "MINIMUM": 1}),
    "scale after relu": (MAP, lambda n, x: n.op("MUL", n.op("RELU", n.layer(x)), -2.0), {"CONV_2D": 1, "MUL": 1}),
    "depthwise": (
        MAP,
        lambda n, x: n.op("SUB", 1.0, n.op("DIV", n.depthwise(x), n.random(8))),
        {"DEPTHWISE_CONV_2D": 1},
    ),
    "deconvolution": (
        MAP,
        lambda n, x: n.op("MUL", n.deconv(x, 2, 2, (16, 16), "SAME"), n.random(4)),
        {"TRANSPOSE_CONV": 1},
    ),
    "hard-swish, Keras": (MAP, lambda n, x: n.op("MUL", n.op("MUL", x, relu6_of(n, x)), 1 / 6), {"HARD_SWISH": 1}),
    "hard-swish, PyTorch": (MAP, lambda n, x: n.op("MUL", n.op("DIV", relu6_of(n, x), 6.0), x), {"HARD_SWISH": 1}),
    "hard-swish, ONNX": (
        MAP,
        lambda n, x: n.op("MUL", x, clip(n, n.op("ADD", n.op("MUL", x, 1 / 6), 0.5), 0.0, 1.0)),
        {"HARD_SWISH": 1},
    ),
    "not hard-swish": (
        MAP,
        lambda n, x: n.op("MUL", x, n.op("RELU6", n.op("ADD", x, 2.5))),
        {"ADD": 1, "MUL": 1},
    ),
    "padded pool": (MAP, lambda n, x: pool_of(n, n.margin(x, 2, value=-np.inf)), {"MAX_POOL_2D": 1}),
    "pool padded with zeros": (MAP, lambda n, x: pool_of(n, n.margin(x, 2, value=0.0)), {"PAD": 1, "MAX_POOL_2D": 1}),
    "rectified pool": (MAP, lambda n, x: pool_of(n, n.margin(n.op("RELU", x), 2)), {"RELU": 1, "MAX_POOL_2D": 1}),
    "causal padding": (MAP, lambda n, x: n.layer(n.margin(x, 2, 0), 8, 3, padding="VALID"), {"PAD": 1, "CONV_2D": 1}),
    "identities": (
        MAP,
        lambda n, x: n.layer(n.op("ADD", n.concat([n.slice(n.upsample(n.margin(x, 0), (8, 8)), 1, 0, 8)]), 0.0)),
        {"CONV_2D": 1},
    ),
    "input as output": (MAP, lambda n, x: n.reshape(x, MAP), {"RESHAPE": 1}),
    "duplicates": (MAP, lambda n, x: n.op("ADD", n.op("TANH", x), n.op("TANH", x)), {"TANH": 1, "ADD": 1}),
    "equal outputs": (MAP, lambda n, x: [n.op("TANH", x), n.op("TANH", x)], {"TANH": 2}),
    "constants": (MAP, lambda n, x: n.op("MUL", x, n.op("TANH", n.op("ADD", n.random(8), 1.0))), {"MUL": 1}),
    "last step": (MAP, lambda n, x: n.slice(n.concat([n.op("TANH", x), n.layer(x)], 1), 1, 8, 16), {"CONV_2D": 1}),
    "slice of a slice": (MAP, lambda n, x: n.slice(n.slice(x, 1, 1, 8, 2), 1, 1, 4, 2), {"STRIDED_SLICE": 1}),
    "unpack and pack": ((1, 3, 4), unpack_and_pack, {"STRIDED_SLICE": 3, "RESHAPE": 3, "CONCATENATION": 1}),
    "masked slice": (MAP, masked_slice, {"STRIDED_SLICE": 1}),
    "gather one": (MAP, lambda n, x: n.op("GATHER", x, n.indices(3), axis=1), {"STRIDED_SLICE": 1, "RESHAPE": 1}),
    "squeeze": (MAP, lambda n, x: n.op("SQUEEZE", x, shapes=[(8, 8, 8)], squeeze_dims=(0,)), {"RESHAPE": 1}),
    "shape arithmetic": (MAP, shape_arithmetic, {"RESHAPE": 1}),
}


@pytest.mark.parametrize("name", CASES)
def test_float_graph(name):
    shape, body, left = CASES[name]
    assert types(rewritten(graph_of(shape, body), simplify)) == left


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("shape arithmetic", "constants")])
def test_int8_results_are_bit_exact(name):
    rewritten(int8_of(graph_of(*CASES[name][:2])), simplify)


def test_an_int8_body_loses_its_transposes():
    assert "TRANSPOSE" not in types(rewritten(int8_of(graph_of(MAP, nchw(split_and_join))), simplify))


def test_pictures_and_feature_maps_become_channels_last():
    graph = graph_of((1, 3, 8, 6), lambda n, x: [y := n.silu(n.onnx_conv(x)), n.reduce("MEAN", y, [2, 3])])
    result = channels_last_outputs(simplify(channels_last(graph)))
    assert [(t.name, t.shape) for t in result.inputs + result.outputs] == [
        ("x", (1, 8, 6, 3)),
        ("y0", (1, 8, 6, 8)),
        ("y1", (1, 1, 1, 8)),
    ]
    assert {"TRANSPOSE", "RESHAPE"}.isdisjoint(types(result))
    (x,) = noise(graph)
    assert_close(Runner(result)(x.transpose(TO_NHWC)), [y.transpose(TO_NHWC) for y in Runner(graph)(x)])


def test_an_input_that_a_convolution_reads_is_nhwc_already():
    graph = graph_of((1, 3, 12, 16), lambda n, x: n.layer(n.margin(n.op("MUL", x, 2.0), 1)))
    assert types(rewritten(graph, channels_last)) == types(graph)


def test_sources_scales_and_spans_survive():
    n = Net()
    x = n.input("x", (1, 3, 8, 8))
    n.sources = ("conv",)
    x = n.onnx_conv(x)
    n.sources = ("norm",)
    x = batch_norm(n, x)
    x.quant = Quant.of(0.05, -128)
    n.sources = ("head",)
    y = n.onnx_conv(x)
    y.logit_range = (-10.0, 4.0)
    first, second = channels_last_outputs(simplify(channels_last(n.graph(y)))).ops
    assert (set(first.sources), second.sources) == ({"conv", "norm"}, ("head",))
    assert first.label == "conv"
    assert (first.output.quant, second.output.logit_range) == (x.quant, y.logit_range)


def test_trained_weight_scales_follow_a_folded_factor():
    n = Net()
    steps = np.arange(-8.0, 8).reshape(2, 1, 1, 8)
    y = n.conv(n.input("x", MAP), n.constant(steps * 0.25, Quant.of(0.25)))
    weights = rewritten(n.graph(n.op("MUL", y, np.array([2.0, -4.0]))), simplify).ops[0].inputs[1]
    np.testing.assert_array_equal(np.abs(weights.quant.quantize(weights.value)), np.abs(steps))


@pytest.mark.parametrize("kind", [OPAQUE, "CUSTOM", "BUILTIN_999", "READ_VARIABLE"])
def test_unknown_operators_pass_through(kind):
    n = Net()
    x = n.op("RELU", n.layer(n.input("x", MAP)))
    results = [Tensor(name, (0, 4)) for name in "ab"]
    n.ops += [Op(kind, [x, n.indices([1])], [result], {"kind": "Loop"} if kind == OPAQUE else {}) for result in results]
    graph = lower(n.graph(n.op("ADD", n.transpose(results[0], (1, 0)), n.transpose(results[1], (1, 0)))), U55)
    assert [op.type for op in graph.ops] == ["CONV_2D", kind, kind, "TRANSPOSE", "TRANSPOSE", "ADD"]


def test_a_faulty_rewrite_is_named():
    @rewrite("TANH")
    def drop_a_row(op, edit):
        return edit.slice(op.inputs[0], 1, 0, 7)

    def forget_the_first(graph: Graph):
        return bool(graph.ops.pop(0))

    graph = graph_of(MAP, lambda n, x: n.layer(n.op("TANH", x)))
    with pytest.raises(RewriteFailed, match="drop_a_row failed on tanh"):
        run(graph, rewrites=[drop_a_row])
    with pytest.raises(RewriteFailed, match="forget_the_first"):
        run(graph, passes=[forget_the_first])


def recurrent(steps):
    def body(n, x):
        weights, states = n.constant(n.random(32, 8)), [n.reshape(n.slice(x, 1, 0, 1), (1, 8))]
        for row in n.multi("SPLIT", n.indices(1), n.transpose(n.transpose(x, (0, 2, 1)), (0, 2, 1)), num_splits=steps):
            gates = n.dense(n.op("ADD", n.reshape(row, (1, 8)), states[-1]), weights)
            i, f, g, _ = n.multi("SPLIT", n.indices(1), gates, num_splits=4)
            states.append(n.op("ADD", n.op("MUL", n.op("LOGISTIC", f), states[-1]), n.op("MUL", i, n.op("TANH", g))))
        return n.concat(states, 0)

    return graph_of((1, steps, 8), body)


def test_work_grows_in_step_with_the_number_of_operators():
    def calls(graph):
        profile = cProfile.Profile()
        profile.runcall(lower, graph, U55)
        return pstats.Stats(profile).total_calls

    assert calls(recurrent(64)) < 4.4 * calls(recurrent(16))
