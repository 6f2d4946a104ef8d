"""Inputs, constants, opaque nodes and remainders."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgeport.errors import UsageError
from edgeport.graph import ABSENT, OPAQUE
from edgeport.importers.onnx import import_onnx
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.rewrites import channels_last, resize, simplify
from edgeport.runtime import Runner
from tests.importers.onnx.harness import Net, imported, ints, normal, run, types


def shapes(*declared, metadata=None, **options):
    net = Net()
    model = net.model(*(net.Relu(net.input(shape)) for shape in declared))
    helper.set_model_props(model, metadata or {})
    return [tensor.shape for tensor in imported(model, **options).graph.inputs]


def test_open_dimensions():
    assert shapes(("N", 5), (2, "N", 4), (None, 3)) == [(1, 5), (2, 1, 4), (1, 3)]
    assert shapes(("N", 3, "H", "W"), input_size=(8, 16)) == [(1, 3, 8, 16)]
    assert shapes(("N", "H", "W", 3), input_size=(8, 16)) == [(1, 8, 16, 3)]
    assert shapes((1, 3, 32, 32), input_size=(8, 16)) == [(1, 3, 32, 32)]
    assert shapes((1, 3, "H", "W"), metadata={"imgsz": "[64, 32]"}) == [(1, 3, 64, 32)]
    assert shapes((1, 3, "H", "W"), metadata={"imgsz": "[64, 32]"}, input_size=(8, 8)) == [(1, 3, 8, 8)]
    assert shapes((1, "T", 4), (1, "T"), input_shape={"x0": (1, 9, 4)}) == [(1, 9, 4), (1, 9)]


@pytest.mark.parametrize(
    ("declared", "options", "words"),
    [
        ((1, 3, "H", "W"), {}, "--input-size"),
        ((1, "T", 4), {}, "--input-shape x0=1xNx4"),
        (("time", "batch", 4), {}, "--input-shape x0=Nx1x4"),
        ((1, 4), {"input_shape": {"x0": (1, 5)}}, "cannot take"),
        ((1, 4), {"fix_input": {"y": 1}}, "It has: x0"),
    ],
)
def test_unsettled_inputs_name_the_option(declared, options, words):
    with pytest.raises(UsageError, match=words):
        shapes(declared, **options)


def test_a_size_that_the_model_cannot_take_names_the_node():
    net = Net()
    x = net.input((1, 3, "H", "W"))
    y = net.Resize(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), None, np.float32([1, 1, 2, 2]))
    with pytest.raises(UsageError, match=r"skip \(Concat\).*--input-size"):
        net.source(net.Concat(x, y, axis=1, name="skip"), input_size=(9, 9))


def test_a_pool_still_rounds_up_at_another_size():
    def model(size):
        net = Net()
        y = net.MaxPool(
            net.Conv((1, 3, size, size), normal(4, 3, 1, 1)), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1
        )
        return net, net.model(y)

    graph = resize(simplify(channels_last(imported(model(9)[1]).graph)), (12, 12))
    net, larger = model(12)
    ours, theirs = Runner(graph)(net.samples[0].transpose(0, 2, 3, 1)), run(larger, net.samples)
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)


def branching():
    net = Net()
    x, rate = net.input((2, 3)), net.input((), "rate", np.array(8000))
    hidden = net.Abs(x)

    def branch(kind):
        output = helper.make_tensor_value_info(kind, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(kind, [hidden], [kind])], kind, [], [output])

    return net, net.If(net.Equal(rate, np.int64(16000)), then_branch=branch("Tanh"), else_branch=branch("Exp"))


@pytest.mark.parametrize(("rate", "function"), [(16000, np.tanh), (8000, np.exp)])
def test_a_fixed_input_decides_a_branch(rate, function):
    net, y = branching()
    source = net.source(y, fix_input={"rate": rate})
    x = net.samples[0]
    np.testing.assert_allclose(Runner(source.graph)(x)[0], function(np.abs(x)), rtol=1e-5)
    np.testing.assert_allclose(source.reference([x], [y])[0], function(np.abs(x)), rtol=1e-5)


def test_an_open_branch_is_opaque_and_lists_what_it_reads():
    net, y = branching()
    op = net.source(y).graph.ops[-1]
    assert (op.type, op.kind, op.inputs[1].name) == (OPAQUE, "If", "abs0_out")
    assert "--fix-input" in op.options["reason"]
    with pytest.raises(UsageError, match=r"cannot hold 0\.5"):
        net.source(y, fix_input={"rate": 0.5})


def body(net, *outputs):
    ports = [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs]
    return helper.make_graph(net.nodes, "body", net.inputs, ports, net.weights)


def looping(length, change=lambda net, x: x):
    net, inner = Net(), Net()
    sequence = net.input((5, 3), "sequence")
    step, _ = inner.input((), "step", np.array(0)), inner.input((), "proceed", np.array(True))
    state = inner.Tanh(inner.Add(inner.Gather(sequence, step), change(inner, inner.input((3,), "state"))))
    ports = (inner.Less(step, np.int64(3)), TensorProto.BOOL), (state, 1), (inner.Neg(state), 1)
    return net, net.Loop(
        length(net),
        net.Constant(value=onnx.numpy_helper.from_array(np.array(True))),
        net.input((3,), "first"),
        body=body(inner, *ports),
        outputs=2,
    )


def test_a_loop_of_known_length_is_unrolled():
    for count in (2, 100):
        net, outputs = looping(lambda net, count=count: net.Constant(value_int=count))
        assert net.check(*outputs).outputs[1].shape == (min(count, 4), 3)


@pytest.mark.parametrize(
    ("length", "change", "words"),
    [
        (lambda net: net.ArgMax((3,), keepdims=0), lambda net, x: x, "length depends on an input"),
        (lambda net: net.Constant(value_int=2), lambda net, x: net.Atan(x), "because of the Atan"),
    ],
)
def test_other_loops_stay_opaque_with_an_outline(length, change, words):
    net, outputs = looping(length, change)
    (op,) = (op for op in net.source(outputs[0]).graph.ops if op.type == OPAQUE)
    assert words in op.options["reason"]
    assert next(inner for inner in op.options["inner"] if inner.kind == "Less").inputs[1].value == 3


@pytest.mark.parametrize("backwards", [0, 1])
def test_scan(backwards):
    net, inner = Net(), Net()
    total = inner.Add(inner.input((2,), "total"), inner.input((2,), "item"))
    options = {"scan_input_axes": [1], "scan_input_directions": [backwards], "scan_output_axes": [backwards]}
    graph = body(inner, (total, 1), (inner.Relu(total), 1))
    net.check(*net.Scan((2,), (2, 4), body=graph, num_scan_inputs=1, outputs=2, **options))


def test_shape_arithmetic_is_folded_and_constant_outputs_are_set_aside():
    net = Net()
    x = net.input(("N", 4, 3))
    length = net.Gather(net.Shape(x), np.int64(1))
    anchors = net.Cast(net.Range(np.int64(0), length, np.int64(1)), to=TensorProto.FLOAT)
    y = net.Reshape(net.Relu(x), net.Concat(net.Unsqueeze(length, ints(0)), ints(-1), axis=0))
    source = net.source(anchors, y)
    assert [(tensor.name, tensor.shape) for tensor in source.graph.outputs] == [(y, (4, 3))]
    assert types(source.graph) == {"RELU"}
    assert source.constants[anchors].tolist() == [0, 1, 2, 3]


def test_outputs_that_repeat_a_tensor_keep_their_own_names():
    net = Net()
    x = net.input((2, 3))
    y = net.Relu(x)
    net.check(net.Identity(y), y, net.Identity(x))


def test_bytes_as_input():
    net = Net()
    pixels = net.input((1, 4, 4, 3), sample=np.arange(48, dtype=np.uint8).reshape(1, 4, 4, 3) * 5)
    y = net.Conv(net.Cast(net.Transpose(pixels, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT), normal(2, 3, 1, 1))
    assert types(net.check(y, atol=1e-3)) == {"CONV_2D"}


def detector():
    net = Net()
    boxes, scores = net.Abs(net.input((1, 6, 4))), net.Sigmoid(net.input((1, 1, 6)))
    kept = net.NonMaxSuppression(boxes, scores, ints(3), None, np.float32([0.25]), center_point_box=1)
    return net, boxes, scores, net.Gather(boxes, net.Gather(kept, np.int64(2), axis=1), axis=1)


def test_only_the_true_cause_is_opaque_in_its_own_right():
    net, _, _, y = detector()
    opaque = [op for op in net.source(y).graph.ops if op.type == OPAQUE]
    assert [(op.kind, op.options["follows"]) for op in opaque] == [
        ("NonMaxSuppression", False),
        ("Gather", True),
        ("Gather", True),
    ]
    assert opaque[0].options["center_point_box"] == 1
    assert opaque[0].inputs[3] is ABSENT
    assert opaque[0].inputs[4].value == 0.25


def test_every_unsupported_node_is_found_past_the_first():
    net = Net()
    y = net.Conv(net.Relu(net.Atan((1, 2, 3, 3, 3))), normal(2, 2, 1, 1, 1))
    ops = net.source(net.Mine(y, domain="mine")).graph.ops
    assert [op.kind for op in ops] == ["Atan", "RELU", "Conv", "Mine"]
    assert "3-D" in ops[2].options["reason"]
    assert not any(op.options.get("follows") for op in ops)


def test_an_operator_that_onnxruntime_lacks_does_not_stop_the_comparison_before_it():
    net = Net()
    hidden = net.Relu((2, 3))
    source = net.source(net.Mine(hidden, domain="mine"))
    verify_import(source, net.samples)
    assert (source.reference(net.samples, [hidden])[0] == np.maximum(net.samples[0], 0)).all()


def test_the_remainder_finishes_what_the_cut_began():
    net, boxes, _, y = detector()
    source = net.source(y)
    remainder = source.remainder([boxes])
    assert [port.name for port in onnx.load_from_string(remainder).graph.input] == [boxes, "x1"]
    ours = run(remainder, [np.abs(net.samples[0]), net.samples[1]])
    np.testing.assert_array_equal(ours[0], run(net.model(y), net.samples)[0])


def test_a_remainder_may_begin_at_one_part_of_a_split():
    net = Net()
    first, second = net.Split((2, 4), axis=1, num_outputs=2, outputs=2)
    remainder = net.source(net.Sub(first, second)).remainder([first])
    x = net.samples[0]
    np.testing.assert_array_equal(run(remainder, [np.zeros((2, 2), np.float32), x])[0], -x[:, 2:])


def test_no_inner_tensor_takes_the_name_of_one_of_the_sources():
    net = Net()
    y = net.Softsign(net.input((2, 3), "soft/abs"), name="soft")
    assert [tensor.name for tensor in net.check(y).tensors()].count("soft/abs") == 1


@pytest.mark.parametrize(
    "name",
    [
        "yolo/yolov8n_dynamic.onnx",
        "onnx/FastestDet.onnx",
        "onnx/SqueezeNet_fp16.onnx",
        "onnx/mnist_opset8.onnx",
        "onnx/mobilenet_v2_0.35_128.onnx",
        "onnx/point_history_lstm.onnx",
        "onnx/selfie_segmentation_landscape.onnx",
        "onnx/silero_vad_openvino_16k.onnx",
        "onnx/version-RFB-320.onnx",
        "onnx/yunet_n_dynamic.onnx",
    ],
)
def test_real_models(shared, name):
    source = import_onnx(shared(f"models/{name}"), ImportOptions(input_size=(96, 128)))
    assert OPAQUE not in types(source.graph)
    random = np.random.default_rng(0)
    verify_import(source, [random.random(tensor.shape) for tensor in source.graph.inputs])
