from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

from benchmarks import ssd_models
from edgeport import rewrites
from edgeport.errors import UsageError
from edgeport.graph import Builder, Op, Tensor, write_tflite
from edgeport.heads import arrange, recognise_outputs
from edgeport.importers import load
from edgeport.runtime import Runner
from edgeport.stages.cut import cut_network
from tests.heads import zoo
from tests.heads.zoo import SIZE, assert_same_rows, network_of, own_outputs, picture, rows_of

PIXELS = np.array(SIZE[::-1] * 2)


@pytest.mark.parametrize("options", [{}, {"classes": 2}, {"classes": 5, "anchors_first": True}, {"jitter": 0.02}])
def test_priors_and_variances_are_read_from_the_graph(tmp_path, options):
    model, image = zoo.ssd(**options), picture()
    network = network_of(model, tmp_path)
    assert (network.head.family, network.head.boxes.rate) == ("ssd", 0.2)
    assert (len(network.head.levels[0].priors) > 3) == ("jitter" in options)
    scores, boxes = own_outputs(model, image)
    rows = rows_of(network.graph, network.head, image)
    assert_same_rows(np.c_[rows.boxes / PIXELS, rows.scores], np.c_[boxes[0], scores[0, :, 1:]])


@pytest.mark.parametrize("anchors_first", [False, True])
def test_nms_is_reproduced_with_its_own_thresholds(tmp_path, anchors_first):
    model, image = zoo.ssd(ending="nms", anchors_first=anchors_first), picture()
    network = network_of(model, tmp_path)
    assert vars(network.head.selection) == {"score": 0.05, "iou": 0.5, "limit": 200, "suppress": True}
    boxes, labels, scores = own_outputs(model, image)
    found = network.head.decode(Runner(network.graph)(image), SIZE, every_class=True)
    assert len(scores) > 50
    assert_same_rows(np.c_[found.boxes / PIXELS, found.scores, found.classes], np.c_[boxes[0], scores, labels])


def test_a_loop_of_nms_over_clipped_boxes_that_come_y_first(tmp_path):
    model, image = zoo.ssd(ending="loop"), picture()
    network = network_of(model, tmp_path)
    assert (len(network.head.names), network.head.boxes.order, network.head.selection.iou) == (3, "yx", 0.6)
    (theirs,), rows = own_outputs(model, image), rows_of(network.graph, network.head, image)
    assert len(theirs) > 20
    boxes = np.clip(rows.boxes / PIXELS, 0, 1)[:, [1, 0, 3, 2]]
    for *box, score, label in theirs:
        assert np.abs(np.c_[boxes, rows.scores[:, int(label)]] - [*box, score]).max(axis=1).min() < 1e-3


def test_priors_keep_their_pixels_at_another_size(tmp_path):
    network = network_of(zoo.ssd(), tmp_path)
    _, head = arrange(rewrites.resize(network.graph, (128, 192)), network.head, "raw")
    assert [level.grid for level in head.levels] == [(16, 24), (8, 12), (4, 6), (2, 3)]
    for old, new in zip(network.head.levels, head.levels, strict=True):
        priors = new.placed_priors()
        np.testing.assert_allclose(priors[: old.anchors, 2:], old.placed_priors()[: old.anchors, 2:])
        np.testing.assert_allclose(priors[:, :2].mean(axis=0), [96, 64], atol=1e-2)


def test_priors_off_the_grid_refuse_another_size(tmp_path):
    network = network_of(zoo.ssd(jitter=0.02), tmp_path)
    with pytest.raises(UsageError, match="only at 64x96"):
        arrange(rewrites.resize(network.graph, (128, 128)), network.head, "raw")


def test_tflite_detection_postprocess(tmp_path):
    rng, build = np.random.default_rng(0), Builder()
    x, maps = build.input("image", (1, *SIZE, 3)), []
    for stride in (8, 2):
        maps.append(x := build.conv(x, rng.normal(0, 0.3, (8, 3, 3, x.shape[3])), stride=stride))
    offsets, logits = (
        build.concat([build.reshape(build.conv(x, rng.normal(0, 0.3, (3 * n, 1, 1, 8))), (1, -1, n)) for x in maps], 1)
        for n in (4, 6)
    )
    net = ssd_models.Net()
    net.shapes = {x: (8, *x.shape[1:3]) for x in maps}
    anchors = build.constant(ssd_models.priors(net, maps, [3, 3])[:, [1, 0, 3, 2]])
    options = {"max_detections": 25, "max_classes_per_detection": 1, "num_classes": 5, "nms_iou_threshold": 0.4}
    options |= {"nms_score_threshold": 0.3, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 5.0}
    options |= {"use_regular_nms": True, "detections_per_class": 25}
    outputs = [Tensor(name, ()) for name in ("boxes", "classes", "scores", "count")]
    decoder = Op("CUSTOM", [offsets, build.op("LOGISTIC", logits), anchors], outputs)
    build.ops.append(
        replace(decoder, custom_code="TFLite_Detection_PostProcess", custom_options=bytes(flexbuffers.Dumps(options)))
    )
    graph, image = build.graph(*outputs), picture()
    (tmp_path / "ssd.tflite").write_bytes(write_tflite(graph))
    network = cut_network(load(tmp_path / "ssd.tflite"))
    theirs = Runner(graph)(image)
    found = network.head.decode(Runner(network.graph)(image), SIZE, every_class=True)
    ours = np.c_[(found.boxes / PIXELS)[:, [1, 0, 3, 2]], found.classes, found.scores]
    assert theirs[3] == 25
    assert_same_rows(ours, np.c_[theirs[0][0], theirs[1][0], theirs[2][0]])
    as_it_is = recognise_outputs(graph, {}).decode(theirs, SIZE)
    assert_same_rows(np.c_[as_it_is.boxes, as_it_is.classes], np.c_[found.boxes, found.classes], 0.05)


def test_an_nms_for_each_class_in_any_order(tmp_path):
    net = zoo.continuing(plain := zoo.ssd())
    scores = (net("Reshape", net.slice("probabilities", 2, index, index + 1), [1, 1, -1]) for index in (2, 3, 1))
    kept = [net("NonMaxSuppression", plain.graph.output[1].name, own, [300], [0.45], [0.25]) for own in scores]
    network = network_of(net.model(*kept, integers=kept), tmp_path)
    rows = rows_of(network.graph, network.head, picture())
    np.testing.assert_allclose(rows.scores, own_outputs(plain, picture())[0][0, :, 1:], atol=1e-5)


def test_levels_that_share_a_grid(tmp_path):
    """SSD-ResNet34's heads have a stride of 3, which leaves its last two levels alike."""
    net, maps = zoo.pyramid((96, 96))
    maps = [*maps, net.conv(maps[-1], 16, 3, pad=0), net.conv(maps[-1], 16, 3, 2)]
    offsets, logits, priors = ssd_models.multibox(net, maps, [4, 6, 6, 4, 4], 3, stride=3, anchors_first=True)
    model = net.model(ssd_models.corners(net, offsets, priors), net("Softmax", logits, axis=2))
    network, image = network_of(model, tmp_path), picture((96, 96))
    assert [level.grid for level in network.head.levels] == [(4, 4), (2, 2), (1, 1), (1, 1), (1, 1)]
    (boxes, scores), rows = own_outputs(model, image), rows_of(network.graph, network.head, image)
    assert_same_rows(np.c_[rows.boxes / 96, rows.scores], np.c_[boxes[0], scores[0, :, 1:]])
    assert len({output.name for output in network.graph.outputs}) == 10
