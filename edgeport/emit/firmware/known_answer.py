"""The self-test's inputs and expected outputs, in the brief forms that static/edgeport_known_answer.h reads."""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeport.emit.firmware.ports import C_TYPES
from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Tensor
from edgeport.npu import Compiled
from edgeport.runtime import Runner
from edgeport.simulate import Simulator
from edgeport.simulate.reference import loadable

_INPUT_BYTES = 3072
_RUNS = 32
_WEIGHTS = 7
_COLOURS = 4
"""A last axis up to this long is kept whole, as a pixel's channels must be."""


@dataclass(frozen=True)
class TestInput:
    """A sample thinned to a few kilobytes. A whole picture would cost as much flash as a small model."""

    cells: bytes
    rows: int
    columns: int
    cell_bytes: int
    step: int
    takes_noise: bool

    def content(self, noisy: bool) -> bytes:
        kept = np.frombuffer(self.cells, np.uint8).reshape(-(-self.rows // self.step), -1, self.cell_bytes)
        whole = kept[np.arange(self.rows)[:, None] // self.step, np.arange(self.columns) // self.step].ravel()
        index = np.arange(whole.size, dtype=np.uint32)
        noise = (index * index * np.uint32(2654435761) >> 24).astype(np.uint8)
        return bytes((whole ^ noise if noisy and self.takes_noise else whole).tobytes())


@dataclass(frozen=True)
class ExpectedOutput:
    output: int
    sums: list[int]
    """Empty for an output that cannot be checked."""
    tolerance: int = 0
    unit: float = 1.0


@dataclass(frozen=True)
class KnownAnswer:
    checksum: int
    questions: list[TestInput]
    rounds: list[list[ExpectedOutput]]
    """For the questions as they are, and then with noise."""


def known_answer(graph: Graph, compiled: Compiled, example: Sequence[Array]) -> KnownAnswer:
    """`graph` is the int8 model, whose reference kernels answer where the simulator cannot."""
    questions = [_test_input(tensor, value) for tensor, value in zip(graph.inputs, example, strict=True)]
    rounds = []
    for noisy in (False, True):
        inputs = [
            np.frombuffer(question.content(noisy), tensor.dtype).reshape(tensor.shape)
            for question, tensor in zip(questions, graph.inputs, strict=True)
        ]
        try:
            # A board's CPU kernels may round differently from this computer's; its NPU does not.
            outputs, exact = Simulator(compiled.graph)(*inputs), not compiled.cpu_ops
        except CannotRun:
            outputs, exact = Runner(loadable(graph), kernels="reference")(*inputs), False
        rounds.append(
            [_expected_output(index, graph.outputs[index], values, exact) for index, values in enumerate(outputs)]
        )
    return KnownAnswer(zlib.adler32(compiled.model), questions, rounds)


def _test_input(tensor: Tensor, value: Array) -> TestInput:
    shape = [length for length in tensor.shape if length > 1]
    depth = shape.pop() if shape and shape[-1] <= _COLOURS else 1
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
    runs = min(values.size, _RUNS)
    weighted = values.astype(np.int64) * (1 + np.arange(values.size) % _WEIGHTS)
    sums = np.add.reduceat(weighted, values.size * np.arange(runs) // runs) % (1 << 32)
    # Room for any one value to be two steps off, and for one value in four to be a step off in the same direction.
    tolerance = 0 if exact else 2 * _WEIGHTS + values.size // runs
    return ExpectedOutput(output, sums.tolist(), tolerance, float(unit))
