"""Failures that people report of other tools, each from source file to compiled file."""

import os
import sys

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import edgeport
from edgeport.runtime import Runner
from tests.pipeline.harness import DEMO, DEMO_SAMPLES, contents, edgeport_command, save_onnx

RNG = np.random.default_rng(0)
INPUTS = RNG.standard_normal((16, 4, 8, 8)).astype(np.float32)


def converted_like_onnxruntime(tmp_path, nodes, weights, outputs=None, target="ethos-u55-128"):
    model = save_onnx(tmp_path / "net.onnx", nodes, weights, [1, *INPUTS.shape[1:]], outputs)
    np.save(tmp_path / "x.npy", INPUTS)
    build = edgeport.convert(model, calib=tmp_path / "x.npy", target=target)
    wanted = onnxruntime.InferenceSession(model).run(None, {"x": INPUTS[:1]})
    for theirs, ours in zip(wanted, Runner(build.graph).real(INPUTS[:1]), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)
    return build


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_flattened_nchw_maps_leave_no_transpose_on_the_cpu(tmp_path, target):
    nodes = [helper.make_node("Constant", [], ["shape"], value_ints=[1, 6, -1])]
    for stride in (1, 2):
        nodes.append(helper.make_node("Conv", ["x", "w"], [f"map{stride}"], strides=[stride] * 2))
        nodes.append(helper.make_node("Reshape", [f"map{stride}", "shape"], [f"flat{stride}"]))
    nodes.append(helper.make_node("Concat", ["flat1", "flat2"], ["y"], axis=2))
    build = converted_like_onnxruntime(tmp_path, nodes, {"w": RNG.standard_normal((6, 4, 1, 1))}, target=target)
    assert build.compiled.cpu_ops == 0


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_a_transposed_convolution_of_stride_3_runs_on_the_npu(tmp_path, target):
    nodes = [helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[3, 3])]
    build = converted_like_onnxruntime(tmp_path, nodes, {"w": RNG.standard_normal((4, 8, 5, 5))}, target=target)
    assert build.compiled.cpu_ops == 0


def test_outputs_of_one_shape_keep_their_order_and_names(tmp_path):
    nodes = [helper.make_node("Conv", ["x", f"w_{name}"], [name]) for name in "abc"]
    weights = {f"w_{name}": RNG.standard_normal((8, 4, 1, 1)) for name in "abc"}
    build = converted_like_onnxruntime(tmp_path, nodes, weights, outputs=["c", "a", "b"])
    assert [output["name"] for output in build.to_json()["outputs"]] == ["c", "a", "b"]
    assert build.verification.status == "bit-exact"


@pytest.mark.slow
def test_no_process_of_a_conversion_touches_the_network(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        f"open({str(tmp_path)!r} + f'/{{os.getpid()}}.watched', 'w').close()\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(99))\n"
    )
    watched = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = edgeport_command("convert", DEMO, "--calib", DEMO_SAMPLES, "--firmware", cwd=tmp_path, env=watched)
    assert done.returncode == 0
    assert len(list(tmp_path.glob("*.watched"))) > 1


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files as POSIX does")
def test_no_room_for_temporary_files_is_named(tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    done = edgeport_command("convert", DEMO, "--calib", DEMO_SAMPLES, cwd=tmp_path, preexec_fn=limit)
    assert done.returncode == 2 and "TMPDIR" in done.stderr and "Traceback" not in done.stderr
    assert not contents(tmp_path)
