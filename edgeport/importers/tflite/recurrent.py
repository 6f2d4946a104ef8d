"""Unroll TFLite's fused LSTM into the dense layers and activations of its steps."""

import numpy as np

from edgeport.graph import ABSENT, Op, Tensor
from edgeport.importers.tflite.sequences import SequenceBuilder

# Where the operator's inputs lie. Each gate has input weights, recurrent weights, a peephole and a bias.
_GATES = {"input": (1, 5, 9, 12), "forget": (2, 6, 10, 13), "cell": (3, 7, None, 14), "output": (4, 8, 11, 15)}
_PROJECTION, _PROJECTION_BIAS, _LAYER_NORMS = 16, 17, 20


def unroll_lstm(b: SequenceBuilder, op: Op) -> Tensor:
    """The state starts from zero at each inference. Each gate is a dense layer of its own, so has its own scale."""
    if any(tensor is not ABSENT for tensor in op.inputs[_LAYER_NORMS:]):
        raise NotImplementedError("it normalises its gates")
    x, axis = op.inputs[0], 0 if op.options.get("time_major") else 1
    cell = _Cell(b, op)
    hidden, memory, steps = None, None, []
    for step in range(x.shape[axis]):
        hidden, memory = cell(b.item(x, axis, step), hidden, memory, step)
        steps.append(hidden)
    return b.stack(steps, axis)


class _Cell:
    def __init__(self, b: SequenceBuilder, op: Op) -> None:
        self.b, self.op = b, op
        self.weights = {
            gate: b.constant(np.hstack([op.inputs[forward].value, op.inputs[recurrent].value]), name=f"{gate}_weights")
            for gate, (forward, recurrent, _, _) in _GATES.items()
            if op.inputs[forward] is not ABSENT
        }

    def __call__(self, x: Tensor, hidden: Tensor | None, memory: Tensor | None, step: int) -> tuple[Tensor, Tensor]:
        b, options = self.b, self.op.options
        # The first step's state is zero, so it needs the input weights alone.
        both = x if hidden is None else b.concat([x, hidden])
        forget = b.op("LOGISTIC", self._gate("forget", both, memory))
        if "input" in self.weights:
            admit = b.op("LOGISTIC", self._gate("input", both, memory))
        else:
            admit = b.op("SUB", 1.0, forget)
        update = b.op("MUL", admit, b.activate(self._gate("cell", both, memory), self.op))
        memory = update if memory is None else b.op("ADD", b.op("MUL", forget, memory), update)
        # Under tanh the memory grows by at most 1 a step, so it cannot reach the limit early on.
        if self.op.activation != "TANH" or step + 1 > options.get("cell_clip", 0):
            memory = self._clip(memory, options.get("cell_clip", 0))
        hidden = b.op("MUL", b.op("LOGISTIC", self._gate("output", both, memory)), b.activate(memory, self.op))
        if (projection := self.op.inputs[_PROJECTION]) is not ABSENT:
            bias = self.op.inputs[_PROJECTION_BIAS]
            hidden = b.dense(hidden, projection, None if bias is ABSENT else bias)
            hidden = self._clip(hidden, options.get("proj_clip", 0))
        return hidden, memory

    def _gate(self, gate: str, x: Tensor, memory: Tensor | None) -> Tensor:
        forward, _, peephole, bias = (ABSENT if index is None else self.op.inputs[index] for index in _GATES[gate])
        y = self.b.dense(x, forward if x.shape[1] == forward.shape[1] else self.weights[gate], bias)
        return y if peephole is ABSENT or memory is None else self.b.op("ADD", y, self.b.op("MUL", memory, peephole))

    def _clip(self, x: Tensor, limit: float) -> Tensor:
        return self.b.op("MINIMUM", self.b.op("MAXIMUM", x, -limit), limit) if limit > 0 else x
