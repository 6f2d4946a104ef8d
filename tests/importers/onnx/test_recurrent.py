from itertools import product

import numpy as np
import pytest

from edgeport.errors import TooLarge
from tests.importers.onnx.harness import Net, check, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 4, 2, 3, 5


def weights(kind, directions=1):
    rows = GATES[kind] * HIDDEN
    return [0.5 * normal(directions, *shape) for shape in ((rows, FEATURES), (rows, HIDDEN), (2 * rows,))]


def recurrent(kind, *more, direction="forward", **options):
    inputs = (STEPS, BATCH, FEATURES), *weights(kind, 1 + (direction == "bidirectional")), *more
    return check(kind, *inputs, outputs=2 + (kind == "LSTM"), hidden_size=HIDDEN, direction=direction, **options)


@pytest.mark.parametrize(("kind", "direction"), list(product(GATES, ["forward", "reverse", "bidirectional"])))
@pytest.mark.parametrize("start", ["absent", "zeros", "constant", "input"])
def test_directions_and_initial_states(kind, direction, start):
    shape = (1 + (direction == "bidirectional"), BATCH, HIDDEN)
    state = {"absent": None, "zeros": np.zeros(shape, np.float32), "constant": normal(*shape), "input": shape}[start]
    recurrent(kind, np.full(BATCH, STEPS, np.int32), *[state] * (1 + (kind == "LSTM")), direction=direction)


@pytest.mark.parametrize("start", [None, normal(1, BATCH, HIDDEN), (1, BATCH, HIDDEN)])
def test_gru_with_the_reset_gate_last(start):
    recurrent("GRU", None, start, linear_before_reset=1)


@pytest.mark.parametrize("kind", GATES)
def test_clipped_gates(kind):
    recurrent(kind, clip=0.4)


def test_lstm_variants():
    recurrent("LSTM", None, None, None, normal(1, 3 * HIDDEN))
    recurrent("LSTM", input_forget=1)
    recurrent("LSTM", activations=["HardSigmoid", "Relu", "Softsign"], activation_alpha=[0.25], activation_beta=[0.5])


def test_the_input_is_projected_once_and_the_steps_share_their_weights():
    layers = [op for op in recurrent("LSTM").ops if op.type == "FULLY_CONNECTED"]
    assert len([op for op in layers if op.inputs[0].shape == (STEPS * BATCH, FEATURES)]) == 2
    assert len({op.inputs[1] for op in layers}) == 4


def test_shorter_sequences_are_refused():
    net = Net()
    y = net.GRU((STEPS, BATCH, FEATURES), *weights("GRU"), np.array([4, 2], np.int32), hidden_size=HIDDEN)
    assert "shorter" in net.source(y).graph.ops[-1].options["reason"]


def test_a_sequence_too_long_to_unroll_is_refused_at_once():
    net = Net()
    with pytest.raises(TooLarge, match="unrolls"):
        net.source(net.LSTM((50_000, 1, FEATURES), *weights("LSTM"), hidden_size=HIDDEN))
