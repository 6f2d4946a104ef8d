"""The PyTorch front end, against PyTorch's own results."""

import json
import zipfile

import numpy as np
import pytest

import edgeport
from edgeport import importers
from edgeport.errors import ImportMismatch, ModelError, UnsupportedOperator, UsageError
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.runtime import Runner

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install "edgeport[torch]"')
pytest.importorskip("onnxscript", reason='needs PyTorch\'s ONNX exporter: pip install "edgeport[torch]"')
nn = torch.nn

SAMPLES = np.random.default_rng(1).random((16, 3, 16, 16), np.float32)
X = torch.tensor(SAMPLES[:1])


def classifier():
    torch.manual_seed(0)
    body = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.ReLU()
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_live_module_converts_in_evaluation_mode_and_keeps_its_own(tmp_path):
    module = classifier()
    np.save(tmp_path / "x.npy", SAMPLES)
    build = edgeport.convert(module, example_inputs=X, calib=tmp_path / "x.npy", output=tmp_path / "out", effort="fast")
    assert all(layer.training for layer in module.modules())
    (actual,) = Runner(build.graph).real(SAMPLES[:1].transpose(0, 2, 3, 1))
    np.testing.assert_allclose(actual, module.eval()(X).detach(), atol=0.02)


def test_a_file_with_open_sizes_takes_the_input_size_and_runs_none_of_its_code(tmp_path):
    module, auto = classifier().eval(), torch.export.Dim.AUTO
    program = torch.export.export(module, (torch.zeros(2, 3, 24, 32),), dynamic_shapes=[{0: auto, 2: auto, 3: auto}])
    torch.export.save(program, tmp_path / "saved.pt2")
    marker = tmp_path / "ran"
    with zipfile.ZipFile(tmp_path / "saved.pt2") as saved, zipfile.ZipFile(tmp_path / "net.pt2", "w") as edited:
        for name in saved.namelist():
            content = saved.read(name)
            if name.endswith("sample_inputs/model.pt"):
                content = f"cos\nmkdir\n(V{marker}\ntR."
            elif name.endswith("models/model.json"):
                content = json.dumps(json.loads(content) | {"guards_code": [f"open({str(marker)!r}, 'w')"]})
            edited.writestr(name, content)
    source = importers.load(tmp_path / "net.pt2", ImportOptions(input_size=(16, 16)))
    np.testing.assert_allclose(Runner(source.graph).real(SAMPLES[:1])[0], module(X).detach(), atol=1e-5)
    assert not marker.exists()


def test_keyword_constant_and_fixed_inputs_and_named_outputs():
    class Net(nn.Module):
        def forward(self, x, gain, power):
            return {"scaled": x * gain, "raised": x**power}

    examples = {"x": SAMPLES[:1], "gain": torch.ones(1), "power": 2}
    source = importers.load(Net(), ImportOptions(fix_input={"gain": 3}), examples)
    assert [tensor.name for tensor in (*source.graph.inputs, *source.graph.outputs)] == ["x", "scaled", "raised"]
    np.testing.assert_allclose(Runner(source.graph).real(SAMPLES[:1]), [X * 3, X**2], rtol=1e-5)


def test_an_export_that_differs_from_the_module_is_refused():
    module = Function(lambda x: x * (2 if torch.compiler.is_exporting() else 3))
    with pytest.raises(ImportMismatch, match="differs from the model: output is off by"):
        importers.load(module, example_inputs=X)


def test_ties_in_a_selection_are_no_mismatch():
    module = Function(lambda x: torch.topk((x * 4).clamp(max=1).flatten(1), 20))
    source = importers.load(module, example_inputs=X)
    assert [tensor.shape for tensor in source.graph.outputs] == [(1, 20), (1, 20)]


def test_modules_that_cannot_be_converted_say_why():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))

        def forward(self, x):
            return x + self.total.add_(1)

    with pytest.raises(UsageError, match="example_inputs="):
        importers.load(classifier())
    with pytest.raises(ModelError, match="exported in training mode"):
        importers.load(torch.export.export(classifier(), (X,)))
    with pytest.raises(ModelError, match="PyTorch cannot export Function"):
        importers.load(Function(lambda x: x if x.sum() > 0 else -x), example_inputs=X)
    with pytest.raises(UnsupportedOperator, match="keeps state between calls, in total"):
        importers.load(Counter(), example_inputs=X)


def test_a_module_quantized_with_pt2e_keeps_its_scales(tmp_path):
    pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e", reason="needs torchao to quantize a module")
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = pt2e.prepare_pt2e(torch.export.export(classifier().eval(), (X,)).module(), quantizer)
    for sample in SAMPLES:
        prepared(torch.tensor(sample[None]) * 1.5)  # Wider than the samples, so that calibration would differ.
    module = pt2e.convert_pt2e(prepared)
    scales = [node.args[1] for node in module.graph.nodes if ".quantize_per_tensor" in str(node.target)]
    verify_import(importers.load(module, example_inputs=X), [SAMPLES[:1]])

    torch.export.save(torch.export.export(module, (X,)), tmp_path / "net.pt2")
    np.save(tmp_path / "x.npy", SAMPLES)
    graph = edgeport.convert(tmp_path / "net.pt2", calib=tmp_path / "x.npy", output=tmp_path / "out").graph
    layers = [op for op in graph.ops if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D")]
    assert [op.inputs[0].quant.scale for op in layers[:2]] == pytest.approx(scales[:2])
    weights = next(value for name, value in module.named_buffers() if "scale" in name)
    np.testing.assert_allclose(layers[0].inputs[1].quant.scales, weights, rtol=1e-6)
    np.testing.assert_allclose(Runner(graph).real(SAMPLES[:1].transpose(0, 2, 3, 1))[0], module(X).detach(), atol=0.02)
