"""`eval`, `run` and the agreement figure for a segmenter and for heat-map pose."""

import json
import re

import numpy as np
import onnx
import pytest
from PIL import Image

import edgeport
from edgeport.cli.inference import _summary
from edgeport.errors import BadSamples
from edgeport.evaluate.agreement import Agreement
from edgeport.evaluate.confidence import mean_iou
from edgeport.graph import Builder, write_tflite
from edgeport.heads.keypoints import COCO_SIGMAS
from tests.heads.test_fomo import fomo
from tests.heads.test_segmenter import EIGHT, segmenter
from tests.heads.zoo import picture
from tests.pipeline.harness import edgeport_command

FED = {"mean": 0, "std": 255}
CLASSES = np.repeat(np.repeat([[0, 0, 1, 2]], 32, axis=0), 8, axis=1).astype(np.uint8)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path)


def colours(classes):
    return np.eye(3, dtype=np.uint8)[classes] * 255


def by_colour(folder, classes=3):
    """A segmenter whose class is the strongest colour."""
    build = Builder()
    scores = build.conv(build.input("x", (1, 32, 32, 3)), np.eye(3, dtype=np.float32)[:classes, None, None])
    (folder / "m.tflite").write_bytes(write_tflite(build.graph(build.softmax(scores))))
    return folder / "m.tflite"


def palette(labels):
    image = Image.fromarray(labels)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


CITYSCAPES_IDS = np.array([7, 8, 11, *[0] * 253], np.uint8)
LAYOUTS = {
    "ultralytics": ("images/val/a.png", "masks/val/a.png", np.asarray),
    "voc": ("JPEGImages/a.bmp", "SegmentationClass/a.png", palette),
    "cityscapes": ("leftImg8bit/val/x/a_leftImg8bit.png", "gtFine/val/x/a_gtFine_labelIds.png", CITYSCAPES_IDS.take),
    "beside": ("a b.png", "A B_mask.PNG", lambda labels: np.dstack([labels] * 3)),
    "described": ("images/val/a.png", "truth/val/a.png", lambda labels: np.where(labels == 255, 9, labels + 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_mean_iou_on_masks(layout, tmp_path):
    image, mask, stored = LAYOUTS[layout]
    labels, data = CLASSES.copy(), tmp_path / "data"
    labels[:, 12:16], labels[:, 28:] = 1, 255
    save(data / image, colours(CLASSES))
    save(data / mask, stored(labels))
    if layout == "described":
        mapping = "label_mapping: {-1: ignore_label, 1: 0, 2: 1, 3: 2, 9: ignore_label}"
        (data / "data.yaml").write_text(f"val: images/val\nmasks_dir: truth\nnames: [r, g, b]\n{mapping}\n")
    scores = edgeport.eval(by_colour(tmp_path), data, **FED)
    # Class 0 has 12 of the 16 columns that the model gives it, and class 1 has 8 of its 12.
    assert [row.score for row in scores.classes] == pytest.approx([75, 100 * 8 / 12, 100])
    assert scores.metrics == pytest.approx({"miou": (175 + 100 * 8 / 12) / 3, "pixel_accuracy": 100 * 24 / 28})
    assert (scores.samples, scores.findings) == (1, [])


def test_black_and_white_masks_and_faulty_ones(tmp_path):
    model, binary = by_colour(tmp_path, 2), CLASSES % 2
    save(tmp_path / "data/images/a.png", colours(binary))
    with pytest.raises(BadSamples, match="has a mask"):
        edgeport.eval(model, tmp_path / "data", **FED)
    for mask, fault in [(colours(binary), "holds colours"), (binary[:16], "is 32x16, and its picture 32x32")]:
        save(tmp_path / "data/masks/a.png", mask)
        with pytest.raises(BadSamples, match=fault):
            edgeport.eval(model, tmp_path / "data", **FED)
    save(tmp_path / "data/masks/a.png", binary * 255)
    assert [row.score for row in edgeport.eval(model, tmp_path / "data", **FED).classes] == [100, 100]


def test_only_the_validation_split_is_scored_and_a_missing_mask_is_named(tmp_path):
    for name in ("train/images/a", "train/images/b", "Valid/images/c", "Valid/images/d"):
        save(tmp_path / f"data/{name}.png", colours(CLASSES))
    save(tmp_path / "data/train/masks/a.png", CLASSES)
    save(tmp_path / "data/Valid/masks/c.png", CLASSES)
    scores = edgeport.eval(by_colour(tmp_path), tmp_path / "data", **FED)
    assert scores.samples == 1
    assert [each.message for each in scores.findings] == ["1 of 2 pictures have no mask, and are not scored: d.png."]


def test_run_undoes_the_letterbox(tmp_path):
    classes = CLASSES[:8].repeat(2, axis=0).repeat(2, axis=1)
    save(tmp_path / "a.png", colours(classes))
    result = edgeport.run(by_colour(tmp_path), tmp_path / "a.png", tmp_path / "out", resize="letterbox", **FED)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/a_classes.png"), classes)
    shares = [(found.index, found.score, found.box) for found in result.found[0]]
    assert shares == [(0, 0.5, [0, 0, 32, 16]), (1, 0.25, [32, 0, 48, 16]), (2, 0.25, [48, 0, 64, 16])]
    assert "   50.0% of the pixels  0  at 0, 0, 32, 16" in _summary(result, None)


def test_stray_pixels_do_not_count_as_a_class_but_a_rare_class_does():
    assert mean_iou([np.array([[9000, 450, 0], [9000, 500, 2]])] * 4).value == pytest.approx(95)
    assert mean_iou([np.array([[9000, 0], [9010, 10]])] * 4).poor
    assert mean_iou([np.array([[9000, 0], [9000, 0]])] * 4).lacking


def test_a_converted_segmenter_is_compared_with_float(tmp_path):
    onnx.save(segmenter(EIGHT, "argmax"), tmp_path / "m.onnx")
    for seed in range(8):
        save(tmp_path / f"calib/{seed}.png", (255 * picture(seed=seed)[0]).astype(np.uint8))
    build = edgeport.convert(
        tmp_path / "m.onnx", calib=tmp_path / "calib", output=tmp_path, effort="fast", classes="0,2,3", **FED
    )
    agreement = json.loads((tmp_path / "m.json").read_text())["agreement"]
    assert agreement["measure"] == "miou"
    assert 80 < agreement["value"] < 100
    assert build.frame.decode_ms > 0
    scores = edgeport.eval(build.files[0], tmp_path / "calib", float_model=tmp_path / "m.onnx")
    assert scores.metrics["miou_against_float"] == pytest.approx(agreement["value"], abs=2)
    page = (tmp_path / "m.html").read_text()
    assert page.count("data:image/jpeg") >= 2
    assert re.search(r"class [023] \d+%", page)


def test_a_segmenter_known_by_its_names_stays_one_in_eval_and_compile(tmp_path):
    source = tmp_path / "m.onnx"
    onnx.save(segmenter("linear align_corners 2", classes=3, stride=2, size=(16, 16)), source)
    (tmp_path / "names.txt").write_text("a\nb\nc\n")
    for seed in range(2):
        save(tmp_path / f"data/images/{seed}.png", (255 * picture((16, 16), seed=seed)[0]).astype(np.uint8))
        save(tmp_path / f"data/masks/{seed}.png", CLASSES[::2, ::2])
    quick = {"output": tmp_path, "verify": False}
    build = edgeport.convert(
        source, calib=tmp_path / "data/images", names=tmp_path / "names.txt", effort="fast", **quick, **FED
    )
    rows = edgeport.eval(build.files[0], tmp_path / "data", float_model=source).table()
    assert {row.name: row.float_score for row in rows} == pytest.approx({row.name: row.score for row in rows}, abs=3)
    edgeport.compile(build.files[0], classes="c,a", name="two", **quick)
    head = json.loads((tmp_path / "two.json").read_text())["head"]
    assert (head["names"], head["grid"], head["resizes"][0]["coordinates"]) == (["c", "a"], [8, 8], "align_corners")


def test_an_interval_is_rounded_outwards():
    agreed = Agreement("miou", 8, 999, 1000, {}, "", True, interval=(99.86, 99.94), mean_iou=99.9)
    assert "99 to 100%" in agreed.certainty


def test_keypoint_similarity_on_cocos_17_for_a_model_with_13(tmp_path):
    build = Builder()
    weights = np.zeros((13, 4, 4, 3), np.float32)
    weights[..., 0] = 1  # Every keypoint is at the red block.
    heat = build.conv(build.input("x", (1, 32, 32, 3)), weights, np.full(13, -8, np.float32), stride=4)
    (tmp_path / "m.tflite").write_bytes(write_tflite(build.graph(build.op("LOGISTIC", heat))))
    image = np.zeros((32, 32, 3), np.uint8)
    image[8:12, 20:24, 0] = 255
    save(tmp_path / "data/images/a.png", image)
    points = np.zeros((17, 3))
    points[0], points[1], points[5] = (22 / 32, 10 / 32, 2), (0.1, 0.1, 2), (22 / 32, 13 / 32, 2)
    (tmp_path / "data/labels").mkdir()
    lines = (" ".join(map(str, [0, 0.5, 0.5, 1, 1, *person.ravel()])) for person in (points * (0.5, 1, 1), points))
    (tmp_path / "data/labels/a.txt").write_text("\n".join(lines))
    scores = edgeport.eval(tmp_path / "m.tflite", tmp_path / "data", **FED)
    shoulder = 100 * np.exp(-(3**2) / (2 * 0.53 * 32**2 * (2 * COCO_SIGMAS[5]) ** 2))
    assert {row.name: row.score for row in scores.classes} == pytest.approx({"nose": 100, "left shoulder": shoulder})
    (found,) = edgeport.run(tmp_path / "m.tflite", tmp_path / "data/images/a.png", tmp_path / "out", **FED).found[0]
    assert found.keypoints == [[22, 10, 1]] * 13


@pytest.mark.slow
def test_fomos_scores_have_their_own_headings(tmp_path):
    onnx.save(fomo(), tmp_path / "m.onnx")
    save(tmp_path / "data/a.png", (255 * picture()[0]).astype(np.uint8))
    (tmp_path / "data/a.txt").write_text("0 0.5 0.5 1 1\n")
    printed = edgeport_command("eval", tmp_path / "m.onnx", "--data", "data", cwd=tmp_path).stdout
    assert "centre AP" in printed
    assert "centre mAP" in printed
