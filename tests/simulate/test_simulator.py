from fractions import Fraction
from math import floor, trunc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeport.errors import CannotRun
from edgeport.graph import Graph, Op, Quant, Tensor
from edgeport.runtime import Runner
from edgeport.simulate import Simulator, run_command_stream, verify
from edgeport.simulate.hardware.commands import read_commands
from edgeport.simulate.hardware.scaling import Rounding, rescale
from tests.simulate.harness import Net, changed, commands, compiled
from tests.simulate.layers import LAYERS, image


def registers(vela):
    return [command.registers for command in read_commands(vela.ops[0].inputs[0].data.tobytes())[1]]


def assert_exact(graph, vela, samples):
    simulator, runner = Simulator(vela), Runner(graph, kernels="reference")
    for sample in samples:
        for ours, theirs in zip(simulator(*sample), runner(*sample), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture(scope="module", params=["u65-512", "u85-512"])
def small(request):
    net = Net()
    x = net.op("ADD", net.silu(net.random_conv(image(net), 20)), net.inputs[0])
    graph, samples = net.integer(net.softmax(net.pool("AVERAGE_POOL_2D", net.random_depthwise(x), 3, 2, "SAME")))
    return graph, compiled(graph, request.param), samples


@pytest.mark.parametrize("target", ["u55-128", "u85-256"])
def test_rolling_buffers(target):
    net = Net()
    x = net.random_depthwise(net.silu(net.random_conv(image(net, 48, 20, 3), 40)), stride=2)
    graph, samples = net.integer(net.random_conv(net.random_conv(x, 64), 2), count=1)
    vela = compiled(graph, target, optimise="size", memory_mode="Shared_Sram")
    assert any(each.get("IFM_BASE2") for each in registers(vela))
    assert_exact(graph, vela, samples)


@pytest.mark.parametrize("target", ["u85-256", "u85-2048"])
def test_the_u85s_fast_and_sparse_weight_formats(target):
    net = Net()
    graph, samples = net.integer(
        *(make(net) for name, make in LAYERS.items() if name.startswith(("conv of", "conv sp")))
    )
    vela = compiled(graph, target, memory_mode="Sram_Only")
    formats = {each.get("WEIGHT_FORMAT", 0) for each in registers(vela)}
    assert any(format & 1 for format in formats)
    assert any(format & 16 for format in formats)
    assert_exact(graph, vela, samples[:1])


def test_islands_with_cpu_operators_between_them():
    net = Net()
    first = net.random_conv(image(net, 8, 8, 4), 8)
    spread = net.op("SPACE_TO_DEPTH", first, block_size=2, shapes=[(1, 4, 4, 32)])
    graph, samples = net.integer(net.random_conv(spread, 8), first)
    vela = compiled(graph, "u55-64", cpu_ops=1)
    assert [op.kind for op in vela.ops] == ["ethos-u", "SPACE_TO_DEPTH", "ethos-u"]
    assert_exact(graph, vela, samples)
    real = graph.inputs[0].real(samples[0][0])
    np.testing.assert_array_equal(Simulator(vela).real(real)[0], Runner(graph, kernels="reference").real(real)[0])


def test_the_second_payload_format_with_regions_for_inputs_and_outputs():
    net = Net()
    graph, samples = net.integer(net.random_conv(net.random_conv(image(net), 4), 5))
    assert_exact(graph, compiled(graph, "u55-128", options=["--cop-format", "COP2", "--separate-io-regions"]), samples)


@pytest.mark.parametrize("target", ["u55-128", "u85-256"])
def test_resource_variables_last_from_call_to_call(target):
    net = Net()
    state = image(net)
    graph, samples = net.integer(net.op("MAXIMUM", state, image(net)))
    handles = [Tensor(f"handle_{index}", (), "resource") for index in range(2)]
    opening = [Op("VAR_HANDLE", [], [handle], {"shared_name": b"state"}) for handle in handles]
    # For a U55, Vela 5.2.0 moves CALL_ONCE behind the first read, which then gives the zero point.
    values = state.stored(net.normal(*state.shape) * target.startswith("u85"))
    start = Tensor("start", state.shape, "int8", values, state.quant)
    graph.subgraphs = [Graph([], [], [opening[1], Op("ASSIGN_VARIABLE", [handles[1], start], [])], "init")]
    graph.ops[:0] = (
        Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}),
        opening[0],
        Op("READ_VARIABLE", handles[:1], [state]),
    )
    graph.ops.append(Op("ASSIGN_VARIABLE", [handles[0], graph.outputs[0]], []))
    graph.inputs.remove(state)
    vela, samples = compiled(graph, target, cpu_ops=None), [sample[1:] for sample in samples]
    assert_exact(graph, vela, samples)
    assert verify(graph, vela, samples).status == "bit-exact"


def test_one_command_stream_over_the_callers_memory(small):
    graph, vela, samples = small
    payload, constants, scratch, fast = vela.ops[0].inputs[:4]
    arena, source, result = bytearray(scratch.size), vela.inputs[0], vela.outputs[0]
    arena[source.arena_offset : source.arena_offset + source.size] = samples[0][0].tobytes()
    run_command_stream(payload.data.tobytes(), [constants.data.tobytes(), arena, bytearray(fast.size)])
    assert arena[result.arena_offset :][: result.size] == Runner(graph, kernels="reference")(*samples[0])[0].tobytes()


def test_regions_are_respected(small):
    payload, constants, scratch, fast = (
        t.data.tobytes() if t.is_constant else t.size for t in small[1].ops[0].inputs[:4]
    )
    for regions, message in [
        ([constants, bytearray(scratch // 2), bytearray(fast)], "accesses bytes .* of region 1"),
        ([constants, bytes(scratch), bytes(fast)], "read-only"),
        ([constants], "there are 1 regions"),
    ]:
        with pytest.raises(CannotRun, match=message):
            run_command_stream(payload, regions)


def test_a_damaged_payload_is_named(small):
    payload = small[1].ops[0].inputs[0].data.tobytes()
    for damaged, message in [
        (b"", "COP1 or COP2"),
        (payload[:12], "within the header"),
        (payload[:-8], "shorter than its header"),
        (payload[:-4] + b"\x01\0\0\0", "no STOP"),
        (payload[:32] + b"\x77\0\0\0" + payload[36:], "does not model command 0x0077"),
        (payload[:11] + b"\x70" + payload[12:], "does not model the NPU"),
    ]:
        with pytest.raises(CannotRun, match=message):
            run_command_stream(damaged, [])


def test_a_weight_stream_that_ends_the_decoder_is_an_error(small):
    def edit(stream):
        commands(stream, 0x4021)[0][1] = 16  # WEIGHT_LENGTH

    with pytest.raises(CannotRun, match="corrupt: a weight stream cannot be decoded"):
        Simulator(changed(small[1], 0, edit))(*small[2][0])


@pytest.mark.parametrize("target", ["u65-256", "u85-256"])
def test_no_flipped_bit_is_a_crash(target):
    net = Net()
    x = net.pool("AVERAGE_POOL_2D", net.op("ADD", image(net, 4, 4, 20), image(net, 1, 1, 20)), 3, 1, "SAME")
    graph, samples = net.integer(net.transpose(net.op("TANH", x), (0, 2, 1, 3)))
    vela, refused = compiled(graph, target), 0
    for _ in range(400):

        def edit(stream):
            stream[net.rng.integers(len(stream))] ^= 1 << net.rng.integers(8)

        try:
            assert Simulator(changed(vela, 0, edit))(*samples[0])[0].shape == graph.outputs[0].shape
        except CannotRun:
            refused += 1
    assert 100 < refused < 400


@given(st.integers(-(2**47), 2**47), st.integers(0, 2**31 - 1), st.integers(18, 63), st.booleans())
def test_rounding_modes_equal_exact_arithmetic(value, multiplier, shift, tie):
    if tie:
        value, multiplier = value >> 20 | 1, 1 << min(shift, 31) - 1
    exact, half = Fraction(value * multiplier, 2**shift), Fraction(1, 2)

    def away(x):
        return trunc(x + half if x > 0 else x - half)

    first = Fraction(floor(Fraction(value * multiplier, 2 ** min(shift, 31)) + half), 2 ** max(shift - 31, 0))
    expected = {
        Rounding.NATURAL: floor(exact + half),
        Rounding.SYMMETRIC: away(exact),
        Rounding.DOUBLE: away(first),
        Rounding.DOUBLE_UP: floor(first + half),
        Rounding.TO_ZERO: trunc(exact),
        Rounding.DOWN: floor(exact),
    }
    assert {mode: rescale(np.array([value]), multiplier, shift, mode).item() for mode in Rounding} == expected


@pytest.mark.parametrize("target", ["u55-128", "u85-256"])
def test_16_bit_logistic_and_tanh_of_every_value(target):
    net = Net()
    x = net.input("input", (1, 1, 256, 256), "int16", Quant.of(7e-4))
    graph = net.graph(*(net.op(type, x, quant=Quant.of(2**-15)) for type in ("LOGISTIC", "TANH")))
    assert_exact(graph, compiled(graph, target), [[np.arange(-(2**15), 2**15, dtype=np.int16)]])
