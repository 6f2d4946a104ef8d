"""The comparison with the source: faults are planted in a correct import, and traps in the model."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from edgeport.errors import ImportMismatch, NonFiniteWeights
from edgeport.importers import verify
from edgeport.importers.verify import verify_import
from tests.importers.onnx.harness import Net, normal


def layers(count=30, tail=None):
    net = Net()
    x = net.input((1, 4, 6, 6))
    for index in range(count):
        x = net.Add(x, net.Tanh(net.Conv(x, 0.2 * normal(4, 4, 3, 3, seed=index), pads=[1] * 4, name=f"layer{index}")))
    return net, net.source(tail(net, x) if tail else x)


def damage(source, label, change=lambda weights: weights[:, ::-1], type="CONV_2D"):
    op = next(op for op in source.graph.ops if op.label == label and op.type == type)
    op.inputs[1] = replace(op.inputs[1], data=np.ascontiguousarray(change(op.inputs[1].value)))


def blamed(source, inputs):
    with pytest.raises(ImportMismatch) as caught:
        verify_import(source, inputs)
    return caught.value.findings[0].layers[0]


def test_a_correct_import_runs_the_source_once():
    net, source = layers()
    calls, reference = [], source.reference
    source.reference = lambda inputs, names: calls.append(names) or reference(inputs, names)
    verify_import(source, net.samples)
    assert len(calls) == 1
    assert len(calls[0]) < 20


@pytest.mark.parametrize("values_at_once", [2**24, 1000])
def test_the_first_faulty_node_is_named(monkeypatch, values_at_once):
    monkeypatch.setattr(verify, "_VALUES_AT_ONCE", values_at_once)
    net, source = layers()
    damage(source, "layer20")
    damage(source, "layer7", lambda weights: weights * 1.01)
    assert blamed(source, net.samples) == "layer7"


def test_a_fault_before_an_opaque_node_or_a_saturated_output():
    for tail in (lambda net, x: net.NonZero(x), lambda net, x: net.Sigmoid(net.Add(x, 1000.0))):
        net, source = layers(3, tail)
        damage(source, "layer2")
        assert blamed(source, net.samples) == "layer2"


def test_a_fault_in_scores_that_share_their_tensor_with_boxes():
    net = Net()
    x = net.input((1, 8))
    scores = net.Sigmoid(net.MatMul(x, normal(8, 80), name="classes"))
    source = net.source(net.Concat(net.MatMul(x, 300 * normal(8, 4)), scores, axis=1))
    damage(source, "classes", lambda weights: weights * 1.05, "FULLY_CONNECTED")
    assert blamed(source, net.samples) == "classes"


def test_a_fault_among_tiny_values():
    net = Net()
    source = net.source(net.MatMul((1, 8), 1e-9 * normal(8, 4), name="tiny"))
    damage(source, "tiny", type="FULLY_CONNECTED")
    assert blamed(source, net.samples) == "tiny"


def test_a_wrong_shape_and_a_nan():
    net, source = layers(1, lambda net, x: net.Flatten(x, name="flat"))
    reference = source.reference
    source.reference = lambda *call: [value.reshape(-1, 1) if value.ndim == 2 else value for value in reference(*call)]
    assert blamed(source, net.samples) == "flat"
    net, source = layers(2)
    damage(source, "layer1", lambda weights: weights * np.nan)
    assert blamed(source, net.samples) == "layer1"


def test_a_source_that_shows_only_its_outputs():
    net, source = layers(3)
    source.reference_tensors = frozenset(tensor.name for tensor in source.graph.outputs)
    verify_import(source, net.samples)
    damage(source, "layer0")
    with pytest.raises(ImportMismatch):
        verify_import(source, net.samples)


def rounding_noise(net):
    """Zero in exact arithmetic, and different in any two runtimes."""
    x, first, second = net.input((16, 64)), normal(64, 64), normal(64, 64, seed=1)
    return net.Sub(net.MatMul(net.MatMul(x, first), second), net.MatMul(x, first @ second))


@pytest.mark.parametrize(
    "amplifier",
    [
        lambda net, x: x,
        lambda net, x: net.ArgMax(x, axis=1),
        lambda net, x: net.Reciprocal(x),
        lambda net, x: net.Log(x),
        lambda net, x: net.Cast(net.Greater(x, 0.0), to=TensorProto.FLOAT),
        lambda net, x: net.ReduceMean(net.LayerNormalization(x, np.ones(64, np.float32), epsilon=1e-12)),
    ],
)
def test_amplified_rounding_is_no_fault(amplifier):
    net = Net()
    verify_import(net.source(amplifier(net, rounding_noise(net))), net.samples)


def test_a_source_that_gives_only_nan():
    net = Net()
    source = net.source(net.Relu(net.Sqrt(net.Sub(net.Sigmoid((4,)), 2.0), name="root")))
    with pytest.raises(NonFiniteWeights, match="root"):
        verify_import(source, net.samples)
