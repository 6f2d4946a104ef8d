"""What edgeport has to say about a model, as data with a stable code."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, ParamSpec

Severity = Literal["error", "warning", "info"]
P = ParamSpec("P")

PAGES: dict[str, tuple[Severity, str]] = {}
"""Each code's usual severity and its `edgeport explain` page."""


@dataclass(frozen=True)
class Observation:
    """One root cause: what it is and what follows from it, the fix, and where it is."""

    message: str
    fix: str
    ops: dict[str, int] = field(default_factory=dict)
    """How many operators of each type it concerns."""
    layers: tuple[str, ...] = ()
    """The source model's names for those operators."""
    details: tuple[str, ...] = ()
    """Lines that only `--verbose` prints."""
    rerun: tuple[str, ...] = ()
    """Options that apply the fix, as words. The terminal shows the user's own command with them; no file stores it."""


@dataclass(frozen=True, kw_only=True)
class Finding(Observation):
    """An observation with the code and severity of the rule that made it."""

    code: str
    severity: Severity

    def to_json(self) -> dict[str, Any]:
        record = {"code": self.code, "severity": self.severity} | asdict(self)
        del record["rerun"]
        return record


def rule(severity: Severity) -> Callable[[Callable[P, Iterable[Observation]]], Callable[P, list[Finding]]]:
    """Make a rule of a function that yields observations. Its name is the code and its docstring the page."""

    def register(observe: Callable[P, Iterable[Observation]]) -> Callable[P, list[Finding]]:
        code = observe.__name__.replace("_", "-")
        PAGES[code] = (severity, inspect.getdoc(observe) or "")

        @functools.wraps(observe)
        def apply(*args: P.args, **kwargs: P.kwargs) -> list[Finding]:
            return [Finding(**vars(seen), code=code, severity=severity) for seen in observe(*args, **kwargs)]

        return apply

    return register
