import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeport.hardware import find_target
from edgeport.npu import compile_graph
from edgeport.rewrites import VARIANTS, lower, stage_inputs, stage_outputs
from edgeport.simulate import verify
from tests.rewrites.harness import U55, graph_of, int8_of, noise, rewritten, types

U65 = find_target("ethos-u65-256")


def two_outputs(n, x):
    y = n.layer(n.silu(n.layer(x, 16, 3, stride=2)), 21, 1)
    return [y, n.layer(y, 16, 1)]


@pytest.mark.parametrize("size", [64, 256])
def test_it_is_quicker_and_the_compiled_model_is_bit_exact(size):
    graphs = [int8_of(graph_of((1, size, size, 3), two_outputs))]
    for stage in (stage_inputs, stage_outputs):
        graphs.append(rewritten(graphs[-1], stage, U65.cache_bytes))
    compiled = [compile_graph(graph, U65) for graph in graphs]
    assert compiled[0].cycles > compiled[1].cycles > compiled[2].cycles
    assert compiled[2].cpu_ops == 0 and not compiled[2].unfused
    assert verify(graphs[2], compiled[2].graph, [noise(graphs[2])]).status == "bit-exact"


def test_another_npu_drops_the_copies():
    graph = int8_of(graph_of((1, 64, 64, 3), two_outputs))
    staged = stage_outputs(stage_inputs(graph, U65.cache_bytes), U65.cache_bytes)
    assert types(staged) != types(lower(staged, U55)) == types(graph)


@given(
    st.integers(44, 70),
    st.sampled_from([1, 2, 3, 6]),
    st.integers(1, 3),
    st.sampled_from(["SAME", "VALID"]),
    st.integers(0, 2),
    st.booleans(),
    st.integers(2000, 8000),
)
def test_bands_of_any_convolution_give_the_same_bytes(height, kernel, stride, padding, margin, widened, cache):
    def body(n, x):
        x = n.margin(x, min(margin, kernel // 2)) if margin and padding == "VALID" else x
        return n.layer(n.silu(n.layer(x, 8, kernel, stride=stride, padding=padding)), 48, 3)

    graph = int8_of(graph_of((1, height, 32, 3), body))
    graph = VARIANTS["wider first layer"](graph, None) if widened else graph
    banded = rewritten(rewritten(graph, stage_inputs, cache), stage_outputs, cache)
    assert types(banded)["CONCATENATION"] == (1 if types(graph)["STRIDED_SLICE"] else 2)


def test_wider_first_layers_share_one_view_of_the_input():
    graph = int8_of(graph_of((1, 16, 16, 3), lambda n, x: [n.layer(x, 8, 3, stride=2), n.layer(x, 16, 3, stride=2)]))
    assert types(rewritten(graph, VARIANTS["wider first layer"], U55))["RESHAPE"] == 1
