"""Strategy: for a model that overflows the arena, find an input size that fits, and advise it."""

import math
from dataclasses import replace

from edgeport.errors import BadSamples, ModelError, UsageError
from edgeport.findings import Finding
from edgeport.graph.layout import picture_input
from edgeport.quantize import Recipe
from edgeport.samples.calibration import SYNTHETIC
from edgeport.search.best import best_build
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.plan import Plan
from edgeport.search.schedule import best_schedule, overflows_arena
from edgeport.text import kib, size_text

_MOST_SIZES = 6


def with_size_advice(findings: list[Finding], evaluate: Evaluator, overflowing: Candidate) -> list[Finding]:
    """The findings, with the result of the search as the fix of `arena-overflow`."""
    picture = picture_input(overflowing.model.graph)
    if picture is None or not overflows_arena(evaluate, overflowing):
        return findings
    try:
        fitting, needs_samples = smaller_build(evaluate, picture[:2], overflowing), False
    except BadSamples:
        # Arrays have one size only. Generated pictures show as well how much memory another size needs.
        job = replace(evaluate.job, options=replace(evaluate.job.options, calib=SYNTHETIC, input_kind="picture"))
        fitting, needs_samples = smaller_build(Evaluator(evaluate.network, job), picture[:2], overflowing), True
    fix, rerun = "Vela's size options were tried, and no smaller input was found that fits: use a narrower model.", []
    if fitting and fitting.plan.input_size:
        size = size_text(fitting.plan.input_size)
        fix = (
            f"Convert with --input-size {size}: that was compiled too, and fits with an arena of "
            f"{kib(fitting.compiled.arena_bytes)}. Vela's size options alone were not enough."
        ) + " Give --calib pictures, or arrays of that size." * needs_samples
        rerun = [] if needs_samples else ["--input-size", size]
    return [replace(f, fix=fix, rerun=tuple(rerun)) if f.code == "arena-overflow" else f for f in findings]


def smaller_build(evaluate: Evaluator, size: tuple[int, int], overflowing: Candidate) -> Candidate | None:
    """The build at a size of about the same proportions that fits."""

    def side_ratio(candidate: Candidate) -> float:
        """By how much each side must shrink, if memory follows the area."""
        compiled = candidate.compiled
        return math.sqrt(evaluate.job.constraints.arena_room(compiled.flash_bytes) / compiled.arena_bytes)

    tried, compiles, share = {size}, 0, side_ratio(overflowing)
    while compiles < _MOST_SIZES and min(size) * share >= 8:
        step = 32 if min(size) * share >= 32 else 8
        # Memory follows the area only roughly, so the first try is the next size up from the estimate.
        height, width = (max(round(side * share / step), 1) * step for side in size)
        if (height, width) in tried or height > size[0] or width > size[1]:
            share *= 0.98
            continue
        tried.add((height, width))
        try:
            candidate = _build_at(evaluate, (height, width))
        except BadSamples:
            raise
        except UsageError:
            continue  # The model cannot have this size.
        except ModelError:
            return None
        if not overflows_arena(evaluate, candidate):
            return candidate
        compiles += 1
        share = max(height / size[0], width / size[1]) * side_ratio(candidate)
    return None


def _build_at(evaluate: Evaluator, size: tuple[int, int]) -> Candidate:
    """Memory hardly depends on the scales, so a one-sample calibration is enough to reject a size."""
    evaluate.job.progress("Finding a size that fits", 0, 1)
    options = replace(evaluate.job.options, input_size=size)
    narrowest = "int8" if options.activations == "mixed" else options.activations
    rough = Recipe(narrowest, clip_penalty=None, equalise=False, correct_bias=False, correction_samples=0)
    candidate = best_schedule(evaluate, [replace(Plan.of(options), recipe=rough, sample_limit=1)])
    return candidate if overflows_arena(evaluate, candidate) else best_build(evaluate, options)
