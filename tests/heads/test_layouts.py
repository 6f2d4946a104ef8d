import numpy as np
import pytest

from edgeport import npu, rewrites
from edgeport.errors import UsageError
from edgeport.graph import read_tflite, write_tflite
from edgeport.hardware.catalogue import all_targets
from edgeport.heads import LAYOUTS, arrange, head_from_json, misfit, recognise_outputs
from edgeport.quantize import Recipe, quantize
from edgeport.runtime import Runner
from tests.heads import zoo
from tests.heads.zoo import SIZE, network_of, own_outputs, picture, rows_of

TARGET = next(target for target in all_targets() if target.name == "ethos-u55-64")
SOURCES = {
    "yolov8": zoo.yolov8,
    "direct": lambda **size: zoo.yolov8(bins=1, **size),
    "maps": lambda **size: zoo.yolov8(ending="maps", **size),
    "mask": lambda **size: zoo.yolov8(extra="mask", **size),
    "keypoints": lambda **size: zoo.yolov8(extra="keypoints", **size),
    "angle": lambda **size: zoo.yolov8(extra="angle", **size),
    "free_angle": lambda **size: zoo.yolov8(extra="free_angle", **size),
    "yolov5": zoo.yolov5,
    "yolov5_maps": lambda **size: zoo.yolov5(raw=4, anchors=str([8] * 18), **size),
    "yolov5_tables": lambda **size: zoo.yolov5(raw=5, anchors=str([8] * 18), **size),
    "yolox": zoo.yolox,
    "undecoded": lambda **size: zoo.yolox(decoded=False, **size),
    "ssd": zoo.ssd,
    "ssd_anchors_first": lambda **size: zoo.ssd(anchors_first=True, **size),
}


def in_int8(graph):
    size = graph.inputs[0].shape[1:3]
    return quantize(graph, [[picture(size, seed)] for seed in range(4)], Recipe.of("fast"))


def assert_reads_the_same(ours, theirs, pixels, scores):
    """In-graph decoding saturates at the input's size, so only boxes inside it count."""
    inside = ((theirs.boxes >= 0) & (theirs.boxes < SIZE[::-1] * 2)).all(axis=1)
    assert inside.sum() > 10
    assert np.abs(ours.boxes - theirs.boxes)[inside].mean() < pixels
    assert np.abs(ours.scores - theirs.scores).mean() < scores
    if theirs.extras is not None:
        assert np.median(np.abs(ours.extras - theirs.extras)[inside]) < (
            pixels if ours.extras.ndim == 3 else 5 * scores
        )


@pytest.mark.parametrize("name", SOURCES)
def test_original_outputs_read_like_the_raw_ones_in_float_and_int8(tmp_path, name):
    model, image = SOURCES[name](), picture()
    network = network_of(model, tmp_path)
    graph, head = arrange(network.graph, network.head, "original")
    assert [(output.name, output.shape) for output in graph.outputs] == [
        (port.name, value.shape) for port, value in zip(model.graph.output, own_outputs(model, image), strict=True)
    ]
    head, raw = head_from_json(head.to_json()), rows_of(network.graph, network.head, image)
    assert_reads_the_same(rows_of(graph, head, image), raw, 0.03, 1e-4)
    assert_reads_the_same(rows_of(in_int8(rewrites.lower(graph, TARGET)), head, image), raw, 0.7, 0.015)
    raw_int8 = in_int8(network.graph)
    graph, head = arrange(raw_int8, network.head, "original")
    assert_reads_the_same(rows_of(graph, head, image), rows_of(raw_int8, network.head, image), 0.5, 0.01)


@pytest.mark.parametrize("name", ["yolov8", "yolov5", "maps", "undecoded", "yolov5_maps", "yolov5_tables"])
def test_original_outputs_at_a_new_size_are_an_exports_with_boxes_normalised(tmp_path, name):
    network, size = network_of(SOURCES[name](), tmp_path), (96, 32)
    graph, _ = arrange(rewrites.resize(network.graph, size), network.head, "original")
    image = picture(size)
    expected = own_outputs(SOURCES[name](size=size), image)
    if name in ("yolov8", "yolov5"):
        (expected[0][0].T if name == "yolov8" else expected[0][0])[:, :4] /= size[::-1] * 2
    for ours, theirs in zip(Runner(graph)(image), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["yolov8", "keypoints", "angle", "yolov5", "ssd"])
def test_decoding_stays_on_the_npu(tmp_path, name):
    network = network_of(SOURCES[name](), tmp_path)
    graph, _ = arrange(network.graph, network.head, "original")
    assert npu.compile_graph(in_int8(rewrites.lower(graph, TARGET)), TARGET).cpu_ops == 0


@pytest.mark.parametrize(("name", "layout"), [("yolov8", "openmv"), ("yolov5", "himax"), ("undecoded", "original")])
def test_a_layout_given_to_an_int8_graph_runs_on_the_npu_and_in_tflm(tmp_path, name, layout):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    network = network_of(SOURCES[name](), tmp_path)
    graph = rewrites.lower(arrange(in_int8(network.graph), network.head, layout)[0], TARGET)
    assert npu.compile_graph(graph, TARGET).cpu_ops == 0
    image, micro = (
        graph.inputs[0].stored(picture()),
        runtime.Interpreter.from_bytes(write_tflite(graph), arena_size=2**20),
    )
    micro.set_input(image, 0)
    micro.invoke()
    for index, expected in enumerate(Runner(graph, kernels="reference")(image)):
        np.testing.assert_allclose(micro.get_output(index).astype(int), expected, atol=1)


def test_the_softmax_takes_little_sram(tmp_path):
    network = network_of(zoo.yolov8(), tmp_path)
    raw = rewrites.resize(network.graph, (256, 256))
    graph = in_int8(rewrites.lower(arrange(raw, network.head, "seeed")[0], TARGET))
    # One softmax over all 1,344 anchors takes 1,365 KiB.
    assert npu.compile_graph(graph, TARGET).sram_bytes < 500 * 1024


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_firmware_finds_the_sources_values_where_it_looks(tmp_path, layout):
    model, image = zoo.yolov8(size=(64, 64)), picture((64, 64))
    network, table = network_of(model, tmp_path), own_outputs(model, image)[0]
    table[:, :4] /= 64
    graph, head = arrange(network.graph, network.head, layout)
    outputs = Runner(graph)(image)
    if layout == "nuvoton":
        maps = Runner(network.graph)(image)
        expected = [maps[index].reshape(1, -1, maps[index].shape[3]) for index in (0, 2, 1, 5, 3, 4)]
    else:
        expected = [table[:, :4], table[:, 4:].swapaxes(1, 2)] if layout == "himax" else [table]
        assert {output.quant.scale for output in in_int8(graph).outputs} == {1 / 256}
    for ours, theirs in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)
    assert head.layout == layout
    np.testing.assert_allclose(head.rows(outputs).boxes, zoo.corners_of(table[0].T * 64), atol=2e-3)


@pytest.mark.parametrize("name", ["yolov5", "ssd"])
def test_other_families_can_feed_a_yolov8_firmware(tmp_path, name):
    network, image = network_of(SOURCES[name](), tmp_path), picture()
    graph, _ = arrange(network.graph, network.head, "himax")
    boxes, scores = Runner(graph)(image)
    rows = rows_of(network.graph, network.head, image)
    np.testing.assert_allclose(zoo.corners_of(boxes[0].T * (SIZE[::-1] * 2)), rows.boxes, atol=0.01)
    np.testing.assert_allclose(scores[0], rows.scores, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "layout", "reason"),
    [
        (zoo.yolov8, "seeed", "square input"),
        (lambda: zoo.yolov8(81, size=(64, 64)), "seeed", "at most 80 classes"),
        (lambda: zoo.yolov8(extra="keypoints"), "himax", "pose model"),
        (lambda: zoo.yolov8(bins=1), "nuvoton", "16 bins"),
        (lambda: zoo.yolov8(levels=2), "nuvoton", "strides 8, 16 and 32"),
        (lambda: zoo.yolov8(ending="nms"), "original", "after NMS"),
    ],
)
def test_a_layout_that_cannot_be_had_says_why(tmp_path, model, layout, reason):
    network = network_of(model(), tmp_path)
    assert reason in misfit(network.head, layout)
    with pytest.raises(UsageError, match=f"{reason}.*--outputs raw"):
        arrange(network.graph, network.head, layout)


def test_an_unknown_layout_lists_the_known_ones(tmp_path):
    with pytest.raises(UsageError, match="raw, original, himax"):
        arrange(network_of(zoo.yolov8(), tmp_path).graph, None, "hailo")


@pytest.mark.parametrize(("name", "layout"), [("yolov8", "himax"), ("yolov8", "openmv"), ("yolov5", "original")])
def test_someone_elses_file_is_read_from_its_outputs(tmp_path, name, layout):
    network, image = network_of(SOURCES[name](), tmp_path), picture()
    graph, head = arrange(network.graph, network.head, layout)
    graph = in_int8(graph)
    outputs = Runner(graph).real(image)
    for file in (graph, read_tflite(npu.compile_graph(graph, TARGET).model)):
        ours, theirs = recognise_outputs(file, {}).rows(outputs), head.rows(outputs)
        zoo.assert_same_rows(np.c_[ours.boxes, ours.scores], np.c_[theirs.boxes, theirs.scores])
