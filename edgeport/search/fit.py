"""What to try when a model overflows the arena."""

import math
from collections.abc import Callable
from dataclasses import replace

from edgeport.errors import UsageError
from edgeport.hardware import Target
from edgeport.npu import Compiled
from edgeport.search.equivalent import Choice, best_of

Size = tuple[int, int]

_MOST_COMPILES = 6


def room(compiled: Compiled, target: Target) -> float:
    """The arena that the target has for this model: on some boards the file lies in the same RAM."""
    shared = math.inf if target.total_limit is None else target.total_limit - compiled.flash_bytes
    return min(shared, math.inf if target.arena_limit is None else target.arena_limit)


def overflows(compiled: Compiled, target: Target) -> bool:
    return compiled.arena_bytes > room(compiled, target) > 0


def with_less_memory(choice: Choice, target: Target) -> Choice:
    """`choice` if it fits; else the fastest of Vela's leaner schedules that does, or the leanest."""
    compiled, candidate = choice.compiled, choice.candidate
    if not overflows(compiled, target) or candidate.optimise == "size":
        return choice
    leaner = [replace(candidate, optimise="size")]
    # Only where the arena is Vela's SRAM can it be asked for the fastest schedule within a size.
    limit, overhead = int(room(compiled, target)), compiled.arena_bytes - compiled.sram_bytes
    if 0 <= overhead < limit // 2 and "arena_cache_size" not in target.vela_config:
        within = (*candidate.vela_options, f"--arena-cache-size={limit - overhead}")
        leaner.append(replace(candidate, vela_options=within))
    return replace(best_of(leaner, replace(target, flash_limit=None), "speed"), fastest=compiled)


def input_size_that_fits(
    size: Size, compiled: Compiled, target: Target, compile_at: Callable[[Size], Compiled]
) -> tuple[Size, Compiled] | None:
    """A size of about the same proportions that was compiled and fits. `compile_at` may refuse one with UsageError."""
    tried, compiles = {size}, 0
    share = math.sqrt(room(compiled, target) / compiled.arena_bytes)
    while compiles < _MOST_COMPILES and min(size) * share >= 8:
        step = 32 if min(size) * share >= 32 else 8
        # Memory follows the area only roughly, so the first try is the next size up from the estimate.
        height, width = (max(round(side * share / step), 1) * step for side in size)
        if (height, width) in tried or height > size[0] or width > size[1]:
            share *= 0.98
            continue
        tried.add((height, width))
        try:
            compiled = compile_at((height, width))
        except UsageError:
            continue
        if not overflows(compiled, target):
            return (height, width), compiled
        compiles += 1
        share = max(height / size[0], width / size[1]) * math.sqrt(room(compiled, target) / compiled.arena_bytes)
    return None
