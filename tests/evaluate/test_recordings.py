"""Scores on sound files and sensor logs, against the same classifier in NumPy."""

import numpy as np
import pytest
import soundfile

import edgeport
from edgeport.errors import BadSamples
from edgeport.graph import Builder, write_tflite


def test_every_window_of_a_log_has_its_folders_class(tmp_path):
    """The model says whether `x` or `y` has the larger sum. The logs have them in the other order."""
    b = Builder()
    sums = b.dense(b.reshape(b.input("x", (1, 8, 2)), (1, 16)), np.tile(np.eye(2, dtype=np.float32), 8))
    (tmp_path / "m.tflite").write_bytes(write_tflite(b.graph(b.op("SOFTMAX", sums, beta=1.0))))
    right = []
    for label, name in enumerate(("still", "walk")):
        (folder := tmp_path / "logs" / "val" / name).mkdir(parents=True)
        rows = np.random.default_rng(label).normal(0.3 * np.eye(2)[label], 1, (100, 2))
        np.savetxt(folder / "a.CSV", rows[:, ::-1], delimiter=",", header="y,x", comments="")
        right += [rows[start : start + 8].sum(axis=0).argmax() == label for start in range(0, 93, 4)]
    data, options = tmp_path / "logs", {"hop": 4, "columns": "x,y"}
    scores = edgeport.eval(tmp_path / "m.tflite", data, **options)
    assert (scores.samples, scores.metrics["top1"]) == (48, pytest.approx(100 * np.mean(right)))
    assert edgeport.eval(tmp_path / "m.tflite", data, limit=10, **options).samples == 10

    build = edgeport.convert(tmp_path / "m.tflite", calib=data, data=data, output=tmp_path / "out", **options)
    again = edgeport.eval(build.files[0], data, float_model=tmp_path / "m.tflite")
    assert build.evaluation.float_scores.metrics == again.float_scores.metrics == scores.metrics
    assert again.metrics == build.evaluation.metrics == pytest.approx(scores.metrics, abs=5)
    with pytest.raises(BadSamples, match="have no labels"):
        edgeport.eval(build.files[0], data / "val" / "walk")


def test_a_stream_is_scored_on_each_recordings_last_step(tmp_path):
    """The state sums the sound, so the answer is the sign of the whole recording, not of its end."""
    b = Builder()
    step = b.dense(b.input("sound", (1, 64)), np.float32([[-1], [1]]).repeat(64, 1))
    total = b.op("ADD", step, b.input("state", (1, 2)))
    scores = b.op("SOFTMAX", total, beta=1.0)
    total.name = "next"
    (tmp_path / "m.tflite").write_bytes(write_tflite(b.graph(scores, total)))
    for name, levels in {"0/a": (-0.5, 0.1), "1/a": (0.5, -0.1), "1/b": (0.1, -0.5), "1/c": (0.2, 0.2)}.items():
        (path := tmp_path / "sound" / f"{name}.wav").parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.repeat(levels, 64), 16000)
    scores = edgeport.eval(tmp_path / "m.tflite", tmp_path / "sound", state="state=next")
    assert (scores.samples, scores.metrics["top1"]) == (4, 75)
