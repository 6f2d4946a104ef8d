"""What a compiled model must stay within. This is the only place that judges whether one fits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Limit = Literal["arena", "flash", "total", "flash budget", "operators", "time"]


@dataclass(frozen=True)
class Constraints:
    """Sizes are in bytes, and None is no limit."""

    arena: int | None = None
    flash: int | None = None
    total: int | None = None
    """For the arena and the compiled file together, where both lie in one RAM."""
    flash_budget: int | None = None
    """The user's limit on the compiled file, which weights are coarsened to meet."""
    operators: tuple[str, ...] | None = None
    """The CPU operators that the stock firmware registers."""
    frame_ms: float | None = None
    """The time of a frame at the rate of `--fps`."""

    def violations(
        self, arena_bytes: int, flash_bytes: int, operators: Iterable[str] = (), frame_ms: float = 0
    ) -> set[Limit]:
        needs: dict[Limit, tuple[float, float | None]] = {
            "arena": (arena_bytes, self.arena),
            "flash": (flash_bytes, self.flash),
            "total": (arena_bytes + flash_bytes, self.total),
            "flash budget": (flash_bytes, self.flash_budget),
            "operators": (len(self.missing_operators(operators)), 0),
            "time": (frame_ms, self.frame_ms),
        }
        return {name for name, (need, limit) in needs.items() if limit is not None and need > limit}

    def missing_operators(self, operators: Iterable[str]) -> list[str]:
        """The operators that the stock firmware cannot run, each once."""
        if self.operators is None:
            return []
        return [kind for kind in dict.fromkeys(operators) if kind not in (*self.operators, "ethos-u")]

    def arena_room(self, flash_bytes: int) -> float:
        """The largest arena that fits beside a compiled file of this size."""
        beside_file = math.inf if self.total is None else self.total - flash_bytes
        return min(beside_file, math.inf if self.arena is None else self.arena)

    def needs_smaller_arena(self, arena_bytes: int, flash_bytes: int) -> bool:
        """Whether the model does not fit, and would with a smaller arena."""
        return arena_bytes > self.arena_room(flash_bytes) > 0
