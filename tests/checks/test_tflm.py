"""What we say of TensorFlow Lite Micro, against TensorFlow Lite Micro."""

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

from edgeport.checks.tflm import tflm_problem
from edgeport.graph import write_tflite
from edgeport.graph.ops import BROADCASTING, OPERATORS, POOLS, REDUCTIONS, RESIZES, UNARY
from tests.npu.models import Net, q

SHAPE = (1, 4, 4, 4)
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]


def ones(n, shape, dtype=None):
    return n.constant(np.ones(shape, dtype or n.x.dtype), n.x.quant)


def weights(n, *shape):
    return ones(n, shape, "int8" if n.x.dtype == "int16" else None)


def bias(n):
    dtype = {"float32": "float32", "int16": "int64"}.get(n.x.dtype, "int32")
    return n.constant(np.ones(4, dtype), n.x.quant and q(n.x.quant.scale**2))


def fixed(n, scale, zero_point):
    return n.x.quant and (q(1 / 32768) if n.x.dtype == "int16" else q(scale, zero_point))


BUILDERS = {
    **dict.fromkeys((*UNARY - {"QUANTIZE"}, "ZEROS_LIKE"), lambda n, t: n.op(t, n.x, shapes=[SHAPE])),
    **dict.fromkeys((*BROADCASTING, "ADD_N", "BATCH_MATMUL"), lambda n, t: n.op(t, n.x, ones(n, SHAPE))),
    **dict.fromkeys(POOLS, lambda n, t: n.pool(t, n.x, 2)),
    **dict.fromkeys(REDUCTIONS - {"REDUCE_ALL"}, lambda n, t: n.reduce(t, n.x, [1, 2])),
    **dict.fromkeys(RESIZES, lambda n, t: n.op(t, n.x, n.indices([8, 8]))),
    **dict.fromkeys(("CAST", "DEQUANTIZE"), lambda n, t: n.op(t, n.x, dtype="float32")),
    **dict.fromkeys(("SELECT", "SELECT_V2"), lambda n, t: n.op(t, np.ones(SHAPE, bool), n.x, n.x)),
    **dict.fromkeys(("TANH", "L2_NORMALIZATION"), lambda n, t: n.op(t, n.x, quant=fixed(n, 1 / 128, 0))),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), lambda n, t: n.op(t, n.x, n.indices([3]), dtype="int32", output_type=2)),
    **dict.fromkeys(("PAD", "MIRROR_PAD"), lambda n, t: n.op(t, n.x, n.indices(BORDER))),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), lambda n, t: n.op(t, n.x, block_size=2)),
    "LOGISTIC": lambda n, t: n.op(t, n.x, quant=fixed(n, 1 / 256, -128)),
    "SOFTMAX": lambda n, t: n.softmax(n.x, quant=fixed(n, 1 / 256, -128)),
    "LOG_SOFTMAX": lambda n, t: n.op(t, n.x, quant=fixed(n, 1 / 16, 127)),
    "CONV_2D": lambda n, t: n.conv(n.x, weights(n, 4, 1, 1, 4), bias(n)),
    "DEPTHWISE_CONV_2D": lambda n, t: n.conv(n.x, weights(n, 1, 1, 1, 4), bias(n), depthwise=True),
    "FULLY_CONNECTED": lambda n, t: n.dense(n.x, weights(n, 4, 4), bias(n)),
    "TRANSPOSE_CONV": lambda n, t: n.op(
        t, n.indices(SHAPE), weights(n, 4, 1, 1, 4), n.x, bias(n), stride_h=1, stride_w=1
    ),
    "CONCATENATION": lambda n, t: n.concat([n.x, n.x]),
    "TRANSPOSE": lambda n, t: n.transpose(n.x, [0, 2, 1, 3]),
    "STRIDED_SLICE": lambda n, t: n.slice(n.x, 3, 0, 2),
    "SLICE": lambda n, t: n.op(t, n.x, n.indices([0] * 4), n.indices([1, 2, 2, 2])),
    "PADV2": lambda n, t: n.op(t, n.x, n.indices(BORDER), ones(n, 1)),
    "SPLIT": lambda n, t: n.op(t, n.indices(3), n.x, num_splits=2),
    "SPLIT_V": lambda n, t: n.op(t, n.x, n.indices([1, 3]), n.indices(3), num_splits=2),
    "GATHER": lambda n, t: n.op(t, n.x, n.indices([0, 1]), axis=3),
    "GATHER_ND": lambda n, t: n.op(t, n.x, n.indices([[0, 1]]), shapes=[(1, 4, 4)]),
    "CUMSUM": lambda n, t: n.op(t, n.x, n.indices(1)),
    "PACK": lambda n, t: n.op(t, n.x, n.x, shapes=[(2, *SHAPE)], values_count=2),
    "UNPACK": lambda n, t: n.op(t, n.x, shapes=[SHAPE[1:]], num=1),
    "EXPAND_DIMS": lambda n, t: n.op(t, n.x, n.indices(0), shapes=[(1, *SHAPE)]),
    "TILE": lambda n, t: n.op(t, n.x, n.indices([2, 1, 1, 1])),
}


def runs_in_tflm(n):
    try:
        interpreter = runtime.Interpreter.from_bytes(write_tflite(n.graph(*n.ops[-1].outputs)), arena_size=2**16)
        interpreter.set_input(np.ones(n.x.shape, n.x.dtype), 0)
        interpreter.invoke()
    except RuntimeError:
        return False
    return True


def test_every_kernel_in_the_table_is_tried():
    assert {name for name, record in OPERATORS.items() if record.tflm} <= BUILDERS.keys()


@pytest.mark.parametrize("type", sorted(name for name in BUILDERS if not name.startswith("LOGICAL")))
def test_the_types_that_each_kernel_takes(type):
    for dtype in ("float32", "int8", "int16", "int32", "uint8"):
        n = Net(SHAPE, q(0.05), dtype)
        if dtype == "int32":
            n.x.quant = None
        BUILDERS[type](n, type)
        assert (tflm_problem(n.ops[-1]) is None) == runs_in_tflm(n), dtype


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        ("int8", lambda n: n.concat([n.x, n.x], quant=q(0.1))),
        ("int8", lambda n: n.concat([n.x] * 11)),
        ("int8", lambda n: n.op("MUL", n.x, 2.0)),
        ("int8", lambda n: n.op("PADV2", n.x, n.indices(BORDER), n.number(1))),
        ("int8", lambda n: n.slice(n.reshape(n.x, (1, *SHAPE)), 3, 0, 2)),
        ("int8", lambda n: n.op("ARG_MAX", n.x, n.indices([3]), dtype="int64", output_type=4)),
        ("float32", lambda n: n.conv(n.x, n.constant(np.ones((4, 1, 1, 4), np.int8), q(0.1)))),
    ],
)
def test_limits_beyond_types(dtype, build):
    build(n := Net(SHAPE, dtype=dtype))
    assert tflm_problem(n.ops[-1])
    assert not runs_in_tflm(n)
