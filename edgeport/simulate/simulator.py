"""Run a compiled model, or one of its command streams, without an NPU."""

from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from edgeport.graph import Array, Graph
from edgeport.simulate.arena import Arena, npu_ops
from edgeport.simulate.hardware.commands import read_commands
from edgeport.simulate.hardware.faults import Corrupt, NotModelled, faults_as_errors
from edgeport.simulate.hardware.machine import Machine
from edgeport.simulate.hardware.memory import Region
from edgeport.simulate.hardware.probe import Probe
from edgeport.simulate.hardware.table_memory import first_stale_lookup
from edgeport.simulate.hardware.weights import WeightCache
from edgeport.simulate.program import Program


class Simulator:
    """Called like `Runner`, on a graph that Vela compiled. Raises CannotRun for what is corrupt or not modelled.

    The first call decodes the weights. Resource variables keep their values from one call to the next.
    """

    def __init__(self, graph: Graph) -> None:
        self.inputs, self.outputs = list(graph.inputs), list(graph.outputs)
        with faults_as_errors():
            self._program = Program(graph)
            self._arena = Arena(graph, 1, Probe())

    def __call__(self, *inputs: Array) -> list[Array]:
        values = [np.asarray(v, t.dtype).reshape(1, *t.shape) for t, v in zip(self.inputs, inputs, strict=True)]
        with faults_as_errors():
            return [np.array(output[0]) for output in self._program.run(self._arena, values)]

    def real(self, *inputs: Array) -> list[Array]:
        """The same with real numbers on both sides, whatever types the graph stores."""
        results = self(*(tensor.stored(value) for tensor, value in zip(self.inputs, inputs, strict=True)))
        return [tensor.real(value) for tensor, value in zip(self.outputs, results, strict=True)]


def run_command_stream(payload: bytes, regions: Sequence[bytes | bytearray | memoryview]) -> None:
    """Do what Arm's driver does with an operator's payload and base addresses. Raises CannotRun as `Simulator` does.

    Region 0 is the constants, 1 the arena and 2 the fast memory. Writable ones change in place, and may overlap.
    """
    memory = [Region(f"region {n}", np.frombuffer(region, np.uint8)[None]) for n, region in enumerate(regions)]
    weights = WeightCache()
    with faults_as_errors(), closing(weights.decoder):
        Machine(payload, weights).run(memory, Probe())


def reads_stale_table(compiled: Graph) -> bool:
    """Whether a command stream reads a lookup table that has been overwritten. Nothing is run, so this is quick."""
    for op in npu_ops([compiled, *compiled.subgraphs]):
        with suppress(Corrupt, NotModelled):  # Verification reports these.
            if first_stale_lookup(read_commands(op.inputs[0].value.tobytes())[1]):
                return True
    return False
