"""Apply rewrites until nothing changes, checking the result of each.

A `Rewrite` looks at one operator and what leads to it. One sweep offers every operator to the rewrites of its type,
and then offers what they built, so a chain of any length collapses in one sweep. A `Pass` needs the whole graph.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from edgeport.errors import ModelError
from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.ops import is_static
from edgeport.rewrites.editor import Editor

Rule = Callable[[Op, Editor], Tensor | list[Tensor] | None]
"""Builds what replaces an operator's outputs and returns it, or returns None. Must not change the operator."""

Pass = Callable[[Graph], bool]
"""Edits a graph in place and says whether it did."""

_MAX_ROUNDS = 12  # Real models settle in four. The cap keeps time linear; every round's result is correct.


class RewriteFailed(ModelError):
    """One of edgeport's graph rewrites broke the model, and the check that follows each rewrite caught it.

    This is a fault in edgeport. The message names the rewrite and the layer; exporting that layer in another form
    avoids it.
    """


@dataclass(frozen=True)
class Rewrite:
    types: tuple[str, ...]
    rule: Rule
    float_only: bool


def rewrite(*types: str, float_only: bool = False) -> Callable[[Rule], Rewrite]:
    """Offer a rule every operator of these types. Unless `float_only`, it must be bit-exact on quantized tensors."""
    return lambda rule: Rewrite(types, rule, float_only)


def run(graph: Graph, passes: Sequence[Pass] = (), rewrites: Sequence[Rewrite] = ()) -> Graph:
    """A rewritten copy of the graph."""
    graph = graph.copy()
    graph.prune()
    by_type: defaultdict[str, list[Rewrite]] = defaultdict(list)
    for each in rewrites:
        for type in each.types:
            by_type[type].append(each)
    for _ in range(_MAX_ROUNDS):
        changes = [_run_pass(graph, each) for each in passes]
        if not _sweep(graph, by_type) and not any(changes):
            break
    return graph


def _run_pass(graph: Graph, function: Pass) -> bool:
    with _blaming(function.__name__, "the graph"):
        if changed := function(graph):
            graph.prune()
            graph.validate()
    return changed


def _sweep(graph: Graph, by_type: dict[str, list[Rewrite]]) -> bool:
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
    heirs = dict(zip(graph.outputs, edit.graph_outputs, strict=True))
    for signature in graph.signatures:
        signature.outputs = {name: heirs.get(tensor, tensor) for name, tensor in signature.outputs.items()}
    graph.ops, graph.outputs = list(edit.kept), edit.graph_outputs
    graph.prune()
    return changed


def _apply(each: Rewrite, op: Op, edit: Editor) -> bool:
    if each.float_only and op.output.dtype != "float32":
        return False
    edit.ops, edit.sources = [], op.sources
    with _blaming(each.rule.__name__, op.label):
        result = each.rule(op, edit)
        if result is None:
            return False
        results = result if isinstance(result, list) else [result]
        for old, new in zip(op.outputs, results, strict=True):
            if (old.shape, old.dtype) != (new.shape, new.dtype) or (not old.is_float and old.quant != new.quant):
                raise ValueError(f"{new} cannot stand for {old}")
        built = {tensor for new_op in edit.ops for tensor in new_op.outputs}
        known = [tensor for new_op in edit.ops for tensor in new_op.inputs if tensor not in built]
        Graph([t for t in known if not t.is_constant and edit.is_ready(t)], [], edit.ops).validate()
    return edit.commit(op, results)


@contextmanager
def _blaming(culprit: str, place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, KeyError) as error:
        raise RewriteFailed(
            f"The rewrite {culprit} failed on {place}: {error}.", "Report this as a fault in edgeport."
        ) from error
