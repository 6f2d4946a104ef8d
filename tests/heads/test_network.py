"""Models with no known head: what is cut, what is left alone, and what is refused."""

import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.ssd_models import Net
from edgeport.errors import ImportMismatch, UnsupportedOperator, UsageError
from edgeport.graph import Builder, Op, Tensor, read_tflite, write_tflite
from edgeport.heads import Classifier, Detector
from edgeport.importers import load
from edgeport.rewrites import simplify
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network
from tests.heads import zoo
from tests.heads.zoo import SIZE, network_of, own_outputs, picture, pyramid


def mixed_ranges():
    net, (x,) = pyramid(levels=1)
    boxes, scores = (net("Sigmoid", net.conv(x, width, relu=False)) for width in (4, 3))
    return net.model(net("Concat", net("Mul", boxes, 640.0), scores, axis=1))


def top_k():
    net, (x,) = pyramid(levels=1)
    scores = net("Sigmoid", net("Reshape", net.conv(x, 1, relu=False), [1, -1]))
    best, where = net("TopK", scores, [5], results=2)
    sizes = net("Gather", net("Reshape", net.conv(x, 1), [-1]), where)
    return net.model(net("Concat", best, sizes, net("Cast", where, to=onnx.TensorProto.FLOAT), axis=0))


def unknown_box_coding():
    """An SSD but for its sizes, which are exp(t) squared plus a prior."""
    net, (x,) = pyramid(levels=1)
    offsets = net("Reshape", net.conv(x, 4, relu=False, gain=0.2), [1, 4, -1])
    sizes = net("Exp", net.slice(offsets, 1, 2, 4))
    centres = net("Add", net.slice(offsets, 1, 0, 2), zoo.cells(net, x)[0])
    boxes = net("Concat", centres, net("Add", net("Mul", sizes, sizes), 3.0), axis=1)
    return net.model(boxes, net("Sigmoid", net("Reshape", net.conv(x, 2, relu=False), [1, 2, -1])))


@pytest.mark.parametrize(
    ("build", "cause"), [(mixed_ranges, "concatenation"), (top_k, "TopK"), (unknown_box_coding, "Exp")]
)
def test_nothing_is_lost_by_a_generic_cut(tmp_path, build, cause):
    model, image = build(), picture()
    cut = network_of(model, tmp_path)
    assert cut.head is None
    assert cause in cut.remainder.causes[0]
    assert not {"EXP", "CONCATENATION", "OPAQUE"} & {op.type for op in cut.graph.ops}
    values = dict(zip(cut.remainder.tensors, Runner(cut.graph)(image), strict=True))
    rest = onnxruntime.InferenceSession(cut.remainder.content)
    finished = rest.run(None, {port.name: values[port.name] for port in rest.get_inputs()})
    values |= dict(zip((port.name for port in rest.get_outputs()), finished, strict=True))
    for port, expected in zip(model.graph.output, own_outputs(model, image), strict=True):
        np.testing.assert_allclose(values[port.name], expected, rtol=1e-3, atol=1e-3)


def test_keeping_outputs_cuts_nothing(tmp_path):
    kept = network_of(mixed_ranges(), tmp_path, keep_outputs=True)
    assert (kept.remainder, kept.graph.outputs[0].shape) == (None, (1, 7, 8, 12))
    with pytest.raises(UnsupportedOperator, match="TopK"):
        network_of(top_k(), tmp_path, keep_outputs=True)


def test_a_tflite_model_leaves_a_tflite_remainder(tmp_path):
    build = Builder()
    x = build.conv(build.input("image", (1, *SIZE, 3)), np.random.default_rng(0).normal(0, 1, (1, 3, 3, 3)), stride=8)
    best = [Tensor("best", (1, 4)), Tensor("where", (1, 4), "int32")]
    build.ops.append(Op("TOPK_V2", [build.op("LOGISTIC", build.reshape(x, (1, -1))), build.indices(4)], best))
    (tmp_path / "peaks.tflite").write_bytes(write_tflite(build.graph(*best)))
    cut = cut_network(load(tmp_path / "peaks.tflite"))
    finished = Runner(read_tflite(cut.remainder.content))(*Runner(cut.graph)(picture()))
    np.testing.assert_array_equal(finished[1], Runner(build.graph(*best))(picture())[1])


@pytest.mark.parametrize(
    ("ending", "function"), [("Softmax", "none"), ("LogSoftmax", "softmax"), ("Identity", "softmax")]
)
def test_a_classifier_keeps_its_output(tmp_path, ending, function):
    net, (x,) = pyramid(levels=1)
    logits = net("Gemm", net("Flatten", net("GlobalAveragePool", x)), net.rng.normal(0, 1, (16, 3)))
    model = net.model(net(ending, logits), names="['a', 'b', 'c']")
    whole, (theirs,) = network_of(model, tmp_path), own_outputs(model, picture())
    assert (whole.head, whole.remainder) == (Classifier(names=("a", "b", "c"), function=function), None)
    np.testing.assert_allclose(Runner(whole.graph)(picture())[0], theirs, atol=1e-4)
    found = whole.head.decode([theirs], SIZE)
    assert found.classes.tolist() == np.argsort(-theirs[0]).tolist()
    assert found.scores.sum() == pytest.approx(1)


def test_an_exponential_alone_is_no_reason_to_cut(tmp_path):
    net, (x,) = pyramid(levels=1)
    whole = network_of(net.model(net("Exp", net.conv(x, 2, relu=False, gain=0.2))), tmp_path)
    assert (whole.head, whole.remainder) == (None, None)


def test_every_unsupported_operator_in_the_body_is_named_and_nothing_after_them(tmp_path):
    net, (x,) = pyramid(levels=1)
    x = net.conv(net("Hardmax", net.conv(net("Acosh", net("Add", x, 1.0), name="bent"), 4), name="peaked"), 1)
    model = net.model(net("TopK", net("Reshape", x, [-1]), [3], results=2)[0])
    with pytest.raises(UnsupportedOperator, match=r"Acosh at Acosh_bent.*Hardmax at.*--cut-at.*onnx2tf") as caught:
        network_of(model, tmp_path)
    assert caught.value.findings[0].ops == {"Acosh": 1, "Hardmax": 1}


def test_an_unsupported_last_operator_is_an_error_whose_advice_works(tmp_path):
    net, (x,) = pyramid(levels=1)
    model = net.model(net("Acosh", net("Add", x, 1.0, name="my tensor")))
    with pytest.raises(UnsupportedOperator, match="--cut-at 'my tensor'"):
        network_of(model, tmp_path)
    for name in ("my tensor", "Add_my tensor"):
        cut = network_of(model, tmp_path, cut_at=[name])
        assert (cut.remainder.tensors, cut.remainder.ops) == (("my tensor",), {"Acosh": 1})
    with pytest.raises(UsageError, match="Did you mean my tensor"):
        network_of(model, tmp_path, cut_at=["my tensr"])


def test_a_loop_that_holds_layers_is_not_cut_off(tmp_path):
    net, (x,) = pyramid(levels=1)
    step, kinds = Net(prefix="step"), onnx.TensorProto
    state = step("Tanh", step("MatMul", "state", net.rng.normal(0, 1, (16, 16))))
    inputs = {"count": kinds.INT64, "go": kinds.BOOL, "state": kinds.FLOAT}
    body = step.graph(inputs, {step("Less", step("ReduceMax", state, keepdims=0), 0.9): kinds.BOOL, state: kinds.FLOAT})
    for scalar in body.input[:2]:
        scalar.type.tensor_type.shape.SetInParent()
    model = net.model(net("Loop", 5, True, net("Flatten", net("GlobalAveragePool", x)), body=body))
    with pytest.raises(UnsupportedOperator, match="Loop"):
        network_of(model, tmp_path)


def test_cut_at_overrides_a_known_head(tmp_path):
    cut = network_of(zoo.yolov8(ending="nms"), tmp_path, cut_at=["table"])
    assert (cut.head, [output.shape for output in cut.graph.outputs]) == (None, [(1, 7, 126)])
    assert "NonMaxSuppression" in cut.remainder.ops


@pytest.mark.parametrize("build", [zoo.yolov8, mixed_ranges, lambda: zoo.yolov8(extra="mask")])
def test_a_rewrite_that_changes_the_model_is_caught(tmp_path, monkeypatch, build):
    def faulty(graph):
        graph = simplify(graph)
        last = [op for op in graph.ops if op.type == "CONV_2D"][-1]
        last.inputs[2] = replace(last.inputs[2], data=last.inputs[2].data + 0.5)
        return graph

    monkeypatch.setattr(sys.modules[cut_network.__module__], "simplify", faulty)
    with pytest.raises(ImportMismatch, match="Simplifying"):
        network_of(build(), tmp_path)


def test_a_head_that_differs_on_one_level_is_not_taken_for_its_family(tmp_path):
    model = zoo.yolov5()
    assert isinstance(network_of(model, tmp_path).head, Detector)
    [node for node in model.graph.node if node.op_type == "Pow"][-1].op_type = "Add"
    cut = network_of(model, tmp_path)
    assert cut.head is None
    assert "does not reproduce" in cut.remainder.unrecognised


def test_a_step_after_the_decoding_is_not_dropped(tmp_path):
    net = zoo.continuing(zoo.yolov8())
    cut = network_of(net.model(net("Asinh", "table")), tmp_path)
    assert cut.head is None
    assert cut.remainder.ops["Asinh"] == 1
