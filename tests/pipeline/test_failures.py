"""Bad input and bad luck: a short message, the right exit status, and the files as they were."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import edgeport
from edgeport.npu import compiler
from edgeport.rewrites import lower
from tests.pipeline.harness import COMMAND, DEMO, contents, edgeport_command, save_convolutions, save_pixels

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and scripts")


def truncated(path):
    path.write_bytes(save_convolutions(path).read_bytes()[:900])


def misshapen_samples(path):
    save_convolutions(path)
    np.save("pixels.npy", np.zeros((4, 5, 7), np.float32))


CASES = {
    "missing": (lambda path: None, 2, "does not exist"),
    "empty": (Path.touch, 2, "empty"),
    "truncated": (truncated, 2, "net.onnx"),
    "diverged": (lambda path: save_convolutions(path, spoil=np.nan), 1, "conv0"),
    "misshapen samples": (misshapen_samples, 2, "[4, 5, 7]"),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_input(tmp_path, case):
    make, status, said = CASES[case]
    save_pixels(tmp_path / "pixels.npy")
    make(tmp_path / "net.onnx")
    done = edgeport_command("convert", "net.onnx", "--calib", "pixels.npy", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr and "fix: " in done.stderr and "Traceback" not in done.stderr
    assert len(done.stderr.splitlines()) < 8 and not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    "options",
    [{"target": "ethos-u99"}, {"outputs": "cooked"}, {"flash_budget": "lots"}, {"name": "a/b"}, {"effort": "heroic"}],
)
def test_a_wrong_option_is_refused_before_the_model_is_read(options):
    with pytest.raises(edgeport.UsageError) as error:
        edgeport.convert("absent.onnx", **options)
    assert repr(*options.values()) in error.value.message


def test_a_stand_in_left_in_the_file_never_leaves(monkeypatch, tmp_path):
    monkeypatch.setattr(compiler, "write_tables", lambda model, *_: model)
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(DEMO, calib=save_pixels(tmp_path / "p.npy", (128, 128), 2), effort="fast")
    assert error.value.findings[0].code == "verification-failed"
    assert not (tmp_path / "output").exists()


def stand_in_vela(folder, body):
    script = folder / "vela"
    version = "if '--version' in sys.argv: sys.exit(print('5.2.0'))"
    script.write_text(f"#!{sys.executable}\nimport os, sys, time\n{version}\n{body}\n")
    script.chmod(0o755)
    (folder / "tmp").mkdir()
    return os.environ | {"EDGEPORT_VELA": str(script), "TMPDIR": str(folder / "tmp")}


@pytest.fixture
def earlier(tmp_path):
    edgeport.convert(save_convolutions(tmp_path / "net.onnx"), calib=save_pixels(tmp_path / "pixels.npy"))
    return contents(tmp_path / "output")


@posix_only
def test_a_vela_crash_leaves_the_earlier_files(tmp_path, earlier):
    environment = stand_in_vela(tmp_path, "print('assertion failed', flush=True); os.abort()")
    done = edgeport_command("convert", "net.onnx", "--calib", "pixels.npy", cwd=tmp_path, env=environment)
    assert done.returncode == 1 and "assertion failed" in done.stderr and "Traceback" not in done.stderr
    assert contents(tmp_path / "output") == earlier


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process_and_no_file(tmp_path, earlier, number):
    environment = stand_in_vela(tmp_path, f"open({str(tmp_path)!r} + f'/{{os.getpid()}}.pid', 'w'); time.sleep(90)")
    command = [*COMMAND, "convert", "net.onnx", "--calib", "pixels.npy"]
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not any(tmp_path.glob("*.pid")) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in stderr
    for marker in tmp_path.glob("*.pid"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(marker.stem), 0)
    assert contents(tmp_path / "output") == earlier and not contents(tmp_path / "tmp")


def test_help_imports_nothing_heavy():
    script = "import sys, edgeport.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in loaded and {"numpy", "onnx", "ai_edge_litert", "PIL"}.isdisjoint(loaded)


def test_a_rewrite_that_changes_the_result_never_leaves(monkeypatch, tmp_path):
    def lower_wrongly(graph, target):
        graph = lower(graph, target)
        layer = next(op for op in graph.ops if op.type == "CONV_2D")
        layer.inputs[1].data = -layer.inputs[1].data
        return graph

    monkeypatch.setattr("edgeport.rewrites.lower", lower_wrongly)
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(save_convolutions(tmp_path / "net.onnx"), calib=save_pixels(tmp_path / "p.npy"))
    assert error.value.code == "rewrite-failed"
