"""Elementwise, linear, normalising, reducing and indexing operators, over their attributes."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from edgeport.quantize.operators import integer_type
from tests.importers.onnx.harness import Net, check, floats, ints, normal, types

SWEEP = np.linspace(-12, 12, 961, dtype=np.float32)
ACTIVATIONS = [
    *[(kind, {}) for kind in ("Relu", "Sigmoid", "Tanh", "HardSwish", "Softsign", "Softplus", "Mish", "Erf", "Selu")],
    *[(kind, {}) for kind in ("Gelu", "Elu", "HardSigmoid", "LeakyRelu", "Abs", "Neg")],
    ("Gelu", {"approximate": "tanh"}),
    ("Elu", {"alpha": 2.5}),
    ("Celu", {"alpha": 0.5}),
    ("LeakyRelu", {"alpha": 0.3}),
    ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.4}),
]


def stays_int8(graph):
    return all(integer_type(op, "int8") for op in graph.ops)


@pytest.mark.parametrize(("kind", "options"), ACTIVATIONS)
def test_activations_are_right_everywhere_and_have_int8_kernels(kind, options):
    net = Net(20)
    assert stays_int8(net.check(getattr(net, kind)(net.input(SWEEP.shape, sample=SWEEP), **options), atol=2e-4))


@pytest.mark.parametrize("kind", ["Ceil", "Floor", "Round", "Sin", "Cos", "Tan", "Exp", "Sinh", "Cosh", "Sign"])
def test_unary(kind):
    check(kind, (3, 4))


@pytest.mark.parametrize("kind", ["Log", "Sqrt", "Reciprocal"])
def test_unary_of_positive_numbers(kind):
    net = Net()
    net.check(getattr(net, kind)(net.Exp((3, 4))))


@pytest.mark.parametrize(("low", "high"), list(product([None, 0.0, -1.0, -np.inf], [None, 6.0, 1.0, np.inf])))
def test_clip(low, high):
    net = Net()
    net.check(net.Clip(net.input(SWEEP.shape, sample=SWEEP), low, high))


def test_clip_by_attributes():
    assert types(check("Clip", (9,), opset=7, min=0.0, max=6.0)) == {"RELU6"}


@pytest.mark.parametrize("slope", [floats(0.2), floats(-2), normal(3, 1, 1), normal(5), (3, 1, 1)])
def test_prelu(slope):
    check("PRelu", (1, 3, 4, 5), slope)


@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Less", "GreaterOrEqual"])
@pytest.mark.parametrize("other", [(2, 3, 4), (3, 1), (), normal(4), normal(5, 1, 1, 4)])
def test_broadcasting(kind, other):
    check(kind, (2, 3, 4), other)
    check(kind, other, (2, 3, 4))


@pytest.mark.parametrize("exponent", [1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0, 1.7, np.int64(2)])
def test_pow(exponent):
    net = Net()
    net.check(net.Pow(net.Exp((3, 4)), exponent))


def test_pow_of_a_constant_base():
    assert types(check("Pow", 2.0, (3, 4))) == {"MUL", "EXP"}


def test_divisions_by_norms_have_int8_kernels():
    net = Net(13)
    x = net.input((2, 8))
    norm = net.Expand(net.Clip(net.ReduceL2(x, axes=[1]), 1e-12), net.Shape(x))
    deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), axes=[-1]), 1e-5))
    graph = net.check(net.Div(x, norm), net.Div(x, deviation), net.Div(x, net.ReduceSum(net.Sigmoid(x))))
    assert stays_int8(graph)
    assert "CONCATENATION" not in types(graph)


def test_a_divisor_that_may_be_negative_stays_a_division():
    net = Net()
    assert "DIV" in types(net.check(net.Div((3, 4), net.Add(net.Relu((3, 4)), -0.5))))


def test_logic_and_casts():
    net = Net()
    x, y = net.input((3, 4)), net.input((4,))
    above, below = net.Greater(x, y), net.LessOrEqual(x, 0.5)
    index = net.ArgMax(x, axis=1)
    net.check(
        net.Where(net.And(above, net.Not(below)), x, y),
        net.Cast(net.Xor(above, net.Or(above, below)), to=TensorProto.FLOAT),
        net.Where(net.Equal(index, ints(1)), ints(-1), net.Mod(index, ints(3))),
        net.Cast(net.Mul(x, 3.0), to=TensorProto.INT64),
        net.Cast(net.Relu(x), to=TensorProto.BOOL),
        net.OneHot(index, ints(4), floats(0, 2), axis=1),
        net.CastLike(index, x),
    )


def test_where_on_a_constant_condition_is_arithmetic():
    assert stays_int8(check("Where", normal(3, 1) > 0, (3, 4), 2.0))


@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("opset", "axis"), list(product([11, 13], [None, 0, 1, 2, -1])))
def test_softmax_keeps_its_older_meaning_below_opset_13(kind, opset, axis):
    check(kind, (2, 3, 4, 5), opset=opset, axis=axis)


@pytest.mark.parametrize("fill", [-np.inf, -1e9, -100.0])
@pytest.mark.parametrize("by_addition", [True, False])
def test_an_attention_mask_leaves_no_huge_constant(fill, by_addition):
    net, visible = Net(), np.tri(5, dtype=bool)
    logits = net.MatMul((2, 5, 4), (2, 4, 5))
    mask = np.where(visible, 0, fill).astype(np.float32)
    weights = net.Softmax(net.Add(logits, mask) if by_addition else net.Where(visible, logits, fill))
    graph = net.check(net.Where(net.IsNaN(weights), 0.0, weights))
    assert stays_int8(graph)
    assert max(np.abs(tensor.data).max() for tensor in graph.tensors() if tensor.is_constant) < 30


def test_attention_is_expanded_from_its_definition():
    assert stays_int8(check("Attention", (1, 2, 5, 4), (1, 2, 5, 4), (1, 2, 5, 4), opset=23, is_causal=1))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4,), (4,)),
        ((4,), (2, 4, 5)),
        ((3, 4), (4,)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 2)),
    ],
)
def test_matmul(left, right):
    check("MatMul", left, right)
    check("MatMul", left, normal(*right))
    check("MatMul", normal(*left), right)


@pytest.mark.parametrize(("a", "b", "alpha", "beta"), list(product([0, 1], [0, 1], [1.0, 0.5], [1.0, 2.0])))
@pytest.mark.parametrize("bias", [None, normal(5), normal(3, 1), (3, 5)])
def test_gemm(a, b, alpha, beta, bias):
    weights = normal(5, 4) if b else normal(4, 5)
    check("Gemm", (4, 3) if a else (3, 4), weights, bias, transA=a, transB=b, alpha=alpha, beta=beta)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(1, 2, 3, 4), (1, 2, 5, 4)]),
        ("bchw,nc->bnhw", [(1, 2, 3, 4), normal(5, 2)]),
        ("...ij,...jk", [(2, 3, 4), (2, 4, 5)]),
        ("ij,k->ki", [(2, 3), (4,)]),
        ("abc->ca", [(2, 3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    check("Einsum", *shapes, equation=equation)


@pytest.mark.parametrize("shape", [(2, 4, 6), (2, 4, 3, 6)])
def test_normalisations(shape):
    gain, offset, last = normal(4), normal(4, seed=1), normal(6)
    graphs = [
        check("BatchNormalization", shape, gain, offset, normal(4, seed=2), np.exp(normal(4, seed=3)), epsilon=0.01),
        check("InstanceNormalization", shape, gain, offset, epsilon=0.01),
        check("GroupNormalization", shape, gain, offset, num_groups=2, opset=21),
        check("LayerNormalization", shape, last, normal(6, seed=1), outputs=3),
        check("LayerNormalization", shape, normal(*shape[1:]), axis=1),
        check("RMSNormalization", shape, last, opset=23),
        check("LpNormalization", shape, axis=1),
        check("LpNormalization", shape, p=1),
        check("MeanVarianceNormalization", shape, axes=[0, 2]),
    ]
    assert all(map(stays_int8, graphs))


def test_batch_normalisation_with_computed_statistics():
    net = Net()
    assert "RSQRT" in types(net.check(net.BatchNormalization((1, 4, 6, 1), normal(4), normal(4), (4,), net.Abs((4,)))))


def test_scalers():
    check("ImageScaler", (1, 3, 2, 2), opset=7, scale=0.5, bias=[1.0, 2.0, 3.0])
    check("Scaler", (2, 3), domain="ai.onnx.ml", offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0])


@pytest.mark.parametrize("beta", [0.75, 0.5, 0.6])
def test_local_response_normalisation(beta):
    check("LRN", (1, 7, 3, 3), size=3, alpha=0.5, beta=beta, bias=2.0)


@pytest.mark.parametrize("kind", ["Mean", "Sum", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"])
@pytest.mark.parametrize(("axes", "keepdims"), list(product([None, [1], [-1, 0]], [0, 1])))
def test_reductions(kind, axes, keepdims):
    check(f"Reduce{kind}", (2, 3, 5), opset=11, axes=axes, keepdims=keepdims)
    check(f"Reduce{kind}", (2, 3, 5), axes and ints(*axes), keepdims=keepdims)


@pytest.mark.parametrize(("kind", "axis", "keep", "last"), list(product(["ArgMax", "ArgMin"], [0, -1], [0, 1], [0, 1])))
def test_arg_extremes_break_ties_as_onnx_does(kind, axis, keep, last):
    net = Net()
    net.check(getattr(net, kind)(net.Round((5, 2, 6)), axis=axis, keepdims=keep, select_last_index=last))


@pytest.mark.parametrize(("exclusive", "reverse"), list(product([0, 1], [0, 1])))
def test_cumulative_sum(exclusive, reverse):
    check("CumSum", (2, 5, 3), np.int64(1), exclusive=exclusive, reverse=reverse)


bounds = st.sampled_from([*range(-7, 8), 2**63 - 1, -(2**63)])


@settings(max_examples=100)
@given(bounds, bounds, st.sampled_from([1, 2, 3, -1, -2]), st.integers(-2, 1))
def test_slice(start, end, step, axis):
    net = Net()
    x = net.input((5, 6))
    # onnxruntime reads the largest end as "to the far side" whatever the step, and ONNX does not.
    end = min(end, 100) if step < 0 else end
    net.check(net.Concat(x, net.Slice(x, ints(start), ints(end), ints(axis), ints(step)), axis=axis))


def test_slice_and_split_in_every_opset():
    check("Slice", (4, 5, 6), opset=9, starts=[1, -3], ends=[3, 100], axes=[0, 2])
    check("Split", (4, 6), opset=11, axis=1, split=[1, 5], outputs=2)
    check("Split", (4, 6), opset=11, axis=-1, outputs=3)
    check("Split", (4, 6), ints(3, 1), outputs=2)
    check("Split", (4, 7), axis=1, num_outputs=3, outputs=3)


@pytest.mark.parametrize(
    "indices", [np.int64(-1), ints(2), ints(0, 2, 4), ints(3, 2, 1), ints(1, 1), ints([0, 4], [-1, 1])]
)
@pytest.mark.parametrize("axis", [0, -1])
def test_gather(indices, axis):
    check("Gather", (5, 2, 6), indices, axis=axis)


def test_embedding_and_other_gathers():
    net = Net()
    tokens = net.input((1, 4), sample=ints([3, 0, 9, 3]))
    net.check(net.Gather(normal(10, 5), tokens), net.GatherND((10, 3), net.Transpose(tokens)))
    check("GatherElements", (3, 4), ints([0, 3], [-1, 1], [2, 2]), axis=1)
    check("GatherND", (2, 3, 4), ints([[1], [0]], [[2], [2]]), batch_dims=1)


def test_assignment_to_a_slice_becomes_a_concatenation():
    places = np.moveaxis(np.indices((2, 5, 6)), 0, -1)[:, 1:3, 2:4]
    assert types(check("ScatterND", (2, 5, 6), places, (2, 2, 2))) == {"STRIDED_SLICE", "CONCATENATION"}
    check("ScatterND", (5, 3), ints([4], [0], [2]), (3, 3))


def test_shaping():
    check("Reshape", (2, 3, 4), ints(0, -1, 2))
    check("Flatten", (2, 3, 4), axis=-1)
    check("Squeeze", (1, 3, 1))
    check("Squeeze", (1, 3, 1), opset=11, axes=[-1])
    check("Unsqueeze", (3, 2), ints(-1, 0))
    check("Transpose", (2, 3, 4))
    check("Identity", (2, 3))
    check("Dropout", (2, 3), opset=7, ratio=0.3)
    check("Expand", (3, 1), ints(2, 1, 70))
    check("Tile", (2, 3), ints(9, 2))
    check("Trilu", (2, 4, 5), np.int64(1), upper=0)
    check("SpaceToDepth", (1, 2, 6, 9), blocksize=3)
    check("DepthToSpace", (1, 12, 2, 3), blocksize=2)
    check("DepthToSpace", (1, 12, 2, 3), blocksize=2, mode="CRD")


def test_sequences_leave_no_trace():
    net = Net()
    x = net.input((2, 7))
    chunks, columns = net.SplitToSequence(x, np.int64(3), axis=1), net.SplitToSequence(x, axis=1, keepdims=0)
    longer = net.SequenceInsert(columns, net.SequenceAt(columns, net.Sub(net.SequenceLength(chunks), np.int64(1))))
    net.check(net.SequenceAt(chunks, np.int64(-1)), net.ConcatFromSequence(longer, axis=0, new_axis=1))


@pytest.mark.parametrize("onesided", [0, 1])
def test_fourier_transforms(onesided):
    window = np.hanning(16).astype(np.float32)
    assert types(check("STFT", (2, 50, 1), np.int64(5), window, onesided=onesided, atol=1e-4)) == {"CONV_2D"}
    check("DFT", (2, 10, 3, 1), np.int64(8), onesided=onesided, atol=1e-4)
    check("DFT", (2, 3, 10, 2), inverse=onesided, opset=20, atol=1e-4)
