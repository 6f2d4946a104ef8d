"""Strategy: for `--fps`, the input size and weights of the best quality within the frame time, the arena and the flash.

Quality grows with the input's size, so the search looks for the largest size that meets the limits. It interpolates
between the builds that it has made, then tries whether coarser weights bring the next size up within them too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from edgeport.checks.frame_rate import chosen_for_frame_rate, fits_only_when_useless, frame_rate_not_met
from edgeport.errors import Rejected
from edgeport.findings import Finding
from edgeport.job import Job
from edgeport.model import Model
from edgeport.search.best import best_build
from edgeport.search.compression import DEFAULT_ERROR_SHARE
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.input_size import smaller_build
from edgeport.search.quality import Quality
from edgeport.search.schedule import overflows_arena
from edgeport.search.sizes import Size, area, input_sizes, is_usable, source_size

_MOST_SIZES = 5
_STRONGER_COMPRESSION = (4, 16)
"""Multiples of the error that `--compress auto` spends."""
_ROOM_TO_GROW = 0.9
_WITHIN_REACH = 1.5
"""Coarser weights will not bring a build within the limits if its `load` is higher than this."""


@dataclass(frozen=True)
class Trial:
    """One build, compared with the limits."""

    candidate: Candidate
    total_ms: float
    load: float
    """The larger of its time and its arena, each as a share of the limit."""
    fits: bool
    in_time: bool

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
    size, compiled = best.candidate.plan.input_size, best.candidate.compiled
    why_not_smaller = _useless_fit(evaluate, quality, best.candidate)
    if not best.in_time:
        raise Rejected(frame_rate_not_met(fps, size, best.total_ms, best.fits) + why_not_smaller)
    if not best.fits:
        return best.candidate, why_not_smaller  # The checks on the build name the limit that it exceeds.
    score = quality(evaluate, best.candidate)
    return best.candidate, chosen_for_frame_rate(fps, size, best.total_ms, score, quality.measure, compiled.cpu_ops)


def _useless_fit(evaluate: Evaluator, quality: Quality, closest: Candidate) -> list[Finding]:
    """A finding if the size that would fit the arena, which `arena-overflow` goes on to advise, is useless."""
    size = closest.plan.input_size
    if not (size and input_sizes(evaluate) and overflows_arena(evaluate, closest)):
        return []
    fitting = smaller_build(evaluate, size, closest)
    if not (fitting and fitting.plan.input_size and quality.is_useless(evaluate, fitting)):
        return []
    return fits_only_when_useless(fitting.plan.input_size, quality(evaluate, fitting) or 0.0, quality.measure)


def best_trial(evaluate: Evaluator, quality: Quality) -> Trial:
    """The build of the best quality that meets every limit; else the one that comes closest."""
    sizes = input_sizes(evaluate)
    trials = _at_sizes(evaluate, quality, sizes) if sizes else [_build(evaluate, evaluate.job.options.input_size)]
    largest_meeting = max((_area(trial) for trial in trials if trial.meets), default=-1)
    next_up = min((trial for trial in trials if _area(trial) > largest_meeting), key=_area, default=None)
    if next_up and next_up.load < _WITHIN_REACH:
        trials += _with_coarser_weights(evaluate, next_up)

    def is_useful(trial: Trial) -> bool:
        """Only a size that the search chose can be too small. The user's own is kept."""
        return not (sizes and quality.is_useless(evaluate, trial.candidate))

    contenders = filter(is_useful, _contenders(trials, source_size(evaluate)))
    best = max(contenders, key=lambda trial: quality(evaluate, trial.candidate) or 0, default=None)
    return best or _closest(evaluate, sizes, trials, is_useful)


def _contenders(trials: list[Trial], own: Size | None) -> list[Trial]:
    """Of the builds that meet the limits, the two largest, and the next that is no larger than the source."""
    meeting = sorted((trial for trial in trials if trial.meets), key=_area, reverse=True)
    return meeting[:2] + [trial for trial in meeting[2:] if own and _area(trial) <= area(own)][:1]


def _closest(evaluate: Evaluator, sizes: list[Size], trials: list[Trial], is_useful: Callable[[Trial], bool]) -> Trial:
    """The useful build that exceeds the limits least, once the smallest useful size and coarser weights are tried."""
    if not (useful := list(filter(is_useful, trials))):
        return max(trials, key=_area)
    from_smallest = (_build(evaluate, size) for size in sizes if is_usable(evaluate, size))
    nearest = min([*useful, *islice(filter(is_useful, from_smallest), 1)], key=_distance)
    if nearest.meets:
        return nearest
    return min([nearest, *filter(is_useful, _with_coarser_weights(evaluate, nearest))], key=_distance)


def _distance(trial: Trial) -> tuple[bool, float]:
    """A build that fits and is slow can at least be used, so it is closer than any that does not fit."""
    return not trial.fits, trial.load


def _at_sizes(evaluate: Evaluator, quality: Quality, sizes: list[Size]) -> list[Trial]:
    """Builds that close in on the largest size that meets the limits."""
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
    """The input area at which the load would be 1. Load is about linear in area, plus a constant for the weights."""
    nearest, *others = sorted(trials, key=lambda trial: abs(trial.load - 1))
    slope = nearest.load / _area(nearest)
    if others and (secant := (nearest.load - others[0].load) / (_area(nearest) - _area(others[0]))) > 0:
        slope = secant
    return _area(nearest) + (1 - nearest.load) / slope


def _with_coarser_weights(evaluate: Evaluator, failing: Trial) -> list[Trial]:
    """Stronger compression, step by step, until the build meets the limits or gets no faster."""
    trials = [failing]
    if evaluate.job.options.compress == "auto":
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
