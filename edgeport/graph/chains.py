"""Runs of elementwise operators that together are one function of one tensor, such as SiLU's LOGISTIC and MUL."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph.model import Graph, Op, Tensor
from edgeport.graph.ops import ELEMENTWISE

_LONGEST = 24


@dataclass(frozen=True)
class Chain:
    """`ops` read `input`, scalars and each other's results, of which `output` alone is used elsewhere."""

    input: Tensor
    ops: tuple[Op, ...]

    @property
    def output(self) -> Tensor:
        return self.ops[-1].output

    def as_graph(self, length: int) -> Graph:
        """The same function over a vector of `length` values."""
        twins = {
            tensor: replace(tensor, shape=(length,), signature=None)
            if tensor.data is None
            else replace(tensor, shape=(1,), signature=None, data=tensor.data.ravel()[:1])
            for op in self.ops
            for tensor in (*op.inputs, op.output)
        }
        ops = [replace(op, inputs=[twins[t] for t in op.inputs], outputs=[twins[op.output]]) for op in self.ops]
        return Graph([twins[self.input]], [twins[self.output]], ops)


def chain_from(tensor: Tensor, readers: Mapping[Tensor, list[Op]], outputs: Collection[Tensor]) -> Chain | None:
    """The longest chain that starts at `tensor` and is its only reader, given a graph's `consumers()` and outputs."""
    members, waiting = {tensor}, list(readers[tensor])
    ops: list[Op] = []
    unread = {tensor: len(waiting) + (tensor in outputs)}
    longest = None
    while len(ops) < _LONGEST and (op := next((op for op in waiting if _continues(op, members, tensor)), None)):
        ops.append(op)
        members.add(op.output)
        waiting = [other for other in dict.fromkeys(waiting + readers[op.output]) if other is not op]
        for source in set(op.inputs) & unread.keys():
            unread[source] -= 1
        if not any(unread.values()):
            longest = Chain(tensor, tuple(ops))
        unread[op.output] = len(readers[op.output]) + (op.output in outputs)
    return longest


def _continues(op: Op, members: set[Tensor], start: Tensor) -> bool:
    return (
        op.type in ELEMENTWISE
        and op.output.shape == start.shape
        and all(tensor in members or is_uniform(tensor) for tensor in op.inputs)
    )


def is_uniform(tensor: Tensor) -> bool:
    """Whether a tensor is a constant that stands for one number, however often it is repeated."""
    data, quant = tensor.data, tensor.quant
    if data is None or not data.size or data.dtype.name != tensor.dtype or "sparsity" in tensor.extra:
        return False
    one_scale = quant is None or len(set(quant.scales)) == len(set(quant.zero_points)) == 1
    return one_scale and bool(np.all(data == data.flat[0]))
