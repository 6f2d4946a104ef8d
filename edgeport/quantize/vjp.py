"""Vector-Jacobian products (VJPs): the gradients of an operator's inputs, given that of its output.

An operator's record in `graph/ops.py` names its rule. Arrays have a leading axis of samples.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor, data_input
from edgeport.graph.ops import OPERATORS, Gradient, operator_of
from edgeport.graph.shapes import padding_before, window
from edgeport.quantize.operators import activations_of, has_weights
from edgeport.runtime import Runner

Values = Mapping[Tensor, Array]
Step = Callable[[Array, Values], Mapping[Tensor, Array]]

_EXACT_INDICES = 2**24  # float32 holds every integer below this.
_CLAMPS: dict[str, tuple[float, float]] = {name: record.clamp for name, record in OPERATORS.items() if record.clamp}


@dataclass(frozen=True)
class Vjp:
    step: Step
    needs: Sequence[Tensor] = ()
    """The activations whose values `step` reads."""


def vjp_of(op: Op) -> Vjp | None:
    rule = operator_of(op).gradient
    if rule is None or len(op.outputs) != 1 or not op.output.is_float:
        return None
    # Weights that are computed at run time would need a gradient too.
    if (operator_of(op).weights and not has_weights(op)) or not (linear := _RULES[rule](op)):
        return None
    if op.activation == "NONE":
        return linear
    return Vjp(
        lambda gradient, values: linear.step(gradient * is_unclamped(op, values[op.output]), values),
        (*linear.needs, op.output),
    )


def is_unclamped(op: Op, results: Array) -> Array:
    """Where an operator's fused activation does not saturate."""
    low, high = _CLAMPS.get(op.activation, (0, np.inf))
    return np.asarray((results > low) & (results < high))


def _windows(op: Op, share: Callable[[Array, Values, tuple[int, int]], Array], needs: Sequence[Tensor] = ()) -> Vjp:
    """For a sliding window. `share` gives the gradient that one kernel position (tap) passes back."""
    source = op.inputs[0]

    def step(gradient: Array, values: Values) -> Values:
        total = np.zeros((len(gradient), *source.shape), np.float32)
        for tap, results, inputs in _taps(op, source, op.output):
            total[inputs] += share(gradient, values, tap)[results]
        return {source: total}

    return Vjp(step, needs)


def _taps(
    op: Op, wide: Tensor, narrow: Tensor
) -> Iterator[tuple[tuple[int, int], tuple[slice, ...], tuple[slice, ...]]]:
    """For each kernel position: the slices of the strided tensor `narrow` and of `wide` that it connects."""
    axes = []
    geometry = zip(wide.shape[1:3], narrow.shape[1:3], padding_before(op, wide.shape[1:3]), *window(op), strict=True)
    for size, count, before, kernel, stride, dilation in geometry:
        spans = []
        for tap in range(kernel):
            offset = tap * dilation - before
            first, end = max(-(offset // stride), 0), min((size - 1 - offset) // stride + 1, count)
            if first < end:
                start, last = first * stride + offset, (end - 1) * stride + offset
                spans.append((tap, slice(first, end), slice(start, last + 1, stride)))
        axes.append(spans)
    every = slice(None), slice(None)
    for row, result_rows, rows in axes[0]:
        for column, result_columns, columns in axes[1]:
            yield (row, column), (*every, result_rows, result_columns), (*every, rows, columns)


def _along_channels(gradient: Array, matrix: Array) -> Array:
    return np.asarray(gradient.reshape(-1, len(matrix)) @ matrix).reshape(*gradient.shape[:-1], -1)


def _convolution(op: Op) -> Vjp | None:
    if op.inputs[1].shape[3] != op.inputs[0].shape[3]:
        return None
    weights = op.inputs[1].value
    if op.inputs[0].shape[1:3] == op.output.shape[1:3] and weights.shape[1:3] == (1, 1):
        return Vjp(lambda gradient, _: {op.inputs[0]: _along_channels(gradient, weights[:, 0, 0])})
    return _windows(op, lambda gradient, _, tap: _along_channels(gradient, weights[:, *tap]))


def _depthwise(op: Op) -> Vjp:
    def share(gradient: Array, _: Values, tap: tuple[int, int]) -> Array:
        product: Array = gradient * op.inputs[1].value[0, *tap]
        channels = op.inputs[0].shape[3]
        return product if channels == product.shape[-1] else product.reshape(*product.shape[:-1], channels, -1).sum(-1)

    return _windows(op, share)


def _transpose_conv(op: Op) -> Vjp:
    source = data_input(op)

    def step(gradient: Array, _: Values) -> Values:
        total = np.zeros((len(gradient), *source.shape), np.float32)
        for tap, inputs, results in _taps(op, op.output, source):
            total[inputs] += _along_channels(gradient[results], op.inputs[1].value[:, *tap])
        return {source: total}

    return Vjp(step)


def _dense(op: Op) -> Vjp:
    source, weights = op.inputs[:2]
    return Vjp(lambda gradient, _: {source: _along_channels(gradient, weights.value).reshape(-1, *source.shape)})


def _average_pool(op: Op) -> Vjp:
    counts = np.zeros((1, *op.output.shape[:3], 1), np.float32)
    for _, results, _ in _taps(op, op.inputs[0], op.output):
        counts[results] += 1
    return _windows(op, lambda gradient, *_: gradient / counts)


def _max_pool(op: Op) -> Vjp:
    source = op.inputs[0]

    def step(gradient: Array, values: Values) -> Values:
        total, remaining = np.zeros_like(values[source]), gradient.copy()
        for _, results, inputs in _taps(op, source, op.output):
            taken = remaining[results] * (values[source][inputs] == values[op.output][results])
            total[inputs] += taken
            remaining[results] -= taken
        return {source: total}

    return Vjp(step, (source, op.output))


def _operand(tensor: Tensor, rank: int, values: Values) -> Array:
    """A tensor's values, ready to broadcast against a stack of results of this rank."""
    return (tensor.value if tensor.is_constant else values[tensor]).reshape(-1, *_ranked(tensor, rank))


def _ranked(tensor: Tensor, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(tensor.shape)) + tensor.shape


def _to_operands(op: Op, *gradients: Callable[[], Array]) -> Values:
    """Each computed operand's gradient, summed over the axes along which it was broadcast."""
    summed: dict[Tensor, Array] = {}
    for tensor, compute in zip(op.inputs, gradients, strict=True):
        if not tensor.is_constant:
            gradient = compute()
            sizes = zip(_ranked(tensor, gradient.ndim - 1), gradient.shape[1:], strict=True)
            axes = tuple(axis for axis, (own, wide) in enumerate(sizes, 1) if own != wide)
            gradient = (gradient.sum(axes) if axes else gradient).reshape(-1, *tensor.shape)
            summed[tensor] = summed[tensor] + gradient if tensor in summed else gradient
    return summed


def _sum(op: Op) -> Vjp:
    return Vjp(lambda g, _: _to_operands(op, lambda: g, lambda: g if op.type == "ADD" else -g))


def _product(op: Op) -> Vjp:
    def step(gradient: Array, values: Values) -> Values:
        left, right = (_operand(tensor, gradient.ndim - 1, values) for tensor in op.inputs)
        return _to_operands(op, lambda: gradient * right, lambda: gradient * left)

    return Vjp(step, activations_of(op.inputs))


def _extreme(op: Op) -> Vjp:
    def step(gradient: Array, values: Values) -> Values:
        left, right = (_operand(tensor, gradient.ndim - 1, values) for tensor in op.inputs)
        takes_left = left > right if op.type == "MAXIMUM" else left < right
        return _to_operands(op, lambda: gradient * takes_left, lambda: gradient * ~takes_left)

    return Vjp(step, activations_of(op.inputs))


def _prelu(op: Op) -> Vjp | None:
    def step(gradient: Array, values: Values) -> Values:
        return {source: np.where(values[source] > 0, gradient, gradient * slopes.value)}

    source, slopes = op.inputs
    return Vjp(step, (source,)) if slopes.is_constant and source.shape == op.output.shape else None


def _matmul(op: Op) -> Vjp:
    def transposed(array: Array, option: str) -> Array:
        return array.mT if op.options.get(option) else array

    def step(gradient: Array, values: Values) -> Values:
        left, right = (_operand(tensor, gradient.ndim - 1, values) for tensor in op.inputs)
        return _to_operands(
            op,
            lambda: transposed(gradient @ transposed(right, "adj_y").mT, "adj_x"),
            lambda: transposed(transposed(left, "adj_x").mT @ gradient, "adj_y"),
        )

    return Vjp(step, activations_of(op.inputs))


def _softmax(op: Op) -> Vjp:
    def step(gradient: Array, values: Values) -> Values:
        weighted = gradient * values[op.output]
        centred = weighted - values[op.output] * weighted.sum(axis=-1, keepdims=True)
        return {op.inputs[0]: op.options.get("beta", 1.0) * centred}

    return Vjp(step, (op.output,))


def _reduction(op: Op) -> Vjp:
    source = op.inputs[0]
    axes = op.inputs[1].value % len(source.shape)
    kept = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    share = op.output.size / source.size if op.type == "MEAN" else 1.0
    return Vjp(lambda g, _: {source: np.broadcast_to(share * g.reshape(-1, *kept), (len(g), *source.shape))})


def _concatenation(op: Op) -> Vjp:
    axis = op.options.get("axis", 0) % len(op.output.shape)
    ends = np.cumsum([tensor.shape[axis] for tensor in op.inputs])[:-1]
    return Vjp(lambda g, _: _to_operands(op, *(part.view for part in np.split(g, ends, axis + 1))))


def _reshape(op: Op) -> Vjp:
    return Vjp(lambda gradient, _: {op.inputs[0]: gradient.reshape(-1, *op.inputs[0].shape)})


def _moved(op: Op) -> Vjp | None:
    """For data movement. Running the operator on its input's indices shows where each result came from."""
    source = data_input(op)
    moves = activations_of(op.inputs) == [source]
    if not moves or source.size >= _EXACT_INDICES or not all(t is source or t.is_constant for t in op.inputs):
        return None
    (origins,) = Runner(Graph([source], [op.output], [op]), kernels="reference")(np.arange(1, source.size + 1))
    origins = origins.ravel().astype(np.intp)

    def step(gradient: Array, _: Values) -> Values:
        sums = [np.bincount(origins, one.ravel(), source.size + 1)[1:] for one in gradient]
        return {source: np.array(sums, np.float32).reshape(-1, *source.shape)}

    return Vjp(step)


_RULES: dict[Gradient, Callable[[Op], Vjp | None]] = {
    "add": _sum,
    "average_pool": _average_pool,
    # Nearest-neighbour's gradient is close enough for weighting errors.
    "bilinear": lambda op: _moved(replace(op, type="RESIZE_NEAREST_NEIGHBOR")),
    "concatenation": _concatenation,
    "convolution": _convolution,
    "dense": _dense,
    "depthwise": _depthwise,
    "extreme": _extreme,
    "matmul": _matmul,
    "max_pool": _max_pool,
    "move": _moved,
    "multiply": _product,
    "prelu": _prelu,
    "reduction": _reduction,
    "reshape": _reshape,
    "softmax": _softmax,
    "transpose_conv": _transpose_conv,
}
