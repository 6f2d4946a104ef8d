"""Run a compiled model without an NPU: its command streams, the CPU operators between them, and the tensor arena."""

from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.states import variable_keys
from edgeport.runtime import Runner
from edgeport.simulate.hardware.activation import first_stale_lookup
from edgeport.simulate.hardware.commands import has_port_regions, read_commands
from edgeport.simulate.hardware.faults import Corrupt, NotModelled, faults_as_errors
from edgeport.simulate.hardware.machine import Machine
from edgeport.simulate.hardware.memory import FeatureMap, Probe, Region
from edgeport.simulate.hardware.weights import WeightCache
from edgeport.simulate.reference import loadable

_MEMORIES = 4
"""An NPU operator's first inputs: its command stream, its constants, the scratch memory and the fast memory."""
_UNSIZED = ("resource", "variant", "string", "int4")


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
        """Call the model with float inputs and outputs, quantizing and dequantizing them as needed."""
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


class Arena:
    """The tensor arena, for several samples at once. Tensors overlap in it just as Vela's memory plan says."""

    def __init__(self, graph: Graph, samples: int, probe: Probe) -> None:
        self.samples, self.probe = samples, probe
        self.variables: dict[object, Array] = {}
        """The resource variables that the CPU holds."""
        self.initialised: set[int] = set()
        """The subgraphs that CALL_ONCE has run."""
        self._reshaped: dict[Tensor, Array] = {}
        graphs = [graph, *graph.subgraphs]
        # The driver puts the fast memory in a buffer of its own, wherever the plan has it.
        fast = {op.inputs[3] for op in npu_ops(graphs) if op.inputs[3] is not op.inputs[2]}
        planned = {
            tensor: tensor.arena_offset
            for each in graphs
            for tensor in each.tensors()
            if tensor.arena_offset is not None and tensor.data is None and tensor not in fast
        }
        if local := [op for op in npu_ops(graphs) if has_port_regions(op.inputs[0].value[:64].tobytes())]:
            if any(len(op.inputs) + len(op.outputs) != _MEMORIES + 2 for op in local):
                raise NotModelled("separate regions for several inputs or outputs of one ethos-u operator")
            planned = {}
        size = max((offset + _bytes(tensor) for tensor, offset in planned.items()), default=0)
        whole = Region.zeros("the arena", samples, size, probe.tagged)
        self._regions = {t: whole.window(f"tensor {t.name}", offset, _bytes(t)) for t, offset in planned.items()}

    def regions(self, op: Op) -> list[Region]:
        """The memory regions that the runtime gives the driver: one for each tensor after the command stream."""
        return [self._region(tensor) for tensor in (*op.inputs[1:], *op.outputs)]

    def read(self, tensor: Tensor) -> Array:
        if tensor in self._reshaped:
            return self._reshaped[tensor]
        values = self.probe.load(self._feature_map(tensor)).reshape(-1, *tensor.shape)
        return np.broadcast_to(values, (self.samples, *tensor.shape))

    def write(self, tensor: Tensor, values: Array) -> None:
        if values.size != self.samples * tensor.size or not tensor.size:
            # Some operators, such as TFLite_Detection_PostProcess, size their outputs themselves.
            self._reshaped[tensor] = values
            return
        target = self._feature_map(tensor)
        self.probe.store(target, self.probe.computed(values.reshape(self.samples, *target.shape), moved=False))

    def _region(self, tensor: Tensor) -> Region:
        if tensor not in self._regions:
            name = f"tensor {tensor.name}"
            if tensor.data is None:
                self._regions[tensor] = Region.zeros(name, self.samples, _bytes(tensor), self.probe.tagged)
            else:
                self._regions[tensor] = Region(name, np.frombuffer(tensor.data.tobytes(), np.uint8)[None])
        return self._regions[tensor]

    def _feature_map(self, tensor: Tensor) -> FeatureMap:
        if not _bytes(tensor):
            raise NotModelled(f"{tensor.dtype} tensors of shape {list(tensor.shape)}, such as {tensor.name}")
        width, depth = (1, 1, *tensor.shape)[-2:]
        shape = (tensor.size // (width * depth), width, depth)
        return FeatureMap.packed(self._region(tensor), np.dtype(tensor.dtype), shape)


class Program:
    """A compiled graph, decoded. Its state is in the `Arena` that it runs on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._weights = WeightCache()
        graphs = [graph, *graph.subgraphs]
        self._machines = {op: Machine(op.inputs[0].value.tobytes(), self._weights) for op in npu_ops(graphs)}
        self._runners: dict[Op, Runner] = {}
        self._states = [tensor for tensor in graph.tensors() if tensor.extra.get("isVariable") and tensor.data is None]
        self._handles = variable_keys(op for each in graphs for op in each.ops)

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


def npu_ops(graphs: Sequence[Graph]) -> list[Op]:
    ops = [op for graph in graphs for op in graph.ops if op.custom_code == "ethos-u"]
    if any(len(op.inputs) < _MEMORIES or not op.inputs[0].is_constant for op in ops):
        raise Corrupt("an ethos-u operator lacks its command stream or one of its memories")
    return ops


def _bytes(tensor: Tensor) -> int:
    return 0 if tensor.dtype in _UNSIZED else max(tensor.size, 0) * np.dtype(tensor.dtype).itemsize
