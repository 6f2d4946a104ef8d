"""Which rules run when. A root cause hides the findings that only follow from it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, get_args

from edgeport.checks import (
    boards,
    compiled_files,
    custom_ops,
    fit,
    placement,
    precision,
    scales,
    scores,
    structure,
    tflm,
)
from edgeport.checks.subject import Subject
from edgeport.errors import FusionFailed, ModelError, Rejected, VelaFailed
from edgeport.findings import Finding, Severity
from edgeport.graph import Graph
from edgeport.graph.read import load_tflite
from edgeport.hardware import DEFAULT_TARGET, Target, all_targets, target_for
from edgeport.npu import (
    Compiled,
    Footprint,
    Layer,
    all_ops,
    compile_graph,
    compiled_for,
    find_chains,
    footprint_of,
    is_npu_op,
)
from edgeport.options import TargetOptions
from edgeport.rewrites import lower


@dataclass(frozen=True)
class CheckResult:
    target: Target
    findings: list[Finding]
    """Errors first."""
    graph: Graph = field(repr=False)
    footprint: Footprint | None = None
    """A `Compiled`, by plain Vela, unless the file was compiled already. None where errors make Vela pointless."""
    files: list[Path] = field(default_factory=list)
    """The report, if one was asked for."""

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def compiled(self) -> Compiled | None:
        return self.footprint if isinstance(self.footprint, Compiled) else None

    @property
    def npu(self) -> dict[str, Any] | None:
        return self.footprint.summary(self.target) if self.footprint else None

    def to_json(self) -> dict[str, Any]:
        return {"target": self.target.name, "findings": [f.to_json() for f in self.findings], "npu": self.npu}


def check_file(path: Path, options: TargetOptions, strict: bool = False) -> CheckResult:
    """Check anyone's `.tflite`. Without a target, a compiled file is checked for the NPU that it was compiled for."""
    graph = load_tflite(path, target_for(options).options if options.target else ())
    subject = Subject(graph, target_for(options, _implied_target(graph)), str(path))
    findings, fatal = _check_graph(subject)
    footprint = None
    if not fatal and any(map(is_npu_op, subject.ops)):
        footprint = footprint_of(graph, path.stat().st_size)
        findings += _check_placement(
            subject, footprint, [Layer(op, on_npu=False) for op in graph.ops if not is_npu_op(op)], None
        )
    elif not fatal:
        try:
            footprint, fused = _plain_and_fused(subject)
            subject = replace(subject, rewritten=_rewritten(subject, fused or footprint))
            findings += _check_compiled(subject, footprint, fused)
        except VelaFailed as error:
            findings += error.findings
    return CheckResult(
        subject.target, _by_severity(promote_warnings(findings) if strict else findings), graph, footprint
    )


def check_graph(graph: Graph, target: Target, path: str = "MODEL") -> list[Finding]:
    """All that can be said without Vela. `path` is what the commands in the fixes call the model."""
    return _by_severity(_check_graph(Subject(graph, target, path))[0])


def check_compiled(graph: Graph, compiled: Compiled, target: Target, path: str = "MODEL") -> list[Finding]:
    """What follows from Vela's result. `graph` is the one that was compiled, and has passed `check_graph`."""
    return _by_severity(_check_compiled(Subject(graph, target, path, built=True), compiled, None))


def check_vendor_build(
    graph: Graph, fused: Compiled, unfused: Compiled, target: Target, path: str = "MODEL"
) -> list[Finding]:
    """For a board whose vendor runs Vela: `unfused` is the same graph under plain Vela."""
    return boards.check_vendor_build(Subject(graph, target, path, built=True), fused, unfused)


def require_no_errors(findings: Sequence[Finding], strict: bool = False) -> None:
    """Raises Rejected, with the errors and the warnings."""
    findings = promote_warnings(findings) if strict else findings
    if any(finding.severity == "error" for finding in findings):
        raise Rejected([finding for finding in _by_severity(findings) if finding.severity != "info"])


def promote_warnings(findings: Sequence[Finding]) -> list[Finding]:
    """What `--strict` does."""
    return [replace(f, severity="error") if f.severity == "warning" else f for f in findings]


def _check_graph(subject: Subject) -> tuple[list[Finding], bool]:
    """The findings, and whether they make Vela pointless."""
    if malformed := structure.malformed_graph(subject):
        return malformed, True
    findings = custom_ops.flex_operator(subject) + custom_ops.control_flow(subject)
    fatal = structure.dynamic_shape(subject) or structure.wrong_shape(subject)
    fatal += precision.non_finite_weights(subject)
    if in_float := precision.not_quantized(subject):
        return in_float + fatal + findings + custom_ops.custom_operator(subject), True
    findings += custom_ops.custom_operator(subject)
    if fatal := scales.missing_scale(subject) + scales.invalid_scale(subject) + fatal:
        return fatal + findings, True
    for check in (
        scales.wrong_fixed_scale,
        scales.ignored_rescale,
        precision.float_io,
        precision.uint8_io,
        precision.int8_in_int16,
        scores.shared_score_scale,
        scores.low_logit_range,
    ):
        findings += check(subject)
    if wrong_npu := compiled_files.wrong_npu(subject):
        return wrong_npu + findings, True
    return findings + (compiled_files.already_compiled(subject) or compiled_files.stale_memory_plan(subject)), False


def _check_compiled(subject: Subject, compiled: Compiled, fused: Compiled | None) -> list[Finding]:
    on_npu = [layer.op for layer in compiled.layers if layer.on_npu and not layer.fused]
    return [
        *_check_placement(subject, compiled, compiled.refusals, fused),
        *([] if subject.target.linux else tflm.tflm_needs_npu(on_npu)),
        *placement.table_after_transpose(subject, compiled),
        *placement.shared_weights(subject, compiled),
        *placement.unfused_activation(subject, compiled, fused),
        *placement.peak_sram(subject, compiled),
    ]


def _check_placement(
    subject: Subject, footprint: Footprint, on_cpu: Sequence[Layer], fused: Compiled | None
) -> list[Finding]:
    ops = [layer.op for layer in on_cpu] + [op for part in footprint.graph.subgraphs for op in part.ops]
    # Under Linux the runtime is full TFLite.
    in_tflm = [] if subject.target.linux else ops
    return [
        *tflm.tflm_cannot_run(subject, in_tflm, fused),
        *tflm.per_channel_dense_on_cpu(in_tflm),
        *fit.arena_overflow(subject, footprint),
        *fit.flash_overflow(subject, footprint),
        *boards.check_board(subject, footprint),
        *placement.float_island(subject, on_cpu, fused),
        *placement.cpu_operator(subject, on_cpu, fused),
        *placement.npu_islands(footprint.graph),
    ]


def _plain_and_fused(subject: Subject) -> tuple[Compiled, Compiled | None]:
    """Plain Vela's result and, from a second run beside it, what fusion would give, if there is any and it works."""
    graph, target, cancel = subject.graph, subject.target, Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            second = pool.submit(compile_graph, graph, target, cancel=cancel) if _has_chains(graph) else None
            plain = compile_graph(graph, target, fuse=False, repair=False)
            if plain.unfused:
                # A lone operator is worth a table only once Vela has refused it.
                with suppress(FusionFailed, VelaFailed):
                    return plain, second.result() if second else compile_graph(graph, target)
            return plain, None
        finally:
            cancel.set()


def _rewritten(subject: Subject, compiled: Compiled) -> Compiled | None:
    """The model after `compile`'s rewrites, which are advised only if they take an operator off the CPU."""
    if compiled.refusals:
        with suppress(ModelError):
            lowered = lower(subject.graph, subject.target)
            if [op.kind for op in lowered.ops] != [op.kind for op in subject.graph.ops]:
                return compile_graph(lowered, subject.target)
    return None


def _has_chains(graph: Graph) -> bool:
    return any(len(chain.ops) > 1 for chain in find_chains(graph))


def _implied_target(graph: Graph) -> str:
    npus = {compiled_for(op) for op in all_ops(graph) if is_npu_op(op)}
    return next((target.name for target in all_targets() if target.name in npus), DEFAULT_TARGET)


def _by_severity(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
