"""Generate sources, and build and run them on this computer."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import edgeport
from edgeport.emit.firmware.known_answer import KnownAnswer
from edgeport.emit.firmware.sources import generate
from edgeport.frame import frame_time
from edgeport.graph import Graph, write_tflite
from edgeport.hardware import find_target

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/firmware"
BOOT = SimpleNamespace(**runpy.run_path(str(EXAMPLE / "qemu/boot.py")))
WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-pedantic", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
AWKWARD = 'it\'s "a" $(b) ${c} */ \\ ??/ é猫;#'
"""Text that means something to C, Make, CMake or a shell."""

os.environ.setdefault("ASAN_OPTIONS", "detect_leaks=0")


def require(*tools):
    for tool in tools:
        if not shutil.which(tool):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


def run(*command, status=0, **options):
    """With this environment's `edgeport` on the path."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("MAKEFLAGS", None)
    done = subprocess.run(list(map(str, command)), capture_output=True, env=environment, timeout=600, **options)
    assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")[-4000:]
    return done


def compiled(graph, folder, name="m", target="ethos-u55-128"):
    """`edgeport compile --firmware`. The sources are in `folder / "firmware"`."""
    folder.mkdir(exist_ok=True)
    (folder / "source.tflite").write_bytes(write_tflite(graph))
    return edgeport.compile(folder / "source.tflite", output=folder, name=name, target=target, firmware=True)


def sources_for_ports(folder, inputs, outputs, head=None, preprocessing=None, target="ethos-u55-128"):
    """Sources for a model of which only the inputs and outputs matter, without the seconds that Vela takes."""
    graph = Graph(inputs, outputs, [])
    result = SimpleNamespace(graph=graph, model=b"none", arena_bytes=16, milliseconds=1.0, cpu_ops=0)
    build = SimpleNamespace(name="m", target=find_target(target), graph=graph, compiled=result, example=None)
    build.head, build.preprocessing = head, preprocessing
    build.frame = frame_time(inputs[0].shape, preprocessing, head, result, build.target)
    with mock.patch("edgeport.emit.firmware.sources.known_answer", return_value=KnownAnswer(0, [], [[], []])):
        for name, content in generate(build).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)


def program(folder, main, *sources, flags=(), declarations=""):
    """Build `main`, the body of a C function, with generated sources. It sees their headers."""
    require("gcc", "g++")
    headers = [*dict.fromkeys(header for source in sources for header in source.parent.glob("*_model.h"))]
    includes = [f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string")]
    includes += [f'#include "{header.name}"\n' for header in headers]
    includes += [f"{declarations}\n"]
    (folder / "main.c").write_text(f"{''.join(includes)}int main(void) {{\n{main}\nreturn 0;\n}}\n", encoding="utf-8")
    places = [*(header.parent for header in headers), EXAMPLE, EXAMPLE / "qemu", Path(__file__).with_name("tflm")]
    common = [*WARNINGS, *SANITIZERS, *(f"-I{place}" for place in places), *flags]
    objects = []
    for source in sources:
        if source.suffix == ".cc":
            objects.append(folder / f"{source.stem}.o")
            run("g++", "-std=c++11", "-fno-exceptions", "-fno-rtti", *common, "-c", source, "-o", objects[-1])
    plain = [source for source in sources if source.suffix == ".c"]
    run("gcc", "-std=c99", *common, folder / "main.c", *plain, *objects, "-lm", "-o", folder / "main")
    return folder / "main"


def numbers(output):
    return np.array(output.split(), float)
