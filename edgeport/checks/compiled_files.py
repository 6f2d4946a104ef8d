"""Rules for files that have been through Vela, or another memory planner, before."""

from collections.abc import Iterator
from dataclasses import replace

from edgeport.checks.subject import Subject, about
from edgeport.findings import Observation, rule
from edgeport.npu import compiled_for, is_npu_op
from edgeport.text import count, listed


@rule("info", phase="history")
def already_compiled(subject: Subject) -> Iterator[Observation]:
    """Vela has already compiled this file, for the NPU that the message names.

    Its layers are now a command stream, so there is no estimate of cycles, and it cannot be compiled again: Vela would
    pass it through unchanged while its summary named the new target. The file does not record Vela's version, system
    configuration or memory mode. edgeport still checks the operators on the CPU and the fit.

    For another NPU, or for fusion, start from the int8 file that this one was made from.
    """
    if ops := [op for op in subject.ops if is_npu_op(op)]:
        npus = listed(compiled_for(op) or "an unknown NPU" for op in ops)
        yield about(
            ops,
            f"The file is already compiled for {npus}, as {count(len(ops), 'Ethos-U operator')}. It runs on no other "
            "NPU.",
            "For estimates, or for another NPU, check or compile the int8 file that it was made from.",
        )


@rule("error", phase="target")
def wrong_npu(subject: Subject) -> Iterator[Observation]:
    """The file was compiled for another NPU than the target's, or its command stream is damaged.

    The driver compares the NPU's family and its number of MACs with those in the file, and refuses to run it: "NPU
    config mismatch". Running Vela on the compiled file does not change them.

    Compile the int8 file that this one was made from, with the right `--target`.
    """
    target = subject.target
    if ops := [op for op in subject.ops if is_npu_op(op) and compiled_for(op) != target.accelerator]:
        npus = listed(compiled_for(op) or "an unknown NPU" for op in ops)
        has = "is" if target.name == target.accelerator else f"{target.name} has"
        yield about(
            ops,
            f"The file is already compiled for {npus}, and the target {has} {target.accelerator}. The driver would "
            "refuse it with an NPU config mismatch.",
            f"Compile the int8 file that it was made from: "
            f"{replace(subject, path='MODEL_int8.tflite').command('compile')}",
        )


@rule("warning", phase="history", hidden_by="already-compiled")
def stale_memory_plan(subject: Subject) -> Iterator[Observation]:
    """An uncompiled file already carries a memory plan, as `OfflineMemoryAllocation` metadata.

    Vela copies that plan into its output and drops its own. TensorFlow Lite Micro then refuses the model, or places the
    input and output where the NPU does not look for them.

    `edgeport compile` removes the plan first, and so does `edgeport check` for its estimates.
    """
    if any(tensor.arena_offset is not None for tensor in subject.graph.tensors()):
        yield Observation(
            "The file carries an old memory plan (OfflineMemoryAllocation). Plain Vela would keep it in place of its "
            "own, and the compiled model would fail to load or read the wrong memory.",
            f"Compile with edgeport, which removes it: {subject.command('compile')}",
        )
