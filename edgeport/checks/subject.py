"""What a rule is given, and the words that rules share."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from edgeport.findings import Observation
from edgeport.graph import ABSENT, Graph, Op, Tensor
from edgeport.hardware import Target
from edgeport.npu import Compiled, all_ops
from edgeport.text import listed


@dataclass(frozen=True)
class Subject:
    """The model under check. `path` is how the commands in a fix refer to it."""

    graph: Graph
    target: Target
    path: str
    built: bool = False
    """Whether `convert` or `compile` made this graph, so that their rewrites have been tried already."""
    rewritten: Compiled | None = None
    """For `check`: the model after `compile`'s rewrites, where plain Vela leaves operators on the CPU."""

    @property
    def is_tflite(self) -> bool:
        """Whether the user's file is one, as opposed to a source that only `convert` takes."""
        return self.path.lower().endswith((".tflite", ".lite"))

    @cached_property
    def ops(self) -> list[Op]:
        """Those of every subgraph."""
        return all_ops(self.graph)

    @cached_property
    def producers(self) -> dict[Tensor, Op]:
        return self.graph.producers()

    @cached_property
    def consumers(self) -> Mapping[Tensor, list[Op]]:
        return self.graph.consumers()

    def command(self, verb: str, *options: str) -> str:
        """A command line for this model and target, to be pasted into a shell."""
        return f"`{shlex.join(['edgeport', verb, self.path, *options, *self.target.options])}`"


def about(ops: Sequence[Op], message: str, fix: str, details: Iterable[str] = ()) -> Observation:
    """An observation that concerns `ops`."""
    counts = Counter(op.kind for op in ops)
    return Observation(message, fix, dict(counts.most_common()), tuple(op.label for op in ops), tuple(details))


def operands(op: Op) -> list[Tensor]:
    """An operator's inputs and outputs, each once."""
    return [tensor for tensor in dict.fromkeys((*op.inputs, *op.outputs)) if tensor is not ABSENT]


def kinds(ops: Iterable[Op]) -> str:
    """Such as "PAD and FLOOR"."""
    return listed(op.kind for op in ops)
