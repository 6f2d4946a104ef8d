"""A user's script that calls edgeport, and the record of what the release answered. README.md says how to run it."""

import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from typer.main import get_command

import edgeport
from edgeport.cli import app

HERE = Path(__file__).resolve().parent
ROOT, FIRMWARE, RECORDED = HERE.parents[1], HERE / "firmware", HERE / "recorded"
DEMO, DATA = ROOT / "models/shapes.onnx", ROOT / "calib/shapes"
PICTURE = DATA / "images/000.jpg"
INT8, VELA, MANIFEST = (RECORDED / f"shapes{suffix}" for suffix in ("_int8.tflite", "_vela.tflite", ".json"))
MODULES = ["edgeport", *(f"edgeport.{name}" for name in ("errors", "graph", "hardware", "samples", "simulate"))]
MODULES += ["edgeport.graph.read"]


def few_samples(folder):
    """The first eight labelled pictures, which keep a conversion quick."""
    later = shutil.ignore_patterns("00[89].*", "0[1-9]?.*")
    return shutil.copytree(DATA, folder / "samples", ignore=later)


def call_everything(folder):
    """Each function's result, from a call with every keyword argument that the release has."""
    stages, samples = [], few_samples(folder)
    progress = {"progress": lambda stage, done, total: stages.append(stage)}
    reading = {"input_size": 96, "input_shape": None, "fix_input": None, "frontend": "native", "allow_code": False}
    reading |= {"cut_at": None, "mean": 0, "std": "255", "bgr": False, "resize": "letterbox"}
    reading |= {"names": DATA / "data.yaml"}
    board = {"target": FIRMWARE / "board.toml", "vela_ini": str(FIRMWARE / "vela.ini"), "system_config": "Board"}
    board |= {"memory_mode": "Shared", "arena_limit": "1MiB", "flash_limit": 1 << 20, "strict": False}
    building = {"output": folder, "optimise": "speed", "fuse": True, "firmware": False, **board, **progress}
    quantizing = {"calib": str(samples), "effort": "fast", "activations": "int8", "flash_budget": "1MiB"}
    converting = {"name": "a", "data": samples, "outputs": "raw", "classes": ["circle", 1], "verify": False}
    compiling = {"name": "b", "data": None, "outputs": "original", "classes": None, "verify": True}
    results = {
        "convert": edgeport.convert(model=DEMO, **quantizing, **converting, **building, **reading),
        "compile": edgeport.compile(model=INT8, **compiling, **building),
        "check": edgeport.check(model=VELA, report=folder, **board),
        "eval": edgeport.eval(
            model=DEMO, data=DATA, float_model=str(DEMO), limit=4, kernels="fast", **reading, **progress
        ),
        "run": edgeport.run(model=DEMO, input=PICTURE, output=folder, score=0.3, iou=0.5, **reading, **progress),
        "diff": edgeport.diff(old=MANIFEST, new=folder / "a.json", fail_on=["cycles=2%", "io"]),
        "targets": edgeport.targets(),
        "explain": edgeport.explain(code="arena-overflow"),
    }
    assert stages
    try:
        edgeport.check(folder / "absent.tflite")
    except edgeport.UsageError as error:
        results["error"] = error
    return results


def figures():
    """What `eval`, `run` and `check` say about the recorded model files."""
    board = FIRMWARE / "board.toml"
    return {
        path.name: {
            "eval": edgeport.eval(path, DATA, limit=3, kernels="reference").to_json(),
            "run": edgeport.run(path, PICTURE).to_json(),
            "check": {"npu": edgeport.check(path, target=board).npu},
        }
        for path in (INT8, VELA)
    } | {"board": edgeport.check(VELA, target=board).target.to_json()}


def first_item(value):
    """A list or a dictionary stands for its first item."""
    while type(value) in (list, tuple, dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


def attributes(results):
    """The public attributes of each of edgeport's classes that the results lead to, by the shortest path to one."""
    names, classes, pending = {}, set(), list(results.items())
    for path, value in pending:
        value = first_item(value)
        if type(value).__module__.startswith("edgeport") and type(value) not in classes:
            classes.add(type(value))
            names[path] = [name for name in dir(value) if not name.startswith("_")]
            for name in names[path]:
                with suppress(ValueError, AttributeError, IndexError):  # Only a constant tensor has a `value`.
                    pending.append((f"{path}.{name}", getattr(value, name)))
    return {path: " ".join(public) for path, public in names.items()}


def parameters(value):
    """The names of a function's or a class's parameters, without `*args` and `**options`."""
    if not callable(value) or not getattr(value, "__module__", "").startswith("edgeport"):
        return []
    declared = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
    return [each.name for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def exports(name):
    """A module's public names, each with its parameters."""
    module = import_module(name)
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == name and key[0] != "_"]
    return {key: " ".join(parameters(getattr(module, key))) for key in getattr(module, "__all__", own)}


def flags():
    return {
        name: " ".join(flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-")
        for name, command in get_command(app).commands.items()
    }


def c_names(folder):
    """The prefixed names in the two headers that a firmware includes."""
    text = "".join((folder / name).read_text() for name in ("edgeport.h", "shapes_model.h"))
    return sorted(set(re.findall(r"\b(?:edgeport|shapes|EDGEPORT|SHAPES)_\w+", re.sub(r"(?s)/\*.*?\*/", "", text))))


def record(folder):
    def command(*words):
        return subprocess.check_output([sys.executable, "-m", "edgeport", *words], cwd=FIRMWARE, text=True)

    # The budget coarsens the weights, which keeps the stored files small.
    command("convert", "--flash-budget", "200KiB", "-o", folder)
    for path in (INT8, VELA, MANIFEST):
        shutil.copy(folder / path.name, path)
    results = call_everything(folder / "calls")
    content = {
        "figures": figures(),
        "float_metrics": results["eval"].metrics,
        "attributes": attributes(results),
        "exports": {name: exports(name) for name in MODULES},
        "flags": flags(),
        "codes": " ".join(line.split()[0] for line in command("explain").splitlines()),
        "targets": " ".join(target.name for target in results["targets"]),
        "c_names": " ".join(c_names(folder / "firmware")),
    }
    (RECORDED / "release.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
