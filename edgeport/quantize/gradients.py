"""Estimate, without labels, how much an error in each value of each activation changes the model's result.

Random noise at the last layers, scaled by the cost of an error there, is backpropagated through the float graph. The
expected square of the gradient at a value is the cost of a small error in it (a diagonal Gauss-Newton estimate).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.chains import Chain
from edgeport.quantize.activation_functions import activation_chains, chain_results
from edgeport.quantize.observers import BIN_WIDTH, CENTRES, bins_of
from edgeport.quantize.operators import has_weights, only_moves
from edgeport.quantize.vjp import Values, Vjp, vjp_of

_SMALLEST_STEP = 1e-3
_SCORE_EXPONENT = 1.5
"""The power of a score's slope that an error in its logit costs. At 2, the weak detections would count for nothing."""


def _costs(tensors: Sequence[Tensor], results: Sequence[Array]) -> list[Array]:
    """For stacks of a model's results, what a squared error in each value costs.

    An output counts against its own variation. A detector's scores count where they are in doubt, and its other outputs
    where it sees something.
    """
    scores = {
        t: 1 / (1 + np.exp(-np.maximum(values, -30))) for t, values in zip(tensors, results, strict=True) if t.is_score
    }
    seen: dict[tuple[int, ...], Array] = {}
    for score in scores.values():
        seen[score.shape[:-1]] = np.maximum(seen.get(score.shape[:-1], 0), score.max(axis=-1, keepdims=True))
    found = []
    for tensor, values in zip(tensors, results, strict=True):
        if tensor in scores:
            found.append((scores[tensor] * (1 - scores[tensor])) ** _SCORE_EXPONENT)
        elif values.shape[:-1] in seen:
            found.append(seen[values.shape[:-1]] ** _SCORE_EXPONENT / values.shape[-1])
        else:
            found.append(np.asarray(1 / (tensor.size * max(float(values.var()), 1e-12))))
    return found


class Gradients:
    """Backpropagation stops at a tensor with a reader that has no rule: a partial gradient would understate costs."""

    def __init__(self, graph: Graph) -> None:
        self._ends = _last_layers(graph)
        readers, outputs = graph.consumers(), set(graph.outputs)
        chains = {chain.ops[-1]: chain for chain in activation_chains(graph)}
        ends, passed = set(self._ends), set[Op]()
        self._steps: dict[Tensor, Vjp | None] = {}

        def is_reached(tensor: Tensor) -> bool:
            return tensor in ends or (
                tensor not in outputs and bool(readers[tensor]) and passed.issuperset(readers[tensor])
            )

        for op in reversed(graph.ops):
            if op not in passed and len(op.outputs) == 1 and is_reached(op.output):
                self._steps[op.output] = vjp = _slope(chains[op]) if op in chains else vjp_of(op)
                if vjp:
                    passed.update(chains[op].ops if op in chains else [op])
        self._steps |= dict.fromkeys(filter(is_reached, graph.inputs))
        needs = (tensor for step in self._steps.values() if step for tensor in step.needs)
        self.needs = list(dict.fromkeys([*self._ends, *needs]))
        """The tensors whose values a call must be given."""

    def importance(self, values: Values) -> Array:
        """For each sample of a batch, the total cost of errors in a detector's scores. It is 1 for other models."""
        scores = [tensor for tensor in self._ends if tensor.is_score]
        costs = _costs(scores, [values[tensor] for tensor in scores])
        return np.asarray(sum(cost.reshape(len(cost), -1).sum(axis=1) for cost in costs) if scores else 1)

    def __call__(self, values: Values, rng: np.random.Generator) -> Iterator[tuple[Tensor, Array]]:
        """Each tensor's gradient for a batch of samples, last tensor first. Those that none reaches are left out."""
        results = [values[tensor] for tensor in self._ends]
        pending = {
            tensor: np.sqrt(cost, dtype=np.float32) * rng.standard_normal(result.shape, np.float32)
            for tensor, result, cost in zip(self._ends, results, _costs(self._ends, results), strict=True)
        }
        for tensor, vjp in self._steps.items():
            gradient = pending.pop(tensor)
            yield tensor, gradient
            for source, share in vjp.step(gradient, values).items() if vjp else ():
                if source in self._steps:
                    pending[source] = pending[source] + share if source in pending else share


def _last_layers(graph: Graph) -> list[Tensor]:
    """The results of the last trained layers. Decoding and softmax after them would hide most of their errors."""
    wanted, ends = set(graph.outputs), []
    for op in reversed(graph.ops):
        if not wanted.isdisjoint(op.outputs):
            if op.output.is_score or (has_weights(op) and not only_moves(op) and not op.output.quant):
                ends.append(op.output)
            else:
                wanted.update(op.inputs)
    return ends


def _slope(chain: Chain) -> Vjp:
    """An activation function's gradient, by finite differences at the centre of each histogram bin."""
    with np.errstate(all="ignore"):
        step = np.maximum(np.abs(CENTRES) * BIN_WIDTH / 2, _SMALLEST_STEP)
        low, high = np.split(chain_results(chain, np.concatenate([CENTRES - step, CENTRES + step]))[-1], 2)
        slopes = np.nan_to_num((high - low) / (2 * step), posinf=0, neginf=0)
    return Vjp(lambda g, values: {chain.input: g * slopes.take(bins_of(values[chain.input]))}, (chain.input,))
