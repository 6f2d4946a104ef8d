import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime as micro

from edgeport.graph import Graph, write_tflite
from edgeport.npu import compile_graph
from edgeport.rewrites import VARIANTS, is_selection, lower
from edgeport.runtime import Runner
from edgeport.simulate import verify
from tests.rewrites.harness import TO_NCHW, TO_NHWC, U55, U85, graph_of, int8_of, noise, rewritten, types

MAP = (1, 12, 12, 8)
BILINEAR = "RESIZE_BILINEAR"


def c2f(n, x):
    y = n.silu(n.layer(x, 16))
    a, b = n.slice(y, 3, 0, 8), n.slice(y, 3, 8, 16)
    return n.layer(n.concat([a, b, n.op("ADD", b, n.silu(n.layer(b, 8, 3)))]))


def focus(n, x):
    cells = [n.slice(n.slice(x, 1, row, 12, 2), 2, column, 12, 2) for row, column in ((0, 0), (1, 0), (0, 1), (1, 1))]
    return n.layer(n.concat(cells), 8, 3)


def shuffle(n, x):
    return n.transpose(n.view(n.transpose(x, TO_NCHW), (1, 2, 4, 12, 12), (0, 2, 1, 3, 4), (1, 8, 12, 12)), TO_NHWC)


def pixel_shuffle(n, x, channels):
    x = n.transpose(n.layer(x, channels * 9), TO_NCHW)
    return n.view(x, (1, channels, 3, 3, 12, 12), (0, 1, 4, 2, 5, 3), (1, channels, 36, 36))


def pixel_unshuffle(n, x):
    y = n.view(n.transpose(x, TO_NCHW), (1, 8, 6, 2, 6, 2), (0, 1, 3, 5, 2, 4), (1, 32, 6, 6))
    return n.layer(n.transpose(y, TO_NHWC))


def attention(n, x):
    qkv = n.reshape(n.transpose(n.layer(x, 32), TO_NCHW), (1, 2, 16, 144))
    q, k, v = n.slice(qkv, 2, 0, 4), n.slice(qkv, 2, 4, 8), n.slice(qkv, 2, 8, 16)
    weights = n.softmax(n.op("MUL", n.op("BATCH_MATMUL", n.transpose(q, (0, 1, 3, 2)), k), 0.5))
    y = n.op("BATCH_MATMUL", v, n.transpose(weights, (0, 1, 3, 2)))
    return n.layer(n.transpose(n.reshape(y, (1, 16, 12, 12)), TO_NHWC))


def positive(n, x):
    return n.op("ADD", n.op("LOGISTIC", n.layer(x)), 1.0)


def mirror(n, x, mode):
    return n.op("MIRROR_PAD", x, n.indices([(0, 0), (2, 1), (1, 3), (0, 0)]), mode=mode)


def gather(positions, axis):
    return lambda n, x: n.op("GATHER", x, n.indices(positions), axis=axis)


# name: (input shape, body, the operator types that must be gone)
CASES = {
    "c2f": (MAP, c2f, "STRIDED_SLICE ADD"),
    "unread channels": (MAP, lambda n, x: n.slice(n.layer(x), 3, 1, 4), "STRIDED_SLICE"),
    "focus": ((1, 12, 12, 3), focus, "STRIDED_SLICE CONCATENATION"),
    "shuffle, convolution": (MAP, lambda n, x: n.layer(n.margin(shuffle(n, x), 1), 8, 3), "TRANSPOSE GATHER"),
    "convolution, shuffle": (MAP, lambda n, x: shuffle(n, n.silu(n.layer(x))), "TRANSPOSE GATHER"),
    "shuffle, depthwise": (MAP, lambda n, x: n.depthwise(shuffle(n, x)), "TRANSPOSE GATHER"),
    "shuffle, halves": (MAP, lambda n, x: [n.slice(shuffle(n, x), 3, at, at + 4) for at in (0, 4)], "TRANSPOSE"),
    "pixel shuffle": (MAP, lambda n, x: n.transpose(pixel_shuffle(n, x, 2), TO_NHWC), "TRANSPOSE"),
    "pixel shuffle to NCHW": (MAP, lambda n, x: pixel_shuffle(n, x, 3), ""),
    "pixel shuffle to grey": (MAP, lambda n, x: pixel_shuffle(n, x, 1), ""),
    "pixel unshuffle": (MAP, pixel_unshuffle, "TRANSPOSE CONCATENATION"),
    "depth to space": (MAP, lambda n, x: n.op("DEPTH_TO_SPACE", x, block_size=2), "DEPTH_TO_SPACE"),
    "space to depth": (MAP, lambda n, x: n.op("SPACE_TO_DEPTH", x, block_size=3), "SPACE_TO_DEPTH"),
    "gather channels": (MAP, gather([7, 0, 0, 3], 3), "GATHER"),
    "gather rows": (MAP, gather([4, 5, 6, 0, 1], 1), "GATHER"),
    "gather a table": ((1, 30, 4), gather(np.arange(24).reshape(4, 6) * 7 % 30, 1), "GATHER"),
    "reverse": (MAP, lambda n, x: n.op("REVERSE_V2", x, n.indices([2])), "REVERSE_V2"),
    "tile": (MAP, lambda n, x: n.op("TILE", x, n.indices([1, 2, 1, 3])), "TILE"),
    "broadcast": ((1, 1, 8), lambda n, x: n.op("BROADCAST_TO", x, n.indices([1, 3, 14, 8])), "BROADCAST_TO"),
    "every other channel": (MAP, lambda n, x: n.slice(x, 3, 1, 8, 2), "STRIDED_SLICE"),
    "every other pixel": (MAP, lambda n, x: n.layer(n.slice(n.slice(x, 1, 1, 12, 2), 2, 0, 11, 3), 8, 3), ""),
    "backwards": (MAP, lambda n, x: n.slice(x, 1, 9, 2, -2), ""),
    "reflect, convolution": (MAP, lambda n, x: n.layer(mirror(n, x, mode=0), 8, 3, padding="VALID"), "CONCATENATION"),
    "symmetric, reshape": (MAP, lambda n, x: n.reshape(mirror(n, x, mode=1), (1, 15, 128)), "MIRROR_PAD"),
    "reflect a row": ((1, 40), lambda n, x: n.op("MIRROR_PAD", x, n.indices([(0, 0), (0, 16)]), mode=0), ""),
    "nearest x3": (MAP, lambda n, x: n.upsample(x, (36, 36)), "RESIZE_NEAREST_NEIGHBOR"),
    "nearest x2, x1": (MAP, lambda n, x: n.upsample(x, (24, 12), half_pixel_centers=True), "RESIZE_NEAREST_NEIGHBOR"),
    "nearest x2": (MAP, lambda n, x: n.upsample(x, (24, 24), half_pixel_centers=True), "CONCATENATION"),
    "nearest, uneven": (MAP, lambda n, x: n.upsample(x, (23, 7)), "RESIZE_NEAREST_NEIGHBOR"),
    "nearest, corners": (MAP, lambda n, x: n.upsample(x, (24, 17), align_corners=True), "RESIZE_NEAREST_NEIGHBOR"),
    "nearest, halved": (MAP, lambda n, x: n.upsample(x, (6, 6), half_pixel_centers=True), "RESIZE_NEAREST_NEIGHBOR"),
    "bilinear x4": (MAP, lambda n, x: n.upsample(x, (48, 48), BILINEAR, half_pixel_centers=True), BILINEAR),
    "bilinear x2": (MAP, lambda n, x: n.upsample(x, (24, 24), BILINEAR, half_pixel_centers=True), "TRANSPOSE"),
    "bilinear, corners": (MAP, lambda n, x: n.upsample(x, (24, 24), BILINEAR, align_corners=True), BILINEAR),
    "bilinear, uneven": (MAP, lambda n, x: n.upsample(x, (5, 19), BILINEAR), BILINEAR),
    "bilinear, one pixel": ((1, 1, 1, 8), lambda n, x: n.upsample(x, (5, 7), BILINEAR), "TRANSPOSE"),
    "patches": ((1, 16, 16, 3), lambda n, x: n.layer(x, 8, 4, stride=4, padding="VALID"), "PAD"),
    "stride 4, padded": (MAP, lambda n, x: n.layer(n.margin(x, 3), 8, 7, stride=4, padding="VALID"), ""),
    "stride 5, SAME": (MAP, lambda n, x: n.layer(x, 8, 3, stride=(5, 2), dilation=(2, 1)), ""),
    "stride 32, 1-D": ((1, 1, 200, 1), lambda n, x: n.layer(x, 8, (1, 64), stride=(1, 32), padding="VALID"), ""),
    "depthwise, stride 4": (MAP, lambda n, x: n.depthwise(x, 5, stride=4), ""),
    "depth multiplier": (MAP, lambda n, x: n.depthwise(x, multiplier=3, stride=2), "DEPTHWISE_CONV_2D"),
    "two groups": ((1, 8, 8, 32), lambda n, x: n.layer(x, 48, 3, groups=2, fused_activation_function="RELU"), "PAD"),
    "narrow groups": ((1, 8, 8, 24), lambda n, x: n.layer(x, 24, 3, groups=6, stride=2), ""),
    "a group for each channel": (MAP, lambda n, x: n.layer(x, 8, 3, groups=8), "CONV_2D"),
    "deconvolution 5/3": (MAP, lambda n, x: n.deconv(x, 5, 3, (38, 38), "VALID"), "TRANSPOSE_CONV"),
    "deconvolution 8/4": (MAP, lambda n, x: n.deconv(x, 8, 4, (48, 48), "SAME"), "TRANSPOSE_CONV"),
    "deconvolution 2x1": (MAP, lambda n, x: n.deconv(x, 3, (2, 1), (24, 12), "SAME"), "TRANSPOSE_CONV"),
    "deconvolution, odd": (MAP, lambda n, x: n.deconv(x, 3, 2, (23, 23), "SAME"), "TRANSPOSE_CONV"),
    "deconvolution, native": (MAP, lambda n, x: n.op("RELU", n.deconv(x, 4, 2, (24, 24), "SAME")), "CONV_2D"),
    "slice, deconvolution": (MAP, lambda n, x: n.deconv(n.slice(x, 1, 2, 9), 3, 2, (14, 24), "SAME"), "TRANSPOSE_CONV"),
    "transpose, table": (MAP, lambda n, x: n.margin(n.op("TANH", n.transpose(n.layer(x), TO_NCHW)), 1), ""),
    "strided SAME": ((1, 11, 11, 8), lambda n, x: n.layer(n.margin(x, 1), 8, 3, stride=2, padding="VALID"), "PAD"),
    "padded pool": (MAP, lambda n, x: n.pool("MAX_POOL_2D", n.margin(x, 1, value=-np.inf), 3, 2), "PADV2"),
    "padded pool, wide": (MAP, lambda n, x: n.pool("MAX_POOL_2D", n.margin(x, 3, value=-3e38), 7, 2), "PADV2"),
    "max pool, stride 5": (MAP, lambda n, x: n.pool("MAX_POOL_2D", x, 6, 5, "SAME"), ""),
    "max pool 5x5": (MAP, lambda n, x: n.pool("MAX_POOL_2D", x, 5, 1, "SAME"), ""),
    "average pool 9x9": (MAP, lambda n, x: n.pool("AVERAGE_POOL_2D", x, 9, 1, "SAME"), ""),
    "average pool, stride 4": (MAP, lambda n, x: n.pool("AVERAGE_POOL_2D", x, 4, 4, "SAME"), "MUL"),
    "average pool, stride 5": (MAP, lambda n, x: n.pool("AVERAGE_POOL_2D", x, 5, 5, "SAME"), ""),
    "mean of channels": (MAP, lambda n, x: n.reduce("MEAN", x, [3]), ""),
    "mean of everything": ((1, 32, 32, 6), lambda n, x: n.reduce("MEAN", x, [1, 2, 3], keep_dims=False), ""),
    "mean of a batch": ((3, 4, 5, 6), lambda n, x: n.reduce("MEAN", x, [1, 3]), ""),
    "mean of a long axis": ((1, 5000, 3), lambda n, x: n.reduce("MEAN", x, [1]), ""),
    "softmax of two": ((1, 100, 2), lambda n, x: n.softmax(x), "SOFTMAX"),
    "softmax of many rows": ((1, 66000, 3), lambda n, x: n.softmax(x), ""),
    "log softmax": ((1, 10), lambda n, x: n.op("LOG_SOFTMAX", x), "LOG_SOFTMAX"),
    "l2 normalization": ((1, 32), lambda n, x: n.op("L2_NORMALIZATION", x), "L2_NORMALIZATION"),
    "divide by constants": (MAP, lambda n, x: n.op("DIV", x, np.arange(1.0, 9)), "DIV"),
    "divide by a root": (MAP, lambda n, x: n.op("DIV", x, n.op("SQRT", positive(n, x))), "DIV SQRT"),
    "divide by a tensor": (MAP, lambda n, x: n.op("DIV", x, positive(n, x)), ""),
    "magnitude": (MAP, lambda n, x: n.op("SQRT", n.op("ADD", n.op("SQUARE", x), positive(n, x))), "SQUARE"),
    "sum of three": (MAP, lambda n, x: n.op("ADD_N", x, n.op("NEG", n.layer(x)), n.op("POW", x, 2.0)), "ADD_N NEG POW"),
    "scaled input": (MAP, lambda n, x: n.layer(n.op("SUB", n.op("MUL", x, n.random(8)), n.random(8))), "MUL SUB"),
    "5-D": ((1, 3, 4, 4, 6), lambda n, x: n.concat([n.op("MUL", n.slice(x, 4, 0, 2), n.random(3, 1, 1, 2)), x]), ""),
    "5-D softmax": ((1, 3, 4, 4, 6), lambda n, x: n.softmax(n.pad(x, [(0, 0), (1, 0), *[(0, 0)] * 3])), ""),
    "5-D sum": ((1, 3, 4, 4, 6), lambda n, x: n.reduce("SUM", x, [4], keep_dims=False), ""),
    "6-D transpose": ((2, 3, 4, 2, 3, 2), lambda n, x: n.transpose(x, (5, 2, 0, 4, 1, 3)), ""),
    "many parts": ((1, 25, 8), lambda n, x: n.concat([n.slice(x, 1, at, at + 1) for at in range(25)][::-1], 1), ""),
    "attention": (MAP, attention, ""),
}
each_case = pytest.mark.parametrize("name", CASES)


@each_case
def test_float_results_are_kept(name):
    shape, body, gone = CASES[name]
    lowered = rewritten(graph_of(shape, body), lower, U55)
    assert set(gone.split()).isdisjoint(types(lowered))
    assert all(len(t.shape) <= 4 for op in lowered.ops if op.type != "RESHAPE" for t in op.inputs)
    assert all(len(op.inputs) <= 10 for op in lowered.ops)


@each_case
def test_int8_results_are_bit_exact(name):
    graph = int8_of(graph_of(*CASES[name][:2]))
    for variant in VARIANTS.values():
        rewritten(rewritten(graph, lower, U55), variant, U55)


@each_case
def test_tflite_micro_runs_the_result_and_it_stays_near_float(name):
    source = graph_of(*CASES[name][:2])
    graph = int8_of(lower(source, U55))
    interpreter = micro.Interpreter.from_bytes(write_tflite(graph), arena_size=2**22)
    (x,) = noise(source)
    interpreter.set_input(graph.inputs[0].stored(x), 0)
    interpreter.invoke()
    for index, expected in enumerate(Runner(source, kernels="reference")(x)):
        error = graph.outputs[index].real(interpreter.get_output(index)) - expected
        assert np.sqrt(np.mean(error**2)) < 0.06 * np.sqrt(np.mean(expected**2)) + 1e-3


def side_by_side(names, target):
    """The cases as one lowered int8 graph, for one run of Vela."""
    together = Graph([], [], [])
    for name in names:
        graph = int8_of(lower(graph_of(*CASES[name][:2]), target))
        for op in graph.ops:
            op.sources = (name,)
        together.inputs += graph.inputs
        together.outputs += graph.outputs
        together.ops += graph.ops
    return together


@pytest.mark.parametrize("target", [U55, U85], ids=lambda target: target.name)
def test_vela_leaves_nothing_on_the_cpu(target):
    compiled = compile_graph(side_by_side(CASES, target), target)
    assert [(layer.op.label, layer.op.type, layer.reason) for layer in compiled.refusals] == []
    assert compiled.cpu_ops == 0


def test_the_forms_that_vela_miscompiles_come_out_right():
    names = [
        "every other pixel",
        "reflect a row",
        "symmetric, reshape",
        "slice, deconvolution",
        "average pool, stride 5",
    ]
    graph = side_by_side([*names, "transpose, table"], U55)
    assert verify(graph, compile_graph(graph, U55).graph, [noise(graph)]).status == "bit-exact"


def test_a_selection_is_known_as_one_and_loses_nothing():
    graph = lower(graph_of(MAP, gather([7, 0, 0, 3], 3)), U55)
    assert [is_selection(op) for op in graph.ops] == [True]
    assert not is_selection(graph_of(MAP, lambda n, x: n.layer(x)).ops[0])
    graph = int8_of(graph)
    (x,) = noise(graph)
    np.testing.assert_array_equal(Runner(graph)(x)[0], x[..., [7, 0, 0, 3]])


def test_a_shift_stays_out_of_a_padded_convolution():
    graph = graph_of(MAP, lambda n, x: n.layer(n.op("ADD", x, n.random(8)), 8, 3))
    assert types(rewritten(graph, lower, U55)) == {"DEPTHWISE_CONV_2D": 1, "CONV_2D": 1}


def test_a_function_of_one_tensor_is_left_for_a_table():
    graph = graph_of(MAP, lambda n, x: n.op("DIV", x, n.op("ADD", n.op("EXP", x), 1.0)))
    assert types(rewritten(graph, lower, U55)) == types(graph)


def test_the_u85_keeps_the_resizes_that_it_has():
    graph = graph_of(
        MAP, lambda n, x: n.upsample(n.upsample(x, (36, 36)), (144, 144), BILINEAR, half_pixel_centers=True)
    )
    assert types(rewritten(graph, lower, U85)) == types(graph)


def test_cheaper_forms_are_cheaper_by_velas_estimate():
    def body(n, x):
        y = n.layer(n.margin(x, 1), 16, 3, stride=2, padding="VALID")
        return c2f(n, n.concat([y, n.pool("MAX_POOL_2D", y, 5, 1, "SAME")]))

    source = graph_of((1, 64, 64, 3), body)
    graphs = [int8_of(source), int8_of(lower(source, U55))]
    for name in ("copies as convolutions", "wider first layer"):
        graphs.append(rewritten(graphs[-1], VARIANTS[name], U55))
    cycles = [compile_graph(graph, U55).cycles for graph in graphs]
    assert cycles == sorted(set(cycles), reverse=True)
