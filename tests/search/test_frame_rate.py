"""`--fps` and `explore`, on the demo detector."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import edgeport
from edgeport.evaluate.teacher import Predictions
from edgeport.exploration import Row
from edgeport.heads import Detections
from edgeport.options import flags_of
from tests.pipeline.harness import DEMO, DEMO_SAMPLES, edgeport_command, save_convolutions, save_pixels


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for picture in sorted(DEMO_SAMPLES.rglob("*.jpg"))[:8]:
        shutil.copy(picture, folder)
    return {"calib": folder, "effort": "fast", "verify": False, "camera": "640x480"}


@pytest.fixture(scope="module")
def explored(quick, tmp_path_factory):
    return edgeport.explore(DEMO, target="ethos-u55-32", output=tmp_path_factory.mktemp("explored"), **quick)


@pytest.mark.xdist_group("explored")
def test_a_rows_command_builds_what_the_row_says(explored, tmp_path):
    row = explored.rows[1]
    assert row.input_size[0] < row.input_size[1] and 0 < row.quality <= 100
    assert [row.total_ms for row in explored.rows] == sorted((row.total_ms for row in explored.rows), reverse=True)
    assert row.command.replace("'", "&#39;") in explored.files[0].read_text()
    done = edgeport_command(*shlex.split(row.command)[1:], "-o", tmp_path, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    record = json.loads((tmp_path / "shapes.json").read_text())
    assert record["frame"]["total_ms"] == pytest.approx(row.total_ms, abs=1e-3)
    assert (record["npu"]["arena_bytes"], record["npu"]["flash_bytes"]) == (row.arena_bytes, row.flash_bytes)


@pytest.mark.xdist_group("explored")
def test_a_frame_rate_gives_a_size_that_meets_it(explored, quick, tmp_path):
    largest, smaller = explored.rows[:2]
    budget = (largest.total_ms + 3 * smaller.total_ms) / 4
    build = edgeport.convert(DEMO, target="ethos-u55-32", fps=1000 / budget, compress="off", output=tmp_path, **quick)
    assert build.frame.total_ms <= budget
    assert np.prod(build.graph.inputs[0].shape[1:3]) < np.prod(largest.input_size)
    assert "chosen-for-frame-rate" in [finding.code for finding in build.findings]


def test_a_board_that_stretches_pictures_is_compared_with_a_source_that_does(quick, tmp_path):
    (wide := tmp_path / "wide").mkdir()
    for file in quick["calib"].iterdir():
        Image.open(file).resize((320, 128)).save(wide / file.name)
    options = quick | {"calib": wide, "input_size": 128, "output": tmp_path}
    stretched, letterboxed = edgeport.explore(DEMO, target="m55m1,corstone-300", **options).rows
    assert min(stretched.quality, letterboxed.quality) > 85, (stretched.quality, letterboxed.quality)


def test_an_explicit_size_is_kept_and_the_closest_rate_can_be_had(quick, tmp_path):
    options = quick | {"input_size": 64, "output": tmp_path}
    with pytest.raises(edgeport.ModelError, match="input of 64") as error:
        edgeport.convert(DEMO, fps=100_000, **options)
    assert error.value.findings[0].code == "frame-rate-not-met" and not list(tmp_path.iterdir())
    fps = float(error.value.findings[0].rerun[1])
    build = edgeport.convert(DEMO, fps=fps, **options)
    assert build.graph.inputs[0].shape[1:3] == (64, 64) and fps <= build.frame.fps < 1.5 * fps


@pytest.mark.slow
def test_it_says_so_when_only_a_useless_size_fits(quick, tmp_path):
    options = quick | {"output": tmp_path, "camera": None, "optimise": "size"}
    smallest = edgeport.convert(DEMO, input_size=32, **options).npu["arena_bytes"]
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(DEMO, fps=1, arena_limit=smallest + 64, **options)
    messages = {finding.code: finding.message for finding in error.value.findings}
    assert "arena-overflow" in messages and "32x32 fits" in messages["fits-only-when-useless"]


@pytest.mark.slow
def test_the_closest_build_has_coarser_weights_however_far_the_rate_is(tmp_path):
    model = save_convolutions(tmp_path / "m.onnx", size=(8, 8), widths=(64, 96, 8), stride=2)
    options = {"calib": save_pixels(tmp_path / "x.npy", (8, 8), 32), "input_size": 8, "target": "himax-we2"}
    options |= {"verify": False, "output": tmp_path / "out"}
    plain = edgeport.convert(model, **options)
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, fps=10 * plain.frame.fps, **options)
    fps = float(error.value.findings[0].rerun[1])
    assert 1.05 * plain.frame.fps < fps <= edgeport.convert(model, fps=fps, **options).frame.fps


@pytest.mark.parametrize("verb", [edgeport.convert, edgeport.explore])
def test_unusable_labels_fail_before_anything_is_built(verb, quick, tmp_path):
    steps = []
    with pytest.raises(edgeport.UsageError, match="label"):
        verb(DEMO, fps=30, data=quick["calib"], output=tmp_path, progress=lambda *step: steps.append(step), **quick)
    assert not any(
        title == "Compiling with Vela" or (title.startswith("Building") and total > 1) for title, _, total in steps
    )


def test_only_a_row_that_fits_and_is_faster_and_better_beats_another():
    large = Row("board", (96, 128), 3.7, 3.6, 1, 1, 0, fits=True, meets_fps=True, quality=56.0, command="")
    small = replace(large, input_size=(64, 64), total_ms=5.5, quality=31.0)
    assert large.beats(small) and replace(large, quality=None).beats(replace(small, quality=None))
    assert not (small.beats(large) or large.beats(large) or replace(large, fits=False).beats(small))
    assert not large.beats(replace(small, total_ms=2.0))


def test_average_precision_against_a_teacher():
    def seeing(*rows):
        table = np.array(rows, np.float32)
        return Predictions([Detections(table[:, :4], table[:, 4], table[:, 5].astype(int))])

    teacher = seeing([0, 0, 10, 10, 0.9, 0], [20, 20, 30, 30, 0.8, 1], [50, 50, 60, 60, 0.1, 1])
    assert teacher.average_precision(teacher) == 100
    # A false detection comes first, and the one hit has an IoU of 0.72: five of ten thresholds, at a precision of 1/2.
    student = seeing([20, 20, 30, 30, 0.9, 0], [0, 0, 10, 7.2, 0.8, 0])
    assert student.average_precision(teacher) == pytest.approx(100 * 0.5 * 0.5 / 2)


def test_arguments_become_the_flags_that_give_them():
    arguments = {"mean": (1, 2, 3), "bgr": False, "fuse": False, "firmware": True, "verify": True, "cut_at": "a b"}
    arguments |= {"input_shape": {"x": (1, 4)}, "input_size": (96, 128)}
    words = "--mean 1,2,3 --rgb --no-fuse --firmware --cut-at 'a b' --input-shape x=1x4 --input-size 96x128"
    assert shlex.join(flags_of(arguments)) == words
