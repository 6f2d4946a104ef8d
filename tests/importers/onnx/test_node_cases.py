"""The ONNX package's own test cases, for every operator in the registry. All inputs but the first are constants."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

from edgeport.graph import OPAQUE
from edgeport.importers.onnx.registry import OPERATORS
from edgeport.runtime import Runner
from tests.importers.onnx.harness import imported

TYPES = {"float32", "int64", "int32", "bool"}
ELSEWHERE = {"Constant", "ConstantOfShape", "IsInf", "IsNaN", "Shape", "Size"}
"""Their results do not depend on their inputs' values, so that they make no model alone."""
OUTSIDE_THE_LIMITS = re.compile(
    r"convtranspose_3d|training|with_argmax|tf_crop|not_larger|not_smaller|irfft"
    r"|test_pow(_example|_bcast_array|_types.*)?$|test_mod_.*(fmod|float)|bool_inputs|cumsum.*int32|scatternd_"
    r"|onehot_(negative_indices|out_of_range)|special_values|start_out_of_bounds|pad_to_empty|quantizelinear"
)
"""What docs/operators.md says is not supported, and results that are empty or NaN."""

DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""onnxruntime fails this one too, and edgeport gives onnxruntime's result."""


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node_cases.collect_testcases(None)


def arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def applies(case):
    nodes, values = case.model.graph.node, arrays([value for side in case.data_sets[0] for value in side])
    supported = len(nodes) == 1 and nodes[0].op_type in OPERATORS.keys() - ELSEWHERE and "expanded" not in case.name
    plain = all(
        isinstance(value, np.ndarray | np.generic) and value.size and value.dtype.name in TYPES for value in values
    )
    return supported and plain and case.name != DISPUTED and not OUTSIDE_THE_LIMITS.search(case.name)


def failure(case):
    inputs, expected = map(arrays, case.data_sets[0])
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in list(zip(model.graph.input, inputs, strict=True))[1:]:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
    source = imported(model)
    if reasons := [op.options["reason"] for op in source.graph.ops if op.type == OPAQUE]:
        return reasons[0]
    results = dict(zip([tensor.name for tensor in source.graph.outputs], Runner(source.graph)(inputs[0]), strict=True))
    for port, theirs in zip(model.graph.output, expected, strict=True):
        ours = (results | source.constants)[port.name]
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-3, atol=3e-4, equal_nan=True):
            return f"{port.name} differs"
    return None


def test_node_cases(cases):
    chosen = list(filter(applies, cases))
    assert len(chosen) > 500
    assert {case.name: problem for case in chosen if (problem := failure(case))} == {}
