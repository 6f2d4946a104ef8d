"""The time that edgeport prints rests on each board's real bus width and clock."""

import pytest

from edgeport.errors import UsageError
from edgeport.hardware import all_targets, find_target, resolve
from edgeport.npu import compile_graph
from tests.npu.models import Net

BOARDS = [target for target in all_targets() if target.name != target.accelerator]
MEMORIES = "axi0_port=Sram\naxi1_port=OffChipFlash\nSram_clock_scale=1.0\nOffChipFlash_clock_scale=0.02\n"


def weight_bound(target):
    """One wide layer on one pixel: each weight is read once and used once."""
    net = Net((1, 1, 1, 512))
    return compile_graph(net.graph(net.layer(net.x, 256, 1)), target)


def milliseconds_to_read_weights(compiled, target):
    """From Arm's reference manuals: a U55's AXI ports are 64 bits wide, and a U65's and a U85's 128."""
    system, mode = target.to_json()["vela_settings"].values()
    memory = system[f"{mode['const_mem_area'].lower()}_port"]
    width = (8 if "u55" in target.accelerator else 16) * int(system.get(f"{memory}_ports_used", 1))
    bytes_per_second = width * float(system[f"{memory}_clock_scale"]) * float(system["core_clock"])
    return 1000 * sum(layer.weight_bytes for layer in compiled.layers) / bytes_per_second


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_no_estimate_is_below_the_time_to_read_the_weights(board):
    compiled = weight_bound(board)
    assert compiled.milliseconds >= 0.99 * milliseconds_to_read_weights(compiled, board) > 0
    assert compiled.cycles / compiled.milliseconds * 1000 == pytest.approx(board.clock_hertz, rel=1e-3)
    assert not board.cpu_is_assumed and "cpu_clock_hertz" in board.sources


@pytest.mark.parametrize(("npu", "section"), [("ethos-u55-256", "Mine"), ("ethos-u65-256", "Ethos_U55_Copied")])
def test_the_name_of_a_users_section_does_not_set_the_bus_width(npu, section, tmp_path):
    (tmp_path / "v.ini").write_text(f"[System_Config.{section}]\ncore_clock=2e8\n{MEMORIES}")
    target = resolve(find_target(npu), vela_ini=tmp_path / "v.ini", memory_mode="Shared_Sram")
    compiled = weight_bound(target)
    assert 0.99 <= compiled.milliseconds / milliseconds_to_read_weights(compiled, target) < 1.5


def test_a_section_without_a_clock_keeps_the_boards(tmp_path):
    (tmp_path / "v.ini").write_text(f"[System_Config.Mine]\n{MEMORIES}")
    (tmp_path / "mine.toml").write_text('base = "m55m1"\nvela_ini = "v.ini"')
    (tmp_path / "inline.toml").write_text(
        'base = "m55m1"\n[System_Config.M55M1]\n' + MEMORIES.replace("=", '="').replace("\n", '"\n')
    )
    by_flag = resolve(find_target("m55m1"), vela_ini=tmp_path / "v.ini")
    for target in (by_flag, *(find_target(str(tmp_path / name)) for name in ("mine.toml", "inline.toml"))):
        assert target.clock_hertz == 220e6 and target.sources["core_clock"].startswith("Assumed")


def test_the_cpu(tmp_path):
    assert find_target("ethos-u55-128").cpu_description == "Cortex-M55 at 400 MHz (assumed)"
    assert find_target("ra8p1").has_helium
    path = tmp_path / "mine.toml"
    path.write_text('base = "ethos-u55-64"\ncpu = "cortex-m33"\ncpu_clock_hertz = 150e6')
    target = find_target(str(path))
    assert (target.cpu_description, target.has_helium) == ("Cortex-M33 at 150 MHz", False)
    path.write_text('base = "ethos-u55-64"\ncpu_clock_hertz = 150')
    with pytest.raises(UsageError, match="in hertz"):
        find_target(str(path))
