import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgeport.graph import write_tflite
from edgeport.graph.read import load_tflite
from edgeport.hardware import find_target
from edgeport.npu import chain_name, compile_graph, find_chains
from edgeport.npu.lookup_tables import reference_table
from edgeport.simulate import Simulator
from tests.npu.models import U55, U85, Net, q

OUT = q(0.03, -118)


def swapped(n, x):
    return n.op("MUL", n.sigmoid(x), x, quant=OUT)


def requantized(n, x):
    return n.op("MUL", x, n.op("QUANTIZE", n.sigmoid(x), quant=q(0.005, -100)), quant=OUT)


def quotient(n, x):
    exponential = n.op("EXP", n.op("MUL", x, n.number(-1)), quant=q(0.25, -128))
    return n.op("DIV", x, n.op("ADD", exponential, n.number(1), quant=q(0.25, -128)), quant=OUT)


def float_quotient(n, x):
    x = n.real(x)
    return n.stored(n.op("DIV", x, n.op("ADD", n.op("EXP", n.op("NEG", x)), n.real(n.number(1)))))


def mish(n, x):
    softplus = n.op("LOG", n.op("ADD", n.op("EXP", n.real(x)), 1.0))
    return n.op("MUL", x, n.op("TANH", n.stored(softplus), quant=q(1 / 128)), quant=OUT)


def hard_swish(n, x):
    gate = n.op("ADD", x, n.number(3), quant=q(6 / 255, -128), fused_activation_function="RELU6")
    return n.op("MUL", n.op("MUL", x, gate, quant=q(0.2, -110)), n.number(1 / 6), quant=OUT)


def gelu(n, x):
    cube = n.op("MUL", n.op("MUL", x, x, quant=q(0.25, -128)), x, quant=q(4))
    inner = n.op("ADD", x, n.op("MUL", cube, n.number(0.044715), quant=q(0.2)), quant=q(0.1))
    curve = n.op("TANH", n.op("MUL", inner, n.number(0.7979)), quant=q(1 / 128))
    half = n.op("MUL", n.op("ADD", curve, n.number(1), quant=q(2 / 255, -128)), n.number(0.5), quant=q(1 / 255, -128))
    return n.op("MUL", x, half, quant=OUT)


SILUS = [Net.swish, swapped, requantized, quotient, float_quotient]


def assert_exact(graph, compiled):
    """The compiled command stream gives what LiteRT's reference kernels give for the untouched graph."""
    (port,) = graph.inputs
    values = np.random.default_rng(1).permutation(port.size).astype(port.dtype).reshape(port.shape)
    litert = Interpreter(model_content=write_tflite(graph), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], values)
    litert.invoke()
    for detail, result in zip(litert.get_output_details(), Simulator(compiled.graph)(values), strict=True):
        np.testing.assert_array_equal(result, litert.get_tensor(detail["index"]))


def side_by_side(*activations, quant=None):
    """Each activation reads the input itself, so that it meets all 256 values."""
    n = Net(quant=quant or q(0.06, -5))
    return n.graph(*(activation(n, n.x) for activation in activations))


@pytest.mark.parametrize("spelling", SILUS)
def test_every_spelling_of_silu_is_one_chain_that_computes_silu(spelling):
    graph = side_by_side(spelling)
    (chain,) = find_chains(graph)
    assert (chain_name(chain), set(chain.ops)) == ("SiLU", set(graph.ops))
    x = chain.input.real(np.arange(-128, 128))
    np.testing.assert_allclose(
        chain.output.real(reference_table(chain)), np.minimum(x / (1 + np.exp(-x)), 7.35), atol=0.25
    )


@pytest.mark.parametrize("target", [U55, U85], ids=lambda target: target.name)
def test_chains_with_the_same_scales_each_get_their_own_exact_table(target):
    graph = side_by_side(*SILUS, mish, hard_swish, gelu)
    compiled = compile_graph(graph, target)
    assert (len(compiled.fused), compiled.unfused, compiled.cpu_ops, compiled.npu_ops) == (8, [], 0, 8)
    assert_exact(graph, compiled)


def test_a_fused_table_joins_its_convolution_and_saves_cycles():
    n = Net((1, 24, 24, 16))
    graph = n.graph(n.layer(n.swish(n.layer(n.x, 16, 3)), 16, 3))
    plain, fused = compile_graph(graph, U55, fuse=False), compile_graph(graph, U55)
    assert fused.cycles < plain.cycles
    assert (len(plain.unfused), plain.fused) == (1, [])
    assert [(layer.fused, layer.merged_into) for layer in fused.layers[1:3]] == [("SiLU", graph.ops[0])] * 2
    assert_exact(graph, fused)


def test_equal_layers_share_one_table():
    graph = side_by_side(Net.swish, Net.swish)
    compiled = compile_graph(graph, U55)
    assert len(compiled.fused) == 2
    assert compiled.model.count(reference_table(compiled.fused[0]).tobytes()) == 1
    assert_exact(graph, compiled)


def test_real_operators_keep_their_tables():
    def real(type, **options):
        return lambda n, x: n.op(type, x, quant=OUT, **options)

    graph = side_by_side(real("GELU"), real("ELU"), real("LEAKY_RELU", alpha=0.3), Net.swish)
    compiled = compile_graph(graph, U55)
    assert len(compiled.fused) == 1
    assert_exact(graph, compiled)


def test_a_constant_that_holds_the_stand_ins_table_is_left_alone():
    plain = compile_graph(side_by_side(lambda n, x: n.op("GELU", x, quant=OUT)), U55)
    lookalike = np.tile(plain.graph.ops[0].inputs[1].data.view(np.int8)[:256], 2).reshape(1, 8, 8, 8)
    graph = side_by_side(Net.swish, lambda n, x: n.op("MAXIMUM", x, n.constant(lookalike, x.quant)))
    compiled = compile_graph(graph, U55)
    assert len(compiled.fused) == 1
    assert_exact(graph, compiled)


def test_another_stand_in_saves_a_layer_whose_gelu_table_is_flat():
    n = Net(quant=q(0.05, 127))
    graph = n.graph(n.op("MUL", n.op("MUL", n.x, n.x, quant=q(0.6, -128)), n.number(0.1), quant=q(0.06, -128)))
    compiled = compile_graph(graph, U55)
    assert len(compiled.fused) == 1
    assert_exact(graph, compiled)


def test_chains_that_saturate_almost_every_stand_in_are_fused():
    def root(offset):
        return lambda n, x: n.stored(n.op("SQRT", n.op("ADD", n.real(x), offset)), q(0.26, -128))

    graph = side_by_side(root(0.0), root(100.0), quant=q(170, -128))
    compiled = compile_graph(graph, U55)
    assert (len(compiled.fused), compiled.cpu_ops) == (2, 0)
    assert_exact(graph, compiled)


def test_a_chain_with_no_distinct_stand_in_stays_unfused():
    n = Net(quant=q(1e-5))
    compiled = compile_graph(n.graph(n.swish(n.x, quant=q(1e4, -128))), U55)
    assert (compiled.fused, len(compiled.unfused), compiled.cpu_ops) == ([], 1, 0)


def test_a_stand_in_on_the_cpu_is_never_shipped():
    graph = side_by_side(Net.swish)
    compiled = compile_graph(graph, U55, options=["--ignore-ops=GELU"])
    assert (compiled.fused, [op.kind for op in compiled.graph.ops]) == ([], ["ethos-u"])
    assert compiled.model == compile_graph(graph, U55, fuse=False).model


def test_a_lone_operator_that_the_npu_refuses_becomes_a_table():
    graph = side_by_side(lambda n, x: n.op("DIV", x, n.number(3), quant=q(0.02)))
    assert compile_graph(graph, U55, fuse=False).cpu_ops == 1
    compiled = compile_graph(graph, U55)
    assert compiled.cpu_ops == 0
    assert_exact(graph, compiled)


def test_uint8_chains_fuse():
    n = Net(quant=q(0.06, 123), dtype="uint8")
    graph = n.graph(n.swish(n.x, quant=q(0.03, 10)))
    compiled = compile_graph(graph, U55)
    assert len(compiled.fused) == 1
    assert_exact(graph, compiled)


def test_the_legacy_core_fuses_too():
    graph = side_by_side(Net.swish)
    compiled = compile_graph(graph, U55, legacy_core=True)
    assert (len(compiled.fused), compiled.cpu_ops) == (1, 0)
    assert_exact(graph, compiled)


@pytest.mark.parametrize(("activation", "fuse"), [(Net.swish, True), (Net.sigmoid, False)])
def test_a_table_after_a_transpose_stays_within_the_smallest_npus_memory(activation, fuse):
    n = Net()
    graph = n.graph(activation(n, n.reshape(n.transpose(n.x, [0, 3, 1, 2]), [1, 8, 64])))
    compiled = compile_graph(graph, find_target("ethos-u55-64"), fuse=fuse)
    assert (len(compiled.fused), compiled.unattributed_cycles) == (int(fuse), 0)
    assert [layer.op for layer in compiled.layers if not layer.miscompiled] == graph.ops
    assert_exact(graph, compiled)


def gate_is_an_output(n):
    gate = n.sigmoid(n.x)
    return n.op("MUL", n.x, gate), gate


def gate_has_another_reader(n):
    gate = n.sigmoid(n.x)
    return n.op("MUL", n.x, gate), n.layer(gate)


def gate_of_another_tensor(n):
    return (n.op("MUL", n.x, n.sigmoid(n.layer(n.x))),)


def factor_for_each_channel(n):
    return (n.op("MUL", n.sigmoid(n.x), n.constant(np.arange(8, dtype=np.int8), q(0.1))),)


def constant_widens_the_shape(n):
    return (n.op("MUL", n.sigmoid(n.x), n.constant(np.ones((2, 1, 1, 1), np.int8), q(0.1))),)


def ends_in_another_type(n):
    return (n.op("QUANTIZE", n.sigmoid(n.x), dtype="uint8", quant=q(1 / 256)),)


@pytest.mark.parametrize(
    "build",
    [
        gate_is_an_output,
        gate_has_another_reader,
        gate_of_another_tensor,
        factor_for_each_channel,
        constant_widens_the_shape,
        ends_in_another_type,
    ],
)
def test_impure_chains_are_left_alone(build):
    n = Net()
    assert [chain for chain in find_chains(n.graph(*build(n))) if len(chain.ops) > 1] == []


def test_a_residual_sum_is_not_part_of_the_chain():
    n = Net()
    (chain,) = find_chains(n.graph(n.op("ADD", n.x, n.swish(n.layer(n.x)))))
    assert [op.type for op in chain.ops] == ["LOGISTIC", "MUL"]


def test_a_converted_scalar_outlives_the_chain_if_something_else_reads_it():
    n = Net()
    one = n.real(n.number(1))
    graph = n.graph(n.stored(n.op("ADD", n.real(n.x), one)), n.op("MUL", n.real(n.layer(n.x)), one))
    compiled = compile_graph(graph, U55)
    assert len(compiled.fused) == 1
    assert_exact(graph, compiled)


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.op("ADD", x, x, quant=q(1e-9)),
        lambda n, x: n.op("ADD", x, x, quant=q(0)),
        lambda n, x: n.op("ADD", x, x, quant=q(np.nan)),
        lambda n, x: n.op("SQUARED_DIFFERENCE", x, x, quant=q(1e-7)),
        lambda n, x: n.stored(n.op("ADD", x, x, dtype="float32")),
    ],
)
def test_a_chain_that_would_abort_litert_has_no_table(build):
    (chain,) = find_chains(side_by_side(build))
    assert reference_table(chain) is None


def test_fusion_leaves_its_argument_alone():
    graph = side_by_side(Net.swish)
    before = write_tflite(graph)
    compile_graph(graph, U55)
    assert write_tflite(graph) == before


@pytest.mark.slow
def test_himaxs_yolov8_takes_at_most_76_percent_of_plain_velas_cycles(shared):
    graph = load_tflite(shared("models/yolo/himax_yolov8n_192_int8.tflite"))
    plain, fused = compile_graph(graph, U55, fuse=False), compile_graph(graph, U55)
    assert [chain_name(chain) for chain in fused.fused].count("SiLU") == 57
    assert fused.cpu_ops == 0
    assert fused.cycles <= 0.76 * plain.cycles
    assert plain.unattributed_cycles == fused.unattributed_cycles == 0
