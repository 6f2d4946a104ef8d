"""FOMO's grid of class probabilities, read as centres."""

import numpy as np
import pytest

from benchmarks.ssd_models import Net
from edgeport import rewrites
from edgeport.errors import UsageError
from edgeport.evaluate.centres import centre_precision
from edgeport.graph.read import load_tflite
from edgeport.heads import arrange, head_from_json, recognise_outputs
from edgeport.heads.surgery.classes import select_classes
from tests.heads.zoo import SIZE, network_of, own_outputs, picture, rows_of


def fomo(*, dilation=1, pooled=False, softmax=True, stride=8):
    """Two classes and the background. Each option makes it a segmenter instead."""
    net = Net(SIZE)
    x = net.conv(net.conv(net.conv("image", 8, 3, 2, gain=2), 8, 3, 2), 8, 3, stride // 4)
    weights = net.rng.normal(0, 0.5, (8, 1, 3, 3))
    y = net("Conv", x, weights, group=8, pads=[dilation] * 4, dilations=[dilation] * 2)
    y = net("Add", y, net("GlobalAveragePool", x)) if pooled else y
    net.shapes[y] = net.shapes[x]
    logits = net("Transpose", net.conv(net.conv(y, 32), 3, relu=False), perm=[0, 2, 3, 1])
    return net.model(net("Softmax", logits, axis=3) if softmax else logits)


def test_neighbouring_cells_are_one_centre(tmp_path):
    head = head_from_json(network_of(fomo(), tmp_path).head.to_json())
    grid = np.zeros((1, 8, 12, 3), np.float32)
    for row, column, label, score in [(2, 3, 1, 0.9), (2, 4, 1, 0.7), (3, 2, 1, 0.6), (2, 2, 2, 0.8), (6, 9, 1, 0.55)]:
        grid[0, row, column, label] = score
    grid[..., 0] = 1 - grid.sum(axis=3)
    found = head.decode([grid], SIZE)
    np.testing.assert_allclose((found.boxes[:, :2] + found.boxes[:, 2:]) / 2, [[28, 20], [20, 20], [76, 52]])
    np.testing.assert_allclose(found.scores, [0.9, 0.8, 0.55])
    assert (found.classes.tolist(), head.names) == ([0, 1, 0], ("0", "1"))


def test_the_output_stays_the_sources(tmp_path):
    network = network_of(fomo(), tmp_path)
    graph, head = arrange(network.graph, network.head, "original")
    expected = own_outputs(fomo(), picture())[0].reshape(-1, 3)[:, 1:]
    np.testing.assert_allclose(rows_of(graph, head, picture()).scores, expected, atol=1e-5)
    graph, head = arrange(rewrites.resize(graph, (32, 48)), head, "raw")
    np.testing.assert_allclose(rows_of(graph, head, picture((32, 48))).boxes[-1], [40, 24, 48, 32], atol=0.1)
    with pytest.raises(UsageError, match="only centres"):
        arrange(graph, head, "himax")
    with pytest.raises(UsageError, match="share a softmax"):
        select_classes(graph, head, [0])


@pytest.mark.parametrize("options", [{"dilation": 2}, {"pooled": True}, {"softmax": False}, {"stride": 4}])
def test_segmenters_are_not_taken_for_it(tmp_path, options):
    head = network_of(fomo(**options), tmp_path).head
    assert (head and head.task) == ("semantic" if options.get("softmax", True) else None)


def test_a_trained_file_is_recognised(shared):
    head = recognise_outputs(load_tflite(shared("models/tflite/fomo_face.tflite")), {})
    assert (head.family, head.levels[0].grid, len(head.names)) == ("fomo", (12, 12), 1)


def test_a_centre_is_a_hit_inside_a_free_box():
    def thing(left, label=0, crowd=0):
        return {"image_id": 0, "category_id": label, "bbox": [left, 0, 20, 20], "iscrowd": crowd}

    def found(x, score):
        return {"image_id": 0, "category_id": 0, "bbox": [x - 4, 6, 8, 8], "score": score}

    truth = [thing(0), thing(30), thing(60), thing(90, crowd=1), thing(0, label=1)]
    # A hit, one in the crowd, a second in the first box, and a hit: precisions 1 and 2/3, of three objects.
    predictions = [found(5, 0.9), found(100, 0.8), found(15, 0.7), found(40, 0.6)]
    assert centre_precision(truth, predictions) == pytest.approx({0: 100 * (1 + 2 / 3) / 3, 1: 0})
