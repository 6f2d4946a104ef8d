"""Whole models, run from C on this computer with the simulator as their NPU."""

from dataclasses import replace

import numpy as np
import pytest

from edgeport.emit.firmware import identifier
from edgeport.emit.firmware.context import resolver_methods
from edgeport.emit.firmware.sources import generate
from edgeport.errors import CannotRun, ModelError
from edgeport.graph import Graph, Op, Tensor
from edgeport.heads import Classifier
from edgeport.runtime import Runner
from edgeport.simulate import run_command_stream
from tests.firmware.harness import AWKWARD, BOOT, EXAMPLE, compiled, numbers, program, run
from tests.npu.models import Net, q

DEVICES = EXAMPLE / "qemu/devices.c"
START = """
    static uint8_t arena[M_DIRECT_ARENA_SIZE] EDGEPORT_ALIGNED;
    m_session session;
    if (m_init_direct(&session, arena, sizeof arena)) return 2;
"""
SELF_TEST = START + "puts(edgeport_status_text(m_self_test(&session)));"


def convolutions():
    net = Net((1, 12, 12, 8))
    return net.graph(net.layer(net.swish(net.layer(net.x, 16, 3)), 4))


def talk(main, npu=run_command_stream):
    lines = []
    assert BOOT.serve([main], npu=npu, show=lines.append) == 0
    return lines


def c_files(folder):
    return sorted((folder / "firmware").glob("*.c"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return folder, compiled(convolutions(), folder)


@pytest.fixture(scope="module")
def self_test(small):
    return program(small[0], SELF_TEST, *c_files(small[0]), DEVICES)


def test_the_self_test_passes_on_a_sound_npu(self_test):
    assert talk(self_test) == ["ok"]


def test_the_self_test_sees_a_missed_cache_flush(self_test):
    """Memory keeps the first input, while the second stays in the CPU's cache."""
    first = []

    def npu(payload, regions):
        first.append(bytes(regions[1]))
        regions[1][:] = first[0]
        run_command_stream(payload, regions)

    assert "ethosu_flush_dcache" in talk(self_test, npu)[0]
    assert len(first) == 2


def test_the_self_test_sees_an_npu_that_writes_nothing_or_refuses(self_test):
    def refuse(*_):
        raise CannotRun("NPU config mismatch.", "")

    assert talk(self_test, lambda *_: None)[0].startswith("the outputs are wrong")
    assert "--target" in talk(self_test, refuse)[0]


def test_the_self_test_sees_a_bad_flash(small, self_test, tmp_path):
    image = bytearray(self_test.read_bytes())
    image[image.index(small[1].compiled.model) + 1000] ^= 4
    (tmp_path / "main").write_bytes(image)
    (tmp_path / "main").chmod(0o755)
    assert "flash it again" in talk(tmp_path / "main")[0]


def test_a_wrong_arena_is_refused(small, tmp_path):
    main = r"""
        static uint8_t arena[M_DIRECT_ARENA_SIZE + 8] EDGEPORT_ALIGNED;
        m_session session;
        printf("%d", m_init_direct(&session, arena, M_DIRECT_ARENA_SIZE - 1) == EDGEPORT_ARENA_TOO_SMALL);
        printf("%d", m_init_direct(&session, arena + 8, M_DIRECT_ARENA_SIZE) == EDGEPORT_MISALIGNED);
        printf("%d", m_invoke(&session) == EDGEPORT_NOT_INITIALISED);
        printf("%d", m_self_test(&session) == EDGEPORT_NOT_INITIALISED);"""
    assert run(program(tmp_path, main, *c_files(small[0]), DEVICES)).stdout == b"1111"


def test_two_folders_link_together_and_names_stay_text(small, tmp_path):
    """The second is for an NPU with a cache of its own, and both take turns in one arena."""
    name = '2 it\'s "é" $x 猫'
    build = compiled(convolutions(), tmp_path, name, "ethos-u85-256")
    names = (AWKWARD, "line\nbreak\0", "", "\x7f1")
    for file, content in generate(replace(build, head=Classifier(names=names))).items():
        assert content.isascii()
        (tmp_path / "firmware" / file).write_bytes(content)
    other = identifier(name)
    main = f"""
        static uint8_t arena[M_DIRECT_ARENA_SIZE + {other.upper()}_DIRECT_ARENA_SIZE] EDGEPORT_ALIGNED;
        m_session first;
        {other}_session second;
        if (m_init_direct(&first, arena, sizeof arena) || {other}_init_direct(&second, arena, sizeof arena)) return 2;
        if (m_self_test(&first) || {other}_self_test(&second) || m_self_test(&first)) return 3;
        if (!{other.upper()}_CACHE_SIZE || M_CACHE_SIZE) return 4;
        puts({other.upper()}_NAME);
        for (int k = 0; k < 4; k++) puts({other}_class_names[k]);"""
    both = program(tmp_path, main, *c_files(small[0]), *c_files(tmp_path), DEVICES)
    assert talk(both) == [name, AWKWARD, "line", "break", "", "\x7f1"]


def test_a_stream_carries_its_state(tmp_path):
    net = Net((1, 1, 4, 8))
    state = net.input("state_in", (1, 1, 4, 16), "int8", q(0.04, -9))
    carried = net.op("ADD", net.layer(net.x, 16), state, quant=q(0.07, 11), name="state_out")
    graph = compiled(net.graph(net.layer(carried, 2), carried), tmp_path).graph
    steps = r"""
        m_state state;
        float signal[32];
        m_reset_state(&state);
        for (int step = 0; step < 4; step++) {
            for (int k = 0; k < 32; k++) signal[k] = (float)((k * 7 + step * 3) % 11 - 5) * 1.37f;
            m_set_input(&session, 0, signal);
            if (m_step(&session, &state)) return 3;
            for (size_t k = 0; k < 8; k++) printf("%.7g\n", (double)m_get_output(&session, 0, k));
        }"""
    lines = talk(program(tmp_path, SELF_TEST + steps, *c_files(tmp_path), DEVICES))
    reference, memory, expected = Runner(graph, kernels="reference"), np.zeros(state.shape, np.float32), []
    for step in range(4):
        signal = ((np.arange(32) * 7 + step * 3) % 11 - 5).astype(np.float32) * 1.37
        result, memory = reference.real(signal.reshape(net.x.shape), memory)
        expected.append(result.ravel())
    assert lines[0] == "ok"
    np.testing.assert_allclose(numbers(" ".join(lines[1:])), np.ravel(expected), rtol=1e-6)


def test_the_resolver_holds_exactly_the_operators_that_are_left(tmp_path):
    net = Net()
    compiled(net.graph(net.op("FLOOR", net.real(net.layer(net.x)))), tmp_path)
    main = """
        static uint8_t arena[M_ARENA_SIZE] EDGEPORT_ALIGNED;
        m_session session;
        if (M_HAS_DIRECT || m_init_tflm(&session, arena, sizeof arena) || m_invoke(&session)) return 2;
        if (session.inputs[0] != arena || session.outputs[0] != arena + 16) return 3;"""
    lines = run(program(tmp_path, main, *c_files(tmp_path), tmp_path / "firmware/m_tflm.cc")).stdout.decode()
    assert lines.splitlines() == ["DEQUANTIZE 1/3", "ethos-u 2/3", "FLOOR 3/3", "allocate", "invoke"]


def test_resource_variables_get_a_store_and_room_in_the_arena(tmp_path):
    net = Net((1, 32, 32, 8))
    handle, state = Tensor("handle", (), "resource"), Tensor("state", net.x.shape, "int8", quant=net.x.quant)
    net.ops += [Op("VAR_HANDLE", [], [handle], {"shared_name": b"state"}), Op("READ_VARIABLE", [handle], [state])]
    highest = net.op("MAXIMUM", state, net.x)
    net.ops.append(Op("ASSIGN_VARIABLE", [handle, highest], []))
    build = compiled(net.graph(net.layer(highest)), tmp_path)
    assert build.npu["arena_bytes"] > build.npu["sram_bytes"] + state.size
    assert "MicroResourceVariables::Create(allocator, 1)" in (tmp_path / "firmware/m_tflm.cc").read_text()
    assert "ethosu_invoke" not in (tmp_path / "firmware/m_direct.c").read_text()


def test_resolver_methods_have_tflms_spelling():
    def graph(*ops):
        return Graph([], [], list(ops))

    kinds = ("DEPTHWISE_CONV_2D", "L2_POOL_2D", "PADV2", "RELU6", "SELECT_V2", "RELU6")
    ops = [*(Op(kind, [], []) for kind in kinds), Op("CUSTOM", [], [], custom_code="SignalRfft")]
    assert resolver_methods(graph(*ops)) == [
        *("AddDepthwiseConv2D", "AddL2Pool2D", "AddPadV2", "AddRelu6", "AddRfft", "AddSelectV2")
    ]
    with pytest.raises(ModelError, match="no kernel for the custom operator"):
        resolver_methods(graph(Op("CUSTOM", [Tensor("x", (1,))], [], custom_code="Mine(); //")))


def test_sources_are_the_same_every_time_and_use_no_heap(small, tmp_path):
    folder, build = small
    written = [path for path in (folder / "firmware").rglob("*") if path.is_file()]
    assert generate(build) == {path.relative_to(folder / "firmware").as_posix(): path.read_bytes() for path in written}
    flags = ["-O2", "-I", EXAMPLE / "qemu", '-DM_MODEL_SECTION="nn_model"', "-nostdlib", "-r"]
    run("gcc", *flags, *c_files(folder), "-o", tmp_path / "all.o")
    assert b"nn_model" in (tmp_path / "all.o").read_bytes()
    needed = set(run("nm", "-u", "-j", tmp_path / "all.o").stdout.decode().split())
    assert "ethosu_invoke_v3" in needed
    assert needed.isdisjoint({"malloc", "calloc", "realloc", "free", "printf", "puts"})


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("YOLOv8n-pose_256", "yolov8n_pose_256"),
        ("modèle */ final", "modele_final"),
        ("3d", "model_3d"),
        ("edgeport", "model_edgeport"),
    ],
)
def test_prefixes(name, prefix):
    assert identifier(name) == prefix


def test_names_without_latin_letters_get_prefixes_of_their_own():
    prefixes = {identifier(name) for name in ("猫", "犬", "猫1", "犬1", "$", "*")}
    assert len(prefixes) == 6
    assert all(prefix.isidentifier() and prefix.isascii() for prefix in prefixes)
