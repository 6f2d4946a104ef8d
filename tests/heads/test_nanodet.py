"""NanoDet and PicoDet, built as their exporters write them, against their own decoding in NumPy."""

import numpy as np
import onnx
import pytest

from edgeport import rewrites
from edgeport.checks.scores import low_logit_range
from edgeport.checks.subject import Subject
from edgeport.graph import Quant
from edgeport.hardware import find_target
from edgeport.heads import arrange
from edgeport.heads.surgery.classes import select_classes
from edgeport.runtime import Runner
from tests.heads import zoo
from tests.heads.test_layouts import assert_reads_the_same, in_int8
from tests.heads.zoo import SIZE, network_of, own_outputs, picture, rows_of


def detector(ending, *, levels=3, classes=3, bins=8, aligned=False, size=SIZE):
    """`ending` is "table" (NanoDet 1.0), "levels" (NanoDet 0.x, PicoDet's benchmark export), "decoded" or "nms".

    `aligned` is PicoHeadV2. The other heads have one layer for classes and bins.
    """
    net, maps = zoo.pyramid(size, levels)
    scores, sides, near = [], [], np.tile(-0.9 * np.arange(bins), 4)
    for x in maps:
        if aligned:
            logits, box = net.conv(x, classes, relu=False), net.conv(x, 4 * bins, relu=False, bias=near)
            both = net("Mul", net("Sigmoid", logits), net("Sigmoid", net.conv(x, 1, 3, relu=False)))
            score = net("Sqrt", net("Add", both, 1e-9))
        else:
            layer = net.conv(x, classes + 4 * bins, relu=False, bias=np.r_[np.full(classes, -1.0), near])
            logits, box = net("Split", layer, [classes, 4 * bins], axis=1, results=2)
            score = net("Sigmoid", logits)
        scores.append(score)
        sides.append(box)

    def rows(x, width):
        return net("Transpose", net("Reshape", x, [1, width, -1]), perm=[0, 2, 1])

    if ending == "levels":
        return net.model(*(rows(x, classes) for x in scores), *(rows(x, 4 * bins) for x in sides))
    if ending == "table":
        joined = (net("Concat", *pair, axis=1) for pair in zip(scores, sides, strict=True))
        table = net("Concat", *(net("Reshape", x, [1, classes + 4 * bins, -1]) for x in joined), axis=2)
        return net.model(net("Transpose", table, perm=[0, 2, 1]))
    weights = (
        net("Softmax", net("Reshape", net("Transpose", x, perm=[0, 2, 3, 1]), [-1, bins]), axis=1) for x in sides
    )
    means = (net("Reshape", net("MatMul", x, np.arange(bins, dtype=float)), [1, -1, 4]) for x in weights)
    before, after = net("Split", net("Concat", *means, axis=1), axis=2, results=2)
    points, strides = grid(size, levels, 0.5)
    corners = net("Concat", net("Add", net("Neg", before), points), net("Add", after, points), axis=2)
    boxes = net("Mul", corners, strides)
    by_class = net("Concat", *(net("Reshape", x, [1, classes, -1]) for x in scores), axis=2)
    if ending == "decoded":
        return net.model(boxes, by_class)
    # Paddle's export scales boxes to the original picture, by a second input.
    scaled = net("Div", boxes, net("Concat", "scale_factor", "scale_factor", axis=1))
    kept = net("NonMaxSuppression", scaled, by_class, [100], [0.6], [0.3])
    model = net.model(net("Gather", scaled, net("Gather", kept, 2, axis=1), axis=1), net("GatherND", by_class, kept))
    model.graph.input.append(onnx.helper.make_tensor_value_info("scale_factor", onnx.TensorProto.FLOAT, [1, 2]))
    return model


def grid(size, levels, offset):
    """Each anchor's point, in cells, and its stride."""
    table = np.array([
        (x + offset, y + offset, stride)
        for stride in (8, 16, 32, 64)[:levels]
        for y in range(-(-size[0] // stride))
        for x in range(-(-size[1] // stride))
    ])  # fmt: skip
    return table[:, :2], table[:, 2:]


def reference(outputs, size, levels, offset, bins):
    """Corners and scores from an undecoded export's outputs."""
    if len(outputs) == 1:
        scores, sides = np.split(outputs[0][0], [-4 * bins], axis=1)
    else:
        scores, sides = np.hstack(outputs[:levels])[0], np.hstack(outputs[levels:])[0]
    powers = np.exp(sides.reshape(-1, 4, bins))
    distances = (powers * np.arange(bins)).sum(axis=2) / powers.sum(axis=2)
    points, strides = grid(size, levels, offset)
    return np.hstack([points - distances[:, :2], points + distances[:, 2:]]) * strides, scores


@pytest.mark.parametrize(
    ("family", "offset", "ending", "options"),
    [
        ("nanodet-plus", 0, "table", {"levels": 4, "size": (96, 160)}),
        ("nanodet", 0.5, "table", {"bins": 11, "classes": 1}),
        ("nanodet", 0.5, "levels", {"classes": 32, "levels": 4}),
        ("picodet", 0.5, "levels", {"aligned": True, "levels": 4}),
        ("picodet", 0.5, "levels", {"aligned": True, "classes": 1}),
    ],
)
def test_raw_exports_are_read_by_convention(tmp_path, family, offset, ending, options):
    model, size = detector(ending, **options), options.get("size", SIZE)
    network, image = network_of(model, tmp_path), picture(size)
    assert network.head.family == family
    assert "box decoding" in network.findings[0].message
    boxes, scores = reference(own_outputs(model, image), size, options.get("levels", 3), offset, options.get("bins", 8))
    rows = rows_of(network.graph, network.head, image)
    np.testing.assert_allclose(rows.boxes, boxes, atol=2e-3)
    np.testing.assert_allclose(rows.scores, scores, atol=1e-4)


@pytest.mark.parametrize(("ending", "aligned"), [("decoded", False), ("decoded", True), ("nms", True)])
def test_picodet_with_its_decoding(tmp_path, ending, aligned):
    network, image = network_of(detector(ending, aligned=aligned, levels=4), tmp_path), picture()
    assert (network.head.family, len(network.graph.inputs), list(network.findings)) == ("picodet", 1, [])
    assert network.head.selection.iou == (0.6 if ending == "nms" else 0.45)
    boxes, scores = own_outputs(detector("decoded", aligned=aligned, levels=4), image)
    rows = rows_of(network.graph, network.head, image)
    np.testing.assert_allclose(rows.boxes, boxes[0], atol=2e-3)
    np.testing.assert_allclose(rows.scores, scores[0].T, atol=1e-4)


@pytest.mark.parametrize(("ending", "aligned"), [("table", False), ("levels", True)])
def test_fewer_classes_at_another_size(tmp_path, ending, aligned):
    network, size = network_of(detector(ending, aligned=aligned), tmp_path), (96, 32)
    graph, head = select_classes(network.graph, network.head, [2, 0])
    graph, head = arrange(rewrites.resize(graph, size), head, "raw")
    outputs = own_outputs(detector(ending, aligned=aligned, size=size), picture(size))
    (boxes, scores), rows = reference(outputs, size, 3, 0.5, 8), rows_of(graph, head, picture(size))
    np.testing.assert_allclose(rows.boxes, boxes, atol=2e-3)
    np.testing.assert_allclose(rows.scores, scores[:, [2, 0]], atol=1e-4)


def test_nanodet_in_other_layouts(tmp_path):
    model, image = detector("table"), picture()
    network = network_of(model, tmp_path)
    original, _ = arrange(network.graph, network.head, "original")
    np.testing.assert_allclose(Runner(original)(image)[0], own_outputs(model, image)[0], atol=1e-4)
    decoded = arrange(in_int8(network.graph), network.head, "himax")
    assert_reads_the_same(rows_of(*decoded, image), rows_of(network.graph, network.head, image), 0.7, 0.015)


def test_dfl_bins_are_not_taken_for_capped_scores(tmp_path):
    network = network_of(detector("decoded", aligned=True), tmp_path)

    def findings(capped, model=network):
        graph = model.graph.copy()
        for output in graph.outputs:
            output.dtype, output.quant = "int8", Quant.of(0.05, 127 if output.name == capped else 0)
        return low_logit_range(Subject(graph, find_target("ethos-u55-128"), ""))

    assert findings("box_32")
    assert not findings("box_32", network.with_metadata())
    assert findings("class_32", network.with_metadata())
