"""Strategy: for `--fps`, the input size and weights of the best quality within the frame time, the arena and the flash.

Quality grows with the input's size, so the search looks for the largest size that meets the limits. It interpolates
between the builds that it has made, then tries whether coarser weights bring the next size up within them too.
"""

from dataclasses import dataclass, replace

import numpy as np

from edgeport.checks.frame_rate import chosen_for_frame_rate, frame_rate_not_met
from edgeport.errors import Rejected
from edgeport.findings import Finding
from edgeport.job import Job
from edgeport.model import Model
from edgeport.search.best import best_build
from edgeport.search.compression import DEFAULT_ERROR_SHARE
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.quality import Quality
from edgeport.search.sizes import Size, area, input_sizes, is_usable, source_size
from edgeport.text import size_text

_MOST_SIZES = 5
_STRONGER_COMPRESSION = (4, 16)
"""Multiples of the error that `--compress auto` spends."""
_ROOM_TO_GROW = 0.9
_WITHIN_REACH = 1.5
"""Coarser weights are not tried on a build that takes more than this many times the frame time."""


@dataclass(frozen=True)
class Trial:
    """One build, held against the limits."""

    candidate: Candidate
    total_ms: float
    load: float
    """The larger of its time and its arena, each as a share of the limit."""
    fits: bool
    in_time: bool
    quality: float | None = None

    @property
    def meets(self) -> bool:
        return self.fits and self.in_time


def trial_of(evaluate: Evaluator, candidate: Candidate) -> Trial:
    constraints, compiled = evaluate.job.constraints, candidate.compiled
    total_ms = evaluate.frame_ms(candidate.plan)
    arena_share = compiled.arena_bytes / max(constraints.arena_room(compiled.flash_bytes), 1)
    in_time = "time" not in constraints.violations(0, 0, frame_ms=total_ms)
    load = max(total_ms / (constraints.frame_ms or np.inf), arena_share)
    return Trial(candidate, total_ms, load, not compiled.violations(constraints), in_time)


def within_flash_limit(network: Model, job: Job) -> Job:
    """The job with the board's flash as its budget, if the model's weights come near that and may be coarsened."""
    limit, graph = job.target.flash_limit, network.graph
    weight_count = sum(tensor.size for tensor in graph.tensors() if tensor.is_constant)
    if limit is None or job.options.flash_budget or graph.is_quantized or weight_count < 0.8 * limit:
        return job
    return replace(job, options=replace(job.options, flash_budget=limit))


def build_for_frame_rate(evaluate: Evaluator) -> tuple[Candidate, list[Finding]]:
    """The build, and the finding that says what was chosen. Raises Rejected, naming the closest, if none will do."""
    fps, quality = evaluate.job.options.fps, Quality(evaluate)
    assert fps is not None
    best = best_trial(evaluate, quality)
    plan, compiled = best.candidate.plan, best.candidate.compiled
    size = plan.input_size and size_text(plan.input_size)
    if not best.in_time:
        raise Rejected(frame_rate_not_met(fps, size, best.total_ms, best.fits))
    findings = chosen_for_frame_rate(fps, size, best.total_ms, best.quality, quality.measure, compiled.cpu_ops)
    return best.candidate, findings if best.fits else []


def best_trial(evaluate: Evaluator, quality: Quality) -> Trial:
    """The build of the best quality that meets every limit; else the one that comes closest."""
    trials = _at_sizes(evaluate, quality)
    meeting = [trial for trial in trials if trial.meets]
    largest_meeting = max(map(_area, meeting), default=-1)
    if next_up := min((trial for trial in trials if _area(trial) > largest_meeting), key=_area, default=None):
        trials += _with_coarser_weights(evaluate, next_up)
    # Only the two largest that meet the limits, and the source's own size, can be the best.
    meeting = sorted((trial for trial in trials if trial.meets), key=_area, reverse=True)
    own = source_size(evaluate)
    contenders = meeting[:2] + [trial for trial in meeting[2:] if own and _area(trial) <= area(own)][:1]
    contenders = [replace(trial, quality=quality(evaluate, trial.candidate)) for trial in contenders]
    if useful := [trial for trial in contenders if not quality.is_useless(trial.quality) or len(trials) == 1]:
        return max(useful, key=lambda trial: trial.quality or 0)
    closest = min(
        (trial for trial in trials if not trial.meets), key=lambda trial: (not trial.fits, trial.load), default=None
    )
    return replace(closest, quality=quality(evaluate, closest.candidate)) if closest else contenders[0]


def _at_sizes(evaluate: Evaluator, quality: Quality) -> list[Trial]:
    sizes = input_sizes(evaluate)
    if not sizes:
        return [_build(evaluate, evaluate.job.options.input_size)]
    trials = [_build(evaluate, sizes[-1])]
    if trials[0].meets and trials[0].load < _ROOM_TO_GROW:
        sizes = input_sizes(evaluate, quality.grow_teacher())
    while len(trials) < _MOST_SIZES:
        low = max((_area(trial) for trial in trials if trial.meets), default=0)
        high = min((_area(trial) for trial in trials if not trial.meets), default=np.inf)
        if not (sizes := [size for size in sizes if low < area(size) < high]):
            break
        estimate = _area_at_the_limit(trials)
        size = max((size for size in sizes if area(size) <= estimate), key=area, default=sizes[0])
        if is_usable(evaluate, size):
            trials.append(_build(evaluate, size))
        sizes.remove(size)
    return trials


def _area_at_the_limit(trials: list[Trial]) -> float:
    """Load is about linear in the area, from a floor that reading the weights sets."""
    nearest, *others = sorted(trials, key=lambda trial: abs(trial.load - 1))
    slope = nearest.load / _area(nearest)
    if others and (secant := (nearest.load - others[0].load) / (_area(nearest) - _area(others[0]))) > 0:
        slope = secant
    return _area(nearest) + (1 - nearest.load) / slope


def _with_coarser_weights(evaluate: Evaluator, failing: Trial) -> list[Trial]:
    """Stronger compression, step by step, until the build meets the limits or gets no faster."""
    trials = [failing]
    if evaluate.job.options.compress == "auto" and (
        failing.load < _WITHIN_REACH or failing.candidate.plan.input_size is None
    ):
        for factor in _STRONGER_COMPRESSION:
            trials.append(_build(evaluate, failing.candidate.plan.input_size, factor * DEFAULT_ERROR_SHARE))
            if trials[-1].meets or trials[-1].total_ms > 0.99 * trials[-2].total_ms:
                break
    return trials[1:]


def _build(evaluate: Evaluator, size: Size | None, error_share: float = DEFAULT_ERROR_SHARE) -> Trial:
    return trial_of(evaluate, best_build(evaluate, replace(evaluate.job.options, input_size=size), error_share))


def _area(trial: Trial) -> int:
    size = trial.candidate.plan.input_size
    return area(size) if size else 0
