"""Known rounding must pass, and each kind of damage must fail and be named, in a network that has both."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgeport.graph import Graph, Op, Quant, Tensor
from edgeport.runtime import Runner
from edgeport.simulate import Simulator, verification, verify
from tests.simulate.harness import Net, changed, commands, compiled
from tests.simulate.layers import image, random_network

IFM_BASE0, WEIGHT_BASE, OFM_ZERO_POINT, POOL = 0x4000, 0x4020, 0x118, 5


class Model:
    """dense_0 rounds differently at the very start, and the difference spreads through all that follows."""

    def __init__(self, target):
        net = Net()
        x = net.random_dense(image(net, 12, 12, 8), 16)
        x = net.silu(net.random_conv(x, 16))
        x = net.silu(net.random_conv(x, 24, stride=2))
        x = net.pool("MAX_POOL_2D", net.op("TANH", net.random_depthwise(x)), 2, 2)
        self.graph, self.samples = net.integer(net.random_dense(net.reshape(x, (1, -1)), 40))
        self.target, self.vela = target, compiled(self.graph, target)

    def verify(self, vela=None, graph=None):
        return verify(graph or self.graph, vela or self.vela, self.samples)

    def layer(self, label, graph=None):
        return next(op for op in (graph or self.graph).ops if op.label == label)

    def table(self, *labels):
        """Where the table of a chain lies among the constants."""
        ops = [self.layer(label) for label in labels]
        source = ops[0].inputs[0]
        values = np.resize(np.arange(-128, 128, dtype=np.int8), source.shape)
        table = Runner(Graph([source], [ops[-1].output], ops), kernels="reference")(values)[0].ravel()[:256]
        return self.vela.ops[0].inputs[1].data.tobytes().index(table.tobytes())


@pytest.fixture(scope="module", params=["u55-128", "u85-256"])
def model(request):
    return Model(request.param)


def test_known_rounding_is_close(model):
    result = model.verify()
    assert (result.status, result.layer, result.samples) == ("close", None, 4)
    assert "fully_connected_0" in result.rounded_layers
    outputs = [
        run(*sample)[0]
        for run in (Simulator(model.vela), Runner(model.graph, kernels="reference"))
        for sample in model.samples
    ]
    errors = np.abs(np.array(outputs[:4], int) - outputs[4:])
    assert result.largest_difference == errors.max() > 0
    assert result.differing_share == pytest.approx((errors > 0).mean(), abs=1e-6)
    assert json.loads(json.dumps(result.to_json())) == result.to_json()


@pytest.mark.parametrize(
    ("chain", "entry"), [(("logistic_2", "mul_3"), 0), (("logistic_5", "mul_6"), 140), (("tanh_8",), 255)]
)
def test_one_table_entry_off_by_one_differs(model, chain, entry):
    def edit(constants):
        constants[model.table(*chain) + entry] ^= 1

    result = model.verify(changed(model.vela, 1, edit))
    assert (result.status, result.layer) == ("differs", chain[-1])
    assert "1 of 256 entries" in result.reason


def test_an_unpatched_stand_in_differs(model):
    stand_in = model.graph.copy()
    gate, product = model.layer("logistic_5", stand_in), model.layer("mul_6", stand_in)
    stand_in.ops[stand_in.ops.index(product)] = Op("GELU", gate.inputs, product.outputs)
    stand_in.prune()
    result = model.verify(compiled(stand_in, model.target))
    assert (result.status, result.layer) == ("differs", "mul_6")


def test_swapped_tables_differ(model):
    def edit(constants):
        first, second = (
            slice(start, start + 256) for start in (model.table("logistic_5", "mul_6"), model.table("tanh_8"))
        )
        constants[first], constants[second] = constants[second].copy(), constants[first].copy()

    result = model.verify(changed(model.vela, 1, edit))
    assert (result.status, result.layer) == ("differs", "mul_6")


@pytest.mark.parametrize(
    ("label", "operand", "what"),
    [("fully_connected_0", 1, "weights"), ("conv_2d_4", 1, "weights"), ("depthwise_conv_2d_7", 2, "biases")],
)
def test_one_weight_or_bias_off_by_one_differs(model, label, operand, what):
    graph = model.graph.copy()
    tensor = model.layer(label, graph).inputs[operand]
    tensor.data = tensor.data.copy()
    tensor.data.flat[5] ^= 1
    result = model.verify(graph=graph)
    assert (result.status, result.layer) == ("differs", label)
    assert f"1 of its {what}" in result.reason


def test_a_scale_that_rounding_could_hide_differs(model):
    graph = model.graph.copy()
    weights = model.layer("fully_connected_11", graph).inputs[1]
    weights.quant = Quant.of(np.array(weights.quant.scales) * 1.001)
    result = model.verify(graph=graph)
    assert (result.status, result.layer) == ("differs", "fully_connected_11")


def test_a_changed_byte_of_a_weight_stream_differs(model):
    def edit(constants):
        constants[len(constants) // 2] ^= 0x10

    result = model.verify(changed(model.vela, 1, edit))
    assert result.status == "differs"
    assert result.layer in ("conv_2d_4", "fully_connected_11")  # Between them they hold the middle of the constants.


@pytest.mark.parametrize(
    ("opcode", "word", "step"),
    [(IFM_BASE0, 1, 16), (IFM_BASE0, 1, 2**24), (WEIGHT_BASE, 1, 16), (OFM_ZERO_POINT, 0, 1 << 16)],
)
def test_a_changed_register_differs_at_the_first_layer(model, opcode, word, step):
    def edit(stream):
        words = commands(stream, opcode)[0]
        words[word] = (int(words[word]) + step) % 2**32

    result = model.verify(changed(model.vela, 0, edit))
    assert (result.status, result.layer) == ("differs", "fully_connected_0")


def test_a_fault_deep_in_the_network_is_not_blamed_on_earlier_rounding(model):
    def edit(stream):
        commands(stream, POOL)[-1][0] = POOL | 1 << 16  # An average in place of the maximum.

    result = model.verify(changed(model.vela, 0, edit))
    assert (result.status, result.layer) == ("differs", "max_pool_2d_9")


def test_a_mode_that_is_not_modelled_is_not_verified(model):
    def edit(stream):
        commands(stream, POOL)[-1][0] = POOL | 9 << 16

    result = model.verify(changed(model.vela, 0, edit))
    assert result.status == "not verified"
    assert "pooling mode 9" in result.reason


def test_other_inputs_differ_and_no_samples_verify_nothing(model):
    assert model.verify(graph=replace(model.graph, inputs=[Tensor("other", (3,), "int8")])).status == "differs"
    assert verify(model.graph, model.vela, []).status == "not verified"


def test_a_model_too_large_for_the_reference_still_has_its_tables_checked(model, monkeypatch):
    def edit(constants):
        constants[model.table("tanh_8")] ^= 4

    monkeypatch.setattr(verification, "_REFERENCE_LIMIT", 1000)
    assert model.verify().status == "not verified"
    assert model.verify(changed(model.vela, 1, edit)).layer == "tanh_8"
    monkeypatch.setattr(verification, "_SIMULATION_LIMIT", 1000)
    assert "too much to simulate" in model.verify().reason


@pytest.mark.parametrize(("seed", "target"), list(enumerate(["u55-32", "u55-64", "u65-512", "u85-128", "u85-1024"])))
def test_random_networks_verify_until_a_weight_changes(seed, target):
    net = Net(seed)
    graph, samples = net.integer(net.random_conv(random_network(net, 8), 8), count=2)
    vela = compiled(graph, target, optimise=("speed", "size")[seed % 2], cpu_ops=None)
    assert verify(graph, vela, samples).status in ("bit-exact", "close")
    first = next(op for op in graph.ops if op.type == "CONV_2D")
    first.inputs[1].data.flat[net.rng.integers(first.inputs[1].size)] ^= 1
    assert verify(graph, vela, samples).layer == first.label


def test_a_wrong_move_is_named_and_not_its_reader():
    net = Net()
    x = net.op("MIRROR_PAD", net.random_conv(image(net), 8), net.indices([[0, 0], [1, 2], [0, 0], [0, 0]]))
    graph, samples = net.integer(net.random_conv(x, 8))
    other = graph.copy()
    other.ops[1].inputs[1].data = np.array([[0, 0], [2, 1], [0, 0], [0, 0]], np.int32)
    assert verify(graph, compiled(other, "u55-128"), samples).layer == "mirror_pad_1"
