"""Import a graph as a file would arrive, and compare it with what LiteRT makes of that file."""

from collections import Counter

import numpy as np

from edgeport.graph import Builder, read_tflite, write_tflite
from edgeport.importers.tflite import import_graph
from edgeport.importers.verify import verify_import
from edgeport.options import ImportOptions
from edgeport.runtime import Runner


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def start(*shape, **options):
    b = Builder()
    return b, b.input("x", shape, **options)


def imported(graph, **options):
    source = import_graph(read_tflite(write_tflite(graph)), ImportOptions(**options))
    source.graph.validate()
    return source


def types(source):
    return Counter(op.kind for op in source.graph.ops)


def agrees(graph, atol=1e-5, inputs=None):
    """Returns the source."""
    source = imported(graph)
    inputs = inputs or [normal(*tensor.shape, seed=9) for tensor in graph.inputs]
    verify_import(source, inputs)
    expected = Runner(graph, kernels="reference").real(*inputs)
    for ours, theirs in zip(Runner(source.graph, kernels="reference").real(*inputs), expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)
    assert [tensor.name for tensor in source.graph.outputs] == [tensor.name for tensor in graph.outputs]
    return source
