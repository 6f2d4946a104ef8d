"""Limits and layouts hold on the files that are written."""

from dataclasses import replace

import pytest
from onnx import helper

import edgeport
from edgeport.cli.summary import print_summary
from edgeport.heads import could_have_layout
from edgeport.importers import load
from edgeport.stages.cut import cut_network
from tests.pipeline.harness import DEMO, DEMO_SAMPLES, save_convolutions, save_onnx, save_pixels

QUICK = {"effort": "fast", "verify": False}


def summary_of(build, capsys):
    print_summary(build, None, True)
    return " ".join("".join(capsys.readouterr()).split())


def test_the_flash_budget_holds_for_the_leaner_schedule(tmp_path):
    model = save_convolutions(tmp_path / "m.onnx", (48, 48), (24, 48, 48, 8))
    options = {"calib": save_pixels(tmp_path / "c.npy", (48, 48), 4), "output": tmp_path, "target": "ethos-u55-128"}
    fastest = edgeport.convert(model, **options, **QUICK).npu
    options["arena_limit"] = fastest["arena_bytes"] * 2 // 3
    assert edgeport.convert(model, **options, **QUICK).npu["flash_bytes"] > fastest["flash_bytes"]
    build = edgeport.convert(model, flash_budget=fastest["flash_bytes"], **options, **QUICK)
    assert (tmp_path / "m_vela.tflite").stat().st_size <= fastest["flash_bytes"]
    assert build.npu["fits"] and "compiled-for-size" in [finding.code for finding in build.findings]


def save_classifier(path, softmax):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["maps"]),
        helper.make_node("GlobalMaxPool", ["maps"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["features"]),
        helper.make_node("MatMul", ["features", "dense"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    weights = {"w": [[[[1]], [[0]], [[0]]], [[[0]], [[1]], [[-1]]]], "dense": [[3, -3], [-3, 3]]}
    return save_onnx(path, nodes if softmax else nodes[:-1], weights, [1, 3, 16, 16])


@pytest.mark.parametrize(
    ("kind", "board", "readable"),
    [
        ("maps", "himax-we2", False),
        ("maps", "m55m1", False),
        ("maps", "openmv-ae3", True),
        ("probabilities", "himax-we2", False),
        ("probabilities", "grove-vision-ai-v2", True),
        ("logits", "grove-vision-ai-v2", False),
    ],
)
def test_only_what_the_stock_firmware_reads_is_sent_to_it(kind, board, readable, tmp_path, capsys):
    path = tmp_path / "m.onnx"
    model = save_convolutions(path) if kind == "maps" else save_classifier(path, kind == "probabilities")
    options = {"calib": save_pixels(tmp_path / "c.npy", count=4), "output": tmp_path, "target": board} | QUICK
    build = edgeport.convert(model, **options)
    stock_step = build.target.next_step(*map(str, build.files[:2]))
    assert (stock_step in summary_of(build, capsys)) == readable
    assert ("firmware-layout" not in [finding.code for finding in build.findings]) == readable
    if not readable:
        followed = edgeport.convert(model, firmware=True, **options)
        assert "firmware-layout" not in [finding.code for finding in followed.findings]


@pytest.mark.parametrize(("outputs", "readable"), [(None, True), ("raw", False)])
def test_a_detector_is_sent_to_the_stock_firmware_only_in_its_layout(outputs, readable, tmp_path, capsys):
    build = edgeport.convert(DEMO, calib=DEMO_SAMPLES, target="himax-we2", outputs=outputs, output=tmp_path, **QUICK)
    assert ("0xB7B000" in summary_of(build, capsys)) == readable


def test_a_rejected_head_names_the_check_that_it_failed(tmp_path, capsys):
    model, pixels = save_convolutions(tmp_path / "m.onnx"), save_pixels(tmp_path / "c.npy", count=4)
    build = edgeport.convert(model, calib=pixels, output=tmp_path, **QUICK)
    assert "No detection head was recognised: its outputs are too fine to be anchors" in summary_of(build, capsys)
    with pytest.raises(edgeport.UsageError, match="too fine to be anchors"):
        edgeport.convert(model, calib=pixels, output=tmp_path, outputs="himax")


def test_a_layout_is_advised_only_to_a_detector_that_can_have_it():
    head = cut_network(load(DEMO)).head
    assert could_have_layout(head, "himax")
    assert not could_have_layout(replace(head, scores=replace(head.scores, class_power=0.4)), "himax")
