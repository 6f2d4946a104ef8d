"""The script for boards that run Linux, with the simulator in the delegate's place."""

import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import edgeport
from edgeport.evaluate.running import describe
from edgeport.graph import Tensor
from edgeport.graph.layout import image_shape
from edgeport.graph.read import load_tflite
from edgeport.samples import Placement, fit, input_values
from edgeport.simulate import Simulator
from tests.firmware.detectors import DETECTORS
from tests.firmware.harness import AWKWARD, compiled, sources_for_ports
from tests.firmware.test_pictures import INPUTS, OUTPUT
from tests.npu.models import PROBABILITY, Net, q


class Interpreter:
    def __init__(self, model_path, experimental_delegates):
        assert experimental_delegates == ["/usr/lib/libethosu_delegate.so"]
        self.npu, self.values = Simulator(load_tflite(Path(model_path))), {}

    def allocate_tensors(self):
        pass

    def get_input_details(self):
        return list(map(details, self.npu.inputs))

    def get_output_details(self):
        return list(map(details, self.npu.outputs))

    def set_tensor(self, tensor, value):
        assert (value.dtype, value.shape) == (tensor.dtype, tensor.shape)
        self.values[tensor] = value

    def invoke(self):
        self.values = dict(zip(self.npu.outputs, self.npu(*map(self.values.get, self.npu.inputs)), strict=True))

    def get_tensor(self, tensor):
        return self.values[tensor]


def details(tensor):
    quantization = (tensor.quant.scale, tensor.quant.zero_point) if tensor.quant else (0.0, 0)
    return {"index": tensor, "shape": np.array(tensor.shape), "dtype": tensor.dtype, "quantization": quantization}


@pytest.fixture(autouse=True)
def delegate(monkeypatch):
    runtime = SimpleNamespace(Interpreter=Interpreter, load_delegate=str)
    monkeypatch.setitem(sys.modules, "tflite_runtime", runtime)
    monkeypatch.setitem(sys.modules, "tflite_runtime.interpreter", runtime)


def test_the_script_runs_the_model_as_edgeport_run_does(tmp_path, monkeypatch, capsys):
    net = Net((1, 16, 16, 3), q(1 / 255, -128))
    logits = net.reshape(net.layer(net.x, 6, 16, padding="VALID"), (1, 6))
    build = compiled(net.graph(net.softmax(logits, quant=PROBABILITY)), tmp_path, "it's $é", "imx93")
    [script] = (tmp_path / "firmware").glob("*_run.py")
    picture = tmp_path / "picture.png"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(21, 30, 3), dtype=np.uint8)).save(picture)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", list(map(str, (script, *arguments))))
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    assert call() == "Self-test passed.\n"
    [expected] = edgeport.run(build.files[1], picture, output=None).found
    assert json.loads(call(picture))["detections"] == [found.to_json() for found in expected]
    np.save(tmp_path / "short.npy", np.zeros(3))
    with pytest.raises(SystemExit, match=r"takes \[\[1, 16, 16, 3\]\]"):
        call(tmp_path / "short.npy")
    monkeypatch.setattr(Interpreter, "get_tensor", lambda self, tensor: self.values[tensor][:, ::-1])
    with pytest.raises(SystemExit, match="Self-test failed"):
        call()
    build.files[1].write_bytes(build.compiled.model[:-1])
    with pytest.raises(SystemExit, match="copy both again"):
        call()


@pytest.mark.parametrize("kind", [kind for kind in DETECTORS if "int16" not in kind])
def test_its_detections_are_those_of_edgeport_run(kind, tmp_path):
    head, outputs = DETECTORS[kind][0](tmp_path)
    head = replace(head, names=(AWKWARD, *head.names[1:]))
    sources_for_ports(tmp_path, OUTPUT, [Tensor("y", values.shape) for values in outputs], head, target="imx93")
    script = SimpleNamespace(**runpy.run_path(str(tmp_path / "m_run.py")))
    score = float(np.median(head.rows(outputs).scores.max(axis=1))) - 1e-5
    placement = Placement((192, 100), (0.5, 0.5), (0, 7))
    expected = describe(head.decode(outputs, head.size, score=score, iou=0.3), placement, head)
    where = (placement.scale, placement.offset, placement.size)
    found = [script.describe(one, where) for one in script.decode(outputs, score, 0.3)]
    assert len(found) == len(expected) > 1
    for ours, theirs in zip(found, (one.to_json() for one in expected), strict=True):
        assert (ours.keys(), ours["name"]) == (theirs.keys(), theirs["name"])
        for key in ours.keys() - {"name"}:
            np.testing.assert_allclose(ours[key], theirs[key], atol=2e-4 if key == "score" else 0.011)


@pytest.mark.parametrize("kind", INPUTS)
def test_its_input_is_that_of_edgeport_run(kind, tmp_path):
    tensor, preprocessing = INPUTS[kind]
    sources_for_ports(tmp_path, [tensor], OUTPUT, preprocessing=preprocessing, target="imx93")
    picture = np.random.default_rng(0).integers(256, size=(37, 90, 3), dtype=np.uint8)
    Image.fromarray(picture).save(tmp_path / "picture.png")
    found, *_ = runpy.run_path(str(tmp_path / "m_run.py"))["read_picture"](tmp_path / "picture.png", details(tensor))
    pixels, _ = fit(picture, image_shape(tensor.shape), preprocessing)
    np.testing.assert_array_equal(found[None], tensor.stored(input_values(pixels, preprocessing, tensor)), strict=True)
