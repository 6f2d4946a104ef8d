"""Streaming models over sequences, against the same recurrence written in NumPy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import edgeport
from edgeport import stages
from edgeport.api import evaluate_model
from edgeport.errors import BadSamples
from edgeport.graph import Graph, Op, Tensor, write_tflite
from edgeport.job import Job
from edgeport.options import Options
from edgeport.progress import silent
from edgeport.runtime import Runner
from edgeport.samples.streaming import recordings_of
from edgeport.search import Evaluator, Plan
from edgeport.simulate import verify
from tests.npu.models import Net

RNG = np.random.default_rng(0)
INTO, OUT_OF = np.float32(RNG.normal(0, 0.1, (6, 16))), np.float32(RNG.normal(0, 0.5, (16, 3)))
STEPS = 120


def save_model(decay=0.95, drift=0.0):
    """state_out = decay * state_in + x @ INTO + drift, and y = tanh(state_out) @ OUT_OF. The state comes first."""
    nodes = [
        helper.make_node("Gemm", ["x", "into", "drift"], ["new"]),
        helper.make_node("Mul", ["state_in", "decay"], ["old"]),
        helper.make_node("Add", ["old", "new"], ["state_out"]),
        helper.make_node("Tanh", ["state_out"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "out_of"], ["y"]),
    ]
    sizes = {"state_in": 16, "x": 6, "state_out": 16, "y": 3}
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size]) for name, size in sizes.items()]
    constants = {"into": INTO, "out_of": OUT_OF, "decay": np.ones(16) * decay, "drift": np.ones(16) * drift}
    weights = [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", ports[:2], ports[2:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "m.onnx")
    return "m.onnx"


def recurrence(steps, decay=0.95, drift=0.0, state=0.0):
    """The state and the result at each step."""
    states = np.array([state := decay * state + x @ INTO + drift for x in steps])
    return states, np.tanh(states) @ OUT_OF


def save_sequences(count=4, steps=STEPS):
    Path("calib").mkdir()
    sequences = np.float32(np.random.default_rng(1).normal(size=(count, steps, 6)))
    for number, sequence in enumerate(sequences):
        np.save(f"calib/{number}.npy", sequence)
    return sequences


def evaluator(model, **options):
    job = Job.of(model, Options.parse("convert", {"calib": "calib", "effort": "fast", **options}), silent)
    return Evaluator(stages.cut(stages.load(model, job), job), job), Plan.of(job.options)


def lowered(model, **options):
    evaluate, plan = evaluator(model, **options)
    return evaluate.lowered(plan)


def streamed(graph, steps):
    run, state, results = Runner(graph), np.zeros((1, 16), np.float32), []
    for x in steps:
        state, y = run.real(state, x)
        results.append(y[0])
    return np.array(results)


def decibels(expected, actual):
    return 10 * np.log10(np.square(expected).sum() / np.square(np.subtract(actual, expected)).sum())


def test_a_conversion_calibrates_judges_and_verifies_with_the_state_fed_back():
    sequences = save_sequences()
    build = edgeport.convert(save_model(), calib="calib", effort="fast")
    states, expected = map(np.array, zip(*map(recurrence, sequences), strict=True))
    assert 255 * build.graph.inputs[0].quant.scale == pytest.approx(np.ptp(states), rel=0.2)
    agreed, actual = build.accuracy.agreement, np.array([streamed(build.graph, steps) for steps in sequences])
    assert (agreed.sequences, agreed.samples, agreed.calibration_samples) == (4, 4 * STEPS, 3 * STEPS)
    assert agreed.output == "y" and agreed.value == pytest.approx(decibels(expected, actual), abs=0.05)
    assert "with the state fed back" in build.verification.reason and build.verification.samples > 16

    np.save("short.npy", sequences[0, :10])
    compiled = edgeport.run("output/m_vela.tflite", "short.npy").outputs[1]
    np.testing.assert_allclose(build.graph.outputs[1].real(compiled), actual[0, :10], atol=0.1)

    changed = build.graph.copy()
    state_out = changed.outputs[0]
    state_out.quant = replace(state_out.quant, scales=(state_out.quant.scale * 1.2,))
    assert verify(changed, build.compiled.graph, [build.example], recordings_of(build.samples)).status == "differs"


def test_a_cell_that_counts_up_does_not_set_the_range():
    sequences, first = save_sequences(steps=200), np.arange(16) == 0
    settings = {"decay": np.where(first, 1, 0.9), "drift": np.where(first, 4, 0)}
    evaluate, plan = evaluator(save_model(**settings))
    model = evaluate.quantized(plan)
    states, expected = recurrence(sequences[0], **settings)
    assert states.max() > 700 and "saturated-state" in [finding.code for finding in model.findings]
    assert decibels(expected, streamed(model.graph, sequences[0])) > 12


def test_a_large_state_that_matters_keeps_its_range():
    """The cell counts up and then down, so when it changes sign depends on how far it got."""
    first = np.arange(16) == 0
    steps = np.repeat([[50.0], [-80.0]], 100, axis=0) * np.linalg.pinv(INTO[:, :1])
    Path("calib").mkdir()
    np.save("calib/0.npy", np.float32(steps))
    model = lowered(save_model(decay=np.where(first, 1, 0)))
    assert max(sample[0].max() for sample in model.calibration_samples) == pytest.approx(5000, rel=1e-3)


def test_files_that_give_the_state_for_every_sample_stay_independent_samples():
    Path("calib").mkdir()
    x, state = np.float32(RNG.normal(size=(40, 6))), np.float32(RNG.normal(size=(40, 16)))
    np.savez("calib/all.npz", x=x, state_in=state)
    assert not recordings_of(lowered(save_model()).calibration_samples)
    np.testing.assert_allclose(edgeport.run("m.onnx", "calib").outputs[0], 0.95 * state + x @ INTO, atol=1e-5)


def test_run_starts_each_file_from_its_initial_state():
    sequences = save_sequences(count=2, steps=9)
    np.savez("calib/2.npz", x=sequences[0], state_in=np.ones(16, np.float32))
    expected = [recurrence(sequences[0])[1], recurrence(sequences[1])[1], recurrence(sequences[0], state=1.0)[1]]
    result = edgeport.run(save_model(), "calib")
    np.testing.assert_allclose(result.outputs[1], np.concatenate(expected), atol=1e-5)
    assert result.inputs[10] == "step 1 of 1.npy"


def test_a_folder_of_arrays_named_for_the_inputs_is_one_sequence():
    steps = save_sequences(count=1, steps=9)[0]
    Path("calib/0.npy").rename("calib/x.npy")
    np.save("calib/state_in.npy", np.ones((1, 16), np.float32))
    results = edgeport.run(save_model(), "calib").outputs[1]
    np.testing.assert_allclose(results, recurrence(steps, state=1.0)[1], atol=1e-5)


def test_eval_scores_every_labelled_step_or_else_the_last():
    sequences = save_sequences(steps=20)
    Path("steps").mkdir()
    for number, steps in enumerate(sequences):
        labels = recurrence(steps)[1].argmax(axis=1)
        Path(f"classes/{labels[-1]}").mkdir(parents=True, exist_ok=True)
        np.save(f"classes/{labels[-1]}/{number}.npy", steps)
        np.savez(f"steps/{number}.npz", x=steps, y=(labels + (np.arange(20) < 5)) % 3)
    by_step, by_file = (evaluate_model(save_model(), data) for data in ("steps", "classes"))
    assert (by_step.samples, by_step.metrics["top1"]) == (80, 75)
    assert (by_file.samples, by_file.metrics["top1"]) == (4, 100)
    with pytest.raises(BadSamples, match="has no labels"):
        evaluate_model("m.onnx", "calib")


def test_single_steps_and_markers_for_missing_values_are_reported():
    sequences = save_sequences(count=30, steps=1)
    assert "short-sequences" in [finding.code for finding in lowered(save_model()).findings]
    sequences[7, 0, 2] = -9999
    np.save("marked.npy", sequences[:, 0])
    model = lowered("m.onnx", calib="marked.npy")
    assert any("step 7 of marked.npy" in finding.message for finding in model.findings)
    assert max(np.abs(sample[0]).max() for sample in model.calibration_samples) < 10


def test_run_takes_the_word_that_there_is_no_state():
    save_sequences(count=1, steps=3)
    with pytest.raises(BadSamples, match="no array for the input `state_in`"):
        edgeport.run(save_model(), "calib", state="none")


def test_run_restarts_a_model_with_resource_variables_for_each_file():
    """The model delays its input by one step."""
    net = Net((1, 1, 1, 8))
    handle, state = Tensor("handle", (), "resource"), Tensor("state", net.x.shape, "int8", quant=net.x.quant)
    zeros = Tensor("zeros", net.x.shape, "int8", quant=net.x.quant, data=np.zeros(net.x.shape, np.int8))
    first_handle, name = Tensor("first_handle", (), "resource"), {"shared_name": b"state"}
    start = Graph(
        [], [], [Op("VAR_HANDLE", [], [first_handle], name), Op("ASSIGN_VARIABLE", [first_handle, zeros], [])]
    )
    net.ops += [Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}), Op("VAR_HANDLE", [], [handle], name)]
    net.ops += [Op("READ_VARIABLE", [handle], [state]), Op("ASSIGN_VARIABLE", [handle, net.x], [])]
    Path("delay.tflite").write_bytes(write_tflite(replace(net.graph(state), subgraphs=[start])))
    Path("twice").mkdir()
    for file in "ab":
        np.save(f"twice/{file}.npy", np.repeat(np.int8([[1], [2], [3]]), 8, axis=1))
    assert edgeport.run("delay.tflite", "twice").outputs[0][:, 0, 0, 0].tolist() == [0, 1, 2, 0, 1, 2]
