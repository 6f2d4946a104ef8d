import json

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import edgeport
from edgeport.errors import Rejected, UsageError
from edgeport.runtime import Runner
from tests.firmware.harness import numbers, program, run
from tests.pipeline.harness import save_convolutions, save_onnx, save_pixels

FAST = {"target": "ethos-u55-128", "effort": "fast"}
MEAN, STD = np.array([101325, 22, 0.002, 3.3]), np.array([400, 3, 5e-4, 0.05])


def decibels(model, inputs, results):
    session = onnxruntime.InferenceSession(model)
    expected = np.array([session.run(None, {"x": x})[0] for x in inputs]).ravel()
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - np.ravel(results)).sum())


def readings(count, seed, steps=()):
    return (MEAN + STD * np.random.default_rng(seed).standard_normal((count, 1, *steps, 4))).astype(np.float32)


def save_sensor_model(folder, normalises=True, steps=()):
    """Without `normalises`, the same function has its normalisation folded into the first weights."""
    rng, node = np.random.default_rng(0), helper.make_node
    first = rng.standard_normal((*steps, 4, 16)) / 2
    weights = {"w": first.reshape(-1, 16), "v": rng.standard_normal((16, 3)) / 4, "b": np.zeros(16)}
    nodes = [node("Identity", ["x"], ["n"])]
    if normalises:
        nodes = [node("Sub", ["x", "m"], ["c"]), node("Div", ["c", "s"], ["n"])]
        weights |= {"m": MEAN, "s": STD}
    else:
        weights |= {"w": (first / STD[:, None]).reshape(-1, 16), "b": -(MEAN / STD @ first).reshape(-1, 16).sum(0)}
    nodes += [node("Flatten", ["n"], ["f"]), node("Gemm", ["f", "w", "b"], ["h"]), node("Relu", ["h"], ["r"])]
    np.save(folder / "calib.npy", readings(100, 1, steps))
    return save_onnx(folder / "m.onnx", [*nodes, node("MatMul", ["r", "v"], ["y"])], weights, [1, *steps, 4])


def convert(model, **options):
    return edgeport.convert(model, calib=model.parent / "calib.npy", output=model.parent / "out", **FAST | options)


@pytest.mark.parametrize(("normalises", "steps"), [(True, ()), (False, (5,))])
def test_scaled_features_follow_the_recorded_formula(tmp_path, normalises, steps):
    model = save_sensor_model(tmp_path, normalises, steps)
    graph = convert(model, input_scaling="per-feature", classifier=False, verify=False).graph
    (port,) = json.loads((tmp_path / "out/m.json").read_text())["inputs"]
    x = readings(200, 2, steps)
    stored = np.round((x - port["feature_offset"]) / port["feature_scale"] / port["scale"]) + port["zero_point"]
    runner = Runner(graph, kernels="reference")
    assert decibels(model, x, [graph.outputs[0].real(runner(one)[0]) for one in stored.clip(-128, 127)]) > 25
    if normalises:
        np.testing.assert_allclose([port["feature_offset"], port["feature_scale"]], [MEAN, STD], rtol=1e-6)


def test_run_and_the_firmware_scale_features_alike(tmp_path):
    model, out = save_sensor_model(tmp_path), tmp_path / "out"
    graph = convert(model, input_scaling="per-feature", classifier=False, firmware=True).graph
    np.save(tmp_path / "new.npy", x := readings(40, 2))
    (results,) = edgeport.run(out / "m_vela.tflite", tmp_path / "new.npy").outputs
    assert decibels(model, x, graph.outputs[0].real(results)) > 25
    main = f"""
        const float values[] = {{{", ".join(f"{value:.9e}f" for value in x[0, 0])}}};
        int8_t input[4];
        m_session session;
        session.inputs[0] = input;
        m_set_input(&session, 0, values);
        for (int k = 0; k < 4; k++) printf("%d ", input[k]);"""
    stored = numbers(run(program(tmp_path, main, out / "firmware/m_model.c")).stdout.decode())
    np.testing.assert_array_equal(stored, graph.inputs[0].stored((x[0, 0] - MEAN) / STD))


def test_a_collapse_names_the_features_and_the_option(tmp_path):
    with pytest.raises(Rejected) as raised:
        convert(save_sensor_model(tmp_path), classifier=False, effort="default")
    (finding,) = (each for each in raised.value.findings if each.code == "collapsed-accuracy")
    assert "feature 0 spans 10" in finding.message and "feature 2 spans 0.00" in finding.message
    assert finding.rerun == ("--input-scaling", "per-feature")


def test_pictures_have_no_features_to_scale(tmp_path):
    save_pixels(tmp_path / "calib.npy")
    with pytest.raises(UsageError, match="takes pictures"):
        convert(save_convolutions(tmp_path / "m.onnx"), input_scaling="per-feature")


def test_mixed_widens_the_one_tensor_that_int8_ruins(tmp_path):
    """A small signal rides on a large offset in one narrow tensor, after layers that hold nearly all the cycles."""
    rng, node, nodes, last = np.random.default_rng(0), helper.make_node, [], "x"
    weights = {"narrow": rng.standard_normal((4, 32, 1, 1)) / 6, "offset": [6000, -6000, 0, 0]}
    for index in range(3):
        weights[f"w{index}"] = rng.standard_normal((32, 32, 3, 3)) / 12
        nodes += [node("Conv", [last, f"w{index}"], [f"c{index}"], pads=[1] * 4)]
        nodes += [node("Relu", [f"c{index}"], [last := f"r{index}"])]
    weights |= {"sum": np.reshape([1, 1, 1, -1], (1, 4, 1, 1))}
    nodes += [node("Conv", [last, "narrow", "offset"], ["riding"]), node("Conv", ["riding", "sum"], ["y"])]
    model = save_onnx(tmp_path / "m.onnx", nodes, weights, [1, 32, 12, 12])
    x = rng.standard_normal((48, 1, 32, 12, 12), np.float32)
    np.save(tmp_path / "calib.npy", x[:32])
    wide, mixed = (convert(model, activations=each) for each in ("int16", "mixed"))
    assert mixed.accuracy.agreement.value > max(wide.accuracy.agreement.value - 1, 15)
    assert mixed.compiled.cycles < 0.8 * wide.compiled.cycles and mixed.graph.inputs[0].dtype == "int8"
    (finding,) = (each for each in mixed.findings if each.code == "mixed-precision")
    assert f"{wide.compiled.cycles:,} in int16" in finding.message
    assert set(finding.details) <= set(json.loads((tmp_path / "out/m.json").read_text())["int16_tensors"])
    assert any("riding" in name for name in finding.details) and "r0" not in finding.details
