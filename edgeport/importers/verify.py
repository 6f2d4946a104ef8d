"""Check an imported graph: its weights must be finite, and it must match the source model in the source's runtime.

Usually one run of each settles that. A difference may be an import bug, or rounding that the model amplifies: a tie in
an ArgMax, a division by almost zero, the steps of a quantized source. So each node is then run alone, on the source's
own values for its inputs. Only a node that still differs is an error.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from edgeport.errors import ImportMismatch, NonFiniteWeights
from edgeport.graph import OPAQUE, Array, Graph, Op, Tensor
from edgeport.graph.compare import FLOAT_NOISE, rms, same_result
from edgeport.graph.ops import COMPARISONS, WEIGHTED, op_types
from edgeport.importers.source import Source
from edgeport.runtime import Runner
from edgeport.text import first_few

_PROBES = 12
"""Inner tensors that the quick pass looks at too: a saturated output hides what went wrong before it."""
_VALUES_AT_ONCE = 2**23
_BOUNDS = COMPARISONS - op_types("NOT_EQUAL") | op_types("MAXIMUM", "MINIMUM", "PADV2", "SELECT_V2")
"""Operators for which an infinite constant is a bound or a fill value."""


def verify_import(source: Source, inputs: Sequence[Array]) -> None:
    """Raise ImportMismatch unless the graph computes what the source does, as far as it has no opaque operators.

    `inputs` holds real values for the graph's inputs, in the source's layout.
    """
    graph = _comparable_part(source)
    if not graph.outputs:
        return
    inputs = [np.asarray(value).reshape(tensor.shape) for tensor, value in zip(graph.inputs, inputs, strict=True)]
    checkpoints = [tensor for op in graph.ops for tensor in op.outputs if tensor.name in source.reference_tensors]
    spaced = checkpoints[::-1][:: max(len(checkpoints) // _PROBES, 1)]
    probes = list(dict.fromkeys([*graph.outputs, *next(_batches(spaced), [])]))
    expected = source.reference(inputs, [tensor.name for tensor in probes])
    actual = Runner(graph, probes).real(*inputs)
    if not all(same_result(*pair, source.tolerance, per_value=True) for pair in zip(actual, expected, strict=True)):
        del actual, expected
        for batch in _batches(checkpoints):
            _verify_nodes(source, graph, inputs, batch)


def after_opaque(graph: Graph) -> set[Tensor]:
    """The tensors that depend on an opaque operator, and so cannot be computed."""
    blocked: set[Tensor] = set()
    for op in graph.ops:
        if op.type == OPAQUE or not blocked.isdisjoint(op.inputs):
            blocked.update(op.outputs)
    return blocked


def _comparable_part(source: Source) -> Graph:
    """The graph up to the last tensors that the reference can compute and that follow no opaque operator."""
    graph = source.graph
    blocked = after_opaque(graph)
    needed = set(graph.outputs)
    last = []
    for op in reversed(graph.ops):
        for tensor in (tensor for tensor in op.outputs if tensor in needed):
            if tensor not in blocked and tensor.name in source.reference_tensors:
                last.append(tensor)
            else:
                needed.update(op.inputs)
    part = replace(graph, outputs=last[::-1])
    part.prune()
    return part


def _batches(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    batch: list[Tensor] = []
    size = 0
    for tensor in tensors:
        if batch and size + tensor.size > _VALUES_AT_ONCE:
            yield batch
            batch, size = [], 0
        batch.append(tensor)
        size += tensor.size
    if batch:
        yield batch


def _verify_nodes(source: Source, graph: Graph, inputs: Sequence[Array], results: Sequence[Tensor]) -> None:
    """Run each node that writes one of `results` in isolation, on the source's values for its inputs."""
    producers = graph.producers()
    feeds = {
        tensor: replace(tensor)
        for tensor in graph.tensors()
        if tensor in graph.inputs or (tensor in producers and tensor.name in source.reference_tensors)
    }
    isolated = [replace(op, inputs=[feeds.get(tensor, tensor) for tensor in op.inputs]) for op in graph.ops]
    nodes = replace(graph, outputs=list(results), ops=isolated)
    nodes.prune()
    used = {tensor for op in nodes.ops for tensor in op.inputs}
    operands = [tensor for tensor, feed in feeds.items() if feed in used]
    nodes.inputs = [feeds[tensor] for tensor in operands]

    fetched = [tensor for tensor in dict.fromkeys((*operands, *results)) if tensor not in graph.inputs]
    expected = dict(zip(fetched, source.reference(inputs, [tensor.name for tensor in fetched]), strict=True))
    expected |= dict(zip(graph.inputs, inputs, strict=True))
    for tensor in fetched:
        if expected[tensor].shape != tensor.shape:
            shapes = f"the shape {list(tensor.shape)}, and {list(expected[tensor].shape)} in {source.runtime}"
            raise _mismatch(producers[tensor], f"its result has {shapes}", source)

    terms = {feeds[tensor]: rms(expected[tensor]) for tensor in operands}
    for op in nodes.ops:
        terms |= dict.fromkeys(op.outputs, _term_size(op, terms))
    for tensor, actual in zip(results, Runner(nodes).real(*(expected[tensor] for tensor in operands)), strict=True):
        op = producers[tensor]
        if np.isnan(expected[tensor]).all():
            raise NonFiniteWeights(
                f"{op.label} gives only NaN, in {source.runtime} too.",
                "Check the samples and their preprocessing; if they are right, export an earlier checkpoint.",
                layers=[op.label],
            )
        error, size = _error(tensor, actual, expected[tensor]), rms(expected[tensor])
        # A small result of large terms, such as a difference, keeps their rounding.
        if error > source.tolerance * size + FLOAT_NOISE * terms[tensor]:
            difference = (
                f"its result is off by {error:.3g} (RMS), where {source.runtime} gives values of about {size:.3g}"
            )
            raise _mismatch(op, difference, source)


def _term_size(op: Op, known: Mapping[Tensor, float]) -> float:
    """The magnitude of the terms whose rounding error reaches an operator's result; at most its largest input."""
    largest = max((known.get(tensor, 0.0) for tensor in op.inputs), default=0.0)
    if op.is_a("LOGISTIC", "SOFTMAX", "TANH"):
        return min(largest, 1.0)
    if (op.type in WEIGHTED or op.type == "MUL") and (factor := op.inputs[1]).is_constant:
        depth = 1 if op.type == "MUL" else factor.size / op.output.shape[-1]
        return largest * min(rms(factor.real(factor.value)) * sqrt(depth), 1.0)
    return largest


def _error(tensor: Tensor, actual: Array, expected: Array) -> float:
    """The RMS error, less the rounding and saturation of a tensor that the source quantizes."""
    actual, expected, step = actual.astype(np.float32), expected.astype(np.float32), 0.0
    if tensor.quant and tensor.is_float:
        low, high = tensor.quant.dequantize(np.array([-128, 127]))
        actual, expected, step = np.clip(actual, low, high), np.clip(expected, low, high), tensor.quant.scale
    # Runtimes differ in what they make of infinities, so only the source's finite values count.
    defined = np.isfinite(expected)
    if not np.isfinite(actual[defined]).all():
        return np.inf
    return rms(np.maximum(np.abs(actual[defined] - expected[defined]) - step, 0))


def _mismatch(op: Op, difference: str, source: Source) -> ImportMismatch:
    other_route = "--frontend onnx2tf, or another opset" if source.runtime == "onnxruntime" else "another export format"
    return ImportMismatch(
        f"The imported model differs from the source, first at {op.label}: {difference}.",
        f"This is a fault in the import; please report it. Meanwhile try {other_route}.",
        layers=[op.label],
    )


def require_finite_weights(graph: Graph) -> None:
    """Refuse the NaN or infinite weights of a diverged training run. Infinite bounds and masks are allowed."""
    broken = (op for op in graph.ops if op.type != OPAQUE and any(_is_non_finite_weight(op, x) for x in op.inputs))
    if layers := list(dict.fromkeys(op.label for op in broken)):
        raise NonFiniteWeights(
            f"The weights of {first_few(layers, 5)} hold NaN or infinity.",
            "Training diverged or a float16 export overflowed: export an earlier checkpoint, in float32.",
            layers=layers,
        )


def _is_non_finite_weight(op: Op, tensor: Tensor) -> bool:
    if tensor.data is None or not tensor.is_float or np.isfinite(tensor.data).all():
        return False
    # An attention mask is zeros and -inf, or a matrix of biases with -inf among them.
    zeros = bool(((tensor.data == 0) | np.isinf(tensor.data)).all())
    is_mask = op.type == "ADD" and not np.isposinf(tensor.data).any() and (zeros or min((1, 1, *tensor.shape)[-2:]) > 1)
    return bool(np.isnan(tensor.data).any()) or not (op.type in _BOUNDS or is_mask)
