"""Strategy: coarsen the weights that matter least until the compiled file fits a flash budget.

Vela's weight coder spends about a bit less on each weight when a layer's step doubles, and the layer's error at the
model's outputs then grows fourfold. So the least error for a size comes when every layer pays the same error for a
byte: step = price * sqrt(weights / sensitivity). The price is found by estimate, and corrected by the compiled size.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport.errors import OverBudget
from edgeport.graph import Array
from edgeport.options import Options
from edgeport.quantize import WeightLayer
from edgeport.search.equivalent import best_variant
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.text import kib

_ATTEMPTS = 6
_LOWEST_PRICE, _HIGHEST_PRICE = -60.0, 20.0
_CLOSE_ENOUGH = 0.01
_FEWEST_LEVELS = 2
"""No channel's largest weight is rounded to less than this."""


def within_flash_budget(evaluate: Evaluator, finest: Candidate, options: Options) -> Candidate:
    """The most accurate weights found whose file meets the budget, with the schedule that will be written."""
    constraints, quantizer = evaluate.job.constraints, finest.model.quantizer
    if "flash budget" not in finest.compiled.violations(constraints):
        return finest
    budget = constraints.flash_budget
    assert budget is not None and quantizer is not None
    sensitivities = evaluate.sensitivities(finest.plan)
    unit_steps = {
        layer: np.sqrt(layer.matrix.size / sensitivities[layer.name])
        for layer in quantizer.layers
        if layer.name in sensitivities
    }
    plan = replace(finest.plan, variant=(), optimise=options.optimise, arena_cache_size=None)
    candidate, smallest, best = finest, finest.compiled.flash_bytes, None
    price, aim = _LOWEST_PRICE, budget * (1 - _CLOSE_ENOUGH / 3)
    for attempt in range(_ATTEMPTS if unit_steps else 0):
        evaluate.job.progress("Fitting the flash budget", attempt, _ATTEMPTS)
        unmodelled = candidate.compiled.flash_bytes - _estimated_bytes(_steps(unit_steps, price))
        previous, price = price, _price_for(unit_steps, aim - unmodelled)
        if price == previous:
            break
        steps = {layer.name: step for layer, step in _steps(unit_steps, price).items()}
        candidate = best_variant(evaluate, plan.with_weight_steps(steps), options.effort)
        size = candidate.compiled.flash_bytes
        smallest = min(smallest, size)
        if "flash budget" in candidate.compiled.violations(constraints):
            aim -= budget * _CLOSE_ENOUGH / 3 * attempt
            continue
        if best is None or size > best.compiled.flash_bytes:
            best = candidate
        if size >= budget * (1 - _CLOSE_ENOUGH):
            break
    if best is None:
        raise OverBudget(
            f"The model does not fit a flash budget of {kib(budget)}: with the coarsest weights tried, it takes "
            f"{kib(smallest)}.",
            "Raise --flash-budget, keep fewer classes with --classes, or train a smaller model.",
        )
    return best


def _steps(unit_steps: Mapping[WeightLayer, Array], price: float) -> dict[WeightLayer, Array]:
    """Each layer's weight steps at a price of 2 ** `price`. `unit_steps` are those at a price of 1."""
    steps = {}
    for layer, unit_step in unit_steps.items():
        finest = layer.finest_scales
        steps[layer] = np.clip(unit_step * 2.0**price, finest, finest * 127 / _FEWEST_LEVELS)
    return steps


def _estimated_bytes(steps: Mapping[WeightLayer, Array]) -> float:
    """The entropy of the weights, if each channel's follow a Laplace distribution."""
    bits = 0.0
    for layer, step in steps.items():
        bits += layer.matrix.shape[2] * np.log2(1 + (2 * np.e * layer.spread / step) ** 2).sum() / 2
    return bits / 8


def _price_for(unit_steps: Mapping[WeightLayer, Array], size: float) -> float:
    low, high = _LOWEST_PRICE, _HIGHEST_PRICE
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if _estimated_bytes(_steps(unit_steps, middle)) > size else (low, middle)
    return high
