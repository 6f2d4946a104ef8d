"""Strategy: coarsen the weights that matter least until the compiled file fits a flash budget.

Vela's weight coder spends about a bit less on each weight when a layer's step doubles, and the layer's error at the
model's outputs then grows fourfold. So the least error for a size comes when every layer pays the same error for a
byte: step = price * sqrt(weights / sensitivity). The price is found by estimate, and corrected by the compiled size.
"""

from collections.abc import Mapping

import numpy as np

from edgeport.errors import OverBudget
from edgeport.graph import Array
from edgeport.quantize import WeightLayer
from edgeport.quantize.sensitivity import sensitivities, worth_coarsening
from edgeport.search.compression import agrees, compressed, faster_steps, with_steps
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.text import kib

_ATTEMPTS = 6
_LOWEST_PRICE, _HIGHEST_PRICE = -100.0, 60.0
_CLOSE_ENOUGH = 0.01

Steps = Mapping[WeightLayer, Array]


def within_flash_budget(evaluate: Evaluator, finest: Candidate, error_share: float) -> Candidate:
    """The build as `compressed` makes it, with weights coarsened further if its file would exceed the budget."""
    if "flash budget" not in finest.compiled.violations(evaluate.job.constraints):
        return compressed(evaluate, finest, error_share)
    faster = faster_steps(finest, error_share)
    best = _fitted(evaluate, finest, faster)
    return _fitted(evaluate, finest, {}) if faster and not agrees(evaluate, best) else best


def _fitted(evaluate: Evaluator, finest: Candidate, least: Steps) -> Candidate:
    """The most accurate weights found whose file meets the budget, and whose steps are no finer than `least`."""
    constraints, quantizer = evaluate.job.constraints, finest.model.quantizer
    budget = constraints.flash_budget
    assert budget is not None and quantizer is not None
    by_layer = sensitivities(quantizer, worth_coarsening(quantizer))
    unit_steps = {layer: np.sqrt(layer.matrix.size / sensitivity) for layer, sensitivity in by_layer.items()}
    size = smallest = finest.compiled.flash_bytes
    steps = {layer: layer.finest_scales for layer in unit_steps}
    price: float | None = None
    aim, best = budget * (1 - _CLOSE_ENOUGH / 3), None
    for attempt in range(_ATTEMPTS if unit_steps else 0):
        evaluate.job.progress("Fitting the flash budget", attempt, _ATTEMPTS)
        unmodelled = size - _estimated_bytes(steps)
        previous, price = price, _price_for(unit_steps, least, aim - unmodelled)
        if price == previous:
            break
        steps = _steps(unit_steps, least, price)
        coarser = {layer: step for layer, step in steps.items() if np.any(step > layer.finest_scales)}
        candidate = with_steps(evaluate, finest, coarser)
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


def _steps(unit_steps: Steps, least: Steps, price: float) -> dict[WeightLayer, Array]:
    """Each layer's weight steps at a price of 2 ** `price`. `unit_steps` are those at a price of 1."""
    return {
        layer: layer.possible_steps(np.maximum(unit_step * 2.0**price, least.get(layer, 0)))
        for layer, unit_step in unit_steps.items()
    }


def _estimated_bytes(steps: Steps) -> float:
    return sum(layer.estimated_bytes(step) for layer, step in steps.items())


def _price_for(unit_steps: Steps, least: Steps, size: float) -> float:
    low, high = _LOWEST_PRICE, _HIGHEST_PRICE
    for _ in range(21):
        middle = (low + high) / 2
        low, high = (middle, high) if _estimated_bytes(_steps(unit_steps, least, middle)) > size else (low, middle)
    return high
