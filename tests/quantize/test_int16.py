"""Each operator in int16 against onnxruntime: as accurate as in int8, and as much on the NPU."""

import numpy as np
import onnx
import pytest

import edgeport
from edgeport import checks, rewrites
from edgeport.graph import Builder
from edgeport.hardware import find_target, resolve
from edgeport.npu import compile_graph
from edgeport.quantize import Recipe, quantize
from edgeport.runtime import Runner
from edgeport.simulate import verify
from tests.importers.onnx.harness import Net, imported, normal, run

SHAPE = (1, 8, 4, 4)
SAMPLES = [[2 * normal(*SHAPE, seed=seed)] for seed in range(16)]
U55 = resolve(find_target("ethos-u55-128"))


def plain(*kinds):
    return {kind: lambda net, x, kind=kind: getattr(net, kind)(x) for kind in kinds}


def slopes(highest):
    return np.linspace(-0.3, highest, 8, dtype=np.float32).reshape(8, 1, 1)


def positive(net, x, least):
    return net.Add(net.Mul(x, x), least)


IN_INT16 = plain("HardSwish", "Elu", "Selu", "Celu", "Gelu", "Erf", "Mish", "Softplus", "Softsign", "HardSigmoid") | {
    **plain("Exp", "Cosh", "LogSoftmax", "LpNormalization"),
    "PRelu": lambda net, x: net.PRelu(x, slopes(0.8)),
    "steep PRelu": lambda net, x: net.PRelu(x, slopes(1.8)),
    "large HardSwish": lambda net, x: net.HardSwish(net.Mul(x, 300.0)),
    "Clip": lambda net, x: net.Clip(x, -1.0, 1.0),
    "Sqrt": lambda net, x: net.Sqrt(positive(net, x, 1.0)),
    "Sqrt of zeros": lambda net, x: net.Sqrt(net.Relu(x)),
    "Log": lambda net, x: net.Log(positive(net, x, 1.0)),
    "Log of zeros": lambda net, x: net.Log(net.Add(net.Relu(x), 1e-6)),
    "Log far from zero": lambda net, x: net.Log(net.Add(x, 15.0)),
    "Pow": lambda net, x: net.Pow(positive(net, x, 0.1), 0.3),
    "Reciprocal": lambda net, x: net.Reciprocal(positive(net, x, 0.5)),
    "Div": lambda net, x: net.Div(net.Tanh(x), net.Add(x, 12.0)),
}
IN_INT8 = plain("Sin", "Floor", "Round", "Sign", "ThresholdedRelu") | {
    "negative divisor": lambda net, x: net.Reciprocal(net.Sub(x, 12.0)),
    "Where": lambda net, x: net.Where(net.Greater(x, 0.5), x, net.Mul(x, 0.1)),
    "clipped threshold": lambda net, x: net.Clip(net.ThresholdedRelu(x, alpha=1.2), -1.0, 1.2),
    "large comparison": lambda net, x: net.Cast(net.Greater(net.Mul(x, 1e3), 500.0), to=onnx.TensorProto.FLOAT),
    "spelled softplus": lambda net, x: net.Log(net.Add(net.Exp(x), 1.0)),
}
CASES = IN_INT16 | IN_INT8


def model_of(*cases):
    net = Net(20)
    x = net.input(SHAPE)
    return net.model(*(case(net, x) for case in cases))


def quantized(graph, activations, target=U55):
    return quantize(rewrites.lower(graph, target), SAMPLES, Recipe.of("fast", activations))


def decibels(wanted, integer, samples=SAMPLES):
    runner = Runner(integer, kernels="reference")
    got = np.array([runner.real(*sample)[0] for sample in samples])
    return 10 * np.log10(np.square(wanted).sum() / (np.square(got - wanted).sum() + 1e-30))


@pytest.mark.parametrize("name", CASES)
def test_int16_is_no_less_accurate_than_int8(name):
    model = model_of(CASES[name])
    wanted = np.array([run(model, sample)[0] for sample in SAMPLES])
    narrow, wide = (quantized(imported(model).graph, activations) for activations in ("int8", "int16"))
    in_int8, in_int16 = decibels(wanted, narrow), decibels(wanted, wide)
    said = [finding.code for finding in checks.check_graph(wide, U55)]
    assert in_int8 > 15
    if name in IN_INT16:
        assert in_int16 > max(in_int8 + 6, 35)
    else:
        assert in_int16 > min(in_int8, 80) - 0.5
    assert said == ["int8-in-int16"] * (name in IN_INT8)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
def test_every_operator_is_on_the_npu_and_true_to_the_uncompiled_file(npu):
    target = resolve(find_target(npu))
    integer = quantized(imported(model_of(*CASES.values())).graph, "int16", target)
    compiled = compile_graph(integer, target)
    assert not compiled.refusals
    verification = verify(integer, compiled.graph, [integer.stored(sample) for sample in SAMPLES[:2]])
    assert verification.status in ("bit-exact", "close"), verification


@pytest.mark.parametrize(
    "layer",
    [
        lambda b, x: b.op("GELU", x),
        lambda b, x: b.op("GELU", x, approximate=True),
        lambda b, x: b.op("RELU_0_TO_1", x),
        lambda b, x: b.op("RELU_N1_TO_1", x),
        lambda b, x: b.op("SQUARED_DIFFERENCE", x, b.op("TANH", x)),
    ],
)
def test_operators_that_only_tflite_has(layer):
    b = Builder()
    graph = b.graph(layer(b, b.input("x", SHAPE)))
    wanted = np.array([Runner(graph)(*sample)[0] for sample in SAMPLES])
    assert decibels(wanted, quantize(graph, SAMPLES, Recipe(activations="int16"))) > 60


def converted(model, samples, folder, **options):
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "calib.npy", np.concatenate([sample[0] for sample in samples]))
    return edgeport.convert(
        folder / "model.onnx", calib=folder / "calib.npy", target=U55.name, output=folder, effort="fast", **options
    )


def test_a_product_of_activations_stays_on_the_u55_in_int8(tmp_path):
    build = converted(model_of(lambda net, x: net.MatMul(x, net.Tanh(x))), SAMPLES, tmp_path, activations="int16")
    assert build.compiled.cpu_ops == 0
    assert any(finding.code == "int8-in-int16" and "BATCH_MATMUL" in finding.message for finding in build.findings)


def test_a_logarithm_and_a_power_of_one_tensor_are_two_tables(tmp_path):
    samples = [[np.abs(sample[0]) + 1] for sample in SAMPLES]
    build = converted(model_of(lambda net, x: net.Log(x), lambda net, x: net.Pow(x, 0.3)), samples, tmp_path)
    assert (build.compiled.cpu_ops, len(build.compiled.fused)) == (0, 2)


def test_values_near_a_pole_do_not_clip_the_others():
    model, samples = model_of(lambda net, x: net.Log(x)), [[np.abs(sample[0]) + 1e-6] for sample in SAMPLES]
    (x,) = quantize(imported(model).graph, samples).inputs
    assert 255 * x.quant.scale > 2


def test_a_flat_softmax_keeps_its_probabilities():
    net = Net()
    model = net.model(net.Softmax(net.input((1, 1000))))
    samples = [[0.2 * normal(1, 1000, seed=seed)] for seed in range(8)]
    wanted = np.array([run(model, sample)[0] for sample in samples])
    integer = quantize(imported(model).graph, samples)
    assert integer.outputs[0].dtype == "int8"
    assert decibels(wanted, integer, samples) > 30
    assert not checks.check_graph(integer, U55)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize(
    "case",
    [
        lambda net, x: net.Softmax(net.Mul(x, 1e-10)),
        lambda net, x: net.Sub(net.Add(x, net.Mul(net.Tanh(x), 1e-7)), x),
        lambda net, x: net.HardSwish(net.Sub(net.Mul(net.Abs(x), -300.0), 2.9)),
        lambda net, x: net.Clip(net.Mul(x, 1e-10), 0.0, 6.0),
    ],
)
def test_tiny_ranges_get_scales_that_the_kernels_take(case, activations):
    model = model_of(case)
    got = Runner(quantized(imported(model).graph, activations), kernels="reference").real(*SAMPLES[0])[0]
    np.testing.assert_allclose(got, run(model, SAMPLES[0])[0], atol=0.1)
