"""The page and the table of builds and of anyone's file, and `--data`."""

import base64
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgeport
from edgeport.emit.report import plots, text
from edgeport.emit.report.layers import Row
from edgeport.emit.report.page import report_files
from edgeport.emit.report.pictures import side_by_side
from edgeport.emit.report.subject import Reported
from edgeport.errors import BadSamples
from edgeport.graph.read import load_tflite
from edgeport.hardware import find_target
from tests.npu.models import Net
from tests.pipeline.harness import DEMO, DEMO_SAMPLES, edgeport_command, save_convolutions, save_pixels
from tests.report.harness import HOSTILE, save, table, with_islands, with_names, write_report


def total(rows, column):
    return sum(int(row[column] or 0) for row in rows)


def test_the_table_has_the_sources_names_and_adds_up(demo):
    assert [path.name for path in demo.files[3:]] == ["shapes.html", "shapes_layers.csv"]
    rows, npu = table(demo.files[4]), json.loads(demo.files[2].read_text())["npu"]
    assert total(rows, "cycles") == npu["cycles"] and total(rows, "macs") == demo.compiled.macs
    assert sum(float(row["cycle_share"]) for row in rows) == pytest.approx(1, abs=1e-3)
    assert [row["type"] for row in rows] == [op.type for op in load_tflite(demo.files[0]).ops]
    convolutions = {node.name for node in onnx.load(DEMO).graph.node if node.op_type == "Conv"}
    listed = [row for row in rows if row["type"].endswith("CONV_2D")]
    assert {row["layer"] for row in listed} <= convolutions
    for row in listed:
        assert row["bound"] in ("compute", "memory") and 0 < float(row["utilisation"]) <= 1
        assert int(row["weight_bytes"]) > 0 and 0 < int(row["sram_bytes"]) <= npu["sram_bytes"]
        assert float(row["own_error"]) > 0


def test_a_fused_activation_names_the_row_that_bears_its_cost(demo):
    rows = table(demo.files[4])
    sigmoids = [row for row in rows if row["type"] == "LOGISTIC"]
    hosts = {re.fullmatch(r"SiLU in #(\d+)", row["fused"])[1] for row in sigmoids}
    assert len(hosts) == len(demo.compiled.fused) and total(sigmoids, "cycles") == 0
    assert all(rows[int(host)]["fused"] == "SiLU" and int(rows[int(host)]["cycles"]) for host in hosts)


def test_cycles_that_vela_gives_to_no_layer_get_a_row(demo):
    compiled = replace(demo.compiled, cycles=demo.compiled.cycles + 77)
    rows = table(write_report(Reported.of_build(replace(demo, compiled=compiled)))[1])
    assert (rows[-1]["layer"], rows[-1]["cycles"], total(rows, "cycles")) == ("(unattributed)", "77", compiled.cycles)


def test_a_file_with_subgraphs_has_no_cycles_by_layer(shared):
    result = edgeport.check(shared("models/tflite/dfnet2_stateful_int16x8.tflite"), report=".")
    assert [row["cycles"] for row in table(result.files[1]) if row["cycles"]] == [str(result.compiled.cycles)]
    assert "Vela gives none for a file with subgraphs" in result.files[0].read_text(encoding="utf-8")


def test_the_pictures_are_the_samples(demo):
    results = list(side_by_side(demo))
    assert [[result.title for result in pair] for pair in results] == [["float", "int8"]] * 3
    pixels = demo.example[0][0].astype(int) + 128
    for result in results[0]:
        drawn = Image.open(io.BytesIO(result.jpeg)).resize(pixels.shape[1::-1])
        assert np.median(np.abs(np.asarray(drawn) - pixels)) < 4
        assert re.match(rf"({'|'.join(demo.head.names)}) [01]\.\d\d", result.caption)


@pytest.mark.parametrize(("channels", "caption"), [(1, "from 0 to"), (5, "the largest channel")])
def test_an_output_that_is_a_map_is_shown_beside_its_input(channels, caption):
    model = save_convolutions(Path("map.onnx"), size=(16, 24), widths=(8, channels))
    build = edgeport.convert(model, calib=save_pixels(Path("x.npy"), (16, 24)), effort="fast", verify=False)
    page = build.files[3].read_text(encoding="utf-8")
    pictures = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall('jpeg;base64,([^"]+)', page)]
    assert [picture.size for picture in pictures] == [(24, 16)] * 6
    assert caption in page and "dB" in page


def test_generated_samples_show_no_pictures_and_claim_no_accuracy(demo):
    agreement = replace(demo.accuracy.agreement, measured=False)
    build = replace(demo, evaluation=None, accuracy=replace(demo.accuracy, generated=True, agreement=agreement))
    page = report_files(Reported.of_build(build))["shapes.html"]
    assert b"not measured" in page and b"<img" not in page


def test_check_reports_why_an_operator_is_on_the_cpu(tmp_path):
    save(with_islands())
    done = edgeport_command("check", "model.tflite", "--report", "--json", cwd=tmp_path)
    rows = table("output/model_layers.csv")
    assert total(rows, "cycles") == json.loads(done.stdout)["npu"]["cycles"] > 0
    assert [row["runs_on"] for row in rows] == ["NPU", "NPU", "CPU", "CPU", "CPU", "NPU"]
    assert all(bool(row["reason"]) == (row["runs_on"] == "CPU") == (not row["cycles"]) for row in rows)


def test_a_refused_file_gets_a_report_that_is_the_same_from_any_folder(tmp_path):
    net = Net(dtype="float32")
    Path("my models").mkdir()
    model = save(net.graph(net.layer(net.x)), "my models/float.tflite")
    done = edgeport_command("check", model.name, "--report", "-o", "there", cwd=model.parent)
    assert done.returncode == 1 and "float.html" in done.stdout
    result = edgeport.check(tmp_path / model, report="here")
    assert [p.read_bytes() for p in result.files] == [
        Path("my models/there", p.name).read_bytes() for p in result.files
    ]
    assert b"<code>edgeport convert float.tflite" in result.files[0].read_bytes()


def test_a_compiled_file_has_sizes_and_no_estimates(demo):
    page, rows = edgeport.check(demo.files[1], arena_limit="64KiB", report=".").files
    assert [(row["type"], row["runs_on"], row["cycles"]) for row in table(rows)] == [("ethos-u", "NPU", "")]
    for said in (
        "Does not fit your --arena-limit on ethos-u55-128",
        "over the limit of 64.0 KiB",
        "this file is compiled already",
    ):
        assert said in page.read_text(encoding="utf-8")


def test_check_writes_nothing_and_loads_no_templates_unless_asked():
    script = "import sys, edgeport; assert not edgeport.check('model.tflite').files and 'jinja2' not in sys.modules"
    save(with_names("a"))
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [path.name for path in Path().iterdir()] == ["model.tflite"]


def test_no_cell_of_the_csv_is_a_formula():
    names = [*HOSTILE, "\t=1", "two\nlines", 'a,"b"']
    cells = [row["layer"] for row in table(edgeport.check(save(with_names(names)), report=".").files[1])]
    assert cells[:5] == HOSTILE[:5]
    assert cells[5:10] == [f"'{name}" for name in HOSTILE[5:10]]
    assert cells[10:] == ["a;'=1+1", HOSTILE[11], "\\t=1", "two\\nlines", 'a,"b"']


@given(st.text(st.sampled_from("=+-@; \t\r\n\0\"'a\u202e\udc80")))
def test_any_name_becomes_printable_text(name):
    written = text.cell(name)
    assert written.isprintable()
    assert not any(part.lstrip(' "').startswith(tuple("=+-@")) for part in written.split(";"))


@given(st.lists(st.tuples(st.integers(1, 10**10), st.integers(1, 10**9), st.floats(0, 50)), min_size=1, max_size=30))
def test_plots_stay_inside_their_box(figures):
    rows = [
        Row(index, "x", f"T{index}", cycles=cycles, bound="memory", sram_bytes=size, own_error=e, accumulated_error=e)
        for index, (cycles, size, e) in enumerate(figures)
    ]
    drawn = (
        plots.cycles_by_layer(rows),
        plots.sram_over_time(rows, find_target("himax-we2")),
        plots.error_by_depth(rows),
    )
    for plot in filter(None, drawn):
        assert 2 <= len(plot.ticks) <= 6 and all(0 <= mark.y <= 100 for mark in plot.ticks + plot.marks[:1])
        assert plot.spans[-1][0] == plots.WIDTH
        assert all(0 <= float(y) <= 100 for series in plot.series for y in re.findall(r"V([-\d.]+)", series.path))
    assert sum(entry.cycles for entry in plots.cycles_by_type(rows)) == sum(row.cycles for row in rows)


def test_sram_is_marked_against_the_cache_where_the_arena_is_elsewhere():
    rows = [Row(0, "x", "ADD", cycles=1, sram_bytes=200_000)]
    assert plots.sram_over_time(rows, find_target("ethos-u65-256")).marks[1].label == "cache 384.0 KiB"
    assert len(plots.sram_over_time(rows, find_target("ethos-u55-128")).marks) == 1


def test_a_distant_limit_does_not_flatten_the_sram_plot():
    peak, limit = plots.sram_over_time([Row(0, "x", "ADD", cycles=1, sram_bytes=999)], find_target("himax-we2")).marks
    assert peak.y > 50 and limit.y > 100 and limit.label == "arena limit 1,053.0 KiB"


def test_data_gives_the_scores_that_eval_gives(demo):
    expected = edgeport.eval(demo.files[0], DEMO_SAMPLES, float_model=DEMO).to_json()
    recorded = json.loads(demo.files[2].read_text())["evaluation"]
    assert (recorded["map"], recorded["samples"]) == (expected["map"], expected["samples"])
    assert recorded["float"]["map"] == pytest.approx(expected["float"]["map"], abs=0.05)


def test_compile_takes_data_from_its_configuration(tmp_path):
    net = Net((1, 1, 1, 8))
    save(net.graph(net.reshape(net.layer(net.x, channels=3), (1, 3))))
    Path("settings").mkdir()
    Path("settings/build.toml").write_text('data = "labelled.npz"')
    np.savez("settings/labelled.npz", x=np.random.default_rng(0).normal(size=(9, 1, 1, 8)), y=np.arange(9) % 3)
    done = edgeport_command("compile", "model.tflite", "--config", "settings/build.toml", cwd=tmp_path)
    top1 = edgeport.eval("model.tflite", "settings/labelled.npz").headline
    assert f"top-1 {top1:.2f} (9 labelled samples)" in done.stdout
    assert "Top-1 accuracy by class" in Path("output/model.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("data", "last_stage"), [("missing", []), (".", ["Reading samples"])])
def test_data_that_cannot_be_used_fails_before_calibration(data, last_stage):
    stages = []
    with pytest.raises(BadSamples):
        edgeport.convert(DEMO, calib=DEMO_SAMPLES, data=data, progress=lambda stage, *_: stages.append(stage))
    assert stages[-1:] == last_stage and not Path("output").exists()
