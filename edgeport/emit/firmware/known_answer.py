"""The known-answer test's inputs and expected outputs, in the compact forms of edgeport_known_answer.h."""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.emit.firmware.context import C_TYPES
from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.states import initial_states, keeps_own_state, state_pairs
from edgeport.npu import Compiled
from edgeport.runtime import Runner
from edgeport.samples.streaming import feed_back
from edgeport.simulate import Simulator
from edgeport.simulate.reference import loadable

_INPUT_BYTES = 3072
_SUMS_PER_OUTPUT = 32
_WEIGHT_PERIOD = 7
_MAX_CHANNELS = 4
"""A last axis up to this long is kept whole, as a pixel's channels must be."""
_STEPS = 6
_INEXACT_STEPS = 2
"""Fewer where a board may round differently, since feeding the state back magnifies that."""


@dataclass(frozen=True)
class TestInput:
    """An input, subsampled to a few kilobytes. A whole picture would cost as much flash as a small model."""

    cells: bytes
    rows: int
    columns: int
    cell_bytes: int
    step: int
    takes_noise: bool

    def content(self, noisy: bool) -> bytes:
        """The full-size input, as `edgeport_ask` rebuilds it on the board."""
        cells = np.frombuffer(self.cells, np.uint8).reshape(-(-self.rows // self.step), -1, self.cell_bytes)
        expanded = cells[np.arange(self.rows)[:, None] // self.step, np.arange(self.columns) // self.step].ravel()
        index = np.arange(expanded.size, dtype=np.uint32)
        noise = (index * index * np.uint32(2654435761) >> 24).astype(np.uint8)
        return bytes((expanded ^ noise if noisy and self.takes_noise else expanded).tobytes())


@dataclass(frozen=True)
class ExpectedOutput:
    output: int
    sums: list[int]
    """Weighted sums of segments of the output. Empty for an output that cannot be checked."""
    tolerance: int = 0
    unit: float = 1.0


@dataclass(frozen=True)
class KnownAnswer:
    checksum: int
    questions: list[TestInput]
    rounds: list[list[ExpectedOutput]]
    """The expected outputs for the plain inputs, and then for the inputs with noise.

    A streaming model has a third round: the outputs after `steps` steps, which take those two inputs in turn.
    """
    steps: int = 0
    state_bytes: int = 0


def known_answer(graph: Graph, compiled: Compiled, example: Sequence[Array]) -> KnownAnswer:
    """Expected outputs come from the simulator or, where it cannot run, from reference kernels on `graph`."""
    test_inputs = [_test_input(tensor, value) for tensor, value in zip(graph.inputs, example, strict=True)]
    samples = [
        [
            np.frombuffer(test_input.content(noisy), tensor.dtype).reshape(tensor.shape)
            for test_input, tensor in zip(test_inputs, graph.inputs, strict=True)
        ]
        for noisy in (False, True)
    ]
    # A board's CPU kernels may round differently from this computer's; its NPU does not.
    exact = not compiled.cpu_ops
    rounds = [_expected_outputs(graph, compiled, [sample], exact) for sample in samples]
    pairs, steps = state_pairs(graph), 0
    if pairs and all(tensor.dtype in C_TYPES for pair in pairs for tensor in pair) and not keeps_own_state(graph):
        exact &= all(state_in.quant == state_out.quant for state_in, state_out in pairs)
        steps, initial = _STEPS if exact else _INEXACT_STEPS, initial_states(graph)
        first = [
            t.stored(initial[t]) if t in initial else value for t, value in zip(graph.inputs, samples[0], strict=True)
        ]
        rounds.append(
            _expected_outputs(graph, compiled, [first, *(samples[step % 2] for step in range(1, steps))], exact)
        )
    state_bytes = sum(state_in.size * np.dtype(state_in.dtype).itemsize for state_in, _ in pairs)
    return KnownAnswer(zlib.adler32(compiled.model), test_inputs, rounds, steps, state_bytes)


def _expected_outputs(graph: Graph, compiled: Compiled, steps: list[list[Array]], exact: bool) -> list[ExpectedOutput]:
    """The outputs at the last of the steps."""
    try:
        *_, (_, outputs) = feed_back(graph, Simulator(compiled.graph), steps)
    except CannotRun:
        *_, (_, outputs) = feed_back(graph, Runner(loadable(graph), kernels="reference"), steps)
        exact = False
    expected = [_expected_output(index, graph.outputs[index], values, exact) for index, values in enumerate(outputs)]
    return [replace(each, tolerance=each.tolerance * len(steps)) for each in expected]


def _test_input(tensor: Tensor, value: Array) -> TestInput:
    shape = [length for length in tensor.shape if length > 1]
    depth = shape.pop() if shape and shape[-1] <= _MAX_CHANNELS else 1
    cells = np.asarray(value, tensor.dtype).reshape(-1, shape[-1] if shape else 1, depth)
    step = next(step for step in itertools.count(1) if cells[::step, ::step].nbytes <= _INPUT_BYTES)
    takes_noise = tensor.quant is not None and tensor.dtype in ("int8", "uint8", "int16")
    rows, columns, _ = cells.shape
    return TestInput(cells[::step, ::step].tobytes(), rows, columns, depth * cells.itemsize, step, takes_noise)


def _expected_output(output: int, tensor: Tensor, values: Array, exact: bool) -> ExpectedOutput:
    if tensor.dtype not in C_TYPES or values.size != tensor.size or not values.size:
        return ExpectedOutput(output, [])
    values, unit = values.ravel(), np.float32(1)
    if tensor.is_float:
        unit = np.float32(np.abs(values[np.isfinite(values)]).max(initial=1e-6) / 127)
        values = np.rint(np.clip(np.nan_to_num(values / unit, nan=-1e6), -1e6, 1e6))
    segments = min(values.size, _SUMS_PER_OUTPUT)
    weighted = values.astype(np.int64) * (1 + np.arange(values.size) % _WEIGHT_PERIOD)
    sums = np.add.reduceat(weighted, values.size * np.arange(segments) // segments) % (1 << 32)
    # Room for any one value to be two steps off, and for one value in four to be a step off in the same direction.
    tolerance = 0 if exact else 2 * _WEIGHT_PERIOD + values.size // segments
    return ExpectedOutput(output, sums.tolist(), tolerance, float(unit))
