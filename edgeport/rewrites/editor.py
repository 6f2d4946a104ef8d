"""What a rewrite sees of the graph while the driver sweeps over it, and how it builds a replacement."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edgeport.graph import Builder, Graph, Op, Shape, Tensor
from edgeport.graph.ops import output_shapes

MOVES = ("RESHAPE", "TRANSPOSE")


class Editor(Builder):
    """A builder that knows each tensor's writer and readers, and keeps them current at constant cost for each edit."""

    def __init__(self, graph: Graph, swept: bool = False) -> None:
        """Outside the driver, `swept` lets it see every operator."""
        super().__init__()
        self.graph_outputs = graph.outputs
        self.kept: dict[Op, bool] = dict.fromkeys(graph.ops if swept else (), True)
        """The operators behind the sweep, in order, and whether rewrites may touch each."""
        self._ports = {*graph.inputs, *graph.outputs}
        self._writers: dict[Tensor, Op] = {}
        self._readers: defaultdict[Tensor, dict[Op, None]] = defaultdict(dict)
        self._aliases: dict[Tensor, Tensor] = {}
        for op in graph.ops:
            self._link(op)

    def writer(self, tensor: Tensor, *types: str) -> Op | None:
        """The operator that writes a tensor, if it has one of these types."""
        op = self._writers.get(tensor)
        return op if op and op.type in types and self.kept.get(op) else None

    def private_writer(self, tensor: Tensor, *types: str) -> Op | None:
        """The same, if the tensor has one reader only, so that the writer goes when that reader does."""
        return self.writer(tensor, *types) if self.is_private(tensor) else None

    def is_private(self, tensor: Tensor) -> bool:
        return self.reader_count(tensor) == 1 and tensor not in self._ports

    def reader_count(self, tensor: Tensor) -> int:
        return len(self._readers[tensor])

    def is_port(self, tensor: Tensor) -> bool:
        return tensor in self._ports

    def readers(self, tensor: Tensor) -> Sequence[Op]:
        """Those that the sweep has not reached may still name tensors that have been replaced."""
        return list(self._readers[tensor])

    def redo(self, op: Op, *inputs: Tensor, shape: Shape | None = None, **options: Any) -> Tensor:
        """Add a copy of an operator with other leading inputs or options. Its output keeps type, scale and span."""
        twin = replace(op, inputs=[*inputs, *op.inputs[len(inputs) :]], options=op.options | options)
        shape = output_shapes(twin)[0] if shape is None else shape
        twin.outputs = [replace(op.output, name=self._name(op.type.lower()), shape=shape, signature=None)]
        self.ops.append(twin)
        return twin.output

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """`x` in a shape, at no cost if it has that shape or is a constant."""
        if x.is_constant:
            return replace(x, shape=tuple(shape), data=x.value.reshape(shape), signature=None)
        return x if x.shape == tuple(shape) else inherit(self.reshape(x, shape), x)

    def transposed(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        if x.is_constant:
            data = x.value.transpose(permutation)
            return replace(x, shape=data.shape, data=data, signature=None)
        return x if list(permutation) == sorted(permutation) else inherit(self.transpose(x, permutation), x)

    # The rest is the driver's.

    def refresh(self, op: Op) -> Op:
        """Point an operator's inputs at the tensors that have replaced them."""
        op.inputs = [self._aliases.get(tensor, tensor) for tensor in op.inputs]
        return op

    def is_ready(self, tensor: Tensor) -> bool:
        """Whether a tensor has its value by this point of the sweep."""
        return tensor not in self._writers or self._writers[tensor] in self.kept

    def commit(self, op: Op, results: Sequence[Tensor]) -> bool:
        """Put the operators built so far in the place of `op`, unless that would merge two of the graph's ports."""
        fresh = {tensor for new in self.ops for tensor in new.outputs}
        pairs = list(zip(op.outputs, results, strict=True))
        if any(
            old in self._ports and new not in fresh and (new in self._ports or new.is_constant) for old, new in pairs
        ):
            return False
        adopted = {new: old for old, new in pairs if new in fresh}
        for new_op in self.ops:
            new_op.inputs = [adopted.get(tensor, tensor) for tensor in new_op.inputs]
            new_op.outputs = [adopted.get(tensor, tensor) for tensor in new_op.outputs]
            self._link(new_op)
        for old, new in pairs:
            if new not in fresh:
                self._alias(old, new)
        absorbed = [gone for gone in self._unlink(op) if gone.type not in MOVES]
        for new_op in self.ops:
            if new_op.type not in MOVES:
                names = (*new_op.sources, *(name for gone in absorbed for name in gone.sources))
                new_op.sources = tuple(dict.fromkeys(names))
        return True

    def _alias(self, old: Tensor, new: Tensor) -> None:
        self._aliases[old] = inherit(new, old)
        self._readers[new] |= self._readers.pop(old, {})
        if old in self._ports:
            self._ports.add(new)
            new.name = old.name
            self.graph_outputs = [new if tensor is old else tensor for tensor in self.graph_outputs]

    def _link(self, op: Op) -> None:
        self._writers.update(dict.fromkeys(op.outputs, op))
        for tensor in op.inputs:
            self._readers[tensor][op] = None

    def _unlink(self, op: Op) -> list[Op]:
        """Remove an operator and those that only it needed, and list them."""
        gone = [op]
        for dead in gone:
            for tensor in dead.inputs:
                self._readers[tensor].pop(dead, None)
                writer = self._writers.get(tensor)
                if writer in self.kept and not any(self._readers[t] or t in self._ports for t in writer.outputs):
                    del self.kept[writer]
                    gone.append(writer)
        return gone


def inherit(heir: Tensor, tensor: Tensor) -> Tensor:
    """Hand what quantization should know about some values to another tensor that holds them."""
    if not heir.is_constant:
        heir.quant, heir.logit_range = heir.quant or tensor.quant, heir.logit_range or tensor.logit_range
    return heir
