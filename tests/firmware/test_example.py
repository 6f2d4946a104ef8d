"""examples/firmware, built for a Cortex-M55 and booted in QEMU."""

import sys

import numpy as np
from PIL import Image

import edgeport
from tests.firmware.harness import EXAMPLE, ROOT, require, run


def test_the_firmware_prints_the_detections_of_edgeport_run(tmp_path):
    require("make", "arm-none-eabi-gcc", "qemu-system-arm")
    pictures = sorted((ROOT / "calib/shapes/images").iterdir())[:3]
    Image.open(pictures[0]).resize((640, 427)).save(tmp_path / "large.png")
    pictures.append(tmp_path / "large.png")
    settings = [f"BUILD={tmp_path}", f"PYTHON={sys.executable}", "shapes_FLAGS=--effort fast --no-verify"]
    done = run("make", "-s", "-j4", "run", *settings, f"PICTURES={' '.join(map(str, pictures))}", cwd=EXAMPLE)

    before, *frames = done.stdout.decode().split("frame of ")
    assert before.endswith("self-test: ok\n")
    for frame, picture in zip(frames, pictures, strict=True):
        [expected] = edgeport.run(tmp_path / "edgeport/shapes/shapes_vela.tflite", picture, output=None).found
        rows = [line.split() for line in frame.splitlines()[1:]]
        assert [row[0] for row in rows] == [found.name for found in expected] != []
        # Each side has rounded to the last digit.
        np.testing.assert_allclose([float(row[1]) for row in rows], [found.score for found in expected], atol=1.1e-4)
        np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), [found.box for found in expected], atol=0.011)
