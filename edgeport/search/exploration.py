"""Strategy: for `edgeport explore`, builds at several input sizes on several boards, with their quality and time."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeport import stages
from edgeport.checks import require_no_errors
from edgeport.checks.conversion import Remedy, collapsed_accuracy
from edgeport.checks.frame_rate import reachable_rate
from edgeport.errors import ModelError
from edgeport.exploration import Exploration, Row
from edgeport.hardware import all_targets
from edgeport.job import Job
from edgeport.model import Model
from edgeport.options import flags_of
from edgeport.progress import Progress, silent
from edgeport.search.best import best_build
from edgeport.search.evaluate import Calibrations, Candidate, Evaluator
from edgeport.search.frame_rate import Trial, best_trial, trial_of
from edgeport.search.quality import Quality
from edgeport.search.sizes import Size, area, input_sizes, input_spec, is_usable, source_size
from edgeport.text import size_text

_FEW_BOARDS = 3
_AREA_STEPS = {"few boards": (5, 0.66), "many boards": (2, 0.45)}
"""How many fitting sizes each board gets, and the ratio of each one's area to that of the one before."""


def target_names(target: str | Sequence[object] | None) -> list[object]:
    """What the `--target` of `explore` names: "all" is every board."""
    if target is None or str(target).strip().lower() == "all":
        return [board.name for board in all_targets() if board.name != board.accelerator]
    if isinstance(target, str):
        return list(dict.fromkeys(name.strip() for name in target.split(",") if name.strip())) or [target]
    return list(target) if isinstance(target, Sequence) else [target]


def survey(network: Model, jobs: Sequence[Job], arguments: Mapping[str, Any], progress: Progress) -> Exploration:
    """Each job is one board, and `arguments` are the options as the user gave them, for the rows' commands.

    Boards for which the model is lowered to the same graph share its calibration.
    """
    shared: Calibrations = {}
    evaluators = [Evaluator(network, replace(job, progress=silent), shared) for job in jobs]
    options, quality = jobs[0].options, Quality(evaluators[0])
    progress("Building for each board", 0, 1)
    evaluators[0].check_labels()
    if options.fps and not options.input_size:
        quality.grow_teacher()  # Before the first row, since all rows must have the same teacher.
    size_count, ratio = _AREA_STEPS["few boards" if len(jobs) <= _FEW_BOARDS else "many boards"]
    searches = {evaluate: _trials(evaluate, quality, size_count, ratio) for evaluate in evaluators}
    rows: dict[Evaluator, list[Row]] = {evaluate: [] for evaluate in evaluators}
    failures = {}
    # Size by size, not board by board, so that few calibrations are in memory at a time.
    while searches:
        for evaluate, trials in list(searches.items()):
            done = sum(map(len, rows.values()))
            progress("Building for each board", done, max((1 if options.fps else size_count) * len(jobs), done + 1))
            try:
                rows[evaluate].append(_row(evaluate, next(trials), quality, arguments))
            except StopIteration:
                del searches[evaluate]
            except ModelError as error:
                if not rows[evaluate]:
                    failures[evaluate.job.target.name] = error
                del searches[evaluate]
            evaluate.forget_builds()
    if not any(rows.values()):
        raise next(iter(failures.values()))
    offered = [row for board in rows.values() for row in board if not any(other.beats(row) for other in board)]
    findings = {board: error.findings for board, error in failures.items()}
    return Exploration(jobs[0].source_name, offered, quality.measure, options.fps, findings)


def _trials(evaluate: Evaluator, quality: Quality, size_count: int, ratio: float) -> Iterator[Trial]:
    """One board's builds, from the largest input down. With `--fps` it is the one build that `convert` would choose."""
    options = evaluate.job.options

    def trial_at(size: Size | None) -> Trial:
        return trial_of(evaluate, best_build(evaluate, replace(options, input_size=size)))

    if options.fps:
        yield best_trial(evaluate, quality)
        return
    if not (sizes := input_sizes(evaluate)):
        yield trial_at(options.input_size)
    while sizes and size_count:
        size = sizes.pop()
        if is_usable(evaluate, size):
            trial = trial_at(size)
            size_count -= trial.fits
            sizes = [smaller for smaller in sizes if area(smaller) <= ratio * area(size)]
            yield trial
            del trial  # Frees its memory while the other boards are built.


def _require_convertible(evaluate: Evaluator, candidate: Candidate) -> None:
    """Raise Rejected where `convert` would refuse a build that fits, so that no row offers a command that fails."""
    job, accuracy = evaluate.job, evaluate.accuracy(candidate.plan)
    findings = candidate.model.findings + stages.check_build(candidate.model, candidate.compiled, job)
    if accuracy and accuracy.agreement.collapsed:
        remedy = Remedy("Run `edgeport convert` for this board: it tries the options that could help.")
        findings += collapsed_accuracy(accuracy.agreement.ruin, accuracy.worst_layers(), remedy)
    require_no_errors(findings, job.options.strict)


def _row(evaluate: Evaluator, trial: Trial, quality: Quality, arguments: Mapping[str, Any]) -> Row:
    job, compiled, size = evaluate.job, trial.candidate.compiled, trial.candidate.plan.input_size
    if trial.fits:
        _require_convertible(evaluate, trial.candidate)
    score = quality(evaluate, trial.candidate)
    chosen: dict[str, object] = {
        "input_size": size and size_text(size),
        "flash_budget": arguments.get("flash_budget") or job.options.flash_budget,
    }
    if not trial.in_time:
        chosen["fps"] = f"{reachable_rate(trial.total_ms):g}"
    target = job.options.target if isinstance(job.options.target, str | Path) else job.target.name
    return Row(
        target=job.target.name,
        input_size=(size or source_size(evaluate)) if input_spec(evaluate).takes_pictures else None,
        total_ms=round(trial.total_ms, 4),
        npu_ms=round(compiled.milliseconds, 4),
        arena_bytes=compiled.arena_bytes,
        flash_bytes=compiled.flash_bytes,
        cpu_ops=compiled.cpu_ops,
        fits=trial.fits,
        meets_fps=trial.in_time,
        quality=None if score is None else round(score, 2),
        command=shlex.join(
            ["edgeport", "convert", str(job.source or "MODEL"), *flags_of({"target": target, **arguments, **chosen})]
        ),
    )
