"""Strategy: take the fastest of several plans, with a leaner schedule if it overflows the arena."""

from collections.abc import Sequence
from dataclasses import replace

from edgeport.checks import conversion as rules
from edgeport.findings import Finding
from edgeport.hardware import Constraints
from edgeport.npu import Compiled
from edgeport.options import Optimise
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.plan import Plan
from edgeport.simulate import reads_stale_table


def best_schedule(evaluate: Evaluator, plans: Sequence[Plan]) -> Candidate:
    """`plans` give the same results. Where Vela's stream reads a lookup table that it overwrote, they get reloads."""
    best = _within_arena(evaluate, plans)
    if reads_stale_table(best.compiled.graph):
        return _within_arena(evaluate, [plan.with_rewrite("table reloads") for plan in plans])
    return best


def overflows_arena(evaluate: Evaluator, candidate: Candidate) -> bool:
    return evaluate.job.constraints.needs_smaller_arena(candidate.compiled.arena_bytes, candidate.compiled.flash_bytes)


def schedule_findings(evaluate: Evaluator, candidate: Candidate) -> list[Finding]:
    """Say what it costs if the model fits only by a leaner schedule."""
    requested = replace(candidate.plan, optimise=evaluate.job.options.optimise, arena_cache_size=None)
    if requested == candidate.plan or overflows_arena(evaluate, candidate):
        return []
    fastest, leaner = evaluate(requested).compiled, candidate.compiled
    return rules.compiled_for_size(fastest.cycles, fastest.arena_bytes, leaner.cycles, leaner.arena_bytes)


def _within_arena(evaluate: Evaluator, plans: Sequence[Plan]) -> Candidate:
    """The best plan if it fits; else the fastest of its leaner schedules that does, or the leanest."""
    target = evaluate.job.target
    best = _best_of(evaluate, plans, target.constraints, plans[0].optimise)
    if not overflows_arena(evaluate, best) or best.plan.optimise == "size":
        return best
    leaner = [replace(best.plan, optimise="size")]
    # Only where the arena is Vela's SRAM can it be asked for the fastest schedule within a size.
    room = int(target.constraints.arena_room(best.compiled.flash_bytes))
    overhead = best.compiled.arena_bytes - best.compiled.sram_bytes
    if 0 <= overhead < room // 2 and "arena_cache_size" not in target.vela_config:
        leaner.append(replace(best.plan, arena_cache_size=room - overhead))
    return _best_of(evaluate, leaner, replace(target.constraints, flash=None), "speed")


def _best_of(evaluate: Evaluator, plans: Sequence[Plan], constraints: Constraints, goal: Optimise) -> Candidate:
    """Fewest operators on the CPU, then one that fits, then fewest cycles or least memory. The first wins a tie."""

    def cost(compiled: Compiled) -> tuple[int, ...]:
        fits = not compiled.violations(constraints)
        if goal == "speed" and fits:
            return compiled.cpu_ops, 0, compiled.cycles, compiled.arena_bytes
        # Under a KiB of memory is not worth any cycles.
        return compiled.cpu_ops, not fits, compiled.arena_bytes // 1024, compiled.sram_bytes // 1024, compiled.cycles

    return min(evaluate.all(plans), key=lambda candidate: cost(candidate.compiled))
