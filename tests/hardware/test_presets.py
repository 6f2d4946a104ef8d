import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from edgeport.cli import app
from edgeport.errors import UsageError
from edgeport.hardware import all_targets, find_target, resolve
from edgeport.hardware.presets import LAYOUT_NAMES
from edgeport.heads import LAYOUTS
from edgeport.npu import compile_graph
from edgeport.options import parse_size
from tests.npu.models import Net

BOARDS = [target for target in all_targets() if target.name != target.accelerator]
VENDOR_INI = """; A vendor's file
[System_Config.Fast]
core_clock=300e6 ; Hz
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.1

[System_Config.Slow]
inherit=System_Config.Fast
core_clock=100e6

[Memory_Mode.Mine]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


def assumed_clock(target):
    net = Net((1, 32, 32, 8))
    compiled = compile_graph(net.graph(net.layer(net.x, 32, 3)), target)
    assert compiled.cpu_ops == 0
    return compiled.cycles / compiled.milliseconds * 1000


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_each_figure_has_a_source_and_each_board_names_its_file(board):
    figures = ("arena_limit", "flash_limit", "total_limit", "vendor_runs_vela")
    assert {"base", "system_config", *(key for key in figures if getattr(board, key))} <= board.sources.keys()
    assert ("stock" in board.sources) == any(vars(board.stock).values())
    step = board.next_step("{vela}.int8", "b.vela")
    assert "b.vela" in step if board.takes_compiled_file else ("--firmware" in step and "{vela}.int8" in step)
    assert json.loads(json.dumps(board.to_json())) == board.to_json()


def test_presets_may_name_every_layout():
    assert set(LAYOUT_NAMES) == LAYOUTS.keys()


def test_a_new_boards_file_may_have_any_spelling(tmp_path, monkeypatch):
    (tmp_path / "Acme_EVK.toml").write_text('base = "ethos-u55-128"\narena_limit = "512KiB"')
    monkeypatch.setattr("edgeport.hardware.catalogue._BOARDS", tmp_path)
    board = all_targets()[-1]
    assert (board.name, board.arena_limit) == ("acme-evk", 512 * 1024) and "no size limit" not in board.description


def test_names():
    assert find_target(" Himax_WE2").arena_limit == 1053 * 1024
    with pytest.raises(UsageError, match="Did you mean himax-we2"):
        find_target("himax")


def test_a_vendors_ini_as_windows_saves_it(tmp_path):
    path = tmp_path / "My Vendor é.INI"
    path.write_text(VENDOR_INI, encoding="utf-8-sig", newline="\r\n")
    base = find_target("ethos-u55-128")
    target = resolve(base, vela_ini=path, system_config="Slow", arena_limit=1000)
    assert (target.memory_mode, target.arena_limit) == ("Mine", 1000)
    assert assumed_clock(target) == pytest.approx(100e6, rel=1e-3)
    assert "--vela-ini" in target.options and str(tmp_path) not in json.dumps(target.to_json())
    with pytest.raises(UsageError, match="--system-config: Fast, Slow"):
        resolve(base, vela_ini=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("core_clock=1", "is not a Vela configuration"),
        ("", "has no System_Config or Memory_Mode section"),
        ("[System_Config.A]\ninherit=System_Config.A", "inherits from itself"),
        ("[System_Config.A]\ninherit=System_Config.B", "no section System_Config.B"),
        ("[System_Config.A]\ncore_clock=400 MHz", "a positive number"),
        ("[System_Config.A]\naxi0_port=SRAM", "one of Sram"),
        ("[Memory_Mode.A]\narena_cache_size=1MB", "a whole number"),
        ("[Memory_Mode.A]\ninherit=Memory_Mode.Dedicated_Sram", "puts the arena in OffChipFlash"),
    ],
)
def test_a_bad_ini_is_refused_before_vela_sees_it(text, message, tmp_path):
    (tmp_path / "v.ini").write_text(text)
    with pytest.raises(UsageError, match=message):
        resolve(find_target("ethos-u55-128"), vela_ini=tmp_path / "v.ini")


def test_a_users_preset_changes_only_what_it_names(tmp_path):
    (tmp_path / "v.ini").write_text(VENDOR_INI)
    text = """base = "himax-we2"\nvela_ini = "v.ini"\nsystem_config = "Fast"\narena_limit = "1.5 MiB"
flash_limit = "none"\n[stock]\noperators = ["PAD"]"""
    (tmp_path / "Mine.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    target, base = find_target(str(tmp_path / "Mine.TOML")), find_target("himax-we2")
    assert (target.name, target.accelerator, target.clock_hertz) == ("Mine", "ethos-u55-64", 300e6)
    assert (target.arena_limit, target.flash_limit) == (1536 * 1024, None)
    assert target.stock == replace(base.stock, operators=("PAD",))
    assert "arena_limit" not in target.sources
    assert target.options == ("--target", str(tmp_path / "Mine.TOML"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base =", "is not a TOML file"),
        ('base = "himax-we2"\nmodel_address = 0x3AB7B004', "multiple of 16"),
        ('base = "himax-we2"\nmodel_address = "0x3AB7B000"', "with no quotes"),
        ('base = "himax-we2"\n[stock]\nchannels = [2]', "Choose one of: 1, 3"),
        ("arena_limit = 1", "no `base`"),
        ('base = "ethos-u55"', "no target named"),
        ('base = "imx93"\narena = 1', "Did you mean arena_limit|Choose one of"),
        ('base = "imx93"\narena_limit = -1', "is not a size"),
        ('base = "imx93"\nlinux = "no"', "true or false"),
        ('base = "imx93"\nmemory_mode = "Shared"', "Choose one of: Sram_Only"),
        ('base = "imx93"\nvela_ini = "absent.ini"', "Cannot read"),
        ('base = "imx93"\n[stock]\noperators = ["transpose"]', "Did you mean TRANSPOSE"),
        ('base = "imx93"\n[stock]\nlayout = "raw"', "himax, seeed"),
        ('base = "imx93"\n[System_Config]\ncore_clock = 1', "under a name"),
    ],
)
def test_a_bad_preset_is_named(text, message, tmp_path):
    (tmp_path / "board.toml").write_text(text)
    with pytest.raises(UsageError, match=message) as raised:
        find_target(str(tmp_path / "board.toml"))
    assert "board.toml" in raised.value.message


def test_sizes():
    sizes = {"1900KiB": 1945600, "2 mib": 2097152, "1.5M": 1572864, "64KB": 65536, "0x1000": 4096, "123": 123}
    assert {text: parse_size(text) for text in sizes} == sizes
    for text in ("", "0", "-1", "1e3", "KiB", "2TiB", "9" * 5000):
        with pytest.raises(UsageError, match="is not a size"):
            parse_size(text)


def test_the_command():
    def output(*arguments):
        result = CliRunner().invoke(app, ["targets", *arguments], catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    assert "himax-we2 ethos-u55-64 400 MHz 1053 KiB 4628 KiB himax" in " ".join(output().split())
    assert [record["name"] for record in json.loads(output("--json"))] == [target.name for target in all_targets()]
    assert json.loads(output("imx93", "--json"))["linux"] is True
    details = output("grove-vision-ai-v2")
    assert all(part in details for part in ("1110 KiB", "PADV2", "NAME_vela.tflite", "el_config_porting.h"))
