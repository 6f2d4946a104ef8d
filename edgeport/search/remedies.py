"""Strategy: where quantization cost too much accuracy, try the options that could restore it, and advise one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from edgeport.checks import conversion as rules
from edgeport.checks.conversion import Remedy
from edgeport.checks.frame_rate import reachable_rate
from edgeport.errors import ModelError, Rejected
from edgeport.findings import Finding
from edgeport.hardware import Target
from edgeport.npu import Compiled
from edgeport.options import Options
from edgeport.search.compression import compressed
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.frame_rate import trial_of
from edgeport.search.mixed import mixed_findings
from edgeport.search.placement import finest_build, placed_build
from edgeport.stages.features import unequal_features
from edgeport.text import kib, size_text

_PER_FEATURE = ("--input-scaling", "per-feature")


def accuracy_findings(evaluate: Evaluator, candidate: Candidate) -> list[Finding]:
    """What a mixed model widened, and a warning if agreement with float is poor. Raises Rejected on a collapse."""
    findings, options = _loss_findings(evaluate, candidate), evaluate.job.options
    if options.activations == "mixed":
        findings += mixed_findings(candidate, partial(placed_build, evaluate, effort=options.effort))
    return findings


def _loss_findings(evaluate: Evaluator, candidate: Candidate) -> list[Finding]:
    accuracy, model = evaluate.accuracy(candidate.plan), candidate.model
    if accuracy is None or not (accuracy.agreement.collapsed or accuracy.agreement.poor):
        return []
    agreed, worst = accuracy.agreement, accuracy.worst_layers()
    unequal = {} if model.preprocessing else unequal_features(accuracy.float_graph, model.calibration_samples)
    remedy = _find_remedy(evaluate, candidate, agreed.collapsed, bool(unequal))
    if unequal and (_PER_FEATURE[0] in remedy.flags or not remedy.flags):
        remedy = replace(remedy, cause=rules.about_unequal_features(unequal))
    remedy = rules.with_likely_causes(remedy, accuracy.float_graph, model.preprocessing, model.generated, worst)
    if agreed.collapsed:
        raise Rejected(rules.collapsed_accuracy(agreed.ruin, worst, remedy) + model.findings)
    return rules.poor_agreement(str(agreed), worst, remedy)


def _find_remedy(evaluate: Evaluator, faulty: Candidate, collapsed: bool, unequal: bool) -> Remedy:
    """The cheapest change that clears the finding; else one that ends a collapse; else what was tried in vain."""
    job, failed, second_best = evaluate.job, [], None
    # With --fps the search chose the input size, and the advice holds for that size only.
    size = faulty.plan.input_size
    same_size = ("--input-size", size_text(size)) if size and not job.options.input_size else ()
    for flags, options in _changes(replace(job.options, input_size=size), faulty, unequal):
        job.progress(f"Trying {' '.join(flags) or 'finer weights'}", 0, 1)
        # Scaling the features changes the lowered graph, so no stage can be shared.
        trial = Evaluator(evaluate.network, replace(job, options=options)) if _PER_FEATURE[0] in flags else evaluate
        try:
            # Mixed is no better than int16, which is much quicker to rule out.
            if "mixed" in flags and _is_no_cure(trial, replace(options, activations="int16"), collapsed):
                failed.append("--activations int16")
                continue
            finest = finest_build(trial, options)
            candidate = compressed(trial, finest) if options.compress == "auto" else finest
            accuracy = trial.accuracy(candidate.plan)
        except ModelError:
            continue  # Options that the model cannot be converted with are no advice.
        assert accuracy is not None
        agreed, compiled = accuracy.agreement, candidate.compiled
        if agreed.collapsed or (agreed.poor and not collapsed):
            failed.append(" ".join(flags) or "a larger --flash-budget")
            continue
        if "flash budget" in finest.compiled.violations(job.constraints):
            flags += ("--flash-budget", f"{-(-finest.compiled.flash_bytes // 1024)}KiB")
        flags += same_size
        if not (timed := trial_of(trial, candidate)).in_time:
            flags += ("--fps", f"{reachable_rate(timed.total_ms):g}")
        outcome = "does not collapse" if collapsed else "clears this"
        outcome += ", though it agrees poorly" * agreed.poor
        outcome += _cost(faulty.compiled, compiled, job.target, "--activations" in flags)
        if "mixed" in flags:
            wide = finest_build(trial, replace(options, activations="int16")).compiled
            outcome += f" (--activations int16 takes {wide.cycles:,} cycles)"
        figure = f" Agreement is then: {agreed}." * agreed.measured
        remedy = Remedy(f"Use {' '.join(flags)}: it was tried and {outcome}.{figure}", flags)
        if not agreed.poor:
            return remedy
        second_best = second_best or remedy
    return second_best or Remedy(f"Trying {' and '.join(failed)} did not cure it." if failed else "")


def _is_no_cure(evaluate: Evaluator, options: Options, collapsed: bool) -> bool:
    accuracy = evaluate.accuracy(finest_build(evaluate, options).plan)
    return accuracy is None or accuracy.agreement.collapsed or (accuracy.agreement.poor and not collapsed)


def _changes(options: Options, faulty: Candidate, unequal: bool) -> Iterator[tuple[tuple[str, ...], Options]]:
    """Flags, and the options that they give. Each is tried without the flash budget, which is then raised to suit."""
    if faulty.plan.weight_steps and options.flash_budget:
        yield (), options
    if options.effort == "fast":
        yield ("--effort", "default"), replace(options, effort="default")
    if unequal:
        yield _PER_FEATURE, replace(options, input_scaling="per-feature")
    if options.activations == "int8":
        yield ("--activations", "mixed"), replace(options, activations="mixed")


def _cost(before: Compiled, after: Compiled, target: Target, widened: bool) -> str:
    cost = f", for an estimated {after.cycles:,} cycles in place of {before.cycles:,}" * widened
    if after.cpu_ops > before.cpu_ops:
        cost += f", with {after.cpu_ops:,} operators on the CPU"
    if not after.fits(target):
        cost += f". With an arena of {kib(after.arena_bytes)} and {kib(after.flash_bytes)} of flash"
        cost += f", it may not fit {target.name}"
    return cost
