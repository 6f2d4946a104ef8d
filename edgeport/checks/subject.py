"""The model that a rule is given, and the helpers that rules share."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from edgeport.findings import Observation
from edgeport.graph import ABSENT, Graph, Op, Tensor
from edgeport.graph.ops import WEIGHTED, of_family, op_types
from edgeport.hardware import Target
from edgeport.npu import Compiled, Footprint, Layer, all_ops, is_npu_op
from edgeport.text import count, listed, short

HEAVY_LAYERS = WEIGHTED | of_family("recurrent") | op_types("BATCH_MATMUL")
"""The operators that multiply by weights, or by a second matrix. What follows the last of them is post-processing."""
QUANTIZED_TYPES = ("int8", "uint8", "int16")
_UNSUPPORTED_TYPE = "Unsupported opType"


@dataclass(frozen=True)
class Subject:
    """The model under check. `path` is how the commands in a fix refer to it."""

    graph: Graph
    target: Target
    path: str
    built: bool = False
    """Whether `convert` or `compile` made this graph, so that their rewrites have been tried already."""
    fused: Compiled | None = None
    """The model compiled with activation fusion, where it is compared with plain Vela's result."""
    rewritten: Compiled | None = None
    """For `check`: the model after `compile`'s rewrites, where plain Vela leaves operators on the CPU."""

    @property
    def is_tflite(self) -> bool:
        """Whether the user's file is a TFLite model, as opposed to a source that only `convert` takes."""
        return self.path.lower().endswith((".tflite", ".lite"))

    @cached_property
    def ops(self) -> list[Op]:
        """The operators of every subgraph."""
        return all_ops(self.graph)

    def command(self, verb: str, *options: str) -> str:
        """A command line for this model and target, to be pasted into a shell."""
        return f"`{shlex.join(['edgeport', verb, self.path, *options, *self.target.options])}`"


@dataclass(frozen=True, kw_only=True)
class CompiledSubject(Subject):
    """A model whose placement and memory use are known, from Vela or from a file that was compiled already."""

    footprint: Footprint

    @cached_property
    def on_cpu(self) -> list[Layer]:
        """The layers on the CPU, in every subgraph."""
        if isinstance(self.footprint, Compiled):
            main = self.footprint.refusals
        else:
            main = [Layer(op, on_npu=False) for op in self.graph.ops if not is_npu_op(op)]
        return main + cpu_layers_in_subgraphs(self.footprint)


@dataclass(frozen=True, kw_only=True)
class VelaSubject(CompiledSubject):
    """A model that Vela has just compiled, so that there are estimates for each layer."""

    footprint: Compiled


def cpu_layers_in_subgraphs(footprint: Footprint) -> list[Layer]:
    """The CPU's operators outside the main graph, such as those that initialise resource variables.

    A reason is known only for a type that Vela has refused outright in the main graph.
    """
    refusals = footprint.refusals if isinstance(footprint, Compiled) else []
    refused_types = {layer.op.kind: layer for layer in refusals if layer.constraint == _UNSUPPORTED_TYPE}
    ops = [op for subgraph in footprint.graph.subgraphs for op in subgraph.ops if not is_npu_op(op)]
    return [replace(refused_types.get(op.kind, Layer(op, on_npu=False)), op=op) for op in ops]


def about(ops: Sequence[Op], message: str, fix: str, details: Iterable[str] = ()) -> Observation:
    """An observation that concerns `ops`."""
    counts = Counter(op.kind for op in ops)
    return Observation(message, fix, dict(counts.most_common()), tuple(op.label for op in ops), tuple(details))


def operands(op: Op) -> list[Tensor]:
    """An operator's inputs and outputs, each once."""
    return [tensor for tensor in dict.fromkeys((*op.inputs, *op.outputs)) if tensor is not ABSENT]


def is_float_op(op: Op) -> bool:
    return any(tensor.is_float and not tensor.is_constant for tensor in operands(op))


def named(op: Op) -> str:
    return f"{op.kind} {short(op.label)}"


def describe(op: Op) -> str:
    return named(op) + (f" {list(op.output.shape)}" if op.outputs else "")


def kinds(ops: Iterable[Op]) -> str:
    """The operators' types, such as "PAD and FLOOR"."""
    return listed(op.kind for op in ops)


def these_stay(ops: Sequence[Op]) -> str:
    """Such as "2 operators (PAD and FLOOR) stay"."""
    return f"{count(len(ops), 'operator')} ({kinds(ops)}) {'stays' if len(ops) == 1 else 'stay'}"
