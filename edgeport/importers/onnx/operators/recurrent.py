"""Recurrent layers, unrolled over their fixed length.

Each gate's input is projected for all steps at once. Gates that pass through different activations have separate dense
layers, so that each gets an int8 range of its own and its activation fuses into its sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from edgeport import limits
from edgeport.graph import Array, OpType, Tensor
from edgeport.importers.onnx.operators.activations import clip as clamp
from edgeport.importers.onnx.operators.activations import elu, hard_sigmoid, leaky_relu, softplus, softsign
from edgeport.importers.onnx.registry import Node, Unsupported, constant_value, operator

_Activation = Callable[[Tensor], Tensor]
_State = list[Tensor | None]
"""The hidden state, then an LSTM's cell. None is zero, which spares the first step its arithmetic."""
_Step = Callable[[int, _State], _State]

_PLAIN: dict[str, OpType] = {"relu": "RELU", "sigmoid": "LOGISTIC", "tanh": "TANH"}
_OTHERS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "elu": (elu, 1),
    "hardsigmoid": (hard_sigmoid, 2),
    "leakyrelu": (leaky_relu, 1),
    "softplus": (softplus, 0),
    "softsign": (softsign, 0),
}
"""With how many of alpha and beta each takes."""
_OPERATORS_IN_A_STEP = 16
_LIMITS = "Constant weights; every sequence has the full length"


@dataclass
class _Direction:
    """One direction's weights, and the input as [steps * batch, features]."""

    b: Node
    x: Tensor
    batch: int
    input_weights: Array
    hidden_weights: Array
    biases: Array
    activations: Sequence[_Activation]
    index: int

    def gates(self, first: int, count: int, fold_bias: bool = True) -> "_Gates":
        size = self.hidden_weights.shape[1]
        rows = slice(first * size, (first + count) * size)
        input_bias, hidden_bias = self.biases.reshape(2, -1)[:, rows]
        projected = self.b.dense(self.x, self.input_weights[rows], input_bias + hidden_bias * fold_bias)
        weights, bias = self.b.constant(self.hidden_weights[rows]), self.b.constant(hidden_bias * (not fold_bias))
        return _Gates(self.b, self.batch, projected, weights, bias)


@dataclass
class _Gates:
    b: Node
    batch: int
    projected: Tensor
    weights: Tensor
    bias: Tensor

    def from_input(self, step: int) -> Tensor:
        return self.b.slice(self.projected, 0, step * self.batch, (step + 1) * self.batch)

    def from_hidden(self, hidden: Tensor | None) -> Tensor:
        if hidden is None or hidden.data is not None:
            product = 0 if hidden is None else hidden.value @ self.weights.value.T
            return self.b.constant(np.atleast_2d(product + self.bias.value))
        return self.b.dense(hidden, self.weights, self.bias)

    def total(self, step: int, hidden: Tensor | None) -> Tensor:
        return self.b.op("ADD", self.from_input(step), self.from_hidden(hidden)) if hidden else self.from_input(step)


@operator("RNN", limits=_LIMITS)
def rnn(b: Node, *inputs: Tensor | None, **options: Any) -> list[Tensor]:
    def cell(direction: _Direction) -> _Step:
        gates, (activate,) = direction.gates(0, 1), direction.activations
        return lambda step, state: [activate(gates.total(step, state[0]))]

    return _unroll(b, cell, ("Tanh",), 1, inputs, **options)


@operator("GRU", limits=_LIMITS)
def gru(b: Node, *inputs: Tensor | None, linear_before_reset: int = 0, **options: Any) -> list[Tensor]:
    def cell(direction: _Direction) -> _Step:
        gates, candidates = direction.gates(0, 2), direction.gates(2, 1, fold_bias=not linear_before_reset)
        gate, activate = direction.activations

        def advance(step: int, state: _State) -> _State:
            (hidden,) = state
            update, reset = _parts(b, gate(gates.total(step, hidden)), 2)
            if linear_before_reset:
                total = b.op("ADD", candidates.from_input(step), b.op("MUL", reset, candidates.from_hidden(hidden)))
            else:
                total = candidates.total(step, hidden and b.op("MUL", reset, hidden))
            new_hidden = b.op("MUL", b.op("SUB", 1.0, update), activate(total))
            return [b.op("ADD", new_hidden, b.op("MUL", update, hidden)) if hidden else new_hidden]

        return advance

    return _unroll(b, cell, ("Sigmoid", "Tanh"), 1, inputs, **options)


@operator("LSTM", limits=_LIMITS)
def lstm(b: Node, *inputs: Tensor | None, input_forget: int = 0, **options: Any) -> list[Tensor]:
    peepholes = constant_value(inputs[7], "its peepholes") if len(inputs) > 7 and inputs[7] else np.zeros(0)

    def cell(direction: _Direction) -> _Step:
        gates, candidates = direction.gates(0, 3), direction.gates(3, 1)
        gate, activate, squash = direction.activations

        def peep(total: Tensor, which: int, memory: Tensor | None) -> Tensor:
            weights = peepholes[direction.index].reshape(3, -1)[which]
            return gate(b.op("ADD", total, b.scale(memory, weights)) if memory else total)

        def advance(step: int, state: _State) -> _State:
            hidden, memory = state
            totals = gates.total(step, hidden)
            input_gate, output_gate, forget_gate = _parts(b, totals if peepholes.any() else gate(totals), 3)
            if peepholes.any():
                input_gate, forget_gate = peep(input_gate, 0, memory), peep(forget_gate, 2, memory)
            new_cell = b.op("MUL", input_gate, activate(candidates.total(step, hidden)))
            if memory:
                new_cell = b.op(
                    "ADD", b.op("MUL", b.op("SUB", 1.0, input_gate) if input_forget else forget_gate, memory), new_cell
                )
            return [
                b.op("MUL", peep(output_gate, 1, new_cell) if peepholes.any() else output_gate, squash(new_cell)),
                new_cell,
            ]

        return advance

    return _unroll(b, cell, ("Sigmoid", "Tanh", "Tanh"), 2, inputs, **options)


def _unroll(
    b: Node,
    cell: Callable[[_Direction], _Step],
    defaults: tuple[str, ...],
    states: int,
    inputs: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    """The hidden state at every step, and then each state after the last."""
    x, input_weights, hidden_weights, biases, lengths, *initial = (*inputs, *[None] * 4)[: 5 + states]
    if not (x and input_weights and hidden_weights):
        raise ValueError("its weights are missing")
    x = b.move_axis(x, layout, 0)
    steps, batch, features = x.shape
    directions, rows, size = constant_value(hidden_weights, "its weights").shape
    if lengths and (constant_value(lengths, "its sequence lengths") != steps).any():
        raise Unsupported("its sequences are shorter than its input")
    what, count = f"The number of operators that {b.sources[0]} unrolls to", steps * directions * _OPERATORS_IN_A_STEP
    limits.require_within(what, count, limits.OPERATORS, "Export it for shorter sequences, with its state as an input.")
    functions = _activations(b, activations or defaults * directions, activation_alpha, activation_beta)
    offsets = constant_value(biases, "its biases") if biases else np.zeros((directions, 2 * rows), np.float32)
    sequences, finals = [], []
    for index in range(directions):
        gate_functions = functions[index * len(defaults) :][: len(defaults)]
        if clip:  # It bounds the gates' sums, and not an LSTM's cell.
            gate_functions[:2] = [partial(_clipped, b, function, clip) for function in gate_functions[:2]]
        weights = constant_value(input_weights, "its weights")[index], hidden_weights.value[index], offsets[index]
        advance = cell(_Direction(b, b.reshape(x, (steps * batch, features)), batch, *weights, gate_functions, index))
        state = [value and _initial(b, b.move_axis(value, layout, 0), index) for value in initial]
        hidden = {}
        for step in range(steps)[:: -1 if index or direction == "reverse" else 1]:
            state = advance(step, state)
            hidden[step] = state[0]
        sequence = b.concat([tensor for _, tensor in sorted(hidden.items()) if tensor], 0)
        sequences.append(b.reshape(sequence, (steps, 1, batch, size)))
        finals.append([b.reshape(tensor, (1, batch, size)) for tensor in state if tensor])
    last = [b.move_axis(b.concat(parts, 0), 0, layout) for parts in zip(*finals, strict=True)]
    return [b.move_axis(b.concat(sequences, 1), 2, 0 if layout else 2), *last]


def _initial(b: Node, states: Tensor, index: int) -> Tensor | None:
    state = b.reshape(b.slice(states, 0, index, index + 1), states.shape[1:])
    return None if state.data is not None and not state.data.any() else state


def _parts(b: Node, x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[1] // count
    return [b.slice(x, 1, part * size, (part + 1) * size) for part in range(count)]


def _clipped(b: Node, function: _Activation, bound: float, x: Tensor) -> Tensor:
    return function(clamp(b, x, min=-bound, max=bound))


def _activations(b: Node, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[_Activation]:
    """Each activation that has parameters takes the next ones from the lists."""
    supplies = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[_Activation] = []
    for name in names:
        if name.lower() in _PLAIN:
            functions.append(partial(b.op, _PLAIN[name.lower()]))
        elif name.lower() in _OTHERS:
            function, count = _OTHERS[name.lower()]
            parameters = {key: supply.pop(0) for key, supply in list(supplies.items())[:count] if supply}
            functions.append(partial(function, b, **parameters))
        else:
            raise Unsupported(f"it has the activation {name}")
    return functions
