"""Strategy: compile several graphs that compute the same bytes, and keep the one that Vela does best with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeport.errors import ModelError
from edgeport.graph import Graph
from edgeport.options import Effort
from edgeport.runtime import Runner
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.plan import Plan
from edgeport.search.schedule import best_schedule

_SLOW_IN_VELA = 2_000_000
"""With more weights than this, the default effort tries only two variants of a model."""


def best_variant(evaluate: Evaluator, plan: Plan, effort: Effort) -> Candidate:
    """For a model that edgeport quantizes."""
    quantizer = evaluate.calibrated(plan).quantizer
    assert quantizer is not None
    only_two = effort == "default" and sum(layer.matrix.size for layer in quantizer.layers) > _SLOW_IN_VELA
    return best_schedule(
        evaluate, _prelu_forms(evaluate, plan) if effort == "fast" else _variants(evaluate, plan, only_two)
    )


def best_variant_of_quantized(evaluate: Evaluator, plan: Plan) -> Candidate:
    """For a source that is quantized already. Its own graph competes too, so the result is never worse than Vela's."""
    rewritten = _exact_variants(evaluate, plan)
    best = best_schedule(evaluate, [*rewritten, plan, *[replace(plan, fuse=False)] * plan.fuse])
    # Some rewrites cost cycles, and are there because Vela gets the plain form wrong.
    if rewritten and not best.plan.variant and evaluate.verification(best.plan).status == "differs":
        return best_schedule(evaluate, rewritten)
    return best


def _variants(evaluate: Evaluator, plan: Plan, only_two: bool = False) -> list[Plan]:
    """The plan, and it with more and more of the rewrites that help on some networks and NPUs."""
    plan, *slower = _prelu_forms(evaluate, plan)
    plans = _step_by_step(evaluate, plan, ["copies as convolutions", "wider first layer"])
    staged = _step_by_step(evaluate, plans[-1], ["staged inputs", "staged outputs"])
    if only_two:
        return ([plans[-2], staged[-1]] if len(plans) > 1 else staged[:1] + staged[1:][-1:]) + slower
    return plans[:-1] + staged + slower


def _prelu_forms(evaluate: Evaluator, plan: Plan) -> list[Plan]:
    """The plan with PRELU as it is and as convolutions, the faster first. Either can take twice the other's cycles."""
    plans = _step_by_step(evaluate, plan, ["PRELU as convolutions"])
    if len(plans) == 1:
        return plans
    ranked = sorted(evaluate.all(plans), key=lambda candidate: (candidate.compiled.cpu_ops, candidate.compiled.cycles))
    return [candidate.plan for candidate in ranked]


def _step_by_step(evaluate: Evaluator, plan: Plan, rewrites: Sequence[str]) -> list[Plan]:
    """Each plan has one rewrite more than the one before it. A rewrite that changes nothing is left out."""
    plans = [plan]
    for name in rewrites:
        following = plans[-1].with_rewrite(name)
        if _outline(evaluate.rewritten(following).graph) != _outline(evaluate.rewritten(plans[-1]).graph):
            plans.append(following)
    return plans


def _exact_variants(evaluate: Evaluator, plan: Plan) -> list[Plan]:
    """Lowering an integer graph can change its rounding, so LiteRT's reference kernels must show the same bytes."""
    try:
        if (lowered := _step_by_step(evaluate, plan, ["lowered"])[-1]) == plan:
            return [variant for variant in _variants(evaluate, plan) if variant != plan]
        model = evaluate.rewritten(plan)
        stored = model.graph.stored(model.samples[0])
        before, after = (Runner(evaluate.rewritten(one).graph, kernels="reference")(*stored) for one in (plan, lowered))
    except ModelError:
        return []
    return _variants(evaluate, lowered) if all(map(np.array_equal, before, after)) else []


def _outline(graph: Graph) -> list[tuple[object, ...]]:
    return [(op.type, op.label, *(tensor.shape for tensor in op.inputs)) for op in graph.ops]
