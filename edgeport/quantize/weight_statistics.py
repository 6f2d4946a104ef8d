"""What calibration records so that weights can be coarsened later, without another pass over the samples."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from edgeport.graph import Array, Graph, Op, Tensor, data_input
from edgeport.graph.shapes import window
from edgeport.quantize.observers import Moments, patches
from edgeport.quantize.operators import has_weights, only_moves
from edgeport.quantize.vjp import Values
from edgeport.quantize.weights import Rounder

_MOST_POSITIONS = 512
"""A layer that uses each weight more often than this has time to fetch it, even from slow flash."""
_ROWS = 4096
_DEEPEST_COVARIANCE = 4608
_ROWS_AT_ONCE = 2048


class KeptInputs:
    """A layer's inputs for some of the samples. They are small, and their covariance is slow and seldom needed."""

    def __init__(self, op: Op, sample_count: int) -> None:
        self._op = op
        self._stride = max(sample_count * _positions(op) // _ROWS, 1)
        self._offered = 0
        self._kept: list[Array] = []
        self._rounder: Rounder | None = None

    def add(self, values: Values) -> None:
        stack = values[self._op.inputs[0]]
        self._kept += list(stack[-self._offered % self._stride :: self._stride].copy())
        self._offered += len(stack)

    def rounder(self) -> Rounder:
        """The first call computes the moments, and frees the inputs."""
        self._rounder = self._rounder or Rounder(self._take_moments())
        return self._rounder

    def _take_moments(self) -> Moments:
        op, kept, rng = self._op, self._kept, np.random.default_rng(0)
        self._kept = []
        depth = op.inputs[1].size // op.output.shape[-1]
        moments, size = Moments(depth <= _DEEPEST_COVARIANCE), _ROWS_AT_ONCE // _positions(op)
        for start in range(0, len(kept), size):
            batch = np.array(kept[start : start + size])
            moments.add(patches(op, batch, -(-_ROWS * len(batch) // len(kept)), rng))
        return moments


class WeightStatistics:
    """An observer of the gradients, and of the inputs of layers that lack a covariance and may wait for flash.

    `moments` is as for `gather`. Without `keep_inputs`, it needs no tensor that calibration would not observe anyway.
    """

    def __init__(
        self, graph: Graph, moments: Mapping[Op, tuple[int, bool]], sample_count: int, keep_inputs: bool
    ) -> None:
        layers = [op for op in graph.ops if has_weights(op) and not only_moves(op)]
        users = Counter(op.inputs[1] for op in layers)
        shared: dict[object, KeptInputs] = {}
        self._kept_inputs: dict[Op, KeptInputs] = {}
        """Layers that read the same windows of one tensor share theirs."""
        for op in layers if keep_inputs else ():
            has_windows = op.type != "TRANSPOSE_CONV" and not op.inputs[0].is_constant and users[op.inputs[1]] == 1
            if has_windows and not moments.get(op, (0, False))[1] and 0 < _positions(op) <= _MOST_POSITIONS:
                self._kept_inputs[op] = shared.setdefault(_windows_read(op), KeptInputs(op, sample_count))
        self._kept = list(shared.values())
        self.needs = [op.inputs[0] for op in self._kept_inputs]
        self.costs: dict[Tensor, Array] = {}
        """For each channel of an activation, its squared gradients summed over positions and samples: the error at
        the model's outputs for noise of variance 1 there."""
        self.input_variances: dict[Tensor, float] = {}
        """Of the layers' inputs that calibration observes, in the batch where it is highest."""
        self._inputs = list(dict.fromkeys(map(data_input, layers)))

    def deferred_rounder(self, op: Op) -> Callable[[], Rounder] | None:
        return self._kept_inputs[op].rounder if op in self._kept_inputs else None

    def add(self, values: Values) -> None:
        for kept in self._kept:
            kept.add(values)

    def watch(
        self, values: Values, gradients: Iterable[tuple[Tensor, Array]], multiples: Array
    ) -> Iterator[tuple[Tensor, Array]]:
        """Record the gradients and pass them on. `multiples` says how many samples each one represents."""
        for tensor in filter(values.__contains__, self._inputs):
            rows = values[tensor].reshape(-1, tensor.shape[-1])
            variance = float(rows[:: len(rows) // 256 | 1].var())
            self.input_variances[tensor] = max(self.input_variances.get(tensor, 0.0), variance)
        for tensor, gradient in gradients:
            if tensor.shape and tensor.size:
                stacks = gradient.reshape(len(gradient), -1, tensor.shape[-1])
                self.costs[tensor] = self.costs.get(tensor, 0) + multiples @ np.einsum("spc,spc->sc", stacks, stacks)
            yield tensor, gradient


def _positions(op: Op) -> int:
    """How often a layer uses each weight in one inference."""
    return op.output.size // max(op.output.shape[-1], 1)


def _windows_read(op: Op) -> object:
    shape = op.inputs[1].shape[1] if op.type == "FULLY_CONNECTED" else (*map(tuple, window(op)), op.output.shape[:3])
    return op.type, op.inputs[0], shape, op.options.get("padding")
