"""Judge a draft, verify it, and write its files."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgeport import checks
from edgeport.build import Build
from edgeport.checks import conversion as rules
from edgeport.emit.report.page import REPORT_SUFFIXES, report_files
from edgeport.emit.report.subject import Reported
from edgeport.evaluate import Evaluation, score_graph
from edgeport.evaluate.scoring import no_better_than_chance, picture_channels
from edgeport.files import check_destination, write_files
from edgeport.findings import Finding
from edgeport.graph import Array, write_tflite
from edgeport.importers.remainder import Remainder
from edgeport.manifest import Json
from edgeport.npu import compile_graph
from edgeport.pipeline.draft import Draft, require_no_errors, verified
from edgeport.pipeline.options import BuildOptions

_SUFFIXES = ("_int8.tflite", "_vela.tflite", ".json", *REPORT_SUFFIXES)


def check_folder(options: BuildOptions) -> None:
    """Refuse at once a folder or name that the files could not be written to."""
    check_destination(options.folder, [options.folder / (options.name + end) for end in _SUFFIXES], _inputs(options))


def judge(draft: Draft, options: BuildOptions) -> list[Finding]:
    graph, path = draft.choice.candidate.graph, options.source_name
    return [
        *draft.findings,
        *rules.assumed_classifier(draft.head),
        *rules.assumed_state(graph),
        *checks.check_graph(graph, options.target, path),
        *checks.check_compiled(graph, draft.choice.compiled, options.target, path),
    ]


def finish(
    draft: Draft,
    findings: list[Finding],
    settings: Json,
    options: BuildOptions,
    constants: Mapping[str, Array] | None = None,
    remainder: Remainder | None = None,
) -> Build:
    """Any error among the findings ends the run before a file is written."""
    extras = {}
    if remainder:
        extras = {f"{options.name}_remainder{remainder.suffix}": remainder.content} if remainder.content else {}
        file = next(iter(extras), None)
        findings = findings + rules.post_processing_cut(
            remainder.tensors, remainder.ops, remainder.causes, file, remainder.unrecognised
        )
    require_no_errors(findings, options.strict)
    graph, compiled = draft.choice.candidate.graph, draft.choice.compiled
    verification = verified(draft.choice, draft.samples, options)
    if verification.status == "differs":
        findings = findings + rules.verification_failed(verification.reason, verification.layer or "")
    elif verification.status == "not verified" and options.verify:
        findings = findings + rules.not_verified(verification.reason)
    require_no_errors(findings, options.strict)
    unfused = None
    if options.target.vendor_runs_vela:
        unfused = compile_graph(graph, options.target, fuse=False, optimise=draft.choice.candidate.optimise)
        findings = findings + checks.check_vendor_build(graph, compiled, unfused, options.target, options.source_name)
        require_no_errors(findings, options.strict)
    evaluation = _evaluate(draft, options.data, options) if options.data else None
    if evaluation:
        findings = findings + [finding for finding in evaluation.findings if finding not in findings]
        require_no_errors(findings, options.strict)
    build = Build(
        name=options.name,
        source=options.source_name,
        target=options.target,
        settings=settings,
        graph=graph,
        compiled=compiled,
        preprocessing=draft.preprocessing,
        head=draft.head,
        findings=sorted(findings, key=lambda finding: finding.severity == "info"),
        samples=draft.samples,
        verification=verification,
        accuracy=draft.accuracy,
        evaluation=evaluation,
        unfused=unfused,
        constants=dict(constants or {}),
        remainder=next(iter(extras), None),
    )
    options.progress("Writing files", 0, 1)
    return replace(build, files=write_files(options.folder, _files(build, options) | extras, _inputs(options)))


def _evaluate(draft: Draft, data: Path, options: BuildOptions) -> Evaluation:
    scores = score_graph(draft.choice.candidate.graph, draft.head, draft.preprocessing, data, progress=options.progress)
    channels = picture_channels(draft.choice.candidate.graph, draft.preprocessing is not None)
    scores.findings.extend(no_better_than_chance(scores, channels))
    return Evaluation(**vars(scores), float_scores=draft.accuracy.float_scores if draft.accuracy else None)


def _files(build: Build, options: BuildOptions) -> dict[str, bytes]:
    manifest = json.dumps(build.to_json(), indent=2) + "\n"
    contents = (write_tflite(build.graph), build.compiled.model, manifest.encode())
    files = {build.name + suffix: content for suffix, content in zip(_SUFFIXES, contents, strict=False)}
    files |= report_files(Reported.of_build(build))
    if options.firmware:
        from edgeport.emit import firmware

        files |= {f"firmware/{name}": content for name, content in firmware.generate(build).items()}
    return files


def _inputs(options: BuildOptions) -> list[Path]:
    return [options.source] if options.source else []
