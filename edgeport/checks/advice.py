"""Fixes that several rules share. Each is given only where it applies to this model."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from edgeport.checks.precision import WEIGHTED
from edgeport.checks.subject import Subject
from edgeport.findings import Observation
from edgeport.graph import Graph, Op
from edgeport.npu import Compiled, is_npu_op


def off_the_cpu(seen: Observation, subject: Subject, ops: Sequence[Op], fused: Compiled | None = None) -> Observation:
    """`seen` with the best way to rid the model of `ops`. Its own fix, a change to the model, is the last resort.

    `fused` is the same model compiled with fusion.
    """
    if fused and {layer.op for layer in fused.layers if layer.fused}.issuperset(ops):
        return replace(seen, fix=f"Put it on the NPU as a table, which changes no result: {subject.command('compile')}")
    if subject.rewritten and {op.kind for op in ops}.isdisjoint(layer.op.kind for layer in subject.rewritten.refusals):
        return replace(seen, fix=f"Rewrite it into a form that the NPU takes: {subject.command('compile')}")
    if any(map(is_npu_op, subject.ops)):
        fix = "This file is compiled already. Run `edgeport check` on the int8 file that it was made from."
        return replace(seen, fix=fix)
    if all(op.custom_code == "TFLite_Detection_PostProcess" for op in ops):
        command = subject.command("convert", "--outputs", "raw")
        return replace(seen, fix=f"Move the box decoding and NMS into the C that --firmware writes: {command}")
    options = [word for name in _cut_before(subject.graph, ops, subject.is_tflite) for word in ("--cut-at", name)]
    if not options:
        return seen
    fix = f"{seen.fix} Or, since no layer with weights follows it, do that step in the firmware and end the model there"
    if not subject.built:
        return replace(seen, fix=f"{fix}: {subject.command('convert', *options)}")
    # The verb is not known here, and `compile`, which takes only TFLite files, has no --cut-at.
    rerun = () if subject.is_tflite else tuple(options)
    return replace(seen, fix=f"{fix}: convert it with {shlex.join(options)}", rerun=rerun)


def _cut_before(graph: Graph, ops: Sequence[Op], by_tensor: bool) -> list[str]:
    """What --cut-at must name to drop `ops` and all that follows them; nothing if they are not post-processing."""
    removed = set(ops)
    if not removed.issubset(graph.ops):
        return []
    gone = {tensor for op in ops for tensor in op.outputs}
    for op in graph.ops:
        if not gone.isdisjoint(op.inputs):
            removed.add(op)
            gone.update(op.outputs)
    if any(op.type in WEIGHTED for op in removed):
        return []
    producers = graph.producers()
    read = [tensor for op in graph.ops if op in removed for tensor in op.inputs]
    ends = [t for t in dict.fromkeys([*graph.outputs, *read]) if t in producers and t not in gone]
    # A layer that was rewritten into several operators can be cut only as a whole.
    lost = {source for op in removed for source in op.sources}
    names = []
    for tensor in ends:
        while (op := producers[tensor]).sources and op.sources[-1] in lost and op.inputs[0] in producers:
            tensor = op.inputs[0]
        names.append(op.sources[-1] if op.sources and len(op.outputs) == 1 else tensor.name if by_tensor else "")
    return list(dict.fromkeys(names)) if all(names) else []
