"""Run a whole compiled file: its command streams, and the CPU operators between them."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.runtime import Runner
from edgeport.simulate.arena import Arena, npu_ops
from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.machine import Machine
from edgeport.simulate.hardware.weights import WeightCache
from edgeport.simulate.reference import loadable


class Program:
    """A compiled graph, decoded. Its state is in the `Arena` that it runs on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._weights = WeightCache()
        graphs = [graph, *graph.subgraphs]
        self._machines = {op: Machine(op.inputs[0].value.tobytes(), self._weights) for op in npu_ops(graphs)}
        self._runners: dict[Op, Runner] = {}
        self._states = [tensor for tensor in graph.tensors() if tensor.extra.get("isVariable") and tensor.data is None]
        self._handles = {
            op.output: (op.options.get("container"), op.options.get("shared_name"))
            for each in graphs
            for op in each.ops
            if op.type == "VAR_HANDLE"
        }

    def run(self, arena: Arena, inputs: Sequence[Array]) -> list[Array]:
        """Inputs and outputs have a leading axis of samples."""
        for tensor in self._states:
            arena.write(tensor, _zeros(tensor, arena))
        for tensor, values in zip(self.graph.inputs, inputs, strict=True):
            arena.write(tensor, values)
        with closing(self._weights.decoder):
            self._run(self.graph, arena)
        return [arena.read(tensor) for tensor in self.graph.outputs]

    def _run(self, graph: Graph, arena: Arena) -> None:
        for op in graph.ops:
            if op in self._machines:
                self._machines[op].run(arena.regions(op), arena.probe)
            elif op.type == "CALL_ONCE":
                self._call_once(op.options.get("init_subgraph_index", 0), arena)
            elif op.type == "ASSIGN_VARIABLE":
                arena.variables[self._variable(op.inputs[0])] = arena.read(op.inputs[1])
            elif op.type == "READ_VARIABLE":
                unset = _zeros(op.output, arena)
                arena.write(op.output, arena.variables.get(self._variable(op.inputs[0]), unset))
            elif op.type != "VAR_HANDLE":
                self._run_on_cpu(op, arena)

    def _call_once(self, index: int, arena: Arena) -> None:
        if not 0 < index <= len(self.graph.subgraphs):
            raise Corrupt(f"CALL_ONCE names subgraph {index}, which does not exist")
        if index not in arena.initialised:
            arena.initialised.add(index)
            self._run(self.graph.subgraphs[index - 1], arena)

    def _variable(self, handle: Tensor) -> object:
        if handle not in self._handles:
            raise NotModelled(f"a resource variable that does not come from VAR_HANDLE, such as {handle.name}")
        return self._handles[handle]

    def _run_on_cpu(self, op: Op, arena: Arena) -> None:
        # A recurrent operator's state is left to LiteRT, which resets it for each call.
        inputs = [t for t in dict.fromkeys(op.inputs) if not t.is_constant and not t.extra.get("isVariable")]
        values = [arena.read(tensor) for tensor in inputs]
        if any(value[0].size != tensor.size for value, tensor in zip(values, inputs, strict=True)):
            raise NotModelled(f"a {op.kind} operator whose input has its shape only at run time")
        if op not in self._runners:
            subgraphs = self.graph.subgraphs if any("subgraph" in option for option in op.options) else []
            if npu_ops(subgraphs):
                raise NotModelled(f"a {op.kind} operator in a file with NPU operators in its subgraphs")
            alone = Graph(inputs, op.outputs, [op], subgraphs=subgraphs)
            self._runners[op] = Runner(loadable(alone), kernels="reference")
        runner = self._runners[op]
        results = [runner(*(value[sample] for value in values)) for sample in range(arena.samples)]
        for tensor, result in zip(op.outputs, zip(*results, strict=True), strict=True):
            if len({value.shape for value in result}) > 1:
                raise NotModelled(f"tensors whose shape depends on the input, such as {tensor.name}")
            arena.write(tensor, np.stack(result))


def _zeros(tensor: Tensor, arena: Arena) -> Array:
    """TFLite Micro starts state at the zero point."""
    return tensor.stored(np.zeros((arena.samples, *tensor.shape), np.float32))
