import json

import numpy as np
import pytest

from edgeport import rewrites
from edgeport.heads import arrange, head_from_json, recognise_outputs
from edgeport.runtime import Runner
from tests.heads import zoo
from tests.heads.zoo import SIZE, assert_same_rows, corners_of, network_of, own_outputs, picture, rows_of


@pytest.mark.parametrize(
    ("classes", "options"),
    [(1, {}), (4, {"bins": 1}), (64, {}), (4, {"levels": 1}), (2, {"levels": 4, "size": (64, 64), "bins": 8})],
)
def test_yolov8_is_cut_at_its_last_convolutions(tmp_path, classes, options):
    model = zoo.yolov8(classes, **options)
    network, image = network_of(model, tmp_path), picture(options.get("size", SIZE))
    strides = [8, 16, 32, 64][: options.get("levels", 3)]
    assert [output.shape for output in network.graph.outputs] == [
        (1, image.shape[1] // stride, image.shape[2] // stride, width)
        for stride in strides
        for width in (4 * options.get("bins", 16), classes)
    ]
    assert {op.type for op in network.graph.ops} <= {"CONV_2D", "PAD"}
    assert [output.logit_range for output in network.graph.outputs[:2]] == [None, (-10, 4)]
    table, rows = own_outputs(model, image)[0][0].T, rows_of(network.graph, network.head, image)
    np.testing.assert_allclose(rows.boxes, corners_of(table), atol=2e-3)
    np.testing.assert_allclose(rows.scores, table[:, 4:], atol=1e-5)


def test_normalised_boxes_give_the_same_head(tmp_path):
    assert network_of(zoo.yolov8(normalised=True), tmp_path).head == network_of(zoo.yolov8(), tmp_path).head


def test_an_export_that_stops_at_its_maps_is_read_by_convention(tmp_path):
    network = network_of(zoo.yolov8(ending="maps"), tmp_path)
    assert "YOLOv8" in network.findings[0].message
    assert network.head == network_of(zoo.yolov8(), tmp_path).head


@pytest.mark.parametrize(
    ("extra", "task"), [("mask", "segment"), ("keypoints", "pose"), ("angle", "obb"), ("free_angle", "obb")]
)
def test_extras(tmp_path, extra, task):
    model, image = zoo.yolov8(extra=extra), picture()
    network = network_of(model, tmp_path)
    assert network.head.task == task
    assert [output.shape[3] for output in network.graph.outputs[:2]] == [64, 3]
    table, *prototypes = own_outputs(model, image)
    rows = rows_of(network.graph, network.head, image)
    np.testing.assert_allclose(rows.boxes, corners_of(table[0].T), atol=2e-3)
    np.testing.assert_allclose(rows.extras.reshape(len(rows.boxes), -1), table[0, 7:].T, atol=2e-3)
    if prototypes:
        np.testing.assert_allclose(Runner(network.graph)(image)[-1], prototypes[0].transpose(0, 2, 3, 1), atol=1e-4)
    assert head_from_json(json.loads(json.dumps(network.head.to_json()))) == network.head


@pytest.mark.parametrize(("ending", "family"), [("nms", "yolov8"), ("topk", "yolo-end-to-end")])
def test_selection_is_cut_off_and_reproduced(tmp_path, ending, family):
    model, image = zoo.yolov8(ending=ending, bins=16 if ending == "nms" else 1), picture()
    network = network_of(model, tmp_path)
    assert (network.head.family, network.remainder) == (family, None)
    theirs = own_outputs(model, image)[0][0]
    limit = 1000 if ending == "nms" else 20
    found = network.head.decode(Runner(network.graph)(image), SIZE, limit=limit, every_class=True)
    assert len(theirs) >= 10
    assert_same_rows(np.c_[found.boxes, found.scores, found.classes], theirs)
    as_it_is = recognise_outputs(zoo.source_of(model, tmp_path).graph, {})
    if ending == "topk":
        np.testing.assert_allclose(as_it_is.decode([theirs], SIZE).boxes, found.boxes, atol=2e-3)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        (lambda: zoo.yolov5(1), "yolov5"),
        (lambda: zoo.yolov5(version=3), "yolov5"),
        (lambda: zoo.yolov5(with_maps=True), "yolov5"),
        (lambda: zoo.yolox(4), "yolox"),
        (lambda: zoo.yolox(1), "yolox"),
    ],
)
def test_heads_with_objectness(tmp_path, model, family):
    network, image = network_of(model(), tmp_path), picture()
    assert (network.head.family, network.findings) == (family, [])
    table, rows = own_outputs(model(), image)[0][0], rows_of(network.graph, network.head, image)
    assert_same_rows(np.c_[rows.boxes, rows.scores], np.c_[corners_of(table), table[:, 4:5] * table[:, 5:]], 5e-3)


def test_undecoded_yolox_reads_as_the_decoded_one(tmp_path):
    network = network_of(zoo.yolox(decoded=False), tmp_path)
    assert "YOLOX" in network.findings[0].message
    assert network.head == network_of(zoo.yolox(), tmp_path).head


@pytest.mark.parametrize("build", [zoo.yolov8, zoo.yolov5, lambda **size: zoo.yolov8(extra="mask", **size)])
def test_a_resized_head_is_that_of_an_export_at_the_new_size(tmp_path, build):
    network = network_of(build(), tmp_path)
    graph, head = arrange(rewrites.resize(network.graph, (128, 32)), network.head, "raw")
    assert head == network_of(build(size=(128, 32)), tmp_path).head
    outputs = Runner(graph)(picture((128, 32)))
    np.testing.assert_array_equal(network.head.decode(outputs, (128, 32)).boxes, head.decode(outputs, (128, 32)).boxes)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("{1: 'b', 0: \"it's\", 2: 'ç'}", ("it's", "b", "ç")),
        ('{"0": "a", "1": "b", "2": "c"}', ("a", "b", "c")),
        ('["a", "b", "c"]', ("a", "b", "c")),
        ('["a", "b"]', ("0", "1", "2")),
        ("__import__('os')", ("0", "1", "2")),
        ("{", ("0", "1", "2")),
    ],
)
def test_names_come_from_metadata(tmp_path, names, expected):
    assert network_of(zoo.yolov8(levels=1, names=names), tmp_path).head.names == expected


@pytest.mark.parametrize("rank", [4, 5])
def test_raw_yolov5_takes_recorded_anchors_or_says_that_it_assumes_them(tmp_path, rank):
    anchors = (np.array([5, 7, 9, 6, 11, 13]) * [[1], [2], [3]]).tolist()
    assert (
        network_of(zoo.yolov5(raw=rank, anchors=str(anchors)), tmp_path).head == network_of(zoo.yolov5(), tmp_path).head
    )
    assert "default anchors" in network_of(zoo.yolov5(raw=rank), tmp_path).findings[0].message


def test_raw_yolov5s_mask_coefficients_are_not_read_as_classes(tmp_path):
    net, maps = zoo.pyramid()
    levels = [net("Sigmoid", net.conv(x, 3 * (5 + 3 + 32), relu=False)) for x in maps]
    assert len(network_of(net.model(*levels), tmp_path).head.names) == 35
    prototypes = net.conv(net("Resize", maps[0], "", [1.0, 1.0, 2.0, 2.0]), 32)
    assert network_of(net.model(*levels, prototypes), tmp_path).head is None


def test_a_feature_pyramid_is_no_detector(tmp_path):
    net, maps = zoo.pyramid()
    assert network_of(net.model(*(net.conv(x, 24, relu=False) for x in maps)), tmp_path).head is None


def test_corners_made_by_a_matrix_and_scores_with_objectness_multiplied_in(tmp_path):
    """YOLOv7's export with NMS."""
    net = zoo.continuing(plain := zoo.yolov5())
    to_corners = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    boxes = net("MatMul", net.slice("table", 2, 0, 4), to_corners)
    scores = net("Transpose", net("Mul", net.slice("table", 2, 5, 8), net.slice("table", 2, 4, 5)), perm=[0, 2, 1])
    kept = net("NonMaxSuppression", boxes, scores, [300], [0.45], [0.25])
    assert network_of(net.model(kept, integers=[kept]), tmp_path).head == network_of(plain, tmp_path).head


def test_prototypes_whose_shape_does_not_show_their_layout(tmp_path):
    model, image = zoo.yolov8(extra="mask", size=(32, 32), levels=2), picture((32, 32))
    source, theirs = zoo.source_of(model, tmp_path), own_outputs(model, image)
    assert theirs[1].shape == (1, 8, 8, 8)
    network = network_of(model, tmp_path)
    masks = network.head.decode(Runner(network.graph)(image), (32, 32)).masks
    assert masks.any()
    assert (
        recognise_outputs(rewrites.simplify(source.graph), {}).decode(theirs, (32, 32)).masks != masks
    ).mean() < 1e-3
