"""What `edgeport eval` and `edgeport run` print."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from edgeport.cli import app
from edgeport.graph import write_tflite
from tests.evaluate.harness import DEMO, DEMO_DATA, dense


def edgeport(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def classifier(folder, classes):
    (folder / "net.tflite").write_bytes(write_tflite(dense(np.eye(classes), "SOFTMAX")))
    np.savez(folder / "val.npz", x=np.eye(classes)[[*range(classes), 1]], y=[*range(classes), 0])
    return folder / "net.tflite", "--data", folder / "val.npz"


def test_eval_prints_a_confusion_matrix_with_names_as_text(tmp_path):
    (tmp_path / "names.txt").write_text("[red]no\nyes\x1b")
    lines = edgeport("eval", *classifier(tmp_path, 2), "--names", tmp_path / "names.txt").splitlines()
    assert lines[:7] == [
        "class    labels  right %",
        "[red]no       2     50.0",
        "yes\\x1b       1    100.0",
        "",
        "labelled \\ answered  [red]n  yes\\x1b",
        "[red]no                   1        1",
        "yes\\x1b                   0        1",
    ]
    assert lines[-1].split() == ["top-1", "66.67"]


def test_eval_lists_mistakes_where_a_matrix_is_too_wide(tmp_path):
    assert "0 taken for 1" in edgeport("eval", *classifier(tmp_path, 20))


def test_eval_json(tmp_path):
    assert json.loads(edgeport("eval", *classifier(tmp_path, 3), "--json"))["top1"] == pytest.approx(75)


def test_eval_beside_the_float_model():
    lines = edgeport("eval", DEMO, "--data", DEMO_DATA, "--float", DEMO, "--limit", 3).splitlines()
    assert lines[0].split() == ["class", "labels", "float", "this", "model", "difference"]
    assert lines[-1].startswith("  box mAP50 ") and lines[-1].endswith("difference +0.00")


def test_run_says_what_it_found_and_wrote(tmp_path):
    printed = edgeport("run", DEMO, DEMO_DATA / "images" / "000.jpg", "-o", tmp_path)
    found = json.loads((tmp_path / "detections.json").read_text())[0]["detections"]
    assert found and all(f"{one['score']:.2f}  {one['name']}  at " in printed for one in found)
    assert "output_0  output0: float32 [1, 8, 336]" in printed and str(tmp_path / "000_annotated.jpg") in printed
