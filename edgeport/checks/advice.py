"""Fixes that several rules share. Each is given only where it applies to this model."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from edgeport.checks.subject import HEAVY_LAYERS, Subject
from edgeport.findings import Observation
from edgeport.graph import Graph, Op
from edgeport.graph.ops import DETECTION_POSTPROCESS
from edgeport.npu import is_npu_op


def with_best_fix(original: Observation, subject: Subject, ops: Sequence[Op]) -> Observation:
    """Replace the observation's fix, a change to the model, if edgeport itself can take `ops` off the CPU."""
    if subject.fused and {layer.op for layer in subject.fused.layers if layer.fused}.issuperset(ops):
        fix = f"Put it on the NPU as a table, which changes no result: {subject.command('compile')}"
        return replace(original, fix=fix)
    if subject.rewritten and {op.kind for op in ops}.isdisjoint(layer.op.kind for layer in subject.rewritten.refusals):
        return replace(original, fix=f"Rewrite it into a form that the NPU takes: {subject.command('compile')}")
    if any(map(is_npu_op, subject.ops)):
        fix = "This file is compiled already. Run `edgeport check` on the int8 file that it was made from."
        return replace(original, fix=fix)
    if all(op.custom_code == DETECTION_POSTPROCESS for op in ops):
        command = subject.command("convert", "--outputs", "raw")
        return replace(original, fix=f"Move the box decoding and NMS into the C that --firmware writes: {command}")
    options = [word for name in _cut_before(subject.graph, ops, subject.is_tflite) for word in ("--cut-at", name)]
    if not options:
        return original
    fix = original.fix
    fix += " Or, since no layer with weights follows it, do that step in the firmware and end the model there"
    if not subject.built:
        return replace(original, fix=f"{fix}: {subject.command('convert', *options)}")
    # For a TFLite file the user's command may have been `compile`, which has no --cut-at.
    rerun = () if subject.is_tflite else tuple(options)
    return replace(original, fix=f"{fix}: convert it with {shlex.join(options)}", rerun=rerun)


def _cut_before(graph: Graph, ops: Sequence[Op], by_tensor: bool) -> list[str]:
    """The --cut-at names that drop `ops` and all that follows them. Empty if they are not post-processing."""
    removed = set(ops)
    if not removed.issubset(graph.ops):
        return []
    removed_tensors = {tensor for op in ops for tensor in op.outputs}
    for op in graph.ops:
        if not removed_tensors.isdisjoint(op.inputs):
            removed.add(op)
            removed_tensors.update(op.outputs)
    if any(op.type in HEAVY_LAYERS for op in removed):
        return []
    producers = graph.producers()
    removed_inputs = [tensor for op in graph.ops if op in removed for tensor in op.inputs]
    ends = dict.fromkeys([*graph.outputs, *removed_inputs])
    new_outputs = [tensor for tensor in ends if tensor in producers and tensor not in removed_tensors]
    # A layer that was rewritten into several operators can be cut only as a whole.
    removed_layers = {source for op in removed for source in op.sources}
    names = []
    for tensor in new_outputs:
        while (op := producers[tensor]).sources and op.sources[-1] in removed_layers and op.inputs[0] in producers:
            tensor = op.inputs[0]
        names.append(op.sources[-1] if op.sources and len(op.outputs) == 1 else tensor.name if by_tensor else "")
    return list(dict.fromkeys(names)) if all(names) else []
