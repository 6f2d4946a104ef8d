"""A fix applies to the verb and the model, and following it clears the finding."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from typer.testing import CliRunner

import edgeport
from edgeport.cli import app
from edgeport.graph import write_tflite
from edgeport.hardware import find_target, resolve
from tests.npu.models import U55, Net
from tests.pipeline.harness import save_convolutions, save_onnx, save_pixels


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(n, *outputs):
    Path("my net.tflite").write_bytes(write_tflite(n.graph(*outputs)))
    return "my net.tflite"


def fix_of(findings, code):
    return next(finding.fix for finding in findings if finding.code == code)


def follow(fix, **placeholders):
    words = shlex.split(re.search("`edgeport (.*?)`", fix)[1])
    done = CliRunner().invoke(app, [placeholders.get(word, word) for word in words], catch_exceptions=False)
    assert done.exit_code == 0 and " 0 on the CPU" in done.output and U55.name in done.output


def test_post_processing_is_cut_by_the_command_that_check_gives():
    n = Net()
    other = n.layer(n.x, name="other head")
    path = saved(
        n, n.stored(n.op("CUMSUM", n.real(n.layer(n.x, name="head")), n.constant(np.array(3, np.int32)))), other
    )
    fix = fix_of(edgeport.check(path, target=U55).findings, "float-island")
    assert "'other head'" in fix
    follow(fix)


def test_a_layer_in_the_middle_is_not_called_post_processing():
    n = Net()
    path = saved(n, n.layer(n.op("DEPTH_TO_SPACE", n.layer(n.x), block_size=2)))
    assert "--cut-at" not in fix_of(edgeport.check(path, target=U55).findings, "cpu-operator")


def test_compile_is_advised_where_its_rewrites_help():
    n = Net((1, 40, 40, 8))
    path = saved(n, n.layer(n.layer(n.x), kernel=9, stride=8))
    fix = fix_of(edgeport.check(path, target=U55).findings, "cpu-operator")
    assert "edgeport compile" in fix
    follow(fix)


def test_convert_does_not_advise_itself_and_its_own_cut_works():
    nodes = [make_node("Conv", ["x", "w"], ["c"], "conv"), make_node("Relu", ["c"], ["r"], "relu1")]
    nodes += [make_node("ArgMax", ["r"], ["a"], "row", axis=2), make_node("Cast", ["a"], ["y"], to=1)]
    model = save_onnx(Path("net.onnx"), nodes, {"w": np.linspace(-1, 2, 24).reshape(8, 3, 1, 1)}, [1, 3, 16, 16])
    options = {"calib": save_pixels(Path("pixels.npy")), "target": U55, "effort": "fast", "outputs": "original"}
    finding = next(f for f in edgeport.convert(model, **options).findings if f.code == "cpu-operator")
    assert "edgeport convert" not in finding.fix and finding.rerun == ("--cut-at", "relu1")
    assert edgeport.convert(model, cut_at=finding.rerun[1::2], **options).npu["cpu_ops"] == 0


def test_a_smaller_picture_is_advised_only_for_pictures():
    for shape, is_picture in (((1, 49, 10, 1), False), ((1, 32, 32, 3), True)):
        n = Net(shape)
        findings = edgeport.check(saved(n, n.layer(n.x)), target=U55).findings
        assert ("--input-size" in fix_of(findings, "peak-sram")) == is_picture


def test_check_on_an_onnx_model_gives_the_command_that_converts_it():
    Path("models").mkdir()
    model = save_convolutions(Path("models/my net.onnx"))
    with pytest.raises(edgeport.UsageError) as error:
        edgeport.check(model, target=U55.name)
    assert "suffix" not in error.value.fix
    follow(error.value.fix, SAMPLES=str(save_pixels(Path("pixels.npy"))))
    with pytest.raises(edgeport.UsageError, match=r"Give it the suffix \.onnx"):
        edgeport.check(model.rename("net.tflite"))
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(edgeport.UsageError, match="git lfs pull"):
        edgeport.check("pointer.onnx")


INI = {
    "[System_Config.Mine]": {
        "core_clock": "3e8",
        "axi0_port": "Sram",
        "axi1_port": "OffChipFlash",
        "Sram_clock_scale": "1.0",
        "OffChipFlash_clock_scale": "0.1",
    },
    "[Memory_Mode.Mine]": {"const_mem_area": "Axi1", "arena_mem_area": "Axi0", "cache_mem_area": "Axi0"},
}


def vela_config(spelt):
    lines = [line for name, keys in INI.items() for line in (name, *(f"{spelt(k)}={v}" for k, v in keys.items()))]
    Path("v.ini").write_text("\n".join(lines))
    return resolve(find_target(U55.name), vela_ini=Path("v.ini")).vela_config


@pytest.mark.parametrize("spelt", [str.upper, str.lower])
def test_the_case_of_a_vela_key_does_not_matter(spelt):
    assert vela_config(spelt) == vela_config(str) and "OffChipFlash_clock_scale=0.1" in vela_config(str)


@pytest.mark.parametrize("key", ["axi1_port", "Sram_clock_scale", "cache_mem_area"])
def test_a_misspelt_vela_key_is_named(key):
    with pytest.raises(edgeport.UsageError, match=f"has no {key}"):
        vela_config(lambda name: name[1:] if name == key else name)


def test_a_dynamic_length_gets_the_command_that_sets_it():
    n = Net((1, 1, 8), dtype="float32")
    n.x.signature = (-1, -1, 8)
    fix = fix_of(edgeport.check(saved(n, n.op("TANH", n.x)), target=U55).findings, "dynamic-shape")
    np.save("x.npy", np.random.default_rng(0).normal(size=(16, 5, 8)).astype(np.float32))
    follow(fix, **{"SAMPLES": "x.npy", "x=1xNx8": "x=1x5x8"})
