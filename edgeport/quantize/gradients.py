"""Estimate, without labels, how much an error in each value of each activation changes the model's result.

Random noise at the last layers, scaled by the cost of an error there, is backpropagated through the float graph. The
expected square of the gradient at a value is the cost of a small error in it (a diagonal Gauss-Newton estimate).
"""

from collections.abc import Iterator

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.chains import Chain
from edgeport.quantize.activation_functions import activation_chains, chain_results
from edgeport.quantize.objective import error_costs, last_layers
from edgeport.quantize.observers import BIN_WIDTH, CENTRES, bins_of
from edgeport.quantize.vjp import Values, Vjp, vjp_of

_SMALLEST_STEP = 1e-3


class Gradients:
    """Backpropagation stops at a tensor with a reader that has no rule: a partial gradient would understate costs."""

    def __init__(self, graph: Graph) -> None:
        self._ends = last_layers(graph)
        readers, outputs = graph.consumers(), set(graph.outputs)
        chains = {chain.ops[-1]: chain for chain in activation_chains(graph)}
        ends, passed = set(self._ends), set[Op]()
        self._steps: dict[Tensor, Vjp | None] = {}

        def is_reached(tensor: Tensor) -> bool:
            is_inner = tensor not in outputs and bool(readers[tensor])
            return tensor in ends or (is_inner and passed.issuperset(readers[tensor]))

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
        costs = error_costs(scores, [values[tensor] for tensor in scores])
        return np.asarray(sum(cost.reshape(len(cost), -1).sum(axis=1) for cost in costs) if scores else 1)

    def __call__(self, values: Values, rng: np.random.Generator) -> Iterator[tuple[Tensor, Array]]:
        """Each tensor's gradient for a batch of samples, last tensor first. Those that none reaches are left out."""
        results = [values[tensor] for tensor in self._ends]
        pending = {
            tensor: np.sqrt(cost, dtype=np.float32) * rng.standard_normal(result.shape, np.float32)
            for tensor, result, cost in zip(self._ends, results, error_costs(self._ends, results), strict=True)
        }
        for tensor, vjp in self._steps.items():
            gradient = pending.pop(tensor)
            yield tensor, gradient
            for source, share in vjp.step(gradient, values).items() if vjp else ():
                if source in self._steps:
                    pending[source] = pending[source] + share if source in pending else share


def _slope(chain: Chain) -> Vjp:
    """An activation function's gradient, by finite differences at the centre of each histogram bin."""
    with np.errstate(all="ignore"):
        step = np.maximum(np.abs(CENTRES) * BIN_WIDTH / 2, _SMALLEST_STEP)
        low, high = np.split(chain_results(chain, np.concatenate([CENTRES - step, CENTRES + step]))[-1], 2)
        slopes = np.nan_to_num((high - low) / (2 * step), posinf=0, neginf=0)
    return Vjp(lambda g, values: {chain.input: g * slopes.take(bins_of(values[chain.input]))}, (chain.input,))
