"""Find a change of options that restores a quantized model's accuracy, by trying them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from edgeport.checks.conversion import Remedy
from edgeport.checks.subject import kib
from edgeport.errors import ModelError
from edgeport.evaluate import Agreement
from edgeport.graph import Graph
from edgeport.hardware import Target
from edgeport.npu import Compiled
from edgeport.quantize import Effort
from edgeport.search.equivalent import Choice


@dataclass(frozen=True)
class Attempt:
    """A conversion whose accuracy fell short."""

    effort: Effort
    activations: str
    flash_budget: int | None
    target: Target
    choice: Choice
    finest: Choice
    """The model before a flash budget coarsened its weights; `choice` itself if none did."""
    agreement: Agreement


def find_remedy(
    attempt: Attempt, build: Callable[[Effort, str], Choice], compare: Callable[[Graph], Agreement]
) -> Remedy:
    """The cheapest change that clears the finding; else one that ends a collapse; else what was tried in vain.

    `build` converts the model again at an effort and a type of activations, with the finest weights.
    """
    collapsed, failed, partial = attempt.agreement.collapsed, [], None
    for flags, settings in _changes(attempt):
        try:
            choice = build(*settings) if settings else attempt.finest
            agreed = compare(choice.candidate.graph)
        except ModelError:
            continue  # Options that the model cannot be converted with are no advice.
        if agreed.collapsed or (agreed.poor and not collapsed):
            failed.append(" ".join(flags) or "a larger --flash-budget")
            continue
        if attempt.flash_budget is not None and choice.compiled.flash_bytes > attempt.flash_budget:
            flags += ("--flash-budget", f"{-(-choice.compiled.flash_bytes // 1024)}KiB")
        outcome = "does not collapse" if collapsed else "clears this"
        outcome += ", though it agrees poorly" * agreed.poor + _cost(attempt, choice.compiled, "int16" in flags)
        figure = f" Agreement is then: {agreed}." * agreed.measured
        remedy = Remedy(f"Use {' '.join(flags)}: it was tried and {outcome}.{figure}", flags)
        if not agreed.poor:
            return remedy
        partial = partial or remedy
    return partial or Remedy(f"Trying {' and '.join(failed)} did not cure it." if failed else "")


def _changes(attempt: Attempt) -> Iterator[tuple[tuple[str, ...], tuple[Effort, str] | None]]:
    """Flags, and the effort and activations to build with. A flash budget is raised with any that needs it."""
    if attempt.finest is not attempt.choice:
        yield (), None
    if attempt.effort == "fast":
        yield ("--effort", "default"), ("default", attempt.activations)
    if attempt.activations == "int8":
        yield ("--activations", "int16"), (attempt.effort, "int16")


def _cost(attempt: Attempt, after: Compiled, widened: bool) -> str:
    before, target = attempt.choice.compiled, attempt.target
    cost = f", for an estimated {after.cycles:,} cycles in place of {before.cycles:,}" * widened
    if after.cpu_ops > before.cpu_ops:
        cost += f", with {after.cpu_ops:,} operators on the CPU"
    if before.fits(target) and not after.fits(target):
        cost += f". With an arena of {kib(after.arena_bytes)} and {kib(after.flash_bytes)} of flash"
        cost += f", it may not fit {target.name}"
    return cost
