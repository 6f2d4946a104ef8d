"""Build small ONNX models, import them, and compare the result with onnxruntime's on the untouched file."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from edgeport.graph import OPAQUE
from edgeport.importers.onnx import import_onnx
from edgeport.options import ImportOptions
from edgeport.runtime import Runner


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. An array or a number as an input is a constant."""

    def __init__(self, opset=18):
        self.opset, self.nodes, self.inputs, self.weights, self.samples = opset, [], [], [], []

    def input(self, shape, name=None, sample=None):
        name = name or f"x{len(self.inputs)}"
        if sample is None:
            sample = normal(*(size if isinstance(size, int) else 1 for size in shape), seed=len(self.inputs) + 1)
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(sample.dtype), shape))
        self.samples.append(sample)
        return name

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)

        def add(*inputs, outputs=1, name=None, **attributes):
            name = name or f"{kind.lower()}{len(self.nodes)}"
            results = [f"{name}_out{index or ''}" for index in range(outputs)]
            self.nodes.append(helper.make_node(kind, [self._name(x) for x in inputs], results, name, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, tuple):
            return self.input(value)
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, *outputs):
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ports, self.weights)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def source(self, *outputs, **options):
        return imported(self.model(*outputs), **options)

    def check(self, *outputs, atol=2e-5):
        """Assert that the import is complete and right, and return its graph."""
        model = self.model(*outputs)
        graph = imported(model).graph
        assert not [op.options for op in graph.ops if op.type == OPAQUE]
        assert [tensor.name for tensor in graph.outputs] == list(outputs)
        for ours, theirs in zip(Runner(graph)(*self.samples), run(model, self.samples), strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=atol)
        return graph


def imported(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx")
        source = import_onnx(Path(folder) / "model.onnx", ImportOptions(**options))
    source.graph.validate()
    return source


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model if isinstance(model, bytes) else model.SerializeToString(), options)
    return session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)})


def check(kind, *inputs, opset=18, outputs=1, atol=2e-5, **attributes):
    """One node. A tuple is the shape of an input."""
    net = Net(opset)
    results = getattr(net, kind)(*inputs, outputs=outputs, **attributes)
    return net.check(*([results] if outputs == 1 else results), atol=atol)


def types(graph):
    return {op.type for op in graph.ops} - {"RESHAPE", "TRANSPOSE"}
