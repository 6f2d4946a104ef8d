"""The part of a model that follows a cut, and the error for unsupported operators that a cut cannot remove."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from edgeport.errors import UnsupportedOperator
from edgeport.graph import OPAQUE, Graph, Op, OpType, Tensor, write_tflite
from edgeport.graph.front_end import features_of
from edgeport.graph.schema import OPERATOR_CODES
from edgeport.heads.match.tail import body
from edgeport.importers.source import Source
from edgeport.importers.verify import after_opaque
from edgeport.text import count, first_few

_CAUSES: dict[OpType, str] = {"CONCATENATION": "a concatenation of very different ranges", "EXP": "Exp box decoding"}


@dataclass(frozen=True)
class Remainder:
    """The end of the source model, as a model of its own. It takes the network's outputs as real numbers."""

    content: bytes | None
    """None where neither the source's format nor TFLite can hold it."""
    suffix: str
    tensors: tuple[str, ...]
    """The source's names for the network's outputs."""
    ops: dict[str, int]
    """How many operators of each type it holds."""
    causes: tuple[str, ...]
    """What called for the cut, such as "NonMaxSuppression (nms_0)"; empty if the user chose the place."""
    unrecognised: str = ""
    """Why no head was recognised, as a clause about the model."""

    def file_name(self, stem: str) -> str | None:
        return f"{stem}_remainder{self.suffix}" if self.content else None


def remainder_of(
    source: Source, outputs: list[Tensor], causes: Sequence[Op], unrecognised: str = ""
) -> Remainder | None:
    """The part of the source after `outputs`; None if they are the source's own outputs."""
    graph, cut = source.graph, set(outputs)
    if cut.issuperset(graph.outputs):
        return None
    rest = Graph(
        [],
        [tensor for tensor in graph.outputs if tensor not in cut],
        [op for op in graph.ops if op.outputs and cut.isdisjoint(op.outputs)],
        subgraphs=graph.subgraphs,
    )
    rest.prune()
    read = {tensor for op in rest.ops for tensor in op.inputs}
    rest.inputs = [tensor for tensor in (*outputs, *graph.inputs) if tensor in read]
    names = tuple(tensor.name for tensor in outputs)
    content: bytes | None
    if source.remainder and source.reference_tensors.issuperset(names):
        content, suffix = source.remainder(names), ".onnx"
    else:
        content, suffix = _as_tflite(rest), ".tflite"
    described = tuple(f"{_CAUSES.get(op.type, op.kind)} ({op.label})" for op in causes)
    return Remainder(content, suffix, names, dict(Counter(op.kind for op in rest.ops)), described, unrecognised)


def require_supported(graph: Graph, outputs: Sequence[Tensor]) -> None:
    """Raise if `outputs` need an opaque (unconverted) operator. The error names only the root causes."""
    needed = replace(graph, outputs=list(outputs))
    needed.prune()
    opaque = [op for op in needed.ops if op.type == OPAQUE]
    causes = [op for op in opaque if not op.options.get("follows")] or opaque
    if not causes:
        return
    nodes: dict[tuple[str, str], list[str]] = {}
    for op in causes:
        nodes.setdefault((op.kind, op.options["reason"]), []).append(op.label)
    listed = "; ".join(f"{kind} at {first_few(labels)} ({reason})" for (kind, reason), labels in nodes.items())
    raise UnsupportedOperator(
        f"The model has {count(len(causes), 'operator')} that edgeport cannot convert: {listed}.",
        f"{_cut_advice(needed, opaque)} replace them in the model or, for ONNX, try --frontend onnx2tf.",
        ops=Counter(op.kind for op in causes),
        layers=[op.label for op in causes],
        details=[f"{op.label}: {op.kind}: {op.options['reason']}" for op in causes],
    )


def _cut_advice(graph: Graph, opaque: list[Op]) -> str:
    if features := features_of(graph):
        return (
            f"The model begins with a signal front end. Export it from `{features.name}` on, or as a .tflite file of "
            "a fixed size, from which edgeport cuts the front end off. Otherwise"
        )
    blocked = after_opaque(graph)
    computed = graph.producers().keys() - blocked
    read = [tensor for op in graph.ops if not blocked.isdisjoint(op.outputs) for tensor in op.inputs]
    last = [tensor.name for tensor in dict.fromkeys([*graph.outputs, *read]) if tensor in computed]
    if last and body(graph).isdisjoint(opaque):
        options = " ".join(f"--cut-at {shlex.quote(name)}" for name in last)
        return f"They come after the last layer: to run them yourself, add {options}. Otherwise"
    return "To convert only what comes before them, use --cut-at TENSOR. Otherwise"


def _as_tflite(graph: Graph) -> bytes | None:
    """Serialize with opaque TFLite operators restored; None if one came from another format."""
    ops = []
    for op in graph.ops:
        if op.type != OPAQUE:
            ops.append(op)
        elif op.custom_code:
            ops.append(replace(op, type="CUSTOM", options={}))
        elif op.kind in OPERATOR_CODES:
            options = {key: value for key, value in op.options.items() if key not in ("kind", "reason", "follows")}
            ops.append(replace(op, type=cast(OpType, op.kind), options=options))
        else:
            return None
    return write_tflite(replace(graph, ops=ops))
