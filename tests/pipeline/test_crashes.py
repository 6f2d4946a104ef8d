"""Native aborts, interrupts and a lack of memory: a message, the right status, and no traceback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import edgeport
from edgeport import litert_aborts
from edgeport.errors import CannotRun
from edgeport.graph import write_tflite
from edgeport.runtime import Runner
from tests.npu.models import PROBABILITY, Net, q
from tests.pipeline.harness import COMMAND, contents, edgeport_command, save_convolutions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /proc and address-space limits")


def softmax(scale=0.1, classes=8):
    n = Net((1, classes), q(scale))
    return n.graph(n.op("SOFTMAX", n.x, beta=1.0, quant=PROBABILITY, name="culprit"))


def with_itself(kind, scale, dtype="int8"):
    n = Net((1, 8), q(1.0), dtype)
    return n.graph(n.op(kind, n.x, n.x, quant=q(scale), name="culprit"))


def aborts_unguarded(graph, kernels):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGABRT, signal.SIG_DFL)
            litert_aborts.check_scales = litert_aborts.check_logits = lambda *_: None
            Runner(graph, kernels=kernels)(np.zeros(graph.inputs[0].shape))
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kernels", ["reference", "fast"])
@pytest.mark.parametrize(
    "graph",
    [
        *(softmax(classes=classes) for classes in (511, 512)),
        *(softmax(scale=2**power) for power in (-26, -25.9)),
        *(with_itself("ADD", 2**power) for power in (-19.1, -18.9)),
        *(with_itself("ADD", 2**power, "int16") for power in (-14.1, -13.9)),
    ],
)
def test_a_layer_is_refused_just_where_litert_would_abort(graph, kernels):
    if aborts_unguarded(graph, kernels):
        with pytest.raises(CannotRun, match=r"abort at \w+ culprit"):
            Runner(graph, kernels=kernels)(np.zeros(graph.inputs[0].shape))
    else:
        Runner(graph, kernels=kernels)(np.zeros(graph.inputs[0].shape))


def test_a_wide_softmax_with_a_clear_winner_runs():
    [scores] = Runner(softmax(classes=1000), kernels="reference")(np.where(np.arange(1000) == 7, 100, -100))
    assert scores.argmax() == 7


def test_a_file_whose_softmax_would_abort_compiles_and_says_that_it_is_not_verified(tmp_path):
    (tmp_path / "flat.tflite").write_bytes(write_tflite(softmax(0.001, 1000)))
    build = edgeport.compile(tmp_path / "flat.tflite", output=tmp_path)
    assert build.verification.status == "not verified" and "SOFTMAX culprit" in build.verification.reason


def test_any_other_abort_is_reported_and_leaves_the_earlier_files(tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_tflite(with_itself("SQUARED_DIFFERENCE", 1e-9)))
    np.save(tmp_path / "x.npy", np.arange(16, dtype=np.float32).reshape(2, 8))
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / "net.json").write_text("earlier")
    done = edgeport_command("run", "net.tflite", "x.npy", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.startswith("error [crashed] LiteRT crashed while it ran")
    assert contents(tmp_path / "output") == {"net.json": b"earlier"}


@pytest.fixture
def waiting(tmp_path):
    """`check --json` on a named pipe that nobody writes to, and the id of its worker process."""
    os.mkfifo(tmp_path / "pipe.toml")
    command = [*COMMAND, "check", "net.tflite", "--json", "--target", "pipe.toml"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while not (worker := children.read_text()):
            time.sleep(0.001)
        yield process, int(worker)
        process.kill()


@pytest.mark.parametrize("delay", [0, 0.03, 0.1, 0.25])
def test_ctrl_c_during_the_imports(waiting, delay):
    process, _ = waiting
    time.sleep(delay)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=30)[1].strip() == "" and process.returncode == 130


def test_the_out_of_memory_killer(waiting):
    process, worker = waiting
    os.kill(worker, signal.SIGKILL)
    stdout, stderr = process.communicate(timeout=30)
    assert process.returncode == 2 and stderr.startswith("error [out-of-memory]")
    assert [finding["code"] for finding in json.loads(stdout)["findings"]] == ["out-of-memory"]


def test_the_worker_does_not_outlive_a_killed_supervisor(waiting):
    process, _ = waiting
    process.kill()
    assert process.communicate(timeout=30)[0] == ""  # Returns once the worker has closed the pipes too.


def test_the_program_imports_nothing_before_it_can_handle_ctrl_c():
    script = "import sys; before = set(sys.modules); import edgeport.__main__; print(*sorted({*sys.modules} - before))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "edgeport edgeport.__main__\n"


def test_too_little_memory_is_not_called_a_fault(tmp_path):
    import resource

    save_convolutions(tmp_path / "net.onnx", widths=(32, 32))
    done = edgeport_command(
        *("convert", "net.onnx", "--input-size", 3200),
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    assert done.returncode == 2 and done.stderr.startswith("error [out-of-memory]") and "--input-size" in done.stderr
