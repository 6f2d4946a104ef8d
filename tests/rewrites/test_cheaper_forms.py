"""Forms that cost the NPU less: each is compared with what it replaces, in results and in Vela's cycles."""

import numpy as np
import pytest

from edgeport import check
from edgeport.graph import Quant, write_tflite
from edgeport.heads.surgery.ingraph import FixedRangeBuilder
from edgeport.npu import compile_graph
from edgeport.rewrites import VARIANTS, lower
from edgeport.simulate import verify
from tests.rewrites.harness import U55, U65, U85, Net, graph_of, int8_of, noise, rewritten, run, types

each_npu = pytest.mark.parametrize("target", [U55, U65, U85], ids=lambda target: target.name)


def compiled_exactly(graph, target):
    compiled = compile_graph(graph, target)
    assert compiled.cpu_ops == 0
    assert verify(graph, compiled.graph, [noise(graph)]).status == "bit-exact"
    return compiled


def product(left, right, adj_x=False, adj_y=False):
    net = Net()
    return net.graph(net.op("BATCH_MATMUL", net.input("a", left), net.input("b", right), adj_x=adj_x, adj_y=adj_y))


@pytest.mark.parametrize("adj_x", [False, True])
@pytest.mark.parametrize("adj_y", [False, True])
@pytest.mark.parametrize(
    ("left", "right"), [((2, 3), (2, 1)), ((1, 2), (3, 2)), ((3, 1), (1, 2)), ((3,), ()), ((), (2, 3))]
)
def test_a_matrix_product_broadcasts_no_more(left, right, adj_x, adj_y):
    graph = product(left + ((5, 4) if adj_x else (4, 5)), right + ((6, 5) if adj_y else (5, 6)), adj_x, adj_y)
    for source in (graph, int8_of(graph)):
        (op,) = (op for op in rewritten(source, lower, U55).ops if op.type == "BATCH_MATMUL")
        assert op.inputs[0].shape[:-2] == op.inputs[1].shape[:-2]


@each_npu
def test_a_folded_product_needs_no_copies_of_its_operand(target):
    graph = int8_of(product((2, 40, 1, 16), (2, 1, 16, 40)))
    before, after = compile_graph(graph, target), compiled_exactly(lower(graph, target), target)
    assert after.cycles < before.cycles
    assert after.arena_bytes + after.sram_bytes < (before.arena_bytes + before.sram_bytes) / 2


def prelu_network(shape, zero_point=0):
    net = Net()
    slopes = net.constant(np.linspace(-127, 127, shape[-1]).astype(np.int8), Quant.of(0.0173, zero_point))
    return net.graph(
        net.op("PRELU", net.input("x", shape, "int8", Quant.of(0.0659, 12)), slopes, quant=Quant.of(0.0599, -16))
    )


@pytest.mark.parametrize("zero_point", [0, -127])
@pytest.mark.parametrize("shape", [(1, 256, 8), (2, 8, 16, 24)])
@pytest.mark.parametrize("target", [U55, U65], ids=lambda target: target.name)
def test_prelu_as_convolutions_is_exact_for_every_value_and_slope(shape, target, zero_point):
    graph = prelu_network(shape, zero_point)
    result = VARIANTS["PRELU as convolutions"](graph, target)
    assert "PRELU" not in types(result)
    values = np.arange(-128, 128, dtype=np.int8).repeat(shape[-1]).reshape(shape)
    np.testing.assert_array_equal(run(result, [values])[0], run(graph, [values])[0])


@each_npu
@pytest.mark.parametrize("zero_point", [0, -128])
def test_prelu_as_convolutions_runs_on_the_npu(target, zero_point):
    graph = prelu_network((1, 24, 24, 32), zero_point)
    compiled = compiled_exactly(VARIANTS["PRELU as convolutions"](graph, target), target)
    if target is U55:
        assert compiled.cycles < compile_graph(graph, target).cycles / 3


def softmax_of_bins(bins, plain=False):
    build = FixedRangeBuilder()
    x = build.input("x", (1, 12, 12, 4 * bins), "int8", Quant.of(0.1, -20))
    x = build.pointwise(x, np.eye(4 * bins), x.quant)  # As in a network, the logits are not in DRAM.
    return build.graph(build.function("softmax", x, bins) if plain else build.bin_probabilities(x, bins))


@pytest.mark.parametrize(("bins", "tolerance"), [(8, 0.03), (16, 0.1), (17, 0.11), (32, 0.35)])
def test_a_box_side_is_near_that_of_the_float_softmax(bins, tolerance):
    rng = np.random.default_rng(0)
    centres, widths, tops = (rng.uniform(*span, (576, 1)) for span in ((0, bins - 1), (0.3, bins), (-5, 12)))
    logits = tops - ((np.arange(bins) - centres) / widths) ** 2

    graph = softmax_of_bins(bins)
    x, y = graph.inputs[0], graph.outputs[0]
    stored = x.stored(logits.reshape(x.shape))
    powers = np.exp(x.real(stored).reshape(-1, bins))
    difference = y.real(run(graph, [stored])[0]).reshape(-1, bins) - powers / powers.sum(1, keepdims=True)
    assert np.sqrt(np.mean((difference @ np.arange(bins)) ** 2)) < tolerance


@each_npu
def test_the_box_softmax_takes_fewer_cycles_than_velas(target):
    plain = compile_graph(softmax_of_bins(16, plain=True), target)
    assert compiled_exactly(softmax_of_bins(16), target).cycles < plain.cycles


@each_npu
def test_small_maps_are_copied_faster_too(target):
    graph = int8_of(graph_of((1, 6, 6, 16), lambda n, x: n.layer(n.concat([y := n.layer(x, 128), n.depthwise(y)]))))
    result = rewritten(graph, VARIANTS["copies as convolutions"], target)
    assert compiled_exactly(result, target).cycles < compile_graph(graph, target).cycles


@pytest.mark.parametrize(
    ("body", "reported"),
    [
        (lambda n, x: n.op("PRELU", n.layer(x, 32), n.random(32)), [{"PRELU": 1}]),
        (lambda n, x: n.op("ADD", y := n.layer(x, 32), n.depthwise(y)), []),
    ],
    ids=["PRELU", "a large share that its size explains"],
)
def test_a_costly_operator_is_reported(tmp_path, body, reported):
    (tmp_path / "model.tflite").write_bytes(write_tflite(int8_of(graph_of((1, 96, 96, 16), body))))
    findings = check(tmp_path / "model.tflite", target="ethos-u55-128").findings
    assert [finding.ops for finding in findings if finding.code == "costly-operator"] == reported
