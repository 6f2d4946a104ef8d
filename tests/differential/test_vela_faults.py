"""Patterns that Vela 5.2 compiles wrongly as they stand, and that must convert all the same."""

import pytest

import edgeport
from edgeport import rewrites
from edgeport.graph import write_tflite
from edgeport.simulate import reads_stale_table, verify
from tests.differential.graphs import RandomNet
from tests.differential.test_random_graphs import require_agreement
from tests.importers.onnx.harness import floats, ints
from tests.simulate.harness import Net, compiled


def spatial_attention(net, x):
    x = net.Conv(x, net.normal(8, 6, 1, 1))
    summary = net.Concat(net.ReduceMean(x, ints(1)), net.ReduceMax(x, ints(1)), axis=1)
    return net.Mul(x, net.Sigmoid(net.Conv(summary, net.normal(1, 2, 3, 3) / 6, pads=[1] * 4)))


def reductions(net, x):
    """Of a slice, over two axes, and before a reshape."""
    maximum = net.ReduceMax(net.Slice(x, ints(2), ints(6), ints(3)), ints(3))
    minimum = net.Reshape(net.ReduceMin(x, ints(1)), ints(1, 8, 7, 1))
    dropped = net.Tanh(net.Reshape(net.ReduceMax(x, ints(2, 3), keepdims=0), ints(1, 1, 1, 6)))
    parts = maximum, minimum, dropped, net.ReduceSum(net.Mul(x, 0.1), ints(2, 3))
    return net.Concat(*(net.Flatten(part) for part in parts), axis=1)


def padded_table_of_a_transpose(net, x):
    x = net.Transpose(x, perm=[0, 2, 3, 1])
    return net.Pad(net.Mul(x, net.Sigmoid(x)), ints(0, 0, 0, 0, 0, 0, 0, 1))


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("pattern", [spatial_attention, reductions, padded_table_of_a_transpose])
def test_the_pattern_converts_and_stays_on_the_npu(pattern, target, tmp_path):
    net = RandomNet(0, (1, 6, 8, 7))
    net.outputs = [pattern(net, "x")]
    assert require_agreement(net, tmp_path, target=target, activations="int8", effort="fast").compiled.cpu_ops == 0


def one_table_on_both_sides():
    net = Net()
    first = net.random_conv(net.input("x", (1, 8, 8, 8)), 8, (1, 1))
    second = net.random_conv(net.transpose(net.op("LOGISTIC", first), (0, 1, 3, 2)), 8, (1, 1))
    graph, samples = net.integer(net.op("LOGISTIC", second))
    # Equal scales make equal tables. The bias's scale depends only on the convolution's input and weights.
    second.quant = first.quant
    return graph, samples


def test_the_simulator_sees_an_overwritten_table_and_spacers_avoid_it():
    graph, samples = one_table_on_both_sides()
    plain = compiled(graph, "u55-32")
    result = verify(graph, plain, samples)
    assert reads_stale_table(plain) and result.status == "differs" and "overwritten" in result.reason
    assert verify(graph, compiled(rewrites.with_table_reloads(graph), "u55-32"), samples).status == "bit-exact"
    assert not reads_stale_table(compiled(graph, "u55-128"))


def test_the_build_avoids_an_overwritten_table(tmp_path):
    (tmp_path / "model.tflite").write_bytes(write_tflite(one_table_on_both_sides()[0]))
    build = edgeport.compile(tmp_path / "model.tflite", target="ethos-u55-64", output=tmp_path / "out")
    assert build.verification.status == "bit-exact" and build.compiled.cpu_ops == 0


def test_indices_are_not_transposed(tmp_path):
    net = RandomNet(0, (1, 6, 8, 7))
    net.steps = ["OneHot"]
    one_hot = net.OneHot(net.ArgMax("x", axis=1, keepdims=0), ints(6), floats(0, 1), axis=1)
    net.outputs = [net.Conv(one_hot, net.normal(4, 6, 1, 1))]
    build = require_agreement(net, tmp_path, target="ethos-u55-128", activations="int8", effort="fast")
    assert all(op.output.dtype != "int32" for op in build.graph.ops if op.type == "TRANSPOSE")
