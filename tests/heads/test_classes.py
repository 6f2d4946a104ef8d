import numpy as np
import pytest

from edgeport.errors import UsageError
from edgeport.heads import arrange, select_classes
from edgeport.quantize import Recipe, quantize
from edgeport.runtime import Runner
from tests.heads import zoo
from tests.heads.zoo import network_of, own_outputs, picture, rows_of


def weights(graph):
    return sum(tensor.size for tensor in graph.tensors() if tensor.is_constant)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("build", [zoo.yolov8, zoo.yolov5, zoo.yolox, lambda count: zoo.ssd(count + 1, ending="loop")])
def test_kept_classes_score_as_they_did(tmp_path, build, int8):
    network, image = network_of(build(5), tmp_path), picture()
    whole = quantize(network.graph, [[image]], Recipe.of("fast")) if int8 else network.graph
    graph, head = select_classes(whole, network.head, [3, "1"])
    assert (head.names, head.class_ids) == (("3", "1"), (3, 1))
    assert weights(graph) < weights(whole)
    before, after = rows_of(whole, network.head, image), rows_of(graph, head, image)
    np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)
    np.testing.assert_allclose(after.scores, before.scores[:, [3, 1]], atol=1e-5)


def test_names_in_any_case_and_then_a_layout(tmp_path):
    model = zoo.yolov8(names="['person', 'Car', 'dog']")
    network = network_of(model, tmp_path)
    graph, head = arrange(*select_classes(network.graph, network.head, ["car", " DOG", "Car"]), "original")
    assert head.names == ("Car", "dog")
    np.testing.assert_allclose(Runner(graph)(picture())[0][0, 4:], own_outputs(model, picture())[0][0, 5:], atol=1e-5)
    with pytest.raises(UsageError, match=r"no class 'persn'.*person.*0 to 2"):
        select_classes(network.graph, network.head, ["persn"])
    with pytest.raises(UsageError, match="no class '3'"):
        select_classes(network.graph, network.head, [3])


def test_classes_that_share_a_softmax_with_the_background_stay(tmp_path):
    network = network_of(zoo.ssd(), tmp_path)
    with pytest.raises(UsageError, match="softmax"):
        select_classes(network.graph, network.head, [0])


@pytest.mark.parametrize("last", ["dense", "convolution"])
def test_a_classifier_chooses_among_the_classes_left(tmp_path, last):
    net, (x,) = zoo.pyramid(levels=1)
    pooled = net("Flatten", net("GlobalAveragePool", x if last == "dense" else net.conv(x, 5)))
    model = net.model(net("Softmax", net("Gemm", pooled, net.rng.normal(0, 1, (16, 5))) if last == "dense" else pooled))
    network, kept = network_of(model, tmp_path), own_outputs(model, picture())[0][:, [4, 0]]
    graph, _ = select_classes(network.graph, network.head, [4, 0])
    np.testing.assert_allclose(Runner(graph)(picture())[0], kept / kept.sum(), atol=1e-5)
