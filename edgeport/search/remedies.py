"""Strategy: where quantization cost too much accuracy, try the options that could restore it, and advise one."""

from collections.abc import Iterator
from dataclasses import replace

from edgeport.checks import conversion as rules
from edgeport.checks.conversion import Remedy
from edgeport.errors import ModelError, Rejected
from edgeport.findings import Finding
from edgeport.hardware import Target
from edgeport.npu import Compiled
from edgeport.options import Options
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.placement import finest_build
from edgeport.text import kib


def accuracy_findings(evaluate: Evaluator, candidate: Candidate) -> list[Finding]:
    """A warning if the model agrees poorly with float. Raises Rejected if it has collapsed."""
    accuracy, model = evaluate.accuracy(candidate.plan), candidate.model
    if accuracy is None or not (accuracy.agreement.collapsed or accuracy.agreement.poor):
        return []
    agreed, worst = accuracy.agreement, accuracy.worst_layers()
    remedy = _find_remedy(evaluate, candidate, agreed.collapsed)
    remedy = rules.with_likely_causes(remedy, accuracy.float_graph, model.preprocessing, model.generated, worst)
    if agreed.collapsed:
        raise Rejected(rules.collapsed_accuracy(agreed.ruin, worst, remedy) + model.findings)
    return rules.poor_agreement(str(agreed), worst, remedy)


def _find_remedy(evaluate: Evaluator, faulty: Candidate, collapsed: bool) -> Remedy:
    """The cheapest change that clears the finding; else one that ends a collapse; else what was tried in vain."""
    job, failed, partial = evaluate.job, [], None
    for flags, options in _changes(job.options, faulty):
        job.progress(f"Trying {options.activations} at {options.effort} effort", 0, 1)
        try:
            candidate = finest_build(evaluate, options)
            accuracy = evaluate.accuracy(candidate.plan)
        except ModelError:
            continue  # Options that the model cannot be converted with are no advice.
        assert accuracy is not None
        agreed, compiled = accuracy.agreement, candidate.compiled
        if agreed.collapsed or (agreed.poor and not collapsed):
            failed.append(" ".join(flags) or "a larger --flash-budget")
            continue
        if "flash budget" in compiled.violations(job.constraints):
            flags += ("--flash-budget", f"{-(-compiled.flash_bytes // 1024)}KiB")
        outcome = "does not collapse" if collapsed else "clears this"
        outcome += ", though it agrees poorly" * agreed.poor
        outcome += _cost(faulty.compiled, compiled, job.target, "int16" in flags)
        figure = f" Agreement is then: {agreed}." * agreed.measured
        remedy = Remedy(f"Use {' '.join(flags)}: it was tried and {outcome}.{figure}", flags)
        if not agreed.poor:
            return remedy
        partial = partial or remedy
    return partial or Remedy(f"Trying {' and '.join(failed)} did not cure it." if failed else "")


def _changes(options: Options, faulty: Candidate) -> Iterator[tuple[tuple[str, ...], Options]]:
    """Flags, and the options that they give. Each is tried with the finest weights, raising the budget to suit."""
    if faulty.plan.weight_steps:
        yield (), options
    if options.effort == "fast":
        yield ("--effort", "default"), replace(options, effort="default")
    if options.activations == "int8":
        yield ("--activations", "int16"), replace(options, activations="int16")


def _cost(before: Compiled, after: Compiled, target: Target, widened: bool) -> str:
    cost = f", for an estimated {after.cycles:,} cycles in place of {before.cycles:,}" * widened
    if after.cpu_ops > before.cpu_ops:
        cost += f", with {after.cpu_ops:,} operators on the CPU"
    if before.fits(target) and not after.fits(target):
        cost += f". With an arena of {kib(after.arena_bytes)} and {kib(after.flash_bytes)} of flash"
        cost += f", it may not fit {target.name}"
    return cost
