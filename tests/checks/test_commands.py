"""`edgeport check` and `edgeport explain`, as users run them."""

import json
import sys
from pathlib import Path

import pytest

from edgeport import explaining
from edgeport.cli import main
from edgeport.graph import write_tflite
from tests.npu.models import Net


@pytest.fixture
def edgeport(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    n = Net(dtype="float32")
    n.x.name = "[red]image\x1b[2J"
    Path("float.tflite").write_bytes(write_tflite(n.graph(n.layer(n.silu(n.layer(n.x, name="stem")), name="[/]head"))))
    n = Net()
    Path("int8.tflite").write_bytes(write_tflite(n.graph(n.op("DEPTH_TO_SPACE", n.layer(n.x), block_size=2))))
    Path("page.tflite").write_text("<!DOCTYPE html>")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["edgeport", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return run


def test_the_screen_for_a_float_model(edgeport):
    assert edgeport("check", "float.tflite") == (
        1,
        "float.tflite on ethos-u65-256\n"
        "\n"
        "error [not-quantized] This is a float32 model: weights and activations are float, so they are missing "
        "quantization parameters. The NPU computes only in integers, so all 4 operators would fall back to the CPU.\n"
        "  operators: 2 CONV_2D, 1 LOGISTIC, 1 MUL\n"
        "  layers: stem, logistic_1, mul_2 and 1 more (--verbose lists them)\n"
        "  fix: Quantize it on your own samples: `edgeport convert float.tflite --int8 --calib SAMPLES`\n"
        "\n"
        "1 error, 0 warnings. For more: edgeport explain not-quantized\n",
        "",
    )


def test_verbose_lists_every_operator_and_tensor_as_text(edgeport):
    _, screen, _ = edgeport("check", "float.tflite", "--verbose")
    assert "layer: [/]head" in screen
    assert "CONV_2D lacks parameters for: [red]image\\x1b[2J, " in screen
    assert screen.count("lacks parameters") == 4


def test_the_screen_has_velas_estimates(edgeport):
    status, screen, _ = edgeport("check", "int8.tflite", "--target", "ethos-u55-64")
    assert status == 0
    assert "(Ethos_U55_High_End_Embedded, Shared_Sram) estimates" in screen
    assert "1 on the NPU, 1 on the CPU" in screen


@pytest.mark.parametrize(
    ("arguments", "status", "first", "has_npu"),
    [
        (["int8.tflite"], 0, ("cpu-operator", "warning"), True),
        (["int8.tflite", "--strict"], 1, ("cpu-operator", "error"), True),
        (["float.tflite"], 1, ("not-quantized", "error"), False),
        (["page.tflite"], 2, ("unreadable-model", "error"), False),
        (["absent.tflite"], 2, ("unreadable-model", "error"), False),
        (["int8.tflite", "--target", "z80"], 2, ("usage-error", "error"), False),
    ],
)
def test_json_is_one_object_whatever_the_exit_status(edgeport, arguments, status, first, has_npu):
    ending, output, _ = edgeport("check", "--json", *arguments)
    record = json.loads(output)
    finding = record["findings"][0]
    assert (ending, (finding["code"], finding["severity"]), record["npu"] is not None) == (status, first, has_npu)
    assert finding.keys() >= {"message", "fix", "ops"}


def test_explain_lists_the_codes_and_prints_each_page(edgeport):
    codes = [line.split()[0] for line in edgeport("explain")[1].splitlines()]
    assert {"not-quantized", "vela-failed", "arena-overflow"} <= set(codes)
    assert "Ultralytics names these" in edgeport("explain", "Not-Quantized")[1]
    assert all(page.text.count("\n\n") for page in explaining.all_pages()), "a page is a summary, and then the fix"


def test_explain_guesses_at_a_misspelt_code(edgeport):
    status, _, error = edgeport("explain", "not-quantised")
    assert status == 2
    assert "Did you mean not-quantized?" in error


def test_the_manual_is_current():
    manual = Path(__file__).parents[2] / "docs" / "findings.md"
    assert manual.read_text("utf-8") == explaining.markdown(), "Run: edgeport explain --markdown > docs/findings.md"
