import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

from edgeport.errors import ModelError, VelaFailed
from edgeport.graph import read_tflite, write_tflite
from edgeport.hardware import find_target
from edgeport.npu import compile_graph, compiled_for, footprint_of
from edgeport.npu.arena import arena_bytes
from tests.npu.models import PROBABILITY, U55, Net, q

posix = pytest.mark.skipif(os.name != "posix", reason="the substitute for Vela is a shell script")


def two_layers():
    n = Net((1, 16, 16, 8))
    return n.graph(n.layer(n.swish(n.layer(n.x, 32, 3)), 16, 3))


@pytest.fixture
def fake_vela(tmp_path, monkeypatch):
    """Installs a script as Vela, and returns the folder that temporary files now go to."""

    def install(body, version="5.2.0"):
        script = tmp_path / "my vela"
        script.write_text(f'#!/bin/sh\nif [ "$1" = --version ]; then echo {version}; exit; fi\n{body}\n')
        script.chmod(0o755)
        (temporary := tmp_path / "temporary").mkdir()
        monkeypatch.setenv("EDGEPORT_VELA", str(script))
        monkeypatch.setenv("TMPDIR", str(temporary))
        monkeypatch.setattr(tempfile, "tempdir", str(temporary))
        return temporary

    return install


@pytest.mark.parametrize("name", ["ethos-u55-64", "ethos-u65-256", "ethos-u85-512"])
def test_figures_are_those_of_velas_own_command_line(name, tmp_path):
    graph, target = two_layers(), find_target(name)
    (tmp_path / "m.tflite").write_bytes(write_tflite(graph))
    options = ["--accelerator-config", name, "--config", "Arm/vela.ini", "--output-dir", "."]
    options += ["--system-config", target.system_config, "--memory-mode", target.memory_mode]
    subprocess.run([sys.executable, "-m", "ethosu.vela", "m.tflite", *options], cwd=tmp_path, check=True)
    (row,) = csv.DictReader(next(tmp_path.glob("m_summary*.csv")).read_text().splitlines())
    compiled = compile_graph(graph, target, fuse=False)
    assert compiled.model == (tmp_path / "m_vela.tflite").read_bytes()
    assert (compiled.cycles, compiled.sram_bytes) == (int(row["cycles_total"]), 1024 * float(row["sram_memory_used"]))
    assert sum(layer.cycles for layer in compiled.layers) == compiled.cycles
    assert sum(layer.weight_bytes for layer in compiled.layers) == int(row["total_npu_encoded_weights"])
    assert compiled.layers[0].macs == 16 * 16 * 32 * 9 * 8
    assert 0 < compiled.layers[0].utilisation <= 1
    assert compiled_for(compiled.graph.ops[0]) == name
    footprint = footprint_of(read_tflite(compiled.model), len(compiled.model))
    assert (footprint.sram_bytes, footprint.arena_bytes) == (compiled.sram_bytes, compiled.arena_bytes)


def test_outputs_metadata_and_bytes_are_kept():
    n = Net()
    names = ["z", 'a "quoted",\nname ]]>', "é"]
    graph = n.graph(*[n.swish(n.layer(n.x), name=name) for name in names][::-1])
    graph.metadata["edgeport"] = b'{"format":1}'
    compiled = compile_graph(graph, U55)
    assert [tensor.name for tensor in compiled.graph.outputs] == names[::-1]
    assert compiled.graph.metadata["edgeport"] == b'{"format":1}'
    assert compiled.unattributed_cycles == 0
    assert compiled.model == compile_graph(graph, U55).model


def test_a_stale_memory_plan_does_not_reach_vela():
    stale = two_layers()
    for tensor in stale.inputs + stale.outputs:
        tensor.arena_offset = 4096
    assert compile_graph(stale, U55).model == compile_graph(two_layers(), U55).model


def test_a_compiled_model_is_not_compiled_again():
    with pytest.raises(ModelError, match="already compiled"):
        compile_graph(compile_graph(two_layers(), U55).graph, find_target("ethos-u55-64"))


@pytest.mark.parametrize(("legacy_core", "reason"), [(False, "Unsupported opType"), (True, "CPU only")])
def test_a_refusal_has_velas_reason_and_the_source_layer(legacy_core, reason):
    n = Net()
    x = n.layer(n.x)
    n.sources = ("neck/shuffle",)
    compiled = compile_graph(n.graph(n.op("DEPTH_TO_SPACE", x, block_size=2)), U55, legacy_core=legacy_core)
    (layer,) = compiled.refusals
    assert (layer.op.label, compiled.cpu_ops) == ("neck/shuffle", 1)
    assert reason in layer.reason


def test_optimising_for_size_lowers_sram():
    n = Net((1, 64, 64, 8))
    graph = n.graph(n.layer(n.swish(n.layer(n.swish(n.layer(n.x, 32, 3)), 32, 3))))
    assert compile_graph(graph, U55, optimise="size").sram_bytes < compile_graph(graph, U55).sram_bytes


def test_fit_counts_the_runtimes_overhead():
    compiled = compile_graph(two_layers(), U55)
    assert compiled.summary(U55)["fits"]
    assert compiled.fits(replace(U55, arena_limit=compiled.arena_bytes, flash_limit=len(compiled.model)))
    assert not compiled.fits(replace(U55, arena_limit=compiled.sram_bytes))
    assert not compiled.fits(replace(U55, flash_limit=len(compiled.model) - 1))


@pytest.mark.parametrize("layers", [1, 12])
def test_the_arena_suffices_for_tflite_micro(layers):
    """Its package cannot load an `ethos-u` operator, so Vela plans a model that stays on the CPU."""
    n = Net((1, 16, 16, 8))
    x = n.x
    for _ in range(layers):
        x = n.swish(n.layer(x, 24, 3))
    graph = n.graph(n.softmax(n.reduce("MEAN", x, [1, 2], quant=q(0.02)), quant=PROBABILITY))
    planned = compile_graph(graph, U55, fuse=False, options=["--ignore-ops=CONV_2D,LOGISTIC,MUL,MEAN,SOFTMAX"])
    assert planned.npu_ops == 0
    size = arena_bytes(planned.graph, pointer_bytes=np.dtype(np.intp).itemsize)
    runtime.Interpreter.from_bytes(planned.model, arena_size=size).invoke()
    with pytest.raises(RuntimeError):
        runtime.Interpreter.from_bytes(planned.model, arena_size=size * 3 // 4)


def test_a_model_that_vela_refuses_is_named_with_its_reason():
    n = Net()
    with pytest.raises(VelaFailed, match=r"refused the model.*RESHAPE 'flat'.*must match"):
        compile_graph(n.graph(n.reshape(n.x, [1, -1], name="flat", quant=q(0.5))), U55)


@posix
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo scheduling; kill -ABRT $$", r"Vela 5\.2\.0 crashed .*scheduling"),
        ("kill -KILL $$", "crashed .*log is empty"),
        ("printf 'bad \\377 byte'; exit 3", "exit status 3.*bad"),
        ("exit 0", "gave no result"),
        ("echo x > model_vela.tflite; echo x > model_summary_x.csv", "cannot be read"),
        ("cp model.tflite model_vela.tflite; echo x > model_summary_x.csv", "cannot be read"),
    ],
)
def test_a_failing_vela_gives_advice_and_leaves_no_stand_in(fake_vela, body, message):
    temporary = fake_vela(body)
    with pytest.raises(VelaFailed, match=message):
        compile_graph(two_layers(), U55)
    assert list(temporary.iterdir()) == []


@posix
@pytest.mark.parametrize("version", ["3.9.0", "5.1.0", "6.0.0"])
def test_another_version_is_refused(fake_vela, version):
    fake_vela("exit 0", version)
    with pytest.raises(VelaFailed, match=f"This is Vela {version}"):
        compile_graph(two_layers(), U55)


def test_a_missing_executable_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPORT_VELA", str(tmp_path / "absent"))
    with pytest.raises(VelaFailed, match=r"EDGEPORT_VELA names .*absent"):
        compile_graph(two_layers(), U55)


@posix
def test_ctrl_c_ends_vela_and_removes_its_folder(fake_vela, tmp_path):
    pid_file = tmp_path / "pid"
    temporary = fake_vela(f'sleep 0.2; echo $$ > "{pid_file}.new"; mv "{pid_file}.new" "{pid_file}"; exec sleep 600')
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from edgeport.npu.vela import Event, run_vela; from edgeport.hardware import find_target\n"
        "run_vela(b'', find_target('ethos-u55-128'), 'speed', False, (), Event())"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        while not pid_file.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        process.wait(60)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)
    assert list(temporary.iterdir()) == []


@posix
def test_a_run_in_another_thread_can_be_cancelled(fake_vela):
    temporary, cancel = fake_vela("exec sleep 600"), Event()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(compile_graph, two_layers(), U55, cancel=cancel)
        cancel.set()
        with pytest.raises(CancelledError):
            job.result()
    assert list(temporary.iterdir()) == []
