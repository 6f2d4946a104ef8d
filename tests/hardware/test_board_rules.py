"""The rules about a board's stock firmware, which are apart from the NPU's share."""

from dataclasses import replace

import pytest

import edgeport
from edgeport.api import check
from edgeport.checks import boards, check_vendor_build
from edgeport.checks.subject import Subject
from edgeport.graph import write_tflite
from edgeport.hardware import find_target
from edgeport.heads import arrange
from edgeport.manifest import ModelMetadata
from edgeport.npu import compile_graph
from tests.heads import zoo
from tests.npu.models import Net

HIMAX = find_target("himax-we2")


def checked(graph, target, folder):
    (folder / "m.tflite").write_bytes(write_tflite(graph))
    result = check(folder / "m.tflite", target=target)
    return {finding.code: finding for finding in result.findings}, result.npu["fits"]


def test_an_operator_that_the_firmware_lacks_is_an_error_until_it_is_ones_own(tmp_path):
    net = Net()
    graph = net.graph(net.op("FLOOR", net.real(net.layer(net.x))))
    findings, fits = checked(graph, HIMAX, tmp_path)
    assert findings["firmware-operator"].ops == {"DEQUANTIZE": 1, "FLOOR": 1} and not fits
    assert "--firmware --target himax-we2" in findings["firmware-operator"].fix
    assert "float32" in findings["firmware-type"].message
    assert checked(graph, find_target("grove-vision-ai-v2"), tmp_path)[0]["firmware-operator"].ops == {"FLOOR": 1}
    assert edgeport.compile(tmp_path / "m.tflite", target="himax-we2", firmware=True, output=tmp_path).npu["fits"]


def test_arena_and_file_in_one_memory(tmp_path):
    net = Net((1, 32, 32, 8))
    graph, board = net.graph(net.layer(net.x, 64, 3)), find_target("psoc-edge-e84")
    compiled = compile_graph(graph, board)
    need = compiled.arena_bytes + compiled.flash_bytes
    for room, expected in ((need, True), (need - 1, False)):
        findings, fits = checked(graph, replace(board, total_limit=room), tmp_path)
        assert fits == ("memory-overflow" not in findings) == expected


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return zoo.network_of(zoo.yolov8(size=(64, 64)), tmp_path_factory.mktemp("detector"))


@pytest.mark.parametrize("layout", ["raw", "himax", "seeed", "nuvoton"])
def test_a_layout_suits_only_the_firmware_that_reads_it(layout, detector):
    graph, head = arrange(detector.graph, detector.head, layout)
    if layout == "nuvoton":  # Bare rows of logits show nothing of what they are.
        graph.metadata |= ModelMetadata(head=head.to_json()).to_metadata()
    readers = {"himax-we2": "himax", "grove-vision-ai-v2": "seeed", "openmv-ae3": "seeed", "m55m1": "nuvoton"}
    for board, read in readers.items():
        target = find_target(board)
        any_size = replace(target, stock=replace(target.stock, input_size=None, classes=None))
        findings = boards.firmware_layout(Subject(graph, any_size, "m"))
        assert bool(findings) == (read != layout), board
    assert not boards.firmware_layout(Subject(graph, find_target("alif-e8"), "m"))


def test_a_firmware_with_its_sizes_compiled_in_takes_no_others(detector, tmp_path):
    graph, head = arrange(detector.graph, detector.head, "nuvoton")
    classes = len(head.names)
    (tmp_path / "rebuilt.toml").write_text(f'base = "m55m1"\n[stock]\ninput_size = 64\nclasses = {classes}')
    for metadata in ({}, ModelMetadata(head=head.to_json()).to_metadata()):  # A vendor's file, then edgeport's.
        graph.metadata = metadata
        [finding] = boards.firmware_layout(Subject(graph, find_target("m55m1"), "m"))
        assert f"192x192 and 80 classes, and this model has an input of 64x64 and {classes} classes" in finding.message
        assert "YOLOV8N_OD_CLASS" in finding.fix and not boards.stock_firmware_reads([finding])
        assert not boards.firmware_layout(Subject(graph, find_target(str(tmp_path / "rebuilt.toml")), "m"))


def test_an_input_that_the_firmware_cannot_fill(detector, tmp_path):
    graph, head = arrange(detector.graph, detector.head, "himax")
    graph.metadata |= ModelMetadata(head=head.to_json()).to_metadata()
    [finding] = boards.firmware_layout(Subject(graph, replace(HIMAX, stock=replace(HIMAX.stock, channels=(1,))), "m"))
    assert "fills one input of [1,H,W,1], and this model takes [1,64,64,3]" in finding.message
    wide = zoo.network_of(zoo.yolov8(size=(64, 96)), tmp_path)
    graph, head = arrange(wide.graph, wide.head, "openmv")
    [finding] = boards.firmware_layout(Subject(graph, find_target("grove-vision-ai-v2"), "m"))
    assert "a square input" in finding.message


def test_a_published_detector_suits_seeeds_firmware_and_not_himaxs(shared):
    path = shared("models/yolo/himax_yolov8n_192_vela.tflite")
    messages = {
        board: [f.message for f in check(path, target=find_target(board)).findings if f.code.startswith("firmware")]
        for board in ("himax-we2", "grove-vision-ai-v2")
    }
    assert "reads [1,4,756], [1,756,80], and this model gives [1,84,756]" in messages["himax-we2"][0]
    assert not messages["grove-vision-ai-v2"]


def test_the_vendors_build_is_judged_without_fusion():
    net = Net((1, 48, 48, 8))
    graph, board = net.graph(net.layer(net.swish(net.layer(net.x, 64)))), find_target("sr110")
    fused, unfused = (compile_graph(graph, board, fuse=fuse, optimise="size") for fuse in (True, False))
    [roomy] = check_vendor_build(graph, fused, unfused, board)
    assert roomy.severity == "info" and f"{unfused.cycles:,} cycles in place of {fused.cycles:,}" in roomy.message
    small = replace(board, arena_limit=fused.arena_bytes)
    [tight] = check_vendor_build(graph, fused, unfused, small)
    assert tight.code == "unfused-does-not-fit"
    [avoided] = check_vendor_build(graph, fused, unfused, replace(small, deploy="Load {vela}."))
    assert avoided.severity == "info" and "does not fit" in avoided.message
