"""Findings (errors, warnings and notes with a stable code), and the registry of the rules that make them."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, ParamSpec

Severity = Literal["error", "warning", "info"]
Phase = Literal[
    "structure", "parameters", "tensors", "target", "operators", "scales", "types", "scores", "history",
    "source", "tflm", "memory", "board", "placement", "vela", "vendor",
]  # fmt: skip
"""When a rule about a model runs. `checks/checker.py` describes each phase."""
P = ParamSpec("P")

PAGES: dict[str, tuple[Severity, str]] = {}
"""Each code's usual severity and its `edgeport explain` page."""


@dataclass(frozen=True)
class Observation:
    """What a rule yields for one root cause: a message with its consequence, the fix, and the layers concerned."""

    message: str
    fix: str
    ops: dict[str, int] = field(default_factory=dict)
    """How many operators of each type it concerns."""
    layers: tuple[str, ...] = ()
    """The source model's names for those operators."""
    details: tuple[str, ...] = ()
    """Lines that only `--verbose` prints."""
    rerun: tuple[str, ...] = ()
    """Command-line arguments that apply the fix. The terminal adds them to the user's command; no file stores them."""


@dataclass(frozen=True, kw_only=True)
class Finding(Observation):
    """An observation with the code and severity of the rule that made it."""

    code: str
    severity: Severity

    @property
    def always_shown(self) -> bool:
        """Whether the summary of a build prints it without `--verbose`."""
        return self.severity != "info" or RULES[self.code].always_shown

    def to_json(self) -> dict[str, Any]:
        record = {"code": self.code, "severity": self.severity} | asdict(self)
        del record["rerun"]
        return record


@dataclass(frozen=True)
class Rule:
    run: Callable[..., list[Finding]]
    phase: Phase | None
    hidden_by: str | None
    always_shown: bool


RULES: dict[str, Rule] = {}
"""Every rule by its code, in the order of definition."""


def rule(
    severity: Severity, *, phase: Phase | None = None, hidden_by: str | None = None, always_shown: bool = False
) -> Callable[[Callable[P, Iterable[Observation]]], Callable[P, list[Finding]]]:
    """Register a function that yields observations. Its name is the code, and its docstring the `explain` page.

    With a `phase`, it takes a `Subject` and the checker runs it, unless the earlier rule with the code `hidden_by`
    has found the root cause. Without one, a stage calls it with facts of its own. `always_shown` is for an info
    finding that the user must see without `--verbose`, such as a guess.
    """

    def register(observe: Callable[P, Iterable[Observation]]) -> Callable[P, list[Finding]]:
        code = observe.__name__.replace("_", "-")

        @functools.wraps(observe)
        def run(*args: P.args, **kwargs: P.kwargs) -> list[Finding]:
            return [Finding(**vars(each), code=code, severity=severity) for each in observe(*args, **kwargs)]

        RULES[code] = Rule(run, phase, hidden_by, always_shown)
        # A rule that has the code of an error class shares that class's page.
        PAGES.setdefault(code, (severity, inspect.getdoc(observe) or ""))
        return run

    return register
