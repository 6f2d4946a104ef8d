"""The page as a user meets it, in Chromium."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import edgeport
from edgeport.build import Compression
from edgeport.emit.next_steps import deployment_steps
from edgeport.emit.report.subject import Reported
from edgeport.findings import Finding
from edgeport.hardware import find_target
from tests.npu.models import Net, q
from tests.pipeline.test_streaming import recurrence, save_model, streamed
from tests.report.harness import HOSTILE, save, table, with_islands, with_many_layers, with_names, write_report

pytestmark = pytest.mark.xdist_group("browser")  # One worker, so that the fixtures are built once.


def numbers(cells):
    return [int(cell.replace(",", "")) for cell in cells if cell]


def test_the_verdict_has_the_builds_figures(browser, demo):
    browser.open(demo.files[3])
    assert browser.texts("#verdict h2.good") == ["Fits ethos-u55-128, entirely on the NPU"]
    said = browser.one("#verdict").text
    for figure in (
        f"{demo.compiled.cycles:,} cycles",
        f"{demo.compiled.arena_bytes / 1024:,.1f} KiB",
        "of 192.0 KiB",
        f"{demo.evaluation.headline:.2f} mAP",
        f"float's {demo.evaluation.float_scores.headline:.2f}",
    ):
        assert figure in said
    assert demo.findings[0].fix in browser.one("#findings").text
    assert browser.texts("#flow b") == ["Input", "NPU", "Outputs", "Cut: left to the firmware"]
    assert browser.column("Class", "#classes") == list(demo.head.names)
    assert browser.column("Quantized", "#classes") == [f"{row.score:.1f}" for row in demo.evaluation.classes]
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)") == [True] * 6


def test_the_cycles_add_up_without_scripts_too(browser, demo):
    browser.open(demo.files[3], scripts=False)
    assert sum(numbers(browser.column("Cycles"))) == demo.compiled.cycles
    assert sum(numbers(browser.texts("#plot-types dd.muted"))) == demo.compiled.cycles
    assert len(browser.texts("#plots figure")) == 4


def test_search_keeps_the_rows_that_have_every_word(browser, demo):
    browser.open(demo.files[3])
    rows = table(demo.files[4])
    wanted = [row for row in rows if "CONV_2D" in row["type"] and "SiLU" in row["fused"]]
    browser.one("#search").send_keys("silu  Conv_2d")
    assert browser.column("#") == [row["index"] for row in wanted] != []
    cycles = sum(int(row["cycles"]) for row in wanted)
    assert browser.one("#shown").text == f"{len(wanted)} of {len(rows)} rows, {cycles:,} cycles"
    browser.one("#search").send_keys(" (.*")
    assert browser.column("#") == []


def test_layers_that_cost_nothing_can_be_hidden(browser, demo):
    browser.open(demo.files[3])
    browser.one("#costly").click()
    assert browser.column("#") == [row["index"] for row in table(demo.files[4]) if int(row["cycles"])]


def test_columns_sort_as_numbers_with_empty_cells_last(browser, demo):
    browser.open(demo.files[3])
    cycles = sorted(layer.cycles for layer in demo.compiled.layers if layer.cycles)
    for expected in (cycles[::-1], cycles):
        browser.sort_by("Cycles")
        assert numbers(browser.column("Cycles")[: len(cycles)]) == expected
    browser.sort_by("Type")
    assert browser.column("Type") == sorted(op.type for op in demo.graph.ops)
    browser.sort_by("#")
    assert numbers(browser.column("#")) == list(range(len(demo.graph.ops)))
    browser.sort_by("Difference", "#classes")
    assert browser.column("Class", "#classes")[-1] == min(demo.evaluation.table(), key=lambda r: r.difference).name


def test_the_download_is_the_csv_file(browser, demo):
    browser.open(demo.files[3])
    browser.one("#search").send_keys("silu")
    assert "whole table" in browser.one("#download").text
    browser.one("#download").click()
    saved = browser.downloads / "shapes_layers.csv"
    WebDriverWait(browser, 60, 0.05).until(lambda _: saved.exists() and saved.stat().st_size)
    assert saved.read_bytes() == demo.files[4].read_bytes()


def test_the_sram_plot_marks_the_peak_and_the_limit_to_scale(browser, demo):
    browser.open(demo.files[3])
    peak = demo.compiled.peak
    assert browser.texts("#plot-sram :is(.peak, .limit)") == [
        f"peak {peak.sram_bytes / 1024:.1f} KiB",
        "arena limit 192.0 KiB",
    ]
    plot, area, limit = (browser.one(f"#plot-sram {part}").rect for part in (".plot", ".area", ".limit"))
    floor = plot["y"] + plot["height"]
    assert (floor - area["y"]) / (floor - limit["y"]) == pytest.approx(peak.sram_bytes / (192 * 1024), abs=0.04)

    browser.one("#search").send_keys("no such layer")
    ActionChains(browser, 0).move_to_element(browser.one("#plot-sram .peak")).perform()
    assert peak.op.label in browser.one("#tip").text
    ActionChains(browser, 0).click().perform()
    assert browser.one(".chosen").is_displayed()
    assert browser.one(".chosen").get_attribute("id") == f"layer-{demo.graph.ops.index(peak.op)}"


def test_light_and_dark_are_legible_and_a_phone_does_not_scroll_sideways(browser, demo):
    brightness = {}
    for scheme in ("light", "dark"):
        browser.open(demo.files[3], width=340, scheme=scheme)
        page = "document.documentElement"
        assert browser.execute_script(f"return {page}.scrollWidth <= {page}.clientWidth")
        colours = (browser.one("body").value_of_css_property(name) for name in ("background-color", "color"))
        brightness[scheme] = [sum(map(int, re.findall(r"\d+", colour)[:3])) / 3 for colour in colours]
    assert brightness["light"][0] > 200 > 60 > brightness["light"][1]
    assert brightness["dark"][1] > 200 > 60 > brightness["dark"][0]


def test_islands_lead_to_their_layers(browser):
    result = edgeport.check(save(with_islands()), report=".")
    browser.open(result.files[0])
    assert browser.texts("#flow b") == ["Input", "NPU island 1", "CPU", "NPU island 2", "Output"]
    lines = browser.texts("#flow .npu span")
    assert lines[::2] == ["2 layers", "1 layer"]
    assert sum(numbers(line.removesuffix(" cycles") for line in lines[1::2])) == result.compiled.cycles
    browser.one("#flow li:nth-child(4) a").click()
    assert browser.texts(".chosen span") == ["third"]
    browser.one("#search").send_keys("cpu")
    assert browser.column("Type") == ["DEQUANTIZE", "FLOOR", "QUANTIZE"]


def test_a_float_files_page_works_without_estimates(browser):
    net = Net(dtype="float32")
    result = edgeport.check(save(net.graph(net.layer(net.layer(net.x, name="b"), name="a"))), report=".")
    browser.open(result.files[0])
    assert browser.texts("#verdict h2.error") == ["Not ready for ethos-u65-256: 1 error"]
    browser.sort_by("Layer")
    assert browser.column("Layer") == ["a", "b"]
    browser.one("#search").send_keys("float32")
    assert browser.column("Data") == ["float32"] * 2
    assert browser.broken_words() == []


def test_4000_rows_search_and_sort_and_only_those_in_view_are_laid_out(browser, demo):
    page, _ = write_report(with_many_layers(demo, 4000))
    browser.open(page)
    browser.sort_by("Cycles")
    assert numbers(browser.column("Cycles")) == list(range(40000, 0, -10))
    laid_out = (
        "[...document.querySelectorAll('td:first-child')].filter(c => c.checkVisibility({contentVisibilityAuto: true}))"
    )
    assert browser.execute_script(f"return {laid_out}.length") < 400
    browser.one("#search").send_keys("k3999/")
    assert browser.column("Layer") == ["block3999/conv"]


def assert_no_markup_got_in(browser):
    assert len(browser.texts("script")) == 1
    assert browser.texts("[onerror], [onload], [onmouseover], img:not([src^='data:image/jpeg'])") == []


def test_layer_and_file_names_stay_text(browser):
    stem = "a&amp;b 'é' #1 %41"
    result = edgeport.check(save(with_names(HOSTILE), f"{stem}.tflite"), report=".")
    browser.open(result.files[0])
    assert browser.column("Layer") == HOSTILE
    assert browser.texts("h1") == [f"{stem}.tflite"] and browser.title.startswith(stem)
    assert browser.one("#download").get_attribute("download") == f"{stem}_layers.csv"
    plot = browser.one("#plot-cycles .plot")
    ActionChains(browser, 0).move_to_element_with_offset(plot, 4 - plot.rect["width"] // 2, 0).perform()
    assert HOSTILE[0] in browser.one("#tip").text
    assert_no_markup_got_in(browser)


def test_class_names_and_findings_stay_text(browser, demo):
    names, bad = tuple(HOSTILE[:4]), HOSTILE[1] + HOSTILE[2]

    def renamed(scores):
        return replace(scores, classes=[replace(r, name=name) for r, name in zip(scores.classes, names, strict=True)])

    build = replace(
        demo,
        source=bad,
        target=replace(demo.target, name=bad),
        head=replace(demo.head, names=names),
        evaluation=replace(renamed(demo.evaluation), float_scores=renamed(demo.evaluation.float_scores)),
        findings=[Finding(bad, f"Run `{bad}`.", {bad: 2}, names, (bad,), code=bad, severity="warning")],
    )
    browser.open(write_report(Reported.of_build(build))[0])
    assert browser.column("Class", "#classes") == list(names)
    assert browser.texts("h1, #findings code") == [bad, bad]
    assert browser.texts("#findings li") == [*names, bad]
    assert all(any(name in caption for name in names) for caption in browser.texts("#samples figcaption"))
    assert_no_markup_got_in(browser)


def test_the_next_step_is_the_terminals_without_its_folder(browser, demo):
    browser.open(demo.files[3])
    folder = str(demo.files[0].parent)
    steps = [step.replace(f"{folder}/", "") for step in deployment_steps(demo)]
    assert browser.texts("#next .step") == steps and "shapes_vela.tflite" in steps[0]
    assert folder not in demo.files[3].read_text(encoding="utf-8")

    own = replace(demo, target=find_target("himax-we2"), settings=demo.settings | {"firmware": True})
    browser.open(write_report(Reported.of_build(own))[0])
    sources, flash = browser.texts("#next .step")
    assert "sources in firmware/" in sources and '"shapes_vela.tflite 0xB7B000' in flash


def test_the_total_row_follows_the_search(browser, demo):
    browser.open(demo.files[3])
    whole = browser.one("#layers tfoot").text
    browser.one("#search").send_keys("silu conv_2d")
    cycles, macs, weights = (sum(numbers(browser.column(title))) for title in ("Cycles", "MACs", "Weights"))
    assert 0 < cycles < demo.compiled.cycles
    expected = ["Total of the rows shown", f"{cycles:,}", f"{cycles / demo.compiled.cycles:.1%}", f"{macs:,}"]
    assert list(filter(None, browser.texts("#layers tfoot td"))) == [*expected, f"{weights:,}"]
    browser.one("#search").send_keys(Keys.BACKSPACE * 12)
    assert browser.one("#layers tfoot").text == whole


def test_operators_in_subgraphs_are_counted_and_listed_once(browser, shared):
    result = edgeport.check(shared("models/streaming/okay_nabu.tflite"), report=".")
    on_cpu = result.npu["cpu_ops"]
    assert on_cpu > len(result.compiled.refusals)
    browser.open(result.files[0])
    assert f"with {on_cpu} operators on the CPU" in browser.one("#verdict h2").text
    assert f"cpu-operator {on_cpu} operators" in browser.one("#findings").text
    boxes = ", ".join(browser.texts("#flow :is(.cpu, .subgraphs) span"))
    assert sum(int(number or 1) for number in re.findall(r"(?:(\d+) )?[A-Z_]{4,}", boxes)) == on_cpu
    browser.one("#verdict a.rows").click()
    assert browser.column("On") == ["CPU"] * on_cpu
    assert browser.broken_words() == []


def test_the_label_of_the_sram_peak_leads_to_the_peak(browser, demo):
    reported = with_many_layers(demo, 60)
    browser.open(write_report(reported)[0])
    browser.one("#plot-sram .peak span").click()
    assert browser.texts(".chosen span") == [reported.compiled.peak.op.label]


def test_going_back_applies_the_filter_that_is_shown(browser, demo):
    browser.open(demo.files[3])
    browser.one("#search").send_keys("conv_2d")
    browser.one("#costly").click()
    rows = browser.column("#")
    browser.get("about:blank")
    browser.back()
    WebDriverWait(browser, 20, 0.05).until(lambda _: browser.column("#") == rows)
    assert browser.one("#search").get_property("value") == "conv_2d" and browser.one("#costly").is_selected()


def test_search_finds_what_the_page_prints_and_findings_link_to_their_rows(browser, demo):
    rows = table(demo.files[4])
    slow = [row["index"] for row in rows if row["bound"] == "memory"]
    for words, expected in (("#1", ["1"]), ("#12 #3", ["3", "12"]), ("memory-bound", slow)):
        browser.open(demo.files[3])
        browser.one("#search").send_keys(words)
        assert browser.column("#") == expected != []
    place = [finding.code for finding in demo.findings].index("peak-sram") + 1
    browser.one(f"#findings article:nth-of-type({place}) a.rows").click()
    assert browser.texts(".chosen td:first-child") == [str(demo.graph.ops.index(demo.compiled.peak.op))]


def test_an_overflow_gives_one_command_that_ends_it(browser):
    net = Net((1, 96, 96, 3))
    model = save(net.graph(net.layer(net.x, 16, 3)))
    result = edgeport.check(model, target="ethos-u55-128", arena_limit="100KiB", report=".")
    browser.open(result.files[0])
    assert browser.texts("#verdict h2") == ["Does not fit your --arena-limit on ethos-u55-128: 1 error"]
    assert "--arena-limit allows 100.0 KiB" in browser.one("#findings").text
    (command,) = (code for code in browser.texts("#findings code") if code.startswith("edgeport"))
    _, verb, path, *words = shlex.split(command)
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    assert getattr(edgeport, verb)(Path(path), verify=False, **options).compiled.arena_bytes <= 100 * 1024


def test_a_layer_that_waits_for_its_weights_is_memory_bound(browser):
    net = Net((1, 96, 96, 3))
    x = net.layer(net.x, 16, 6, stride=2)
    for channels in (32, 64, 128):
        x = net.layer(x, channels, 3, stride=2)
    result = edgeport.check(save(net.graph(net.layer(net.layer(x, 128), 128, 3))), target="himax-we2", report=".")
    # Vela counts this layer's wait for flash among its compute cycles.
    waiting = result.compiled.layers[3]
    assert waiting.utilisation < 0.1 and waiting.compute_cycles > waiting.memory_cycles
    browser.open(result.files[0])
    assert browser.column("Bound") == ["compute"] * 2 + ["memory"] * 4


def test_figures_that_differ_say_why(browser, demo):
    peak, layers = demo.compiled.peak.sram_bytes, len(demo.graph.ops)
    compiled = replace(demo.compiled, sram_bytes=peak + 10240, npu_ops=layers + 27)
    browser.open(write_report(Reported.of_build(replace(demo, compiled=compiled)))[0])
    said = browser.one("#verdict").text
    assert f"reserved: {peak / 1024 + 10:.1f} KiB; the plot's peak, {peak / 1024:.1f} KiB, is only" in said
    assert f"the {layers} layers on the NPU into {layers + 27}" in said
    assert browser.texts("#flow .npu span")[0] == f"{layers} layers"


def test_the_plots_work_by_keyboard(browser, demo):
    browser.open(demo.files[3])
    costly = [row["index"] for row in table(demo.files[4]) if row["bound"]]
    browser.execute_script("[...document.querySelectorAll('#flow a[href]')].at(-1).focus()")
    for keys, place in ((Keys.TAB, 0), (Keys.END + Keys.RIGHT + Keys.LEFT, -2), (Keys.HOME + Keys.RIGHT, 1)):
        ActionChains(browser, 0).send_keys(keys).perform()
        assert browser.one("#tip").text.startswith(f"#{costly[place]} ")
    ActionChains(browser, 0).send_keys(Keys.ENTER).perform()
    assert browser.switch_to.active_element.get_attribute("id") == f"layer-{costly[1]}"


def test_a_streams_error_over_time(browser):
    """The state is a sum that never decays, so its rounding error grows. One of the sequences ends early."""
    Path("calib").mkdir()
    rng = np.random.default_rng(1)
    sequences = [np.float32(rng.normal(0, 0.3, (steps, 6))) for steps in (128, 128, 65)]
    for number, sequence in enumerate(sequences):
        np.save(f"calib/{number}.npy", sequence)
    build = edgeport.convert(save_model(decay=1), calib="calib", effort="fast", verify=False)
    expected = [recurrence(sequence, decay=1)[1] for sequence in sequences]
    signal = np.square(np.concatenate(expected)).mean()
    errors = [np.square(streamed(build.graph, x) - y) / signal for x, y in zip(sequences, expected, strict=True)]

    browser.open(build.files[3], width=375)
    browser.execute_script("document.querySelector('#plot-error .plot').focus()")
    shown = []
    for keys, start, reaching in ((Keys.TAB, 0, 3), (Keys.RIGHT, 2, 3), (Keys.END + Keys.ENTER, 126, 2)):
        ActionChains(browser, 0).send_keys(keys).perform()
        pattern = rf"Steps {start + 1} to {start + 2}\nerror (.+)% in {reaching} sequences, (.+)% in the worst"
        shown.append(list(map(float, re.fullmatch(pattern, browser.one("#tip").text).groups())))
        means = [error[start : start + 2].mean() for error in errors[:reaching]]
        assert shown[-1] == pytest.approx(100 * np.sqrt([np.mean(means), max(means)]), abs=0.06)
    assert shown[-1][0] > 3 * shown[0][0]
    note = browser.one("#plot-stream .note").text
    assert f"{10 ** (-build.accuracy.agreement.value / 20):.1%} over all the 321 steps" in note
    assert "Only 2 of the 3 sequences run to the end" in note
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375


def test_a_phone_shows_the_cycles_beside_the_name(browser, demo):
    browser.open(demo.files[3], width=375)
    for part in ("thead th", "tbody td", "tfoot td"):
        cycles = browser.one(f"#layers {part}:nth-child(7)").rect
        assert 150 < cycles["x"] < cycles["x"] + cycles["width"] < 360
    assert browser.texts("#layers th")[6].strip() == "Cycles" and browser.broken_words() == []


def test_the_frames_time_and_what_compression_saved(browser, demo):
    saved = Compression(3, 2 * demo.compiled.cycles, 4 * demo.compiled.flash_bytes)
    browser.open(write_report(Reported.of_build(replace(demo, compression=saved)))[0])
    said = browser.one("#verdict").text
    assert f"Whole frame\n{demo.frame.total_ms:.2f} ms" in said
    assert "Compression saved\n50% of cycles\nAnd 75% of the flash, by coarser weights in 3 layers" in said


def test_the_wider_layers_of_a_mixed_model_are_marked(browser):
    net = Net()
    wide = net.op("QUANTIZE", net.layer(net.x, name="narrow"), dtype="int16", quant=q(0.001), name="widen")
    weights, bias = net.constant(np.ones((8, 1, 1, 8), np.int8), q(0.1)), net.constant(np.zeros(8, np.int64), q(1e-4))
    result = edgeport.check(save(net.graph(net.conv(wide, weights, bias, quant=q(0.002), name="wide"))), report=".")
    browser.open(result.files[0])
    assert "In int16\n2 layers\nOf 3 layers" in browser.one("#verdict").text
    browser.one("#verdict a.rows").click()
    assert browser.column("Layer") == ["widen", "wide"] and browser.texts("#layers .wide") == ["int16"] * 2
