"""Damaged files give a finding or a clean error, and never take the process down."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeport.checks import check_graph
from edgeport.checks.tflm import tflm_problem
from edgeport.errors import EdgeportError
from edgeport.graph import ABSENT, Quant, read_tflite, schema, write_tflite
from edgeport.npu import find_chains
from edgeport.npu.lookup_tables import reference_table
from edgeport.npu.standins import choose_stand_ins
from tests.npu.models import U55, Net, q
from tests.npu.test_fusion import gelu, mish, quotient


def model():
    n = Net((1, 4, 4, 2))
    x = mish(n, n.layer(quotient(n, n.layer(n.x, 2)), 2))
    x = n.concat([gelu(n, n.pool("MAX_POOL_2D", x, 1)), n.slice(x, 3, 0, 1)])
    return n.graph(n.sigmoid(n.reshape(n.op("HARD_SWISH", x, quant=q(0.1)), [1, -1])))


GOOD = write_tflite(model())


def check_up_to_vela(content):
    """All that `check` does in its own process, LiteRT included."""
    try:
        graph = read_tflite(content)
    except EdgeportError as error:
        assert error.exit_status == 2
        return
    findings = check_graph(graph, U55)
    assert all(finding.message and finding.fix for finding in findings)
    if not {"malformed-graph", "wrong-shape", "missing-scale", "invalid-scale"} & {f.code for f in findings}:
        tables = {chain: table for chain in find_chains(graph) if (table := reference_table(chain)) is not None}
        assert all(table.shape == (256,) for table in tables.values())
        choose_stand_ins(graph, {chain: table.tobytes() for chain, table in tables.items()}, [], set())
        for op in graph.ops:
            tflm_problem(op)


@settings(max_examples=100)
@given(st.dictionaries(st.integers(0, len(GOOD) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_mutated_bytes(changes):
    check_up_to_vela(bytes(changes.get(offset, byte) for offset, byte in enumerate(GOOD)))


def mutate(graph, random):
    def pick(items):
        return items[random.integers(len(items))]

    op, tensor = pick(graph.ops), pick([t for t in graph.tensors() if not t.is_constant])
    match random.integers(8):
        case 0:
            op.type, op.options = pick(sorted(schema.OPERATOR_CODES)), {}
        case 1:
            op.type, op.options = pick([other.type for other in graph.ops] + ["SUB", "RELU6", "RSQRT", "PRELU"]), {}
        case 2:
            op.inputs = [pick([*graph.tensors(), ABSENT]) for _ in range(random.integers(4))]
        case 3:
            tensor.shape = tuple(random.integers(0, 5, random.integers(6)).tolist())
        case 4:
            tensor.dtype = pick(["int8", "uint8", "int16", "int32", "float32", "bool", "string"])
        case 5:
            op.options = {name: -1 if isinstance(value, int) else value for name, value in op.options.items()}
        case _:
            pick(graph.tensors()).quant = Quant.of(10.0 ** random.uniform(-13, 13), random.integers(-128, 128))


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_mutated_graphs(seed, changes):
    graph, random = model(), np.random.default_rng(seed)
    for _ in range(changes):
        mutate(graph, random)
    check_up_to_vela(write_tflite(graph))
