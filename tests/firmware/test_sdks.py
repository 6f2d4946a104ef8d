"""The generated sources inside someone else's SDK: flash addresses, Arm's driver, Zephyr and CMSIS-Toolbox."""

import re
from dataclasses import replace

import pytest
import yaml

from edgeport.emit.firmware.routing import bus_routing
from edgeport.emit.next_steps import deployment_steps
from edgeport.hardware import find_target, resolve
from edgeport.simulate import run_command_stream
from tests.firmware.harness import BOOT, EXAMPLE, compiled, program, require, run
from tests.npu.models import Net

DEVICES = EXAMPLE / "qemu/devices.c"
SELF_TEST = """
    static uint8_t arena[M_DIRECT_ARENA_SIZE] EDGEPORT_ALIGNED;
    m_session session;
    edgeport_status status = m_init_direct(&session, arena, sizeof arena);
    puts(edgeport_status_text(status ? status : m_self_test(&session)));
"""


@pytest.fixture(scope="module")
def himax(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("himax"), Net((1, 12, 20, 3))
    return folder / "firmware", compiled(net.graph(net.layer(net.x, 16, 3)), folder, target="himax-we2")


def printed(main):
    lines = []
    assert BOOT.serve([main], npu=run_command_stream, show=lines.append) == 0
    return lines


@pytest.mark.parametrize(
    ("flags", "symbol"),
    [
        ([], "3ab7b000 A"),
        (["-DM_MODEL_ADDRESS=0x60000000"], "60000000 A"),
        (["-DM_MODEL_IN_ARRAY"], "00000000 R"),
        (['-DM_MODEL_SECTION="nn_model"'], "00000000 R"),
    ],
)
def test_on_himax_the_model_lies_in_flash_unless_told_otherwise(flags, symbol, himax, tmp_path):
    require("arm-none-eabi-gcc")
    options = ["-mcpu=cortex-m55", "-std=c99", "-pedantic", "-Wall", "-Werror", *flags]
    run("arm-none-eabi-gcc", *options, "-c", himax[0] / "m_data.c", "-o", tmp_path / "data.o")
    assert run("arm-none-eabi-nm", tmp_path / "data.o").stdout.decode().strip() == f"{symbol} m_model_data"


def test_a_model_at_an_address_runs_once_it_is_flashed(himax, tmp_path):
    sources, build = himax
    main = f"""
        uint8_t *flash = mmap((void *)0x3AB7B000, M_MODEL_SIZE, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        {{ {SELF_TEST} }}
        if (!fread(flash, M_MODEL_SIZE, 1, fopen("{build.files[1]}", "rb"))) return 2;
        {{ {SELF_TEST} }}
    """
    flags = ["-DM_MODEL_ADDRESS=0x3AB7B000", "-D_DEFAULT_SOURCE", "-include", "sys/mman.h", "-fno-pie", "-no-pie"]
    blank, flashed = printed(program(tmp_path, main, *sources.glob("*.c"), DEVICES, flags=flags))
    assert "flash" in blank and flashed == "ok"


def test_the_next_step_keeps_the_flashing_command(himax, tmp_path):
    build = himax[1]
    assert f'--model="{build.files[1]} 0xB7B000 0x00000"' in deployment_steps(build)[1]
    [stock] = deployment_steps(replace(build, files=build.files[:2]))
    assert "WIDTH 20 and _HEIGHT 12" in stock
    for address, steps in (("0x3A200000", ["to the address 0x3A200000."]), ('"none"', [])):
        (tmp_path / "mine.toml").write_text(f'base = "himax-we2"\nmodel_address = {address}')
        moved = deployment_steps(replace(build, target=find_target(str(tmp_path / "mine.toml"))))
        assert [step[-26:] for step in moved[1:]] == steps


def test_a_model_that_the_vendors_compiler_cannot_fit_is_not_sent_to_it(himax):
    build = replace(himax[1], files=himax[1].files[:2], unfused=himax[1].compiled)
    for limit, offered in ((None, True), (16, False)):
        [step] = deployment_steps(replace(build, target=replace(find_target("sr110"), arena_limit=limit)))
        assert "--firmware" in step and ("sr_model_compiler" in step) == offered


def test_the_multi_variant_driver_is_asked_for_the_models_npu(himax, tmp_path):
    """Its `ethosu_reserve_driver` gives NULL on purpose. This stand-in has one NPU, a U55-64."""
    (tmp_path / "variants.h").write_text("""
        #include <string.h>
        #include "ethosu_driver.h"
        static inline int ethosu_get_product_config_from_cop_data(
            const void *payload, const int size, uint32_t *product, uint32_t *log2_macs) {
            uint32_t words[3];
            memcpy(words, payload, sizeof words);
            *product = words[2] >> 28;
            *log2_macs = words[2] & 15;
            return size < 12 || memcmp(payload, "COP1", 4);
        }
        static inline struct ethosu_driver *ethosu_reserve_driver_ex(uint32_t product, uint32_t log2_macs) {
            return product == 0 && log2_macs == 6 ? ethosu_reserve_driver() : NULL;
        }
        #define ETHOSU_MULTI_VARIANT
        #define ethosu_reserve_driver() NULL
    """)
    (tmp_path / "direct.c").write_text('#include "variants.h"\n#include "m_direct.c"\n')
    others = [path for path in himax[0].glob("*.c") if path.name != "m_direct.c"]
    assert printed(program(tmp_path, SELF_TEST, *others, tmp_path / "direct.c", DEVICES)) == ["ok"]


@pytest.mark.parametrize(
    ("target", "mode", "values", "is_default"),
    [
        ("ethos-u55-128", None, [3, 3, 0, 1], True),
        ("ra8p1", None, [0, 0, 0, 1], False),
        ("ethos-u65-256", None, [3, 3, 3, 1], True),
        ("ethos-u65-256", "Shared_Sram", [3, 3, 0, 1], False),
        ("corstone-320", None, [3, 3, 3, 1], False),
        ("alif-e8", None, [3, 3, 0, 1], True),
    ],
)
def test_bus_routing_is_that_of_arms_evaluation_kit(target, mode, values, is_default):
    routing = bus_routing(resolve(find_target(target), memory_mode=mode))
    assert (list(routing.defines.values()), routing.is_default) == (values, is_default)


@pytest.mark.parametrize("runner", ["direct", "tflm"])
def test_a_cmsis_layer_lists_the_shared_files_and_one_runner(runner, himax):
    [group] = yaml.safe_load((himax[0] / f"m_{runner}.clayer.yml").read_text())["layer"]["groups"]
    other = "m_tflm.cc" if runner == "direct" else "m_direct.c"
    expected = {path for path in himax[0].glob("m_*") if path.suffix in (".h", ".c", ".cc") and path.name != other}
    assert {himax[0] / entry["file"] for entry in group["files"]} == expected


def test_the_zephyr_module_builds_the_runners_that_are_enabled(himax, tmp_path):
    """Against stand-ins for Zephyr's three CMake functions."""
    require("cmake")
    folder = himax[0] / yaml.safe_load((himax[0] / "zephyr/module.yml").read_text())["build"]["cmake"]
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(app NONE)
        foreach(name library_named library_sources include_directories)
          function(zephyr_${{name}})
            message(STATUS "${{ARGN}}")
          endfunction()
        endforeach()
        add_subdirectory("{folder}" module)
    """)

    def configure(*options, status=0):
        done = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options, status=status)
        return (done.stdout + done.stderr).decode()

    assert "CONFIG_ETHOS_U=y" in configure(status=1)
    plain = {path.name for path in himax[0].glob("*.c")}
    assert set(re.findall(r"m_\w+\.cc?", configure("-DCONFIG_ETHOS_U=y"))) == plain
    assert set(re.findall(r"m_\w+\.cc?", configure("-DCONFIG_TENSORFLOW_LITE_MICRO=y"))) == plain | {"m_tflm.cc"}
