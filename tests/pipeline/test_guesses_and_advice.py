"""What a conversion guesses about a model, and what it advises when accuracy falls short."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import edgeport
from edgeport import rewrites, stages
from edgeport.graph.read import load_tflite
from edgeport.graph.states import state_pairs
from edgeport.rewrites.driver import RewriteFailed
from edgeport.runtime import Runner
from tests.pipeline.harness import edgeport_command, save_convolutions, save_onnx, save_pixels

RNG = np.random.default_rng(0)


def codes(build):
    return [finding.code for finding in build.findings]


def two_by_two(extra="profile", result="activity"):
    """The second input and the second output have one shape."""
    nodes = [
        helper.make_node("Concat", ["x", extra], ["both"], axis=1),
        helper.make_node("MatMul", ["both", "v"], ["y"]),
        helper.make_node("MatMul", ["both", "u"], [result]),
    ]
    ports = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])
        for name, size in (("x", 12), (extra, 4), ("y", 3), (result, 4))
    ]
    rng = np.random.default_rng(1)
    weights = [numpy_helper.from_array(np.float32(rng.normal(0, 0.1, (16, n))), k) for k, n in (("v", 3), ("u", 4))]
    graph = helper.make_graph(nodes, "test", ports[:2], ports[2:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "m.onnx")
    np.savez("c.npz", x=rng.normal(size=(40, 12)), **{extra: rng.normal(5, 1, (40, 4))})
    return "m.onnx"


@pytest.mark.parametrize(
    ("names", "state", "paired", "said"),
    [
        (("profile", "activity"), None, False, ["assumed-no-state"]),
        (("profile", "activity"), "profile=activity", True, []),
        (("h_in", "h_out"), None, True, ["assumed-state"]),
        (("h_in", "h_out"), "none", False, []),
    ],
)
def test_the_decided_state_is_the_one_used_everywhere(names, state, paired, said):
    build = edgeport.convert(two_by_two(*names), calib="c.npz", state=state, firmware=True, verify=False, effort="fast")
    record = json.loads(Path("output/m.json").read_text())
    assert record["states"] == [{"input": 1, "output": 1}] * paired
    assert [code for code in codes(build) if "state" in code] == said
    assert (record["inputs"][1]["scale"] == record["outputs"][1]["scale"]) == paired
    assert ("m_step(" in Path("output/firmware/m_model.h").read_text()) == paired
    for path in build.files[:2]:
        assert len(state_pairs(load_tflite(path))) == paired


def test_compile_keeps_the_recorded_state():
    edgeport.convert(two_by_two(), calib="c.npz", verify=False, effort="fast")
    assert edgeport.compile("output/m_int8.tflite", output="again", verify=False).to_json()["states"] == []


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("profile", "INPUT=OUTPUT"),
        ("nope=y", "`profile`"),
        ("profile=y", "one shape"),
        (["none", "profile=activity"], "alone"),
    ],
)
def test_a_wrong_state_is_refused(state, message):
    with pytest.raises(edgeport.UsageError, match=message):
        edgeport.convert(two_by_two(), calib="c.npz", state=state)


@pytest.mark.parametrize(
    ("width", "classifier", "measure", "said"),
    [(96, None, "snr", False), (96, True, "top1", False), (10, None, "top1", True), (10, False, "snr", False)],
)
def test_logits_are_a_guess(width, classifier, measure, said):
    nodes = [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("MatMul", ["f", "w"], ["y"])]
    model = save_onnx("m.onnx", nodes, {"w": RNG.normal(0, 0.3, (120, width))}, [1, 1, 20, 6])
    np.save("x.npy", RNG.normal(size=(40, 1, 20, 6)).astype("f4"))
    build = edgeport.convert(model, calib="x.npy", classifier=classifier, verify=False, effort="fast")
    assert (build.head is not None, build.accuracy.agreement.measure) == (measure == "top1", measure)
    assert ("assumed-classifier" in codes(build)) == said


def coarsely_rounded():
    """A huge weight on a dead input makes the others round to zero. Compensated rounding makes up for that."""
    rng = np.random.default_rng(2)
    weights, x = rng.normal(size=(256, 16)), rng.normal(size=(64, 2)) @ rng.normal(size=(2, 256))
    weights[0], x[:, 0] = 600, 0
    np.save("x.npy", x.astype("f4"))
    return save_onnx("m.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], {"w": weights}, [1, 256])


def test_a_collapse_at_fast_effort_gives_the_command_that_cures_it(tmp_path):
    failed = edgeport_command("convert", coarsely_rounded(), "--effort", "fast", "--calib", "x.npy", cwd=tmp_path)
    assert failed.returncode == 1 and "collapsed-accuracy" in failed.stderr and "--bgr" not in failed.stderr
    advised = shlex.split(failed.stderr.split("`edgeport ")[1].split("`")[0])
    assert advised == ["convert", "m.onnx", "--calib", "x.npy", "--effort", "default"]
    cured = edgeport_command(*advised, "--strict", cwd=tmp_path)
    assert cured.returncode == 0, cured.stderr


def test_poor_agreement_advises_what_clears_it():
    nodes = [helper.make_node("Split", ["x"], ["a", "b"], axis=1), helper.make_node("Sub", ["a", "b"], ["y"])]
    rng = np.random.default_rng(3)
    np.save("x.npy", (np.tile(rng.uniform(-130, 130, (64, 16)), 2) + rng.standard_normal((64, 32))).astype("f4"))
    model = save_onnx("m.onnx", nodes, {}, [1, 32])
    (finding,) = edgeport.convert(model, calib="x.npy", verify=False).findings
    assert (finding.code, finding.rerun) == ("poor-agreement", ("--activations", "mixed"))
    cured = edgeport.convert(model, calib="x.npy", activations="mixed", verify=False)
    assert [finding.code for finding in cured.findings] == ["mixed-precision"]


def test_a_sensor_model_that_nothing_cures_hears_nothing_of_pictures():
    nodes = [helper.make_node("Split", ["x"], ["a", "b"], axis=1), helper.make_node("Sub", ["a", "b"], ["y"])]
    rng = np.random.default_rng(3)
    np.save("x.npy", (np.tile(rng.uniform(-1e6, 1e6, (64, 16)), 2) + rng.standard_normal((64, 32))).astype("f4"))
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(save_onnx("m.onnx", nodes, {}, [1, 32]), calib="x.npy")
    assert "--activations int16 did not cure it" in error.value.fix and not error.value.findings[0].rerun
    assert not any(flag in error.value.fix for flag in ("--bgr", "--mean", "--cut-at", "--flash-budget"))


def test_a_rewrite_that_gives_nan_is_caught(tmp_path, monkeypatch):
    lowered = rewrites.lower

    def spoilt(*arguments):
        graph = lowered(*arguments).copy()
        last = [op for op in graph.ops if op.type == "CONV_2D"][-1]
        last.inputs[2].data = np.full_like(last.inputs[2].data, np.nan)
        last.options.pop("fused_activation_function", None)
        return graph

    monkeypatch.setattr(rewrites, "lower", spoilt)
    monkeypatch.setitem(stages.lower.__globals__, "Runner", lambda graph: Runner(graph, kernels="reference"))
    with pytest.raises(RewriteFailed):
        edgeport.convert(save_convolutions(tmp_path / "m.onnx"), calib=save_pixels(tmp_path / "p.npy"), std=255)


def test_a_flash_budget_that_ruins_a_model_is_raised_far_enough():
    rng = np.random.default_rng(4)
    nodes, weights = [], {}
    for index in range(8):
        nodes.append(helper.make_node("MatMul", [f"r{index - 1}" if index else "x", f"w{index}"], [f"m{index}"]))
        nodes.append(helper.make_node("Tanh", [f"m{index}"], [f"r{index}"]))
        weights[f"w{index}"] = rng.normal(0, 0.2, (64, 64))
    model = save_onnx("m.onnx", nodes, weights, [1, 64])
    np.save("x.npy", rng.normal(size=(64, 64)).astype("f4"))
    options = {"calib": "x.npy", "verify": False, "strict": True, "effort": "fast"}
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, flash_budget="21KiB", **options)
    flag, budget = error.value.findings[0].rerun
    assert flag == "--flash-budget"
    assert edgeport.convert(model, flash_budget=budget, **options).accuracy.agreement.value > 12
