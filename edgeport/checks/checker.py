"""Runs the registered rules, phase by phase. A root cause hides the findings that only follow from it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, get_args

from edgeport.checks.subject import CompiledSubject, Subject, VelaSubject
from edgeport.errors import FusionFailed, ModelError, Rejected, VelaFailed
from edgeport.findings import RULES, Finding, Phase, Severity
from edgeport.graph import Graph
from edgeport.graph.read import load_tflite
from edgeport.hardware import DEFAULT_TARGET, Target, all_targets, target_for
from edgeport.npu import Compiled, Footprint, all_ops, compile_graph, compiled_for, find_chains, footprint_of, is_npu_op
from edgeport.options import TargetOptions
from edgeport.rewrites import lower

Phases = Mapping[Phase, tuple[Phase, ...]]
"""Phases in the order of their findings, each with the earlier phases in which any finding skips it."""

_UNUSABLE: tuple[Phase, ...] = ("structure", "parameters", "tensors")
_STOPS_VELA: tuple[Phase, ...] = (*_UNUSABLE, "target")
BEFORE_VELA: Phases = {
    "structure": (),  # Is the graph well formed?
    "parameters": ("structure",),  # Is it quantized, with usable scales?
    "tensors": ("structure",),  # Are its shapes and weights valid?
    "target": _UNUSABLE,  # Was it compiled for another NPU?
    "operators": ("structure",),  # Flex, custom and control flow operators.
    "scales": _UNUSABLE,  # Scales that a kernel would ignore.
    "types": _UNUSABLE,  # Float, uint8 and int16 tensors.
    "scores": _UNUSABLE,  # Confidence scores that quantization has ruined.
    "history": _STOPS_VELA,  # What an earlier compilation left in the file.
}
SOURCE: Phases = {"source": ("structure", "tensors")}
"""Its rules are about the user's own model, so they never run on a graph that edgeport quantized."""
ONCE_COMPILED: Phases = {"tflm": (), "memory": (), "board": (), "placement": ()}
"""Their rules take a `CompiledSubject`."""
AFTER_VELA: Phases = {**ONCE_COMPILED, "vela": ()}
"""The rules of "vela" take a `VelaSubject`."""
VENDOR_BUILD: Phases = {"vendor": ()}
"""Its rules take a `VelaSubject` that holds plain Vela's result, with edgeport's own as `fused`."""


@dataclass(frozen=True)
class CheckResult:
    target: Target
    findings: list[Finding]
    """Errors first."""
    graph: Graph = field(repr=False)
    footprint: Footprint | None = None
    """Plain Vela's `Compiled`, unless the file was compiled already. None if errors kept Vela from running."""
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
    """Check any `.tflite` file. Without a target, a compiled file is checked for the NPU that it was compiled for."""
    graph = load_tflite(path, target_for(options).options if options.target else ())
    target = target_for(options, _implied_target(graph))
    findings = _run({**BEFORE_VELA, **SOURCE}, Subject(graph, target, str(path)))
    footprint = None
    if not _has_finding_in(_STOPS_VELA, findings):
        if any(map(is_npu_op, all_ops(graph))):
            footprint = footprint_of(graph, path.stat().st_size)
            findings += _run(ONCE_COMPILED, CompiledSubject(graph, target, str(path), footprint=footprint))
        else:
            try:
                footprint, fused = _plain_and_fused(graph, target)
                subject = VelaSubject(graph, target, str(path), fused=fused, footprint=footprint)
                findings += _run(AFTER_VELA, replace(subject, rewritten=_rewritten(graph, target, fused or footprint)))
            except VelaFailed as error:
                findings += error.findings
    return CheckResult(target, _by_severity(_promote_warnings(findings) if strict else findings), graph, footprint)


def check_source(graph: Graph, target: Target) -> list[Finding]:
    """Run the rules about how the user's model was saved, on its graph before edgeport changes its numbers."""
    return _run(SOURCE, Subject(graph, target, "MODEL"))


def check_graph(graph: Graph, target: Target, path: str = "MODEL") -> list[Finding]:
    """Run the rules that need no Vela. `path` stands for the model in the commands that the fixes suggest."""
    return _by_severity(_run(BEFORE_VELA, Subject(graph, target, path)))


def check_compiled(graph: Graph, compiled: Compiled, target: Target, path: str = "MODEL") -> list[Finding]:
    """Run the rules about Vela's result. `graph` is the one that was compiled, and has passed `check_graph`."""
    return _by_severity(_run(AFTER_VELA, VelaSubject(graph, target, path, built=True, footprint=compiled)))


def check_vendor_build(
    graph: Graph, fused: Compiled, unfused: Compiled, target: Target, path: str = "MODEL"
) -> list[Finding]:
    """For a board whose vendor runs Vela: `unfused` is the same graph under plain Vela."""
    return _run(VENDOR_BUILD, VelaSubject(graph, target, path, built=True, fused=fused, footprint=unfused))


def require_no_errors(findings: Sequence[Finding], strict: bool = False) -> None:
    """If any finding is an error, raise Rejected with the errors and the warnings."""
    findings = _promote_warnings(findings) if strict else findings
    if any(finding.severity == "error" for finding in findings):
        raise Rejected([finding for finding in _by_severity(findings) if finding.severity != "info"])


def _promote_warnings(findings: Sequence[Finding]) -> list[Finding]:
    return [replace(f, severity="error") if f.severity == "warning" else f for f in findings]


def _run(phases: Phases, subject: Subject) -> list[Finding]:
    findings: list[Finding] = []
    for phase, root_causes in phases.items():
        if not _has_finding_in(root_causes, findings):
            for rule in RULES.values():
                if rule.phase == phase and all(finding.code != rule.hidden_by for finding in findings):
                    findings += rule.run(subject)
    return findings


def _has_finding_in(phases: Sequence[Phase], findings: Sequence[Finding]) -> bool:
    return any(RULES[finding.code].phase in phases for finding in findings)


def _plain_and_fused(graph: Graph, target: Target) -> tuple[Compiled, Compiled | None]:
    """Compile with plain Vela and, in parallel, with fusion. The latter is None if it fails or has nothing to fuse."""
    cancel = Event()
    has_chains = any(len(chain.ops) > 1 for chain in find_chains(graph))
    with ThreadPoolExecutor(1) as pool:
        try:
            fusing = pool.submit(compile_graph, graph, target, cancel=cancel) if has_chains else None
            plain = compile_graph(graph, target, fuse=False, repair=False)
            if plain.unfused:
                # A single operator becomes a lookup table only after Vela has refused it.
                with suppress(FusionFailed, VelaFailed):
                    return plain, fusing.result() if fusing else compile_graph(graph, target)
            return plain, None
        finally:
            cancel.set()


def _rewritten(graph: Graph, target: Target, compiled: Compiled) -> Compiled | None:
    """The model after `compile`'s rewrites, which are advised only if they take an operator off the CPU."""
    if compiled.refusals:
        with suppress(ModelError):
            lowered = lower(graph, target)
            if [op.kind for op in lowered.ops] != [op.kind for op in graph.ops]:
                return compile_graph(lowered, target)
    return None


def _implied_target(graph: Graph) -> str:
    npus = {compiled_for(op) for op in all_ops(graph) if is_npu_op(op)}
    return next((target.name for target in all_targets() if target.name in npus), DEFAULT_TARGET)


def _by_severity(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
