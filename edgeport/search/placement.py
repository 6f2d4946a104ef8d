"""Strategy: quantize differently the operators that Vela left on the CPU."""

from dataclasses import replace
from functools import partial

from edgeport.checks.tflm import tflm_problem
from edgeport.graph import Op
from edgeport.options import Effort, Options
from edgeport.search.equivalent import best_variant
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.mixed import fewest_in_int16
from edgeport.search.plan import Plan


def finest_build(evaluate: Evaluator, options: Options) -> Candidate:
    """The best build with the finest weights, and as much of it on the NPU as Vela takes."""
    build = partial(placed_build, evaluate, effort=options.effort)
    candidate = build(Plan.of(options))
    return fewest_in_int16(evaluate, candidate, build) if options.activations == "mixed" else candidate


def placed_build(evaluate: Evaluator, plan: Plan, effort: Effort) -> Candidate:
    """The plan's best variant, with as much of it on the NPU as Vela takes."""
    candidate = best_variant(evaluate, plan, effort)
    if dense := frozenset(op.label for op in _on_cpu(candidate) if op.type == "FULLY_CONNECTED"):
        plan = replace(plan, per_tensor_layers=dense)
        candidate = best_variant(evaluate, plan, effort)

    # Vela's limits on int16 differ between NPUs: BATCH_MATMUL needs the Ethos-U85, for example.
    refused = [op for op in _on_cpu(candidate) if _computes_in_int16(op)]
    if not refused:
        return candidate
    in_int8 = frozenset((op.type, op.label) for op in refused)
    narrowed = best_variant(evaluate, replace(plan, int8_operators=in_int8), effort)
    # An operator that stays on the CPU in int8 too may as well keep its 16 bits, if TFLite Micro can run it so.
    no_gain = {(op.type, op.label) for op in _on_cpu(narrowed)}
    no_gain &= {(op.type, op.label) for op in refused if not tflm_problem(op)}
    return best_variant(evaluate, replace(plan, int8_operators=in_int8 - no_gain), effort)


def _on_cpu(candidate: Candidate) -> list[Op]:
    return [layer.op for layer in candidate.compiled.refusals]


def _computes_in_int16(op: Op) -> bool:
    return not op.is_a("QUANTIZE", "DEQUANTIZE") and any(tensor.dtype == "int16" for tensor in op.inputs)
