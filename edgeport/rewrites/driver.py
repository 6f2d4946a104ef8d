"""The rewrite engine: applies rewrites until nothing changes, and checks the result of each.

A `Rewrite` looks at one operator and what leads to it. One sweep offers every operator to the rewrites of its type,
and then offers what they built, so a chain of any length collapses in one sweep. A `Pass` needs the whole graph.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from edgeport.errors import ModelError
from edgeport.graph import Builder, Graph, Op, Shape, Tensor
from edgeport.graph.ops import is_static, op_types, output_shapes
from edgeport.graph.schema import OpType

LAYOUT_OPS = op_types("RESHAPE", "TRANSPOSE")
_MAX_ROUNDS = 12  # Real models settle in four. The cap keeps time linear; every round's result is correct.


class Editor(Builder):
    """What a rewrite sees and builds with: a `Builder` that also tracks each tensor's writer and readers."""

    def __init__(self, graph: Graph, swept: bool = False) -> None:
        """`writer` sees only operators that the sweep has passed. Outside a sweep, `swept` makes it see all."""
        super().__init__()
        self.graph_outputs = graph.outputs
        self.kept: dict[Op, bool] = dict.fromkeys(graph.ops if swept else (), True)
        """The operators that the sweep has passed, in order, and whether rewrites may touch each."""
        self._ports = {*graph.inputs, *graph.outputs}
        self._writers: dict[Tensor, Op] = {}
        self._readers: defaultdict[Tensor, dict[Op, None]] = defaultdict(dict)
        self._aliases: dict[Tensor, Tensor] = {}
        for op in graph.ops:
            self._link(op)

    def writer(self, tensor: Tensor, *types: OpType) -> Op | None:
        """The operator that writes a tensor, if it has one of these types."""
        op = self._writers.get(tensor)
        return op if op and op.type in types and self.kept.get(op) else None

    def private_writer(self, tensor: Tensor, *types: OpType) -> Op | None:
        """Like `writer`, but only if the tensor has a single reader, so that replacing the reader frees the writer."""
        return self.writer(tensor, *types) if self.is_private(tensor) else None

    def is_private(self, tensor: Tensor) -> bool:
        return self.reader_count(tensor) == 1 and tensor not in self._ports

    def reader_count(self, tensor: Tensor) -> int:
        return len(self._readers[tensor])

    def is_port(self, tensor: Tensor) -> bool:
        """Whether a tensor is an input or output of the graph."""
        return tensor in self._ports

    def readers(self, tensor: Tensor) -> Sequence[Op]:
        """The operators that read a tensor. Those ahead of the sweep may still list inputs that were replaced."""
        return list(self._readers[tensor])

    def clone(self, op: Op, *inputs: Tensor, shape: Shape | None = None, **options: Any) -> Tensor:
        """Add a copy of an operator with other leading inputs or options. Its output keeps its type and scale."""
        copy = replace(op, inputs=[*inputs, *op.inputs[len(inputs) :]], options=op.options | options)
        shape = output_shapes(copy)[0] if shape is None else shape
        copy.outputs = [replace(op.output, name=self._name(op.type.lower()), shape=shape, signature=None)]
        self.ops.append(copy)
        return copy.output

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Reshape `x`. No operator is added if it has that shape already or is a constant."""
        if x.is_constant:
            return replace(x, shape=tuple(shape), data=x.value.reshape(shape), signature=None)
        return x if x.shape == tuple(shape) else inherit(self.reshape(x, shape), x)

    def transposed(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        if x.is_constant:
            data = x.value.transpose(permutation)
            return replace(x, shape=data.shape, data=data, signature=None)
        return x if list(permutation) == sorted(permutation) else inherit(self.transpose(x, permutation), x)

    # Only the sweep calls the methods below.

    def refresh(self, op: Op) -> Op:
        """Point an operator's inputs at the tensors that have replaced them."""
        op.inputs = [self._aliases.get(tensor, tensor) for tensor in op.inputs]
        return op

    def is_ready(self, tensor: Tensor) -> bool:
        """Whether a tensor has its value by this point of the sweep."""
        return tensor not in self._writers or self._writers[tensor] in self.kept

    def commit(self, op: Op, results: Sequence[Tensor]) -> bool:
        """Replace `op` by the operators built so far, unless that would merge two graph inputs or outputs."""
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
        absorbed = [removed for removed in self._unlink(op) if removed.type not in LAYOUT_OPS]
        for new_op in self.ops:
            if new_op.type not in LAYOUT_OPS:
                names = (*new_op.sources, *(name for removed in absorbed for name in removed.sources))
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
        removed = [op]
        for dead in removed:
            for tensor in dead.inputs:
                self._readers[tensor].pop(dead, None)
                writer = self._writers.get(tensor)
                if writer in self.kept and not any(self._readers[t] or t in self._ports for t in writer.outputs):
                    del self.kept[writer]
                    removed.append(writer)
        return removed


def inherit(target: Tensor, tensor: Tensor) -> Tensor:
    """Give `target` the scale and range of a tensor that holds the same values, unless it has its own."""
    if not target.is_constant:
        target.quant, target.logit_range = target.quant or tensor.quant, target.logit_range or tensor.logit_range
    return target


Rule = Callable[[Op, Editor], Tensor | list[Tensor] | None]
"""Builds what replaces an operator's outputs and returns it, or returns None. Must not change the operator."""

Pass = Callable[[Graph], bool]
"""Edits a graph in place and says whether it did."""


class RewriteFailed(ModelError):
    """One of edgeport's graph rewrites broke the model, and the check that follows each rewrite caught it.

    This is a fault in edgeport. The message names the rewrite and the layer; exporting that layer in another form
    avoids it.
    """


@dataclass(frozen=True)
class Rewrite:
    types: tuple[OpType, ...]
    rule: Rule
    float_only: bool


def rewrite(*types: OpType, float_only: bool = False) -> Callable[[Rule], Rewrite]:
    """Offer a rule every operator of these types. Unless `float_only`, it must be bit-exact on quantized tensors."""
    return lambda rule: Rewrite(types, rule, float_only)


def run(graph: Graph, passes: Sequence[Pass] = (), rewrites: Sequence[Rewrite] = ()) -> Graph:
    """A rewritten copy of the graph."""
    graph = graph.copy()
    graph.prune()
    by_type: defaultdict[OpType, list[Rewrite]] = defaultdict(list)
    for step in rewrites:
        for type in step.types:
            by_type[type].append(step)
    for _ in range(_MAX_ROUNDS):
        changes = [_run_pass(graph, step) for step in passes]
        if not _sweep(graph, by_type) and not any(changes):
            break
    return graph


def _run_pass(graph: Graph, function: Pass) -> bool:
    with _report_failure(function.__name__, "the graph"):
        if changed := function(graph):
            graph.prune()
            graph.validate()
    return changed


def _sweep(graph: Graph, by_type: dict[OpType, list[Rewrite]]) -> bool:
    edit = Editor(graph)
    pending = graph.ops[::-1]
    changed = False
    while pending:
        op = edit.refresh(pending.pop())
        static = is_static(op)
        if static and any(_apply(each, op, edit) for each in by_type[op.type]):
            pending += edit.ops[::-1]
            changed = True
        else:
            edit.kept[op] = static
    new_outputs = dict(zip(graph.outputs, edit.graph_outputs, strict=True))
    for signature in graph.signatures:
        signature.outputs = {name: new_outputs.get(tensor, tensor) for name, tensor in signature.outputs.items()}
    graph.ops, graph.outputs = list(edit.kept), edit.graph_outputs
    graph.prune()
    return changed


def _apply(candidate: Rewrite, op: Op, edit: Editor) -> bool:
    if candidate.float_only and op.output.dtype != "float32":
        return False
    edit.ops, edit.sources = [], op.sources
    with _report_failure(candidate.rule.__name__, op.label):
        result = candidate.rule(op, edit)
        if result is None:
            return False
        results = result if isinstance(result, list) else [result]
        for old, new in zip(op.outputs, results, strict=True):
            if (old.shape, old.dtype) != (new.shape, new.dtype) or (not old.is_float and old.quant != new.quant):
                raise ValueError(f"{new} cannot stand for {old}")
        built = {tensor for new_op in edit.ops for tensor in new_op.outputs}
        operands = [tensor for new_op in edit.ops for tensor in new_op.inputs if tensor not in built]
        Graph([t for t in operands if not t.is_constant and edit.is_ready(t)], [], edit.ops).validate()
    return edit.commit(op, results)


@contextmanager
def _report_failure(rewrite_name: str, place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, KeyError) as error:
        raise RewriteFailed(
            f"The rewrite {rewrite_name} failed on {place}: {error}.", "Report this as a fault in edgeport."
        ) from error
