"""Models from onnxruntime's own quantizer."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from edgeport.graph import OPAQUE
from edgeport.importers.verify import verify_import
from edgeport.quantize import quantize
from edgeport.rewrites import channels_last, simplify
from edgeport.runtime import Runner
from tests.importers.onnx.harness import Net, imported, normal, run, types

SAMPLES = [normal(1, 3, 8, 8, seed=seed) for seed in range(8)]


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter(SAMPLES)

    def get_next(self):
        return next(({"x0": sample} for sample in self.samples), None)


def float_model():
    net = Net(17)
    stem = net.Clip(net.Conv((1, 3, 8, 8), normal(8, 3, 3, 3), normal(8), pads=[1] * 4), 0.0, 6.0)
    inner = net.Relu(net.Conv(stem, 0.3 * normal(8, 1, 3, 3), group=8, pads=[1] * 4))
    joined = net.Concat(net.Add(stem, inner), net.Sigmoid(net.Conv(stem, 0.1 * normal(4, 8, 1, 1))), axis=1)
    pooled = net.GlobalAveragePool(net.MaxPool(joined, kernel_shape=[2, 2], strides=[2, 2]))
    model = net.model(net.Gemm(net.Flatten(pooled), normal(5, 12), normal(5), transB=1))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(model.graph.output[0].name, 1, (1, 5)))
    return model


def quantized_model(folder, dtype, per_channel, form=QuantFormat.QDQ, weights=QuantType.QInt8):
    onnx.save(float_model(), folder / "float.onnx")
    options = {"quant_format": form, "per_channel": per_channel, "activation_type": dtype, "weight_type": weights}
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Reader(), **options)
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", [QuantType.QInt8, QuantType.QUInt8])
def test_trained_scales_reach_the_int8_model(tmp_path, dtype, per_channel):
    model = quantized_model(tmp_path, dtype, per_channel)
    assert not {"Relu", "Clip"} & {node.op_type for node in model.graph.node}
    source = imported(model)
    assert OPAQUE not in types(source.graph)
    verify_import(source, SAMPLES[:1])

    graph = simplify(channels_last(source.graph))
    integer = quantize(graph, [[sample.transpose(0, 2, 3, 1)] for sample in SAMPLES[:1]])
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    stem = next(op for op in integer.ops if op.type == "CONV_2D")
    np.testing.assert_array_equal(stem.inputs[1].value, stored["w0_quantized"].transpose(0, 2, 3, 1))
    assert stem.output.quant.scale == stored["clip1_out_scale"]
    assert stem.output.quant.zero_point == -128

    step = integer.outputs[0].quant.scale
    for sample in SAMPLES:
        (theirs,), picture = run(model, [sample]), sample.transpose(0, 2, 3, 1)
        np.testing.assert_allclose(Runner(graph)(picture)[0], theirs, atol=3 * step)
        np.testing.assert_allclose(Runner(integer).real(picture)[0], theirs, atol=2.01 * step)


@pytest.mark.parametrize("per_channel", [False, True])
def test_qlinear_operators_mean_what_their_qdq_form_means(tmp_path, per_channel):
    pairs = quantized_model(tmp_path, QuantType.QUInt8, per_channel)
    model = quantized_model(tmp_path, QuantType.QUInt8, per_channel, QuantFormat.QOperator)
    assert {"QLinearConv", "QLinearAdd", "QLinearConcat", "QGemm"} <= {node.op_type for node in model.graph.node}
    source = imported(model)
    assert OPAQUE not in types(source.graph)
    verify_import(source, SAMPLES[:1])
    step = source.graph.outputs[0].quant.scale
    np.testing.assert_allclose(Runner(source.graph)(SAMPLES[0])[0], run(pairs, SAMPLES[:1])[0], atol=3 * step)


def test_uint8_weights(tmp_path):
    model = quantized_model(tmp_path, QuantType.QUInt8, False, weights=QuantType.QUInt8)
    source = imported(model)
    verify_import(source, SAMPLES[:1])
    integer = quantize(source.graph, [SAMPLES[:1]])
    ours, theirs = Runner(integer).real(SAMPLES[1]), run(model, SAMPLES[1:2])
    np.testing.assert_allclose(ours[0], theirs[0], atol=3 * integer.outputs[0].quant.scale)


def test_inputs_far_outside_the_trained_range_raise_no_false_alarm(tmp_path):
    verify_import(imported(quantized_model(tmp_path, QuantType.QInt8, True)), [20 * SAMPLES[0]])


def test_float_weights_behind_a_pair_of_nodes_as_pytorch_trains_them():
    net, scales, zeros = Net(), np.float32([0.02, 0.03]), np.zeros(2, np.int8)
    weights = net.DequantizeLinear(net.QuantizeLinear(normal(2, 3, 1, 1), scales, zeros, axis=0), scales, zeros, axis=0)
    (conv,) = (op for op in net.check(net.Conv((1, 3, 4, 4), weights)).ops if op.type == "CONV_2D")
    assert conv.inputs[1].quant.scales == tuple(scales.tolist())


def test_quantized_inputs_and_outputs_stand_for_real_numbers():
    net = Net()
    x = net.DequantizeLinear(net.input((8,), sample=np.arange(0, 256, 32, np.uint8)), 0.1, np.uint8(100))
    stored = net.QuantizeLinear(net.Tanh(x), 0.01, np.int8(3))
    source = net.source(net.Transpose(stored))
    verify_import(source, net.samples)
    np.testing.assert_allclose(Runner(source.graph)(*net.samples)[0], np.tanh(0.1 * net.samples[0] - 10), atol=1e-5)
    assert run(source.remainder([stored]), [np.full(8, 0.5, np.float32)])[0].tolist() == [53] * 8


def test_dynamic_quantization_is_refused_with_its_cure(tmp_path):
    onnx.save(float_model(), tmp_path / "float.onnx")
    quantization.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "dynamic.onnx")
    ops = imported(onnx.load(tmp_path / "dynamic.onnx")).graph.ops
    causes = {op.options["reason"] for op in ops if op.type == OPAQUE and not op.options["follows"]}
    assert causes == {"the model was quantized dynamically, which the NPU cannot do; convert its float original"}
