"""Whole files through the real Vela."""

from dataclasses import replace

import numpy as np
import pytest

from edgeport.api import check
from edgeport.checks import check_compiled
from edgeport.errors import EdgeportError
from edgeport.graph import Builder, Quant, write_tflite
from edgeport.graph.schema import MEMORY_PLAN
from edgeport.hardware import find_target
from edgeport.npu import compile_graph
from edgeport.simulate import Simulator
from tests.npu.models import U55, U85, Net, q


def codes(findings):
    return [finding.code for finding in findings if finding.code != "peak-sram"]


def find(result, code):
    (finding,) = (finding for finding in result.findings if finding.code == code)
    return finding


def split_by(middle):
    n = Net()
    return n.graph(n.layer(middle(n, n.layer(n.x))))


def shuffle(n, x):
    return n.op("DEPTH_TO_SPACE", x, block_size=2, name="shuffle")


def test_a_good_model_has_only_its_peak(check):
    n = Net()
    result = check(n.graph(n.layer(n.layer(n.layer(n.x), 256, name="wide"), 1)))
    assert (result.ok, codes(result.findings)) == (True, [])
    assert find(result, "peak-sram").layers == ("wide",)
    assert result.npu.keys() >= {"cpu_ops", "npu_ops", "cycles", "sram_bytes", "flash_bytes", "arena_bytes", "fits"}


def test_a_float_model_never_reaches_vela(check, monkeypatch):
    monkeypatch.setenv("EDGEPORT_VELA", "absent")
    n = Net(dtype="float32")
    result = check(n.graph(n.layer(n.x)))
    assert (codes(result.findings), result.npu) == (["not-quantized"], None)


def test_a_failing_vela_is_a_finding(check, monkeypatch):
    monkeypatch.setenv("EDGEPORT_VELA", "absent")
    result = check(split_by(shuffle))
    assert (codes(result.findings), result.npu, result.ok) == (["vela-failed"], None, False)


def test_a_refused_operator_is_a_warning_that_splits_the_npu(check):
    result = check(split_by(shuffle))
    assert (result.ok, codes(result.findings), result.npu["cpu_ops"]) == (True, ["cpu-operator", "npu-islands"], 1)
    assert find(result, "cpu-operator").layers == ("shuffle",)
    assert "2 islands by DEPTH_TO_SPACE" in find(result, "npu-islands").message
    assert not check(split_by(shuffle), strict=True).ok


def test_placement_and_its_reason_are_the_targets(check):
    graph = split_by(lambda n, x: n.op("RESIZE_NEAREST_NEIGHBOR", x, n.indices([24, 24])))
    assert "2x" in find(check(graph), "cpu-operator").message
    assert codes(check(graph, U85).findings) == []


def test_a_float_island_that_a_table_removes(check):
    graph = split_by(lambda n, x: n.stored(n.op("SIN", n.real(x))))
    finding = find(check(graph), "float-island")
    assert finding.ops == {"DEQUANTIZE": 1, "SIN": 1, "QUANTIZE": 1}
    assert "edgeport compile" in finding.fix
    assert codes(check_compiled(graph, compile_graph(graph, U55), U55)) == []


def test_a_float_island_that_stays(check):
    result = check(split_by(lambda n, x: n.stored(n.softmax(n.real(x)))))
    assert codes(result.findings) == ["float-island", "npu-islands"]
    assert find(result, "float-island").fix == "Replace that layer with ones that have int8 kernels."


def test_unfused_silu_says_what_fusing_saves(check):
    graph = split_by(Net.swish)
    result = check(graph)
    saved = result.npu["cycles"] - compile_graph(graph, U55).cycles
    finding = find(result, "unfused-activation")
    assert (finding.severity, finding.ops) == ("info", {"LOGISTIC": 1, "MUL": 1})
    assert "1 SiLU" in finding.message
    assert f"save {saved:,} of" in finding.message


def test_what_tflm_rejects_is_a_warning_on_the_npu_and_an_error_on_the_cpu(check):
    on_npu = check(split_by(lambda n, x: n.concat([x, n.x])))
    assert (on_npu.ok, codes(on_npu.findings)) == (True, ["tflm-needs-npu"])
    on_cpu = check(split_by(lambda n, x: n.op("REDUCE_PROD", x, n.indices([1]), keep_dims=True)))
    assert (on_cpu.ok, find(on_cpu, "tflm-cannot-run").ops) == (False, {"REDUCE_PROD": 1})


def test_a_missing_int16_kernel_is_avoided_by_int8():
    b, quant = Builder(), Quant.of(0.01)
    graph = b.graph(b.op("RESIZE_BILINEAR", b.input("x", (1, 4, 4, 8), "int16", quant), b.indices([8, 8]), quant=quant))
    (finding,) = (f for f in check_compiled(graph, compile_graph(graph, U55), U55) if f.severity != "info")
    assert finding.code == "tflm-needs-npu" and "--activations int8" in finding.fix


def test_a_table_that_plain_vela_loads_out_of_bounds(check):
    graph = split_by(lambda n, x: n.sigmoid(n.transpose(x, [0, 2, 1, 3])))
    result = check(graph, find_target("ethos-u55-64"))
    assert find(result, "table-after-transpose").ops == {"LOGISTIC": 1}
    with pytest.raises(EdgeportError, match="internal memory"):
        Simulator(result.compiled.graph)(np.zeros((1, 8, 8, 8), np.int8))
    assert codes(check(graph).findings) == []


def test_a_per_channel_dense_layer_on_the_cpu():
    n = Net((1, 8))
    weights = n.constant(np.ones((2, 8), np.int8), Quant.of([0.1, 0.2]))
    graph = n.graph(n.dense(n.x, weights, n.constant(np.zeros(2, np.int32), Quant.of([0.005, 0.01]))))
    compiled = compile_graph(graph, U55, options=["--ignore-ops=FULLY_CONNECTED"])
    assert codes(check_compiled(graph, compiled, U55)) == ["per-channel-dense-on-cpu", "cpu-operator"]


def test_a_model_too_big_for_the_board_names_its_peak_and_a_size_that_fits(check):
    def stem(size):
        n = Net((1, size, size, 3))
        return n.graph(n.layer(n.x, 16, 3, stride=2, name="stem"))

    board = replace(U55, name="board", arena_limit=1053 * 1024)
    result = check(stem(640), board)
    finding = find(result, "arena-overflow")
    assert (result.ok, result.npu["fits"], finding.layers) == (False, False, ("stem",))
    assert "--input-size 384" in finding.fix
    assert check(stem(384), board).npu["fits"]


def test_a_file_too_big_for_the_flash(check):
    result = check(split_by(Net.layer), replace(U55, flash_limit=1024))
    assert "--flash-budget 1KiB" in find(result, "flash-overflow").fix


def test_a_compiled_file(check):
    model = compile_graph(split_by(shuffle), U55).model
    for target in (None, U55):
        result = check(model, target)
        assert (result.ok, result.target, result.npu["cpu_ops"], result.npu["cycles"]) == (True, U55, 1, None)
        assert "ethos-u55-128" in find(result, "already-compiled").message
    assert not check(model, replace(U55, arena_limit=1024)).ok
    mismatch = check(model, find_target("ethos-u55-64"))
    assert (codes(mismatch.findings), mismatch.npu) == (["wrong-npu"], None)
    assert not check(model.replace(b"COP1", b"XXXX"), None).ok


@pytest.mark.parametrize("offset", [0, -1])
def test_a_stale_memory_plan(check, offset):
    graph = split_by(Net.layer)
    graph.metadata[MEMORY_PLAN] = np.array([0, 1, 2, offset, offset], "<i4").tobytes()
    result = check(write_tflite(graph))
    assert codes(result.findings) == ["stale-memory-plan"]
    assert result.compiled.model == compile_graph(split_by(Net.layer), U55).model


def test_an_unquantized_custom_operator_still_gets_velas_placement(check):
    graph = split_by(lambda n, x: n.op("CUSTOM", x, shapes=[x.shape], quant=q(0.1)))
    graph.ops[1].custom_code = "Mine"
    result = check(graph)
    assert (codes(result.findings), result.npu["cpu_ops"]) == (["custom-operator", "npu-islands"], 1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("yolo/yolov8n-seg_640_hybrid", ["not-quantized", "per-tensor-weights"]),
        ("yolo/himax_yolov8n_192_vela", ["cpu-operator", "already-compiled", "npu-islands"]),
        ("tflite/face_detection_front_fp16", ["not-quantized"]),
        ("tflite/har_flex", ["not-quantized", "flex-operator", "control-flow"]),
        ("tflite/mobilenet_v1_0.25_224_uint8", ["uint8-io"]),
        ("tflite/person_detect", []),
        ("tflite/kws_ref_model_int8", []),
        ("tflite/trained_lstm_int8", []),
        ("tflite/seanet_conv10_int16x8", []),
    ],
)
def test_real_files(shared, name, expected):
    assert codes(check(shared(f"models/{name}.tflite")).findings) == expected


def test_himaxs_own_file_fits_the_arena_of_himaxs_own_firmware(shared):
    board = replace(find_target("ethos-u55-64"), arena_limit=1053 * 1024)
    assert check(shared("models/yolo/himax_yolov8n_192_vela.tflite"), target=board).ok
