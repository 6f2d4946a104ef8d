"""Strategy: coarsen the weights that the NPU waits for, as far as that adds little error.

Vela's estimates for the finest weights show how long each layer waits for memory. Coarser weights are coded in fewer
bytes, which shortens the wait until the layer is bound by its arithmetic. Each layer gets the step at which a cycle
saved costs the same error at the outputs, until those errors add up to the allowance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeport.build import Compression
from edgeport.errors import FusionFailed, VelaFailed
from edgeport.graph import Array, data_input
from edgeport.graph.ops import WEIGHTED
from edgeport.npu import Compiled, Layer
from edgeport.quantize import WeightLayer
from edgeport.quantize.sensitivity import activation_error, has_gradients, sensitivities, worth_coarsening
from edgeport.search.equivalent import best_variant
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.schedule import best_schedule

DEFAULT_ERROR_SHARE = 0.25
"""The error that coarser weights may add at the outputs, as a multiple of what rounding the activations causes."""
_WORTHWHILE = 0.03
"""The share of the cycles that is worth another run of Vela, and any loss of accuracy."""
_USUAL_WAITING, _MOST_WAITING = 0.25, 0.5
"""Between these shares of its cycles, a model that waits longer may spend more error in proportion."""
_BEST_UTILISATION = 0.85
"""The share of the multipliers that a convolution keeps busy when it waits for nothing."""
_COARSENESS = 2.0 ** np.arange(-6, 1.6, 1 / 8)
"""The steps that a layer can get, in units of a typical channel's mean absolute weight."""


@dataclass(frozen=True)
class _Wait:
    """What Vela's estimates say of the operators that use one weight tensor."""

    cycles: float
    """Beyond those of their arithmetic."""
    transfer_cycles: float
    """Of fetching the weights."""


@dataclass(frozen=True)
class _Choices:
    """A layer's possible steps, the finest first, with the error that each adds and the cycles that it saves."""

    steps: Array
    errors: Array
    savings: Array

    def best(self, price: float) -> int:
        """`price` is the error that a cycle is worth."""
        return int(np.argmin(self.errors - price * self.savings))


def compressed(evaluate: Evaluator, finest: Candidate, error_share: float = DEFAULT_ERROR_SHARE) -> Candidate:
    """A faster build for one more run of Vela; or `finest`, if little is saved or the result agrees poorly."""
    if not (steps := faster_steps(finest, error_share)):
        return finest
    try:
        coarse = with_steps(evaluate, finest, steps, with_accuracy=True)
    except (VelaFailed, FusionFailed):
        return finest
    return coarse if _is_better(evaluate, coarse.compiled, finest.compiled) and agrees(evaluate, coarse) else finest


def faster_steps(finest: Candidate, error_share: float) -> dict[WeightLayer, Array]:
    """The steps that save the most cycles within the error allowed; none if they would save little."""
    quantizer, enough = finest.model.quantizer, _WORTHWHILE * finest.compiled.cycles
    # Generated samples show neither which errors matter nor whether the result still agrees with float.
    if quantizer is None or finest.model.generated or error_share <= 0:
        return {}
    by_name = _waits(finest.compiled)
    waits = {
        layer: by_name[layer.name]
        for layer in worth_coarsening(quantizer)
        if layer.name in by_name and not layer.has_trained_scales and has_gradients(quantizer, layer)
    }
    if (waiting := sum(min(wait.cycles, wait.transfer_cycles) for wait in waits.values())) <= enough:
        return {}
    error_share *= min(max(waiting / finest.compiled.cycles, _USUAL_WAITING), _MOST_WAITING) / _USUAL_WAITING
    choices = {layer: _choices(layer, costs, waits[layer]) for layer, costs in sensitivities(quantizer, waits).items()}
    chosen = _within_error(choices, error_share * activation_error(quantizer))
    if sum(choices[layer].savings[index] for layer, index in chosen.items()) <= enough:
        return {}
    return {layer: choices[layer].steps[index] for layer, index in chosen.items() if index}


def with_steps(
    evaluate: Evaluator, build: Candidate, steps: Mapping[WeightLayer, Array], with_accuracy: bool = False
) -> Candidate:
    """The build's variant of the graph with other weights. The schedule is chosen again, since buffers change."""
    job = evaluate.job
    plan = replace(build.plan, optimise=job.options.optimise, arena_cache_size=None)
    plan = plan.with_weight_steps({layer.name: step for layer, step in steps.items()})
    # The variant of a file that was too large for the board was chosen for its memory, not for its speed.
    if build.compiled.violations(job.constraints) & {"flash", "total"}:
        return best_variant(evaluate, replace(plan, variant=()), job.options.effort)
    evaluate.all([plan], with_accuracy)
    return best_schedule(evaluate, [plan])


def agrees(evaluate: Evaluator, candidate: Candidate) -> bool:
    accuracy = evaluate.accuracy(candidate.plan)
    return accuracy is not None and not (accuracy.agreement.poor or accuracy.agreement.collapsed)


def compression_of(evaluate: Evaluator, candidate: Candidate) -> Compression | None:
    """What a build's coarser weights saved, if it has any. The search has compiled the finest ones already."""
    if not candidate.plan.weight_steps:
        return None
    finest = with_steps(evaluate, candidate, {}).compiled
    return Compression(len(candidate.plan.weight_steps), finest.cycles, finest.flash_bytes)


def _is_better(evaluate: Evaluator, coarse: Compiled, finest: Compiled) -> bool:
    constraints = evaluate.job.constraints
    return (
        coarse.cycles < (1 - _WORTHWHILE / 2) * finest.cycles
        and coarse.cpu_ops <= finest.cpu_ops
        and coarse.violations(constraints) <= finest.violations(constraints)
        and (evaluate.job.options.optimise == "speed" or coarse.arena_bytes <= finest.arena_bytes)
    )


def _waits(compiled: Compiled) -> dict[str, _Wait]:
    """By the name of their weights, the layers that wait for memory."""
    layers = [layer for layer in compiled.layers if layer.weight_bytes and layer.op.type in WEIGHTED]
    if not layers:
        return {}
    # Vela's figure includes the activations where they share a memory with the weights. So the layer in which
    # weights are most of the traffic shows best how long a byte takes.
    gauge = max(layers, key=lambda layer: layer.weight_bytes - _activation_values(layer))
    cycles_per_byte = gauge.memory_cycles / max(gauge.weight_bytes, _activation_values(gauge))
    waits: dict[str, _Wait] = {}
    for layer in layers:
        transfer = min(layer.weight_bytes * cycles_per_byte, layer.cycles)
        # Where Vela copies the weights to a buffer first, it counts the wait for that among the compute cycles.
        arithmetic = layer.utilisation * layer.cycles / _BEST_UTILISATION
        if (cycles := max(layer.cycles - layer.compute_cycles, transfer - arithmetic)) > 0:
            others = waits.get(layer.op.inputs[1].name, _Wait(0, 0))
            waits[layer.op.inputs[1].name] = _Wait(others.cycles + cycles, others.transfer_cycles + transfer)
    return waits


def _activation_values(layer: Layer) -> int:
    return data_input(layer.op).size + layer.op.output.size


def _choices(layer: WeightLayer, sensitivity: Array, wait: _Wait) -> _Choices:
    # Within a layer, the error is least for its size when every channel adds the same.
    unit = sensitivity**-0.5
    unit *= np.median(layer.spread / unit)
    steps = np.array([layer.possible_steps(coarseness * unit) for coarseness in (0, *_COARSENESS)])
    errors = (sensitivity * steps**2).sum(axis=(1, 2))
    sizes = np.array([layer.estimated_bytes(step) for step in steps])
    savings = np.minimum(wait.transfer_cycles * (1 - sizes / max(sizes[0], 1)), wait.cycles)
    # Weights that were int8 before have no error at their finest step, and all of it at any other.
    errors[1:] -= 0 if layer.is_on_grid else errors[0]
    errors[0] = 0
    return _Choices(steps, errors, savings)


def _within_error(choices: Mapping[WeightLayer, _Choices], allowance: float) -> dict[WeightLayer, int]:
    """Each layer's choice at the highest price of a cycle that keeps the total error within the allowance."""
    low, high = -150.0, 50.0
    for _ in range(24):
        middle = (low + high) / 2
        error = sum(each.errors[each.best(2.0**middle)] for each in choices.values())
        low, high = (middle, high) if error <= allowance else (low, middle)
    return {layer: each.best(2.0**low) for layer, each in choices.items()}
