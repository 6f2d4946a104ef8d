"""The stock route: onnx2tf or TensorFlow's converter, and then Vela."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import HERE, Skip, cached, complaint, in_sequence, shortened, timed
from benchmarks.pages import table
from edgeport.hardware import find_target

ROUTES = {
    "direct": "onnx2tf's default back end (`-tb flatbuffer_direct -oiqt -cind`)",
    "tf_converter": "onnx2tf's TensorFlow back end (`-tb tf_converter -oiqt -cind`)",
    "saved-model": "onnx2tf to a SavedModel (`-tb tf_converter -osd`), then TensorFlow's converter",
    "keras": "TensorFlow's converter, with a batch of 1",
    "keras-unrolled": "the same, with recurrent layers unrolled",
}
ONNX_ROUTES = "direct", "tf_converter", "saved-model"
# Some releases of onnx2tf download this file unless it is in the working folder. It plays no part in calibration.
_TEST_PICTURES = "calibration_image_sample_data_20x128x128x3_float32.npy"


def require_tensorflow():
    if not importlib.util.find_spec("tensorflow"):
        raise Skip("TensorFlow is not installed")


@functools.cache
def onnx2tf(with_tensorflow):
    program = shutil.which("onnx2tf")
    install = "`uv tool install --python 3.12 'onnx2tf[tensorflow]'`"
    if not program:
        raise Skip(f"onnx2tf is not on PATH: {install}")
    probe = "import importlib.util as u; raise SystemExit(not u.find_spec('tensorflow'))"
    if with_tensorflow and subprocess.run([Path(program).resolve().with_name("python"), "-c", probe]).returncode:
        raise Skip(f"onnx2tf has no TensorFlow beside it: {install}")
    return program


def convert(model, route, samples, options=()):
    """The cost of one route and its int8 file, or an `error`.

    `samples` has, for each input's name, an array of real values that are stacked along a new first axis, with
    pictures as NHWC. `options` are onnx2tf's.
    """

    def make(folder):
        np.savez(folder / "samples.npz", **samples)
        costs = []
        for command in _commands(model, route, samples, options, folder):
            costs.append(timed(command, folder))
            if status := costs[-1]["status"]:
                error = f"ended by signal {-status}" if status < 0 else complaint(folder)
                return {"cost": in_sequence(*costs), "error": error}
        made = sorted(folder.glob("*_full_integer_quant.tflite"))
        if not made:
            return {"cost": in_sequence(*costs), "error": "exit status 0, and no int8 file"}
        made[0].rename(folder / "int8.tflite")
        return {"cost": in_sequence(*costs)}

    key = model.name, route, options, *((name, values.shape) for name, values in samples.items())
    figures, folder = cached(f"stock-{model.stem}-{route}", key, make)
    return figures, folder / "int8.tflite"


def _commands(model, route, samples, options, folder):
    converter = sys.executable, HERE / "tensorflow_int8.py"
    if route in ("saved-model", "keras", "keras-unrolled"):
        require_tensorflow()
    if route not in ONNX_ROUTES:
        return [[*converter, model, "samples.npz", route]]
    program = onnx2tf(with_tensorflow=route != "direct")
    shutil.copyfile(model, folder / "model.onnx")  # onnx2tf overwrites its input.
    np.save(folder / _TEST_PICTURES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
    back_end = "flatbuffer_direct" if route == "direct" else "tf_converter"
    # onnx2tf runs onnxsim by name, and silently goes without it, and `uv tool install` leaves it off PATH.
    path = f"PATH={Path(program).resolve().parent}{os.pathsep}{os.environ['PATH']}"
    command = ["env", path, program, "-i", "model.onnx", "-o", ".", "-tb", back_end, "-v", "error", *options]
    if route == "saved-model":
        return [[*command, "-osd"], [*converter, ".", "samples.npz", route]]
    for number, (name, values) in enumerate(samples.items()):
        np.save(folder / f"input{number}.npy", np.concatenate(values) if values.ndim > 1 else values)
        command += ["-cind", name, f"input{number}.npy", "0", "1"]
    return [[*command, "-oiqt"]]


def vela_command(file, target, folder):
    """Plain Vela as a user runs it, with the target's settings."""
    chosen = find_target(target)
    (folder / "target.ini").write_text(chosen.vela_config, encoding="utf-8")
    settings = f"--system-config={chosen.system_config}", f"--memory-mode={chosen.memory_mode}"
    return [
        sys.executable,
        "-m",
        "ethosu.vela",
        file,
        f"--accelerator-config={target}",
        "--config=./target.ini",
        *settings,
    ]


def with_vela(cost, file, target):
    """A route's cost, with that of compiling its file."""
    key = file.read_bytes(), target
    return in_sequence(
        cost, cached("vela-cost", key, lambda folder: timed(vela_command(file, target, folder), folder))[0]
    )


def reason(error):
    return shortened(str(error).splitlines()[0])


def legend(routes):
    version = shutil.which("onnx2tf") and subprocess.run(["onnx2tf", "-V"], capture_output=True, text=True).stdout
    named = f"\n\nonnx2tf is release {version.split()[-1]}." if version else ""
    return table(("Route", "What it is"), [(f"`{route}`", ROUTES[route]) for route in routes]) + named
