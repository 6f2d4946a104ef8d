"""Move to int8 the operators that the NPU, or TensorFlow Lite Micro, takes only in int8."""

from collections.abc import Callable

from edgeport.checks.tflm import tflm_problem
from edgeport.graph import Op
from edgeport.search import Choice


def with_int8_fallback(choice: Choice, in_int8: set[tuple[str, str]], recompile: Callable[[], Choice]) -> Choice:
    """Vela decides, since its limits differ between NPUs: an int16 BATCH_MATMUL needs the Ethos-U85, for example.

    `recompile` builds the model again with the operators of `in_int8`, by type and label, which this fills.
    """
    refused = [layer.op for layer in choice.compiled.refusals if _reads_int16(layer.op)]
    if not refused:
        return choice
    in_int8.update((op.type, op.label) for op in refused)
    narrowed = recompile()
    still_on_cpu = {(layer.op.type, layer.op.label) for layer in narrowed.compiled.refusals}
    no_gain = still_on_cpu & {(op.type, op.label) for op in refused if not tflm_problem(op)}
    in_int8 -= no_gain
    if not in_int8:
        return choice
    return recompile() if no_gain else narrowed


def _reads_int16(op: Op) -> bool:
    return not op.is_a("QUANTIZE", "DEQUANTIZE") and any(tensor.dtype == "int16" for tensor in op.inputs)
