"""edgeport.mk and edgeport.cmake, in a repository whose paths are as awkward as can be."""

import os
import shlex

import pytest
from typer.main import get_command

from edgeport.cli import app
from edgeport.emit.firmware.fingerprint import fingerprint
from edgeport.options import DECLARATIONS
from tests.firmware.harness import EXAMPLE, require, run
from tests.pipeline.harness import save_convolutions, save_pixels

MODEL, SAMPLES = 'it\'s "a" $(b) ${c} *é;#]=].onnx', "my $amples"
MAIN = '#include "my_net_model.h"\nint main(void) { return MY_NET_INPUT_0_BYTES != 768 || my_net_model_data[4] != 84; }'


@pytest.fixture
def repository(tmp_path):
    (tmp_path / SAMPLES).mkdir()
    save_convolutions(tmp_path / MODEL)
    for name in ("a.npy", "b.npy"):
        save_pixels(tmp_path / SAMPLES / name, count=4)
    (tmp_path / "main.c").write_text(MAIN)
    return tmp_path


def conversions(done):
    return done.stdout.count(b"is compiled for")


def test_make(repository):
    require("make", "gcc")
    assert run("edgeport", "fragment", "make", "-o", ".", cwd=repository).stdout == b"edgeport.mk\n"
    model, samples = (text.replace("$", "$$").replace("#", "\\#") for text in (MODEL, SAMPLES))
    settings = f"My-Net_MODEL := {model}\nMy-Net_SAMPLES := {samples}\nMy-Net_TARGET := corstone-300\n"
    rules = f"""EDGEPORT_MODELS := My-Net
My-Net_RUNTIME := direct
My-Net_FLAGS := --effort fast --no-verify $(MORE)
include edgeport.mk
CPPFLAGS := $(EDGEPORT_INCLUDES) -I{shlex.quote(str(EXAMPLE / "qemu"))}
main: main.o $(filter-out %direct.o,$(EDGEPORT_SOURCES:.c=.o))
main.o $(EDGEPORT_SOURCES:.c=.o): $(EDGEPORT_HEADERS)
LDLIBS := -lm
"""
    (repository / "Makefile").write_text(settings + rules, encoding="utf-8")

    def make(*arguments, status=0):
        return run("make", *arguments, cwd=repository, status=status)

    assert conversions(make("-j8")) == 1
    run(repository / "main")
    make("-q", "main", "model")

    (repository / "build/edgeport/My-Net/firmware/my_net_data.c").unlink()
    make("-q", "model", status=1)
    assert b"does not fit" in make("-j8", "MORE=--arena-limit 1KiB", status=2).stderr
    make("-q", "model", status=1)

    (repository / SAMPLES / "b.npy").unlink()
    again = make("-j8")
    assert conversions(again) == 1
    assert b"my_net_data.c" in again.stdout and b"main.c" in again.stdout
    assert b"Cannot run nowhere" in make("EDGEPORT=nowhere", status=2).stderr


def test_cmake(repository):
    require("cmake", "make", "gcc")
    fragment = run("edgeport", "fragment", "cmake").stdout.decode().strip()
    (repository / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.16)
project(firmware C)
include([[{fragment}]])
edgeport_add_model(My-Net MODEL [==[{MODEL}]==] SAMPLES [[{SAMPLES}]] CONFIG settings.toml RUNTIME direct
                   FLAGS --effort fast --no-verify)
target_include_directories(My-Net PRIVATE [[{EXAMPLE / "qemu"}]])
add_executable(main main.c)
target_link_libraries(main PRIVATE My-Net m)
""",
        encoding="utf-8",
    )
    (repository / "settings.toml").write_text('target = "corstone-300"')
    run("cmake", "-S", repository, "-B", repository / "my [build]")

    def build(*arguments, status=0):
        return run("cmake", "--build", repository / "my [build]", "-j8", *arguments, status=status)

    assert conversions(build()) == 1
    run(repository / "my [build]/main")
    again = build()
    assert conversions(again) == 0 and b"Building" not in again.stdout
    (repository / "settings.toml").write_text('target = "corstone-300"\narena-limit = "1KiB"')
    assert b"does not fit" in build("--target", "model", status=2).stderr


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


@pytest.mark.parametrize(
    ("arguments", "inputs", "others"),
    [
        (["--", "m/net.onnx"], ["m/net.onnx", "m/net.onnx.data", "calib/net/1.jpg", "edgeport.toml"], ["m/net2.onnx"]),
        (["--calib=pictures", "net.prototxt"], ["weights.caffemodel", "pictures/a/1.jpg"], ["calib/1.jpg"]),
        (["--calib", ".", "saved"], ["saved/variables/data"], ["out/net.json", ".DS_Store"]),
        (["--config=c/e.toml"], ["net.h5", "c/board.toml", "c/v.ini", "set/1.jpg"], ["calib/1.jpg", "edgeport.toml"]),
    ],
)
def test_the_fingerprint_follows_every_input_and_nothing_else(arguments, inputs, others, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "c/e.toml": 'model = "../net.h5"\ncalib = "data.yaml"\ntarget = "board.toml"',
        "c/board.toml": 'vela_ini = "v.ini"',
        "c/data.yaml": f"path: {tmp_path.as_posix()}\ntrain: set",
        "net.prototxt": "",
    }
    for name, text in files.items():
        touch(tmp_path / name)
        (tmp_path / name).write_text(text)
    seen = {fingerprint(arguments, tmp_path / "out"), fingerprint([*arguments, "--strict"], tmp_path / "out")}
    for name in [*inputs, *inputs, *others]:
        touch(tmp_path / name)
        seen.add(fingerprint(arguments, tmp_path / "out"))
    assert len(seen) == 2 + 2 * len(inputs)


@pytest.mark.parametrize(
    ("data", "inputs"),
    [
        ("val.npz", ["val.npz"]),
        ("set/images", ["set/images/1.jpg", "set/labels/1.txt"]),
        ("voc/JPEGImages", ["voc/JPEGImages/1.jpg", "voc/Annotations/1.xml"]),
        ("coco/annotations/instances_val.json", ["coco/val/1.jpg"]),
    ],
)
@pytest.mark.parametrize("in_config", [True, False])
def test_the_fingerprint_follows_labelled_data(data, inputs, in_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path / "coco/annotations/instances_val.json")
    (tmp_path / "edgeport.toml").write_text('output = "built"\n' + f'data = "{data}"' * in_config)
    seen = set()
    for name in [*inputs, *inputs, "built/net.json"]:
        touch(tmp_path / name)
        seen.add(fingerprint([] if in_config else ["--data", data], tmp_path / "out"))
    assert len(seen) == 2 * len(inputs)


def test_every_path_option_is_known_as_one():
    options = get_command(app).commands["convert"].params
    paths = {option.name for option in options if option.metavar in ("PATH", "FILE", "DIR")}
    assert paths - {"config"} == {name for name, declared in DECLARATIONS.items() if declared.is_path}
