"""Where a compiled file's tensors lie."""

from collections.abc import Sequence

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.memory import FeatureMap, Region
from edgeport.simulate.hardware.payload import has_port_regions
from edgeport.simulate.hardware.probe import Probe

_MEMORIES = 4
"""An NPU operator's first inputs: its command stream, its constants, the scratch memory and the fast memory."""
_UNSIZED = ("resource", "variant", "string", "int4")


def npu_ops(graphs: Sequence[Graph]) -> list[Op]:
    ops = [op for graph in graphs for op in graph.ops if op.custom_code == "ethos-u"]
    if any(len(op.inputs) < _MEMORIES or not op.inputs[0].is_constant for op in ops):
        raise Corrupt("an ethos-u operator lacks its command stream or one of its memories")
    return ops


class Arena:
    """A model's state, for several samples at once. Planned tensors share one memory, overlaps and all."""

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
        """As the runtime hands them to the driver: one for each of an NPU operator's tensors after the first."""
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


def _bytes(tensor: Tensor) -> int:
    return 0 if tensor.dtype in _UNSIZED else max(tensor.size, 0) * np.dtype(tensor.dtype).itemsize
