import json

import numpy as np
import pytest
from PIL import Image

from edgeport.errors import BadSamples
from edgeport.options import PreprocessingOptions
from edgeport.samples import InputSpec
from edgeport.samples.labels import match_classes, read_examples, read_scenes
from tests.samples.harness import codes, pixels, save_pictures, stacked, taking

BOX = (50, 20, 150, 60)
VOC = """<annotation><size><width>200</width><height>100</height></size>
<object><name> dog </name><difficult>0</difficult><part><name>head</name></part>
<bndbox><xmin>50</xmin><ymin>20.0</ymin><xmax>150</xmax><ymax>60</ymax></bndbox></object>
<object><name>cat</name><difficult>1</difficult>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox></object></annotation>"""
COCO = {
    "images": [{"id": "p7", "file_name": "a.JPG", "width": 200, "height": 100}],
    "categories": [{"id": 1, "name": "cat"}, {"id": 18, "name": "dog"}],
    "annotations": [{"image_id": "p7", "category_id": 18, "bbox": [50, 20, 100, 40], "segmentation": []}],
}


def lay_out(root, picture, **files):
    (root / picture).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(root / picture)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", newline="")
    return root


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.4 0.5 0.4",
        "\ufeff1 0.5 0.4 0.5 0.4\r\n\r\n",
        "\n 1.0\t.5  4e-1 0.5 0.4 \n# checked\n",
        "1 0.5 0.4 0.5 0.4 0.93",
        "1 0.25 0.2 0.75 0.2 0.5 0.6",
        "1 0.5 0.4 0.5 0.4 0.3 0.3 2",
    ],
)
def test_yolo_lines_as_people_save_them(tmp_path, text):
    (thing,) = read_scenes(lay_out(tmp_path, "images/a.JPG", **{"labels/a.txt": text})).scenes[0].things
    assert thing.label == 1 and thing.box == pytest.approx(BOX)


def test_yolo_polygons_and_keypoints(tmp_path):
    lay_out(tmp_path, "a.jpg", **{"a.txt": "0 0.5 0.4 0.5 0.4 0.1 0.2 0 0"})
    assert read_scenes(tmp_path).scenes[0].things[0].outline == [pytest.approx([100, 40, 100, 40, 20, 20, 0, 0])]
    assert read_scenes(tmp_path, keypoints=2).scenes[0].things[0].keypoints == pytest.approx([20, 20, 2, 0, 0, 0])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dog 0.5 0.4 0.5 0.4", "'dog'"),
        ("1 0,5 0,4 0,5 0,4", "'0,5'"),
        ("1 0.5 0.4 0.5", "4 values"),
        ("1 100 40 100 40", "100 is not a fraction"),
        ("-1 0.5 0.4 0.5 0.4", "not a whole number"),
        ("1 0.5 nan 0.5 0.4", "not a fraction"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, message):
    with pytest.raises(BadSamples, match=rf"Line 2 of .*a\.txt.*{message}"):
        read_scenes(lay_out(tmp_path, "a.jpg", **{"a.txt": f"0 .5 .5 .1 .1\n{line}"}))


@pytest.mark.parametrize("names", ["[no, '007']", "\n  - no\n  - 007", "\n  1: 007\n  0: no", "{'0': no, '1': 007}"])
def test_names_as_a_list_or_a_map(tmp_path, names):
    files = {"data.yaml": f"val: images/val\nnames: {names}", "labels/val/a.TXT": "1 .5 .5 .1 .1"}
    assert read_scenes(lay_out(tmp_path, "images/val/a.jpg", **files)).names == {0: "no", 1: "007"}
    assert read_scenes(tmp_path / "images" / "val").names == {0: "no", 1: "007"}
    assert read_scenes(lay_out(tmp_path / "other", "a.jpg", **{"a.txt": ""})).names == {}


def test_empty_missing_and_corrupt(tmp_path):
    lay_out(tmp_path, "images/a.jpg", **{"labels/a.txt": "", "images/c.jpg": "", "labels/classes.txt": "cat\r\n"})
    found = read_scenes(lay_out(tmp_path, "images/b.jpg"))
    assert [scene.things for scene in found.scenes] == [[], []] and found.names == {0: "cat"}
    assert codes(found) == ["skipped-samples", "unlabelled-pictures"]


@pytest.mark.parametrize(
    ("picture", "files", "given"),
    [
        ("a.JPG", {"a.xml": VOC}, "."),
        ("JPEGImages/a.JPG", {"Annotations/a.xml": "\ufeff" + VOC}, "."),
        ("JPEGImages/a.JPG", {"Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a\r\n"}, "ImageSets/Main/val.txt"),
        ("a.JPG", {"_annotations.coco.json": json.dumps(COCO)}, "."),
        (
            "val2017/a.JPG",
            {"annotations/instances_val2017.json": json.dumps(COCO)},
            "annotations/instances_val2017.json",
        ),
        ("photos/day 1/a.JPG", {"result.json": "\ufeff" + json.dumps(COCO)}, "result.json"),
    ],
)
def test_voc_and_coco_layouts(tmp_path, picture, files, given):
    found = read_scenes(lay_out(tmp_path, picture, **files) / given)
    (thing,) = (thing for thing in found.scenes[0].things if not thing.ignored)
    assert (found.names[thing.label], thing.box, found.scenes[0].size) == ("dog", BOX, (200, 100))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "None of the 1 pictures"),
        ({"a.xml": VOC[:-9]}, "not a Pascal VOC"),
        ({"a.xml": VOC.replace("xmax", "right")}, "no bndbox/xmax"),
        ({"x.json": json.dumps(COCO).replace("[50,", "[NaN,")}, "Annotation 1 of .* nan wide"),
        ({"a.txt": "0 .5 .5 -.1 .1"}, "-20 wide"),
        ({"data.yaml": "train: .\nval: gone", "a.txt": ""}, "leads to no pictures"),
        ({"x.json": "[1, 2]"}, "not a COCO"),
        ({"x.json": json.dumps(COCO).replace("bbox", "box")}, "no 'bbox'"),
        ({"x.json": json.dumps(COCO).replace("a.JPG", "b.JPG")}, "None of the pictures"),
    ],
)
def test_bad_labels_are_explained(tmp_path, files, message):
    with pytest.raises(BadSamples, match=message):
        read_scenes(lay_out(tmp_path, "a.JPG", **files))


@pytest.mark.parametrize(
    ("names", "numbering", "model", "kept", "expected", "doubted"),
    [
        ({0: "Traffic_Light", 1: "car"}, "model", ["car", "bus", "traffic light"], None, {0: 2, 1: 0}, False),
        ({0: "car", 1: "motorbike"}, "model", ["car", "motorcycle"], None, {0: 0, 1: 1}, True),
        ({0: "person", 1: "car"}, "model", ["person"], None, {0: 0}, True),
        ({0: "a", 1: "b", 2: "c"}, "model", ["2"], [2], {2: 0}, False),
        ({0: "a", 1: "b"}, "model", ["0", "1", "2"], None, {0: 0, 1: 1}, True),
        ({1: "a", 5: "b"}, "coco", ["0", "1"], None, {1: 0, 5: 1}, False),
        ({1: "a", 5: "b"}, "coco", list("01234"), None, {1: 0, 5: 4}, False),
        ({1: "a", 5: "b"}, "coco", list("012345"), None, {1: 1, 5: 5}, False),
        ({0: "cat", 1: "dog"}, "alphabet", ["0", "1"], None, {0: 0, 1: 1}, False),
    ],
)
def test_classes_match_by_name_then_by_number(names, numbering, model, kept, expected, doubted):
    matched, findings = match_classes(set(names), names, numbering, model, kept)
    assert (matched, bool(findings)) == (expected, doubted)


def test_an_order_that_cannot_be_told_asks_for_names():
    with pytest.raises(BadSamples, match="--names"):
        match_classes({0, 1}, {0: "cat", 1: "dog"}, "alphabet", ["0", "1", "2"])


@pytest.mark.parametrize(
    ("folders", "labels"),
    [(["train", "bus"], [0, 0, 1, 1]), (["2", "10"], [10, 10, 2, 2]), (["train/a", "val/a", "val/b"], [0, 0, 1, 1])],
)
def test_class_folders(tmp_path, folders, labels):
    for folder in folders:
        save_pictures(tmp_path / folder, 2)
    assert read_examples(tmp_path, InputSpec(taking((1, 32, 32, 3)), {}, PreprocessingOptions())).labels == labels


@pytest.mark.parametrize("y", [[2, 0, 1], [[2], [0], [1]], np.eye(3)[[2, 0, 1]], [2.0, 0, 1], ["c", "a", "b"]])
def test_npz_labels(tmp_path, y):
    np.savez(tmp_path / "val.npz", x=pixels(3), y=y)
    found = read_examples(tmp_path / "val.npz", InputSpec(taking((1, 32, 32, 3)), {}, PreprocessingOptions()))
    assert found.labels == [2, 0, 1]
    np.testing.assert_array_equal(stacked(found.samples), pixels(3))


@pytest.mark.parametrize(
    ("more", "message"), [({}, "no labels"), ({"y": [1]}, "3 samples"), ({"y": [0, -1, 0.5]}, "not class")]
)
def test_bad_npz_labels(tmp_path, more, message):
    np.savez(tmp_path / "val.npz", x=pixels(3), **more)
    with pytest.raises(BadSamples, match=message):
        read_examples(tmp_path / "val.npz", InputSpec(taking((1, 32, 32, 3)), {}, PreprocessingOptions()))
