"""Models whose answers are known, for the tests of scoring."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from edgeport.graph import Builder
from edgeport.heads import Detector
from edgeport.heads.record import Boxes, Level, Prototypes, Scores, View

ROOT = Path(__file__).resolve().parents[2]
DEMO, DEMO_DATA = ROOT / "models" / "shapes.onnx", ROOT / "calib" / "shapes"
SIZE = 64


def always_finding(boxes, scores, extra=None, values=None, prototypes=None):
    """A detector with a 64x64 input that gives these rows, in input pixels, whatever it sees."""
    b = Builder()
    b.input("x", (1, SIZE, SIZE, 3))
    arrays = [np.float32(array) for array in (boxes, scores, values, prototypes) if array is not None]
    views = [View(index, array.shape[-1], 0, array.shape[-1]) for index, array in enumerate(arrays)]
    level = Level((1, len(boxes)), (0, 0), 1, ((0, 0, 1, 1, 1, 1),), *views[:2], extra=views[2] if extra else None)
    head = Detector(
        family="ssd",
        names=("cat", "dog")[: len(scores[0])],
        size=(SIZE, SIZE),
        boxes=Boxes("corners"),
        scores=Scores("none"),
        levels=(level,),
        extra=extra,
        prototypes=None if prototypes is None else Prototypes((SIZE, SIZE), views[3]),
    )
    return b.graph(*(b.constant(array, name=f"part{index}") for index, array in enumerate(arrays))), head


def yolo_set(folder, *lines, size=(128, 64)):
    """One picture. Letterboxed to 64x64, its point (x, y) lies at (x / 2, 16 + y / 2)."""
    Image.new("RGB", size).save(folder / "a.png")
    (folder / "a.txt").write_text("\n".join(lines))
    return folder


def coco_set(folder, *annotations):
    Image.new("RGB", (128, 64)).save(folder / "a.png")
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 128, "height": 64}],
        "categories": [{"id": 17, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 17, **annotation} for annotation in annotations],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def dense(weights, last=None):
    b = Builder()
    weights = np.float32(weights)
    y = b.dense(b.input("x", (1, weights.shape[1])), weights, name="y")
    return b.graph(b.softmax(y) if last == "SOFTMAX" else b.op(last, y) if last else y)
