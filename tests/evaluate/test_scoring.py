"""Each expected figure is worked out from the metric's definition."""

import numpy as np
import pytest

from edgeport.errors import BadSamples, UsageError
from edgeport.evaluate import score_graph
from edgeport.graph import Builder
from edgeport.heads import Classifier
from edgeport.heads.record import Extra
from edgeport.manifest import Preprocessing
from tests.evaluate.harness import SIZE, always_finding, coco_set, dense, yolo_set

LETTERBOX = Preprocessing(resize="letterbox")
CAT = "0 0.5 0.5 0.5 0.5"
ON_CAT, ELSEWHERE = [16, 24, 48, 40], [0, 16, 8, 24]


def score(model, data, preprocessing=LETTERBOX):
    return score_graph(*model, preprocessing, data)


@pytest.mark.parametrize(
    ("boxes", "scores", "expected"),
    [
        ([ON_CAT], [[0.9]], (100, 100)),
        ([ON_CAT, ELSEWHERE], [[0.9], [0.8]], (100, 100)),
        ([ON_CAT, ELSEWHERE], [[0.8], [0.9]], (50, 50)),
        ([[16, 24, 16 + 32 * 0.72, 40]], [[0.9]], (50, 100)),
        ([ON_CAT], [[0.0, 0.9]], (0, 0)),
        ([ON_CAT], [[0.0005]], (0, 0)),
    ],
)
def test_box_map(tmp_path, boxes, scores, expected):
    metrics = score(always_finding(boxes, scores), yolo_set(tmp_path, CAT)).metrics
    assert (metrics["map"], metrics["map50"]) == pytest.approx(expected)


def test_stretched_pictures_map_back_too(tmp_path):
    model = always_finding([[16, 16, 48, 48]], [[0.9]])
    assert score(model, yolo_set(tmp_path, CAT), Preprocessing()).headline == pytest.approx(100)


def test_classes_count_alike_however_many_labels_they_have(tmp_path):
    scores = score(always_finding([ON_CAT], [[0.9, 0]]), yolo_set(tmp_path, CAT, "1 .1 .1 .1 .1", "1 .9 .9 .1 .1"))
    assert [(row.name, row.labels, round(row.score)) for row in scores.classes] == [("cat", 1, 100), ("dog", 2, 0)]
    assert scores.headline == pytest.approx(50)


def test_finding_a_crowd_is_no_mistake(tmp_path):
    data = coco_set(tmp_path, {"bbox": [32, 16, 64, 32]}, {"bbox": [0, 0, 30, 30], "iscrowd": 1})
    assert score(always_finding([ON_CAT, ELSEWHERE], [[0.8], [0.9]]), data).headline == pytest.approx(100)


def masked(width):
    prototypes = -np.ones((SIZE, SIZE, 1))
    prototypes[24:40, 16 : 16 + width] = 1
    return always_finding([ON_CAT], [[0.9]], Extra("mask"), [[1]], prototypes)


@pytest.mark.parametrize(("width", "expected"), [(32, 100), (23, 50), (8, 0)])
def test_mask_map(tmp_path, width, expected):
    metrics = score(masked(width), yolo_set(tmp_path, "0 .25 .25 .75 .25 .75 .75 .25 .75")).metrics
    assert (metrics["map"], metrics["mask_map"]) == pytest.approx((100, expected))


def test_masks_as_run_lengths(tmp_path):
    runs = {"size": [64, 128], "counts": [32 * 64 + 16, *[32, 32] * 63, 32, 16 + 32 * 64]}
    data = coco_set(tmp_path, {"bbox": [32, 16, 64, 32], "segmentation": runs})
    assert score(masked(32), data).metrics["mask_map"] == pytest.approx(100)
    with pytest.raises(BadSamples, match="cannot be scored"):
        score(masked(32), coco_set(tmp_path, {"bbox": [32, 16, 64, 32], "segmentation": {"runs": 1}}))


def test_boxes_alone_are_scored_without_masks_in_the_labels(tmp_path):
    scores = score(masked(32), yolo_set(tmp_path, CAT))
    assert list(scores.metrics) == ["map", "map50"] and scores.findings[0].code == "boxes-only"


@pytest.mark.parametrize(("similarity", "expected"), [(1, 100), (0.72, 50), (0.3, 0)])
def test_keypoint_map(tmp_path, similarity, expected):
    # COCO's similarity is exp(-distance**2 / (8 * sigma**2 * area)), and its nose has a sigma of 0.026.
    distance = np.sqrt(-np.log(similarity) * 8 * 0.026**2 * 2000)
    model = always_finding([ON_CAT], [[0.9]], Extra("keypoints", dimensions=3), [[32 + distance / 2, 32, 1] * 17])
    data = coco_set(tmp_path, {"bbox": [32, 16, 64, 32], "area": 2000, "keypoints": [64, 32, 2] + [0] * 48})
    assert score(model, data).metrics["keypoint_map"] == pytest.approx(expected)


def test_keypoints_from_yolo_labels(tmp_path):
    model = always_finding([ON_CAT], [[0.9]], Extra("keypoints", dimensions=2), [[32, 32, 16, 24]])
    assert score(model, yolo_set(tmp_path, f"{CAT} .5 .5 .25 .25")).metrics["keypoint_map"] == pytest.approx(100)


@pytest.mark.parametrize(("angle", "expected"), [(np.pi / 4, 100), (-np.pi / 4, 0)])
def test_oriented_boxes_overlap_as_polygons(tmp_path, angle, expected):
    half_long, half_short = 20 * np.sqrt(2), 5 * np.sqrt(2)
    model = always_finding(
        [[32 - half_long, 32 - half_short, 32 + half_long, 32 + half_short]], [[0.9]], Extra("angle"), [[angle]]
    )
    polygon = " ".join(str(value / 64) for value in (17, 7, 57, 47, 47, 57, 7, 17))
    assert score(model, yolo_set(tmp_path, f"0 {polygon}", size=(512, 512))).headline == pytest.approx(expected)


def test_labels_without_objects_are_refused(tmp_path):
    with pytest.raises(BadSamples, match="no objects"):
        score(always_finding([ON_CAT], [[0.9]]), yolo_set(tmp_path, ""))


def test_top1_and_confusion(tmp_path):
    np.savez(tmp_path / "val.npz", x=np.eye(3)[[0, 0, 1, 1, 2]], y=[0, 0, 0, 1, 1])
    scores = score_graph(dense(np.eye(3)), Classifier(names=("a", "b", "c")), None, tmp_path / "val.npz")
    assert scores.metrics == {"top1": 60} and scores.confusion == [[2, 1, 0], [0, 1, 1]]
    assert [(row.name, round(row.score)) for row in scores.classes] == [("a", 67), ("b", 50)]


@pytest.mark.parametrize("last", [None, "LOGISTIC"])
def test_one_output_says_yes_or_no(tmp_path, last):
    np.savez(tmp_path / "val.npz", x=[[-0.2], [0.2], [3], [3]], y=[0, 1, 1, 0])
    assert score_graph(dense([[1]], last), None, None, tmp_path / "val.npz").headline == 75


def test_other_outputs_cannot_be_scored(tmp_path):
    b = Builder()
    with pytest.raises(UsageError, match="edgeport run"):
        score_graph(b.graph(b.op("RELU", b.input("x", (1, 8, 8, 3)))), None, None, tmp_path)
