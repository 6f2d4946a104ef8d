"""Seeded random ONNX graphs, with tensors so small that a conversion takes about a second."""

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from tests.differential.steps import DISCONTINUOUS, STEPS
from tests.importers.onnx.harness import Net, ints

_SAMPLES = 7
"""With fewer than eight, none is kept out of calibration, so no value lies outside the calibrated ranges."""
_LARGEST_TENSOR = 3000
_COMMON = ("Conv", "Conv", "Add", "Mul", "Relu", "SiLU", "Concat", "Transpose", "MaxPool", "Slice", "Reshape", "Pad")
_INVALID = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.InvalidGraph, ort_errors.RuntimeException)


def reference(model, samples):
    """onnxruntime's outputs, each with the samples on its first axis."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [np.stack(output) for output in zip(*(session.run(None, {"x": x}) for x in samples), strict=True)]


class RandomNet(Net):
    """A network with samples for its input "x". Its binary operators may reach back to earlier results."""

    def __init__(self, seed, shape=None):
        super().__init__(opset=21)
        self.rng = np.random.default_rng(seed)
        shape = shape or (1, self.pick(5, 6, 8, 17), self.between(5, 9), self.between(5, 9))
        self.data = self.normal(_SAMPLES, *shape).clip(-3, 3)
        self.results, self.steps, self.outputs = [self.input(shape, "x")], [], []

    def grow(self, wanted):
        """Add a chain of two to four steps, of which one is for the operator `wanted`."""
        others = [self.pick(*self.pick(_COMMON, sorted(STEPS))) for _ in range(self.between(1, 3))]
        for kind in self.rng.permutation([wanted, *others]).tolist():
            any(self._try_step(kind) for _ in range(5))
        self.outputs = [self.results[-1], *self.pick([], [], self.results[1:-1][:1])]

    @property
    def jumps(self):
        return not DISCONTINUOUS.isdisjoint(self.steps)

    def node(self, kind, *inputs, **attributes):
        return getattr(self, kind)(*inputs, **attributes)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def values(self, x):
        return reference(self.model(x), self.data)[0]

    def shape(self, x):
        return self.values(x).shape[1:]

    def axis(self, x):
        return self.pick(*[axis for axis, size in enumerate(self.shape(x)) if size > 1])

    def operand(self, x):
        """Something that broadcasts to `x`: a constant, a mean of it, or another result."""
        shape = self.shape(x)
        kind = self.pick("constant", "mean", "result")
        if kind == "constant":
            return self.normal(*self.pick((1,), (shape[1], 1, 1), shape[3:], shape))
        if kind == "mean":
            return self.ReduceMean(x, ints(*self.pick([1], [2, 3], [3])))
        earlier = [y for y in self.results if y != x and self.shape(y) == shape]
        return self.pick(*earlier) if earlier else self.Conv(x, self.normal(shape[1], shape[1], 1, 1) / 3)

    def varied(self, x):
        """`x` with no flat part, whose rounding errors a normalization would magnify."""
        return self.Add(x, self.normal(*self.shape(x)))

    def _try_step(self, kind):
        """Add a step, unless onnxruntime refuses it at this shape or its result is too large or nearly constant."""
        nodes, weights = len(self.nodes), len(self.weights)
        try:
            y = STEPS[kind](self, kind, self.results[-1])
            values = self.values(y)
        except _INVALID:
            values = np.zeros((1, 0))
        if not 4 <= values[0].size <= _LARGEST_TENSOR or not values.std(axis=0).mean() > np.abs(values).max() / 40:
            del self.nodes[nodes:], self.weights[weights:]
            return False
        if values.ndim != 5 or values.shape[1] != 1:
            sizes = (1, 1, *values.shape[1:])
            y = self.Reshape(y, ints(1, -1, *sizes[-2:]))
        if not 0.3 < values.std() < 2:
            y = self.Mul(y, float(1 / values.std()))
        self.results.append(y)
        self.steps.append(kind)
        return True
