"""The rules that need no Vela."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgeport.checks import check_graph
from edgeport.graph import ABSENT, Quant, Tensor, read_tflite, write_tflite
from tests.npu.models import PROBABILITY, U55, Net, q


def findings(graph):
    return check_graph(read_tflite(write_tflite(graph)), U55, "my model.tflite")


def only(graph, code):
    found = findings(graph)
    assert [finding.code for finding in found] == [code]
    return found[0]


def two_layers(dtype="int8"):
    n = Net(dtype=dtype)
    return n.graph(n.layer(n.swish(n.layer(n.x, name="first")), name="second"))


def float_model():
    n = Net(dtype="float32")
    return n.graph(n.layer(n.silu(n.layer(n.pad(n.x, [[0, 0], [1, 1], [1, 1], [0, 0]])))))


def test_a_good_model_with_a_dynamic_batch_has_no_finding():
    graph = two_layers()
    graph.inputs[0].signature = (-1, 8, 8, 8)
    assert findings(graph) == []


def test_a_float_model_is_one_error():
    finding = only(float_model(), "not-quantized")
    assert finding.ops == {"CONV_2D": 2, "PAD": 1, "LOGISTIC": 1, "MUL": 1}
    assert "float32" in finding.message
    assert "missing quantization parameters" in finding.message
    assert "edgeport convert 'my model.tflite' --int8 --calib SAMPLES --target ethos-u55-128" in finding.fix
    assert len(finding.details) == 5


def test_a_weights_only_model():
    graph = float_model()
    for op in graph.ops[1::3]:
        op.inputs[1] = Tensor("w", (8, 1, 1, 8), "int8", np.ones((8, 1, 1, 8), np.int8), q(0.1))
    assert "Only the weights are int8" in only(graph, "not-quantized").message


def test_a_float16_model():
    n = Net(dtype="float32")
    weights = n.op("DEQUANTIZE", np.ones((8, 1, 1, 8), np.float16), dtype="float32")
    assert "float16" in only(n.graph(n.conv(n.x, weights)), "not-quantized").message


def test_int8_ends_around_a_float_body_are_not_quantization():
    n = Net()
    only(n.graph(n.stored(n.layer(n.real(n.x)))), "not-quantized")


def test_nan_weights():
    graph = float_model()
    graph.ops[1].inputs[1].data = np.full((8, 1, 1, 8), np.nan, np.float32)
    assert [finding.code for finding in findings(graph)] == ["not-quantized", "non-finite-weights"]


def test_float_io():
    n = Net(dtype="float32")
    finding = only(n.graph(n.real(n.layer(n.stored(n.x)))), "float-io")
    assert (finding.severity, finding.ops) == ("warning", {"QUANTIZE": 1, "DEQUANTIZE": 1})


def test_uint8_ends_and_a_uint8_body():
    n = Net(dtype="uint8")
    assert "uint8 input" in only(n.graph(n.layer(n.stored(n.x))), "uint8-io").message
    assert "legacy uint8" in only(two_layers("uint8"), "uint8-io").message


def test_a_missing_scale_names_the_tensor_and_every_operator_that_it_stops():
    graph = two_layers()
    graph.ops[0].output.quant = None
    finding = only(graph, "missing-scale")
    assert "first" in finding.message
    assert finding.ops == {"CONV_2D": 1, "LOGISTIC": 1, "MUL": 1}


def test_plain_integers_need_no_scale():
    n = Net()
    classes = n.op("CAST", n.op("ARG_MAX", n.x, n.indices([3]), dtype="int32"), dtype="int8")
    assert findings(n.graph(n.reshape(classes, [64]))) == []


@pytest.mark.parametrize(
    "quant", [q(0), q(-0.1), q(np.nan), q(np.inf), q(0.1, 200), Quant.of([0.1] * 3, axis=3), Quant.of([1] * 8, axis=9)]
)
def test_impossible_parameters(quant):
    graph = two_layers()
    graph.ops[0].output.quant = quant
    assert "first" in only(graph, "invalid-scale").message


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("type", "steps", "zero_point"), [("LOG_SOFTMAX", 16, 127), ("L2_NORMALIZATION", 128, 0)])
def test_a_fixed_scale_is_wrong_where_litert_refuses_it(type, steps, zero_point, dtype):
    zero_point += 128 * (dtype == "uint8")
    nets = {scale: Net(dtype=dtype) for scale in (1 / steps, 0.1)}
    good, bad = (n.graph(n.op(type, n.x, quant=q(scale, zero_point))) for scale, n in nets.items())
    Interpreter(model_content=write_tflite(good)).allocate_tensors()
    assert "wrong-fixed-scale" not in [finding.code for finding in findings(good)]
    with pytest.raises(RuntimeError):
        Interpreter(model_content=write_tflite(bad)).allocate_tensors()
    assert f"always writes with 1/{steps} and {zero_point}." in findings(bad)[0].message


def test_a_tanh_may_have_any_scale_on_the_npu():
    n = Net()
    assert findings(n.graph(n.op("TANH", n.x, quant=q(0.004, 3)))) == []


def test_a_softmax_that_would_sum_to_23():
    n = Net()
    only(n.graph(n.softmax(n.x, quant=q(23 / 256, -128))), "wrong-fixed-scale")


@pytest.mark.parametrize(
    "move",
    [
        lambda n, quant: n.op("RESIZE_NEAREST_NEIGHBOR", n.x, n.indices([16, 16]), quant=quant),
        lambda n, quant: n.transpose(n.x, [0, 2, 1, 3], quant=quant),
        lambda n, quant: n.pool("MAX_POOL_2D", n.x, 2, quant=quant),
    ],
)
def test_a_change_of_scale_that_would_be_ignored(move):
    n = Net()
    only(n.graph(move(n, q(0.1, 3))), "ignored-rescale")
    n = Net()
    assert findings(n.graph(move(n, q(0.05000001, 3)))) == []


def test_a_dynamic_height_and_width():
    n = Net((1, 1, 1, 3))
    n.x.signature = (1, -1, -1, 3)
    assert "--input-size" in only(n.graph(n.layer(n.x)), "dynamic-shape").fix


def test_a_declared_shape_that_the_operator_does_not_produce():
    n = Net((1, 16, 16, 8))
    finding = only(n.graph(n.layer(n.x, kernel=3, shapes=[(1, 20, 20, 8)])), "wrong-shape")
    assert "produces [1, 16, 16, 8], and the file declares [1, 20, 20, 8]" in finding.message


def test_weights_for_another_number_of_channels():
    graph = two_layers()
    graph.inputs[0].shape = (1, 8, 8, 3)
    only(graph, "wrong-shape")


@pytest.mark.parametrize(
    "damage",
    [
        lambda graph: graph.ops.reverse(),
        lambda graph: graph.ops.clear(),
        lambda graph: graph.ops.pop(0),
        lambda graph: graph.ops[1].inputs.clear(),
        lambda graph: graph.ops[2].outputs.clear(),
        lambda graph: graph.ops[0].inputs.insert(1, ABSENT),
        lambda graph: graph.ops.append(graph.ops[0]),
    ],
)
def test_a_graph_that_does_not_hold_together(damage):
    damage(graph := two_layers())
    only(graph, "malformed-graph")


@pytest.mark.parametrize(
    ("type", "name", "code"),
    [("CUSTOM", "FlexErf", "flex-operator"), ("CUSTOM", "MyLayer", "custom-operator"), ("WHILE", "", "control-flow")],
)
def test_foreign_operators(type, name, code):
    graph = two_layers()
    graph.ops[1].type, graph.ops[1].custom_code = type, name
    assert only(graph, code).ops == {name or type: 1}


def detector(size):
    n = Net()
    boxes = n.op("MUL", n.sigmoid(n.layer(n.x, 4)), n.number(size), quant=q(size / 255, -128))
    scores = n.op("QUANTIZE", n.sigmoid(n.layer(n.x, 2)), quant=boxes.quant)
    return n, n.concat([boxes, n.reshape(scores, scores.shape)])


def test_boxes_in_pixels_on_the_scores_scale():
    n, joined = detector(288)
    assert "0, 1.13" in only(n.graph(n.reshape(joined, [1, 64, 6])), "shared-score-scale").message


def test_normalised_boxes_and_gates_inside_the_network_are_fine():
    n, joined = detector(1.1)
    assert findings(n.graph(joined)) == []
    n, joined = detector(288)
    assert findings(n.graph(n.layer(joined))) == []


def test_raw_class_logits_that_stop_at_zero():
    n = Net()
    levels = [n.layer(n.x, quant=q(0.1, zero), name=name) for name, zero in (("p3", 127), ("p4", 90), ("box", -40))]
    finding = only(n.graph(*(n.reshape(level, [1, 64, 8]) for level in levels)), "low-logit-range")
    assert finding.layers == ("p3",)
    assert "never be above 0.50" in finding.message


def test_one_level_that_stops_at_zero_before_a_shared_sigmoid():
    n = Net()
    low, high = n.layer(n.x, quant=q(0.1, 127), name="p3"), n.layer(n.x, quant=q(0.1, 80))
    joined = n.concat([n.op("QUANTIZE", low, quant=high.quant), high])
    assert only(n.graph(n.op("LOGISTIC", joined, quant=PROBABILITY)), "low-logit-range").layers == ("p3",)


def test_a_silu_with_a_negative_range_is_no_score():
    n = Net()
    assert findings(n.graph(n.swish(n.layer(n.x, quant=q(0.1, 127))))) == []
