"""The verbs, each as a list of its stages. Their keyword arguments are declared in `options.py`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeport import checks, search, stages
from edgeport.build import Build
from edgeport.checks import CheckResult
from edgeport.checks import conversion as rules
from edgeport.emit.files import check_folder, write_build
from edgeport.emit.report.exploration import exploration_page
from edgeport.emit.report.page import report_files
from edgeport.emit.report.subject import Reported
from edgeport.errors import EdgeportError, UsageError
from edgeport.evaluate import Evaluation
from edgeport.evaluate.running import OUTPUTS, Run, run_on
from edgeport.evaluate.scoring import evaluation, no_better_than_chance, picture_channels
from edgeport.exploration import Exploration
from edgeport.files import check_destination, write_files
from edgeport.findings import Finding
from edgeport.job import Job
from edgeport.options import Options
from edgeport.progress import Progress, silent
from edgeport.runtime import Kernels
from edgeport.samples.files import require_exists
from edgeport.search import Candidate, Evaluator
from edgeport.stages.predictor import load_predictor, load_source_of


def convert(model: object, *, example_inputs: object = None, progress: Progress = silent, **options: Any) -> Build:
    """Take a trained model, by its path or as a live Keras or PyTorch model, to the NPU, and write its files.

    A `torch.nn.Module` needs `example_inputs`: a tensor, a tuple of arguments, or a dictionary of keyword arguments.
    """
    job = Job.of(model, Options.parse("convert", options), progress)
    check_folder(job)
    network = stages.load_network(model, job, example_inputs)
    job = search.within_flash_limit(network, job) if job.options.fps else job
    # For any plan, the evaluator runs the next stages: resize, lower, calibrate, quantize, rewrite and compile.
    evaluate = Evaluator(network, job)
    evaluate.check_labels()
    if job.options.fps:
        best, findings = search.build_for_frame_rate(evaluate)
    else:
        best, findings = search.best_build(evaluate, job.options), []
    findings = search.with_size_advice(_findings(evaluate, best), evaluate, best) + findings
    return write_build(_verified_build(evaluate, best, findings, job.settings("convert")), network.remainder, job)


def compile(model: Path | str, *, progress: Progress = silent, **options: Any) -> Build:
    """Take anyone's int8 `.tflite` through exact rewrites, lookup table fusion and Vela, and write its files."""
    job = Job.of(model, Options.parse("compile", options), progress)
    check_folder(job)
    changes_outputs = job.layout not in (None, "original") or bool(job.options.classes)
    if changes_outputs:
        job = replace(job, layout=job.layout or "original")
    evaluate = Evaluator(stages.load_quantized(Path(model), job, changes_outputs), job)
    best = search.best_build(evaluate, job.options)
    findings = _findings(evaluate, best)
    if search.overflows_arena(evaluate, best):
        with suppress(EdgeportError):  # A file that cannot be resized gets the rule's own advice.
            resizable = Evaluator(stages.load_quantized(Path(model), job, to_change=True), job)
            findings = [replace(f, rerun=()) for f in search.with_size_advice(findings, resizable, best)]
    return write_build(_verified_build(evaluate, best, findings, job.settings("compile")), best.model.remainder, job)


def explore(
    model: object, *, example_inputs: object = None, progress: Progress = silent, **options: Any
) -> Exploration:
    """Build a model for several boards and input sizes, and write `NAME_explore.html`. It takes `convert`'s options.

    `target` is a list of names, the same joined by commas, or "all", the default, for every board.
    """
    boards = search.target_names(options.pop("target", None))
    jobs = [Job.of(model, Options.parse("explore", options | {"target": board}), progress) for board in boards]
    folder, page = jobs[0].options.output, f"{jobs[0].name}_explore.html"
    check_destination(folder, [folder / page], [])
    network = stages.load_network(model, jobs[0], example_inputs)
    exploration = search.survey(network, [search.within_flash_limit(network, job) for job in jobs], options, progress)
    return replace(exploration, files=write_files(folder, {page: exploration_page(exploration)}))


def check(model: Path | str, *, report: Path | str | None = None, **options: Any) -> CheckResult:
    """Check anyone's `.tflite`. What is wrong with the model is in the result; an unreadable file raises.

    `report` is a folder for `NAME.html` and `NAME_layers.csv`, which are written whatever the findings.
    """
    path, parsed = Path(model), Options.parse("check", options)
    result = checks.check_file(path, parsed, parsed.strict)
    if report is None:
        return result
    return replace(result, files=write_files(Path(report), report_files(Reported.of_check(result, path)), [path]))


def evaluate_model(
    model: Path | str,
    data: Path | str,
    *,
    float_model: Path | str | None = None,
    limit: int | None = None,
    kernels: Kernels = "fast",
    progress: Progress = silent,
    **options: Any,
) -> Evaluation:
    """Score a source model, or a float, integer or compiled `.tflite` file, on at most `limit` labelled samples.

    `float_model` is its source, to score beside it at the same input size and with the same preprocessing. Where the
    pictures have no labels, a segmenter or a pose model is scored against its results.
    """
    parsed, data = Options.parse("eval", options), require_exists(Path(data))
    if limit is not None and limit < 1:
        raise UsageError(f"A limit of {limit} leaves nothing to score.", "Give --limit a number from 1.")
    predictor = load_predictor(Path(model), parsed, kernels)
    source = None if float_model is None else load_source_of(predictor, Path(float_model), parsed)
    return evaluation(predictor, source, data, limit, progress)


def run_model(
    model: Path | str,
    input: Path | str,
    output: Path | str | None = None,
    *,
    score: float | None = None,
    iou: float | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Run:
    """Run on a picture, a folder of them, or an `.npy` or `.npz` file; write files if there is an `output` folder."""
    path, folder = require_exists(Path(input)), None if output is None else Path(output)
    if folder:
        check_destination(folder, [folder / OUTPUTS], [path])
    predictor = load_predictor(Path(model), Options.parse("run", options), "reference", must_decode=False)
    return run_on(predictor, path, folder, score, iou, progress)


def _findings(evaluate: Evaluator, best: Candidate) -> list[Finding]:
    """The findings of the stages, of the search, and of the quick checks on the compiled file."""
    return [
        *best.model.findings,
        *search.accuracy_findings(evaluate, best),
        *search.schedule_findings(evaluate, best),
        *stages.check_build(best.model, best.compiled, evaluate.job),
    ]


def _verified_build(
    evaluate: Evaluator,
    best: Candidate,
    findings: list[Finding],
    settings: dict[str, Any],
) -> Build:
    """The slow checks, in order of cost. An error among the findings ends the run before the next one."""
    job, model, findings = evaluate.job, best.model, list(findings)

    def add(more: list[Finding]) -> None:
        findings.extend([finding for finding in more if finding not in findings])
        checks.require_no_errors(findings, job.options.strict)

    add([])
    verification = evaluate.verification(best.plan)
    add(rules.verification_findings(verification) if job.options.verify else [])
    unfused = None
    if job.target.vendor_runs_vela:
        unfused = evaluate(replace(best.plan, fuse=False, arena_cache_size=None)).compiled
        add(checks.check_vendor_build(model.graph, best.compiled, unfused, job.target, job.source_name))
    scores, float_scores = evaluate.scores(best.plan), evaluate.float_scores(best.plan)
    if scores:
        channels = picture_channels(model.graph, model.preprocessing is not None)
        scores.findings.extend(no_better_than_chance(scores, channels))
        add(scores.findings)
    accuracy = evaluate.accuracy(best.plan)
    return Build(
        name=job.name,
        source=job.source_name,
        target=job.target,
        settings=settings,
        graph=model.graph,
        compiled=best.compiled,
        preprocessing=model.preprocessing,
        head=model.head,
        findings=sorted(findings, key=lambda finding: finding.severity == "info"),
        samples=model.samples,
        verification=verification,
        accuracy=accuracy and replace(accuracy, float_scores=float_scores),
        evaluation=Evaluation(**vars(scores), float_scores=float_scores) if scores else None,
        unfused=unfused,
        compression=search.compression_of(evaluate, best),
        camera=job.options.camera,
        constants=model.constants,
        remainder=model.remainder.file_name(job.name) if model.remainder else None,
        front_end=model.front_end,
    )
