"""What the release promised still holds: its stored files, Python calls, flags, C API and Make fragment."""

import copy
import json
import sys
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

import edgeport
from edgeport.explaining import all_pages
from edgeport.simulate import run_command_stream
from tests.firmware.harness import BOOT, require, run
from tests.release import record

pytestmark = pytest.mark.xdist_group("release")  # One worker, so that the fixtures are built once.

RELEASE = json.loads((record.RECORDED / "release.json").read_text())


def assert_contains(today, released, path=""):
    """Today's JSON may have more keys. Numbers may differ in their last printed digit."""
    if isinstance(released, dict):
        assert released.keys() <= today.keys(), path
        for key, value in released.items():
            assert_contains(today[key], value, f"{path}.{key}")
    elif isinstance(released, list):
        assert len(today) == len(released), path
        for index, pair in enumerate(zip(today, released, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert today == (pytest.approx(released, rel=1e-3) if isinstance(released, float) else released), path


def missing(released, today):
    return sorted(set(released.split()) - set(today))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return record.call_everything(tmp_path_factory.mktemp("calls"))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The output folder of the released fragment, which has run today's edgeport on the released config."""
    require("make", "gcc")
    folder = tmp_path_factory.mktemp("make")
    settings = [f"ROOT={record.ROOT}", f"EDGEPORT_OUTPUT={folder}", f"EDGEPORT={sys.executable} -m edgeport", "CC=gcc"]
    settings.append(f"shapes_SAMPLES={record.few_samples(folder)}")
    run("make", folder / "main", *settings, cwd=record.FIRMWARE)
    return folder


def test_released_files_give_the_released_figures():
    assert RELEASE["figures"]["shapes_vela.tflite"]["run"]["results"][0]["detections"]
    today, released = record.figures(), copy.deepcopy(RELEASE["figures"])
    # The release let Vela give this board's U55 twice its bus width, so its schedule and its time were wrong.
    estimates, wrong = (figures["shapes_int8.tflite"]["check"]["npu"] for figures in (today, released))
    assert estimates["cycles"] > wrong.pop("cycles") and estimates["milliseconds"] > wrong.pop("milliseconds")
    assert estimates["flash_bytes"] == pytest.approx(wrong.pop("flash_bytes"), rel=0.01)
    assert_contains(today, released)


def test_a_released_manifest_compares_with_a_build_of_today(made):
    released, today = (json.loads(path.read_text()) for path in (record.MANIFEST, made / "shapes/shapes.json"))
    change = edgeport.diff(record.MANIFEST, made / "shapes/shapes.json", fail_on=["cycles=2%", "flash", "fit"])
    cycles = next(figure for figure in change.figures if figure.name == "cycles")
    assert (cycles.old, cycles.new) == (released["npu"]["cycles"], today["npu"]["cycles"])
    # Only the released build had a flash budget.
    assert "flash" in [regression.guard for regression in change.regressions]
    assert edgeport.diff(record.MANIFEST, made / "shapes/shapes.json", fail_on="io").regressions == []
    assert edgeport.diff(record.MANIFEST, record.MANIFEST, fail_on="all").ok
    assert released.keys() <= today.keys() and today["format"] == released["format"]


def test_a_released_firmware_finds_what_run_finds(made):
    (made / "picture").write_bytes(Image.open(record.PICTURE).convert("RGB").tobytes())
    lines = []
    assert BOOT.serve([made / "main", made / "picture"], npu=run_command_stream, show=lines.append) == 0
    [expected] = edgeport.run(made / "shapes/shapes_vela.tflite", record.PICTURE).found
    rows = np.array([line.split() for line in lines])
    assert rows[:, 0].tolist() == [each.name for each in expected]
    np.testing.assert_allclose(rows[:, 1:].astype(float), [[each.score, *each.box] for each in expected], atol=0.011)
    assert missing(RELEASE["c_names"], record.c_names(made / "shapes/firmware")) == []


def test_released_calls_do_what_they_did(results):
    build = results["convert"]
    assert (build.head.names, build.target.arena_limit) == (("circle", "square"), 1 << 20)
    assert [path.name for path in build.files[:3]] == ["a_int8.tflite", "a_vela.tflite", "a.json"]
    assert results["compile"].verification.status == "bit-exact"
    assert results["check"].files and results["run"].found[0] and not results["diff"].ok
    assert results["eval"].metrics == pytest.approx(RELEASE["float_metrics"], abs=1)
    assert results["error"].exit_status == 2


def test_results_keep_their_attributes(results):
    lost = {}
    for path, names in RELEASE["attributes"].items():
        function, *steps = path.split(".")
        value = record.first_item(results[function])
        for step in steps:
            value = record.first_item(getattr(value, step, None))
        lost[path] = missing(names, dir(value))
    assert {path: names for path, names in lost.items() if names} == {}


@pytest.mark.parametrize("name", RELEASE["exports"])
def test_modules_keep_their_names_and_parameters(name):
    module, released = import_module(name), RELEASE["exports"][name]
    assert [key for key in released if not hasattr(module, key)] == []
    # These take their keyword arguments as `**options`, and `call_everything` passes each one.
    released = {key: names for key, names in released.items() if key not in ("convert", "check")}
    lost = {key: missing(names, record.parameters(getattr(module, key))) for key, names in released.items()}
    assert {key: names for key, names in lost.items() if names} == {}


def test_flags_finding_codes_and_targets_stay():
    flags = record.flags()
    for command, released in RELEASE["flags"].items():
        assert missing(released, flags[command].split()) == [], command
    assert missing(RELEASE["codes"], [page.code for page in all_pages()]) == []
    assert missing(RELEASE["targets"], [target.name for target in edgeport.targets()]) == []
