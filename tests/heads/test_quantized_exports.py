"""Heads are recognised through onnxruntime's quantization, and whatever the weights."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from edgeport.stages.cut import cut_network
from tests.heads import zoo
from tests.heads.zoo import corners_of, network_of, own_outputs, picture, rows_of

RECIPES = {
    "everything": {},
    "per-channel uint8": {"per_channel": True, "activation_type": QuantType.QUInt8},
    "convolutions only": {"op_types_to_quantize": ["Conv"]},
    "QOperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}


class Pictures(quantization.CalibrationDataReader):
    def __init__(self):
        self.seeds = iter(range(3))

    def get_next(self):
        return next(({"image": picture(seed=seed).transpose(0, 3, 1, 2)} for seed in self.seeds), None)


def quantized(model, folder, **recipe):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Pictures(), **recipe)
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_quantized_yolov8_has_the_float_head_and_its_own_scales(tmp_path, recipe):
    model = zoo.yolov8()
    source = quantized(model, tmp_path, **RECIPES[recipe])
    network = network_of(source, tmp_path)
    assert network.head == network_of(model, tmp_path).head
    table, rows = own_outputs(model, picture())[0][0].T, rows_of(network.graph, network.head, picture())
    np.testing.assert_allclose(rows.boxes, corners_of(table), atol=2)
    np.testing.assert_allclose(rows.scores, table[:, 4:], atol=0.02)
    stored = {float(numpy_helper.to_array(t).flat[0]) for t in source.graph.initializer if t.name.endswith("scale")}
    body = [op.output for op in network.graph.ops if op.type == "CONV_2D" and not op.output.is_score]
    assert {tensor.quant.scale for tensor in body} <= stored
    assert all(t.quant.dequantize(np.array(127)) > 1 for t in network.graph.outputs if t.is_score)


@pytest.mark.parametrize(("build", "family"), [(zoo.yolov5, "yolov5"), (zoo.yolox, "yolox"), (zoo.ssd, "ssd")])
def test_other_families_with_a_quantized_tail(tmp_path, build, family):
    model = build()
    network = network_of(quantized(model, tmp_path), tmp_path)
    assert network.family == family, network.unrecognised
    reference = network_of(model, tmp_path)
    ours, theirs = (rows_of(each.graph, each.head, picture()) for each in (network, reference))
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=3, rtol=0.03)


def with_gain(model, gain):
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4 and tensor.dims[0] > 1 and any(tensor.name in n.input for n in convolutions(model)):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(gain), tensor.name))
    return model


def convolutions(model):
    return [node for node in model.graph.node if node.op_type == "Conv"]


@pytest.mark.parametrize("gain", [1e-4, 8, 100])
@pytest.mark.parametrize("build", [zoo.yolov8, lambda: zoo.yolov8(bins=1, ending="topk"), zoo.yolox])
def test_recognition_does_not_depend_on_the_weights(tmp_path, build, gain):
    network = network_of(with_gain(build(), gain), tmp_path)
    assert network.head == network_of(build(), tmp_path).head, network.unrecognised


def test_a_wrong_cut_is_still_refused(tmp_path, monkeypatch):
    source = zoo.source_of(zoo.yolov8(), tmp_path)
    cut_raw = cut_network.__globals__["cut_raw"]

    def with_shifted_scores(*arguments):
        graph, head = cut_raw(*arguments)
        bias = graph.producers()[graph.outputs[-1]].inputs[2]
        bias.data = bias.value + 1
        return graph, head

    monkeypatch.setitem(cut_network.__globals__, "cut_raw", with_shifted_scores)
    assert "does not reproduce its scores" in cut_network(source).unrecognised
