import importlib.util
import os
import shutil
import sys

import numpy as np
import onnx
import pytest

from edgeport.errors import MissingExtra, ModelError
from edgeport.graph import OPAQUE
from edgeport.importers import load
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.rewrites import channels_last, simplify
from edgeport.runtime import Runner
from tests.importers.onnx.harness import Net, normal, run, types


@pytest.fixture
def model(tmp_path):
    """Channels, height and width are equal, so that no shape gives the layout away."""
    net = Net()
    x = net.Relu(net.Conv(net.input(("N", 3, 6, 6), "images:0"), normal(6, 3, 3, 3), normal(6), pads=[1] * 4))
    y = net.Conv(x, normal(6, 6, 1, 1))
    outputs = net.Sigmoid(y), net.Mul(net.Flatten(net.GlobalAveragePool(y)), net.input((), "gain"))
    onnx.save(net.model(*outputs), tmp_path / "my model.onnx")
    return tmp_path / "my model.onnx", net, outputs


@pytest.fixture
def only_on_path(monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "onnx2tf" else find(name))
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.skipif(not (shutil.which("onnx2tf") or importlib.util.find_spec("onnx2tf")), reason="onnx2tf is absent")
def test_the_real_tool_keeps_names_order_and_layout(model, capfd):
    path, net, outputs = model
    before = path.read_bytes()
    source = load(path, ImportOptions(frontend="onnx2tf", fix_input={"gain": 2}))
    assert [(tensor.name, tensor.shape) for tensor in source.graph.inputs] == [("images:0", (1, 3, 6, 6))]
    assert [tensor.name for tensor in source.graph.outputs] == list(outputs)
    assert OPAQUE not in types(source.graph)
    verify_import(source, net.samples[:1])
    graph = simplify(channels_last(source.graph))
    expected = run(before, [net.samples[0], np.array(2, np.float32)])
    for ours, theirs in zip(Runner(graph)(net.samples[0].transpose(0, 2, 3, 1)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert graph.ops[0].type == "CONV_2D"
    assert (list(path.parent.iterdir()), path.read_bytes(), capfd.readouterr()) == ([path], before, ("", ""))


def test_without_the_tool_the_message_has_the_install_command(model, only_on_path):
    with pytest.raises(MissingExtra, match="uv tool install"):
        load(model[0], ImportOptions(frontend="onnx2tf"))


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a script")
def test_a_failure_keeps_the_end_of_the_log(model, only_on_path, tmp_path):
    (tmp_path / "onnx2tf").write_text(
        f"#!{sys.executable}\nraise SystemExit('\\x1b[31mERROR:\\x1b[0m no such operator')"
    )
    (tmp_path / "onnx2tf").chmod(0o755)
    with pytest.raises(ModelError, match=r"my model\.onnx: ERROR: no such operator"):
        load(model[0], ImportOptions(frontend="onnx2tf"))
