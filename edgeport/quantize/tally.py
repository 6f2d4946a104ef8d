"""The distributions of a graph's activations, built up from batches of their values."""

from collections.abc import Iterable, Sequence

import numpy as np

from edgeport.errors import NonFiniteWeights
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.chains import Chain, chain_from
from edgeport.quantize.adjoints import Values
from edgeport.quantize.gradients import chain_results
from edgeport.quantize.histogram import Distribution, Histogram


class Tally:
    """What an activation function gives follows from its input, so only that is counted."""

    def __init__(self, graph: Graph, tensors: Sequence[Tensor]) -> None:
        self._graph = graph
        readers, outputs, derived = graph.consumers(), set(graph.outputs), set[Tensor]()
        self._chains: list[Chain] = []
        self._histograms: dict[Tensor, Histogram] = {}
        self._subjects: dict[Tensor, Tensor] = {}
        """Each counted tensor, by the one at which its errors are judged: its activation's result, or itself."""
        for tensor in tensors:
            if tensor in derived:
                continue
            self._histograms[tensor] = Histogram()
            chain = chain_from(tensor, readers, outputs)
            if chain and all(op.output.is_float for op in chain.ops):
                self._chains.append(chain)
                derived.update(op.output for op in chain.ops)
                self._subjects[chain.output] = tensor
            else:
                self._subjects[tensor] = tensor
        self._wanted = set(tensors)
        self.needs = list(self._histograms)

    def weigh(self, values: Values, gradients: Iterable[tuple[Tensor, Array]], stands_for: Array) -> None:
        for result, gradient in gradients:
            if tensor := self._subjects.get(result):
                self._histograms[tensor].weigh(values[tensor], gradient, stands_for)

    def add(self, values: Values) -> None:
        for tensor, histogram in self._histograms.items():
            histogram.add(values[tensor])
        self._require_finite(
            tensor for tensor, seen in self._histograms.items() if not np.isfinite(seen.high - seen.low)
        )

    def distributions(self) -> dict[Tensor, Distribution]:
        found = {tensor: histogram.distribution() for tensor, histogram in self._histograms.items()}
        for chain in self._chains:
            source = found[chain.input]
            results = chain_results(chain, np.concatenate([[source.low], source.values, [source.high]]))
            for op, result in zip(chain.ops, results, strict=True):
                if op.output in self._wanted:
                    found[op.output] = source.mapped(result)
        self._require_finite(tensor for tensor, seen in found.items() if not np.isfinite(seen.high - seen.low))
        return found

    def _require_finite(self, broken: Iterable[Tensor]) -> None:
        if tensors := set(broken):
            op = next(op for op in self._graph.ops if tensors.intersection((*op.inputs, *op.outputs)))
            raise NonFiniteWeights(
                f"On the calibration samples, {op.label} ({op.kind}) meets values that are NaN or infinite.",
                "Check the samples' scale (--mean, --std), and that training did not diverge.",
                layers=op.sources,
            )
