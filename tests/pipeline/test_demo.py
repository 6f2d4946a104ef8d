"""The main job, from end to end, on the demo detector."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import edgeport
from edgeport.graph.read import load_tflite
from edgeport.manifest import ModelMetadata
from edgeport.npu import compile_graph
from edgeport.runtime import Runner
from tests.pipeline.harness import DEMO, DEMO_SAMPLES, contents, edgeport_command
from tests.quantize.harness import run_micro


def test_all_of_it_is_on_the_npu_fused_and_bit_exact(demo_build):
    assert demo_build.compiled.cpu_ops == 0
    assert len(demo_build.compiled.fused) == sum(op.type == "LOGISTIC" for op in demo_build.graph.ops) > 10
    assert {"TRANSPOSE", "PADV2", "STRIDED_SLICE"}.isdisjoint(op.type for op in demo_build.graph.ops)
    assert demo_build.verification.status == "bit-exact"
    assert {finding.severity for finding in demo_build.findings} <= {"info"}


def test_the_compiled_file_detects_as_well_as_float(demo_build):
    result = edgeport.eval(demo_build.files[1], DEMO_SAMPLES, float_model=DEMO)
    assert result.metrics["map50"] > 90
    assert result.metrics["map"] > result.float_scores.metrics["map"] - 2


def test_the_manifest_describes_the_files(demo_build):
    int8, vela, manifest = demo_build.files[:3]
    record = json.loads(manifest.read_text())
    assert (record["format"], record["target"], record["npu"]["fits"]) == (1, "ethos-u55-128", True)
    assert record["npu"]["flash_bytes"] == vela.stat().st_size
    assert record["npu"]["arena_bytes"] > record["npu"]["sram_bytes"] > 0
    assert record["agreement"]["held_out"] and record["calibration"] == {"samples": 42, "generated": False}
    for graph in map(load_tflite, (int8, vela)):
        usage = ModelMetadata.from_metadata(graph.metadata).to_json()
        assert (usage["preprocessing"], usage["head"]) == (record["preprocessing"], record["head"])
        for tensor, port in zip(graph.inputs + graph.outputs, record["inputs"] + record["outputs"], strict=True):
            stored = [tensor.name, list(tensor.shape), "int8", tensor.quant.scale, tensor.quant.zero_point]
            assert stored == list(port.values())


def test_tflite_micro_runs_the_int8_file(demo_build):
    graph, sample = load_tflite(demo_build.files[0]), demo_build.samples[0]
    for theirs, ours in zip(run_micro(graph, sample), Runner(graph, kernels="reference").real(*sample), strict=True):
        np.testing.assert_array_equal(theirs, ours)


def test_tflite_runtime_2_14_runs_the_int8_file(demo_build, tmp_path):
    python = os.environ.get("EDGEPORT_LEGACY_PYTHON")
    if not python:
        pytest.skip("EDGEPORT_LEGACY_PYTHON does not name an interpreter with the legacy-runtime group")
    np.save("input.npy", demo_build.example[0])
    script = """if True:
        import sys, numpy as np
        from tflite_runtime.interpreter import Interpreter, OpResolverType
        model = Interpreter(sys.argv[1], experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        model.allocate_tensors()
        model.set_tensor(model.get_input_details()[0]["index"], np.load("input.npy"))
        model.invoke()
        np.savez("outputs.npz", *(model.get_tensor(output["index"]) for output in model.get_output_details()))
    """
    subprocess.run([python, "-c", script, demo_build.files[0]], check=True)
    ours = Runner(demo_build.graph, kernels="reference")(*demo_build.example)
    for theirs, expected in zip(np.load("outputs.npz").values(), ours, strict=True):
        np.testing.assert_array_equal(theirs, expected)


@pytest.mark.slow
def test_velas_legacy_core_leaves_nothing_on_the_cpu(demo_build):
    assert compile_graph(demo_build.graph, demo_build.target, fuse=False, legacy_core=True).cpu_ops == 0


def test_the_command_gives_the_same_bytes_from_another_folder(demo_build, tmp_path):
    home = tmp_path / "mes modèles [v2]"
    shutil.copytree(DEMO_SAMPLES, home / "calib" / "shapes")
    shutil.copy(DEMO, home)
    done = edgeport_command("convert", "shapes.onnx", "--int8", "--target", "ethos-u55-128", cwd=home)
    assert (done.returncode, done.stderr) == (0, "")
    assert contents(home / "output") == contents(demo_build.files[0].parent)
    assert len(done.stdout.splitlines()) < 24 and "\x1b" not in done.stdout
    for said in (f"{demo_build.compiled.cycles:,} cycles", "100%", "bit-exact", "shapes_vela.tflite", "next"):
        assert said in done.stdout


@pytest.mark.slow
def test_another_size_with_the_sources_own_outputs():
    build = edgeport.convert(DEMO, calib=DEMO_SAMPLES, input_size="96x160", outputs="original", effort="fast")
    anchors = sum(96 // stride * (160 // stride) for stride in (8, 16, 32))
    assert build.graph.inputs[0].shape == (1, 96, 160, 3)
    assert [tensor.shape for tensor in build.graph.outputs] == [(1, 4 + len(build.head.names), anchors)]
    assert build.compiled.cpu_ops == 0
    assert edgeport.eval(build.files[0], DEMO_SAMPLES).metrics["map50"] > 80


def test_with_no_samples_it_warns_and_measures_nothing(capfd):
    build = edgeport.convert(DEMO, effort="fast", verify=False)
    record = json.loads(build.files[2].read_text())
    assert [f["code"] for f in record["findings"] if f["severity"] == "warning"] == ["generated-calibration"]
    assert record["agreement"]["summary"] == "not measured"
    assert record["verification"]["status"] == "not verified"
    assert capfd.readouterr() == ("", "")
    assert edgeport.eval(build.files[0], DEMO_SAMPLES).metrics["map50"] > 90
