"""Small uses of every supported ONNX operator, from which `graphs.py` draws.

A step takes the network and a float NCHW tensor, and returns a float tensor of any rank. It keeps its operator within
its domain: no logarithm of a negative number, no division by nearly zero.
"""

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.importers.onnx.harness import floats, ints

STEPS = {}
"""By the operator that the step is there for."""
DISCONTINUOUS = set()
"""Operators whose result jumps, so that a rounding error in the input can be a large error in the output."""
MICROSOFT = "com.microsoft"


def step(kinds, jumps=False):
    def register(function):
        STEPS.update(dict.fromkeys(kinds.split(), function))
        DISCONTINUOUS.update(kinds.split() if jumps else ())
        return function

    return register


def positive(net, x):
    return net.Add(net.Abs(x), 0.5)


def bounded(net, x):
    return net.Clip(x, -1.2, 1.2)


@step("Abs Celu Cos Dropout Elu Erf HardSigmoid HardSwish Identity Mish Neg Relu Selu Sigmoid Sin Softplus Softsign")
@step("Tanh")
@step("Ceil Floor Round Sign ThresholdedRelu", jumps=True)
def unary(net, kind, x):
    return net.node(kind, x)


@step("Cosh Exp Sinh Tan")
def steep(net, kind, x):
    return net.node(kind, bounded(net, x))


@step("Log Reciprocal Sqrt")
def of_positive(net, kind, x):
    return net.node(kind, positive(net, x))


@step("Pow")
def power(net, kind, x):
    if net.pick(True, False, False):
        return net.Pow(net.pick(0.5, 2.0), bounded(net, x))
    return net.Pow(positive(net, x), net.pick(2.0, 3.0, 0.5, 0.3, -0.5, -1.0, 1.5))


@step("Clip")
def clip(net, kind, x):
    return net.Clip(x, *net.pick((0.0, 6.0), (-1.0, 1.0), (-0.7, 1.9), (None, 0.5), (0.0, 1.0)))


@step("LeakyRelu")
def leaky_relu(net, kind, x):
    return net.LeakyRelu(x, alpha=net.pick(0.01, 0.1, 0.3, 1.5, -0.2))


@step("PRelu")
def prelu(net, kind, x):
    return net.PRelu(x, net.normal(net.pick(1, net.shape(x)[1]), 1, 1) / 3)


@step("Gelu")
def gelu(net, kind, x):
    return net.Gelu(x, **net.pick({}, {"approximate": "tanh"}, {"domain": MICROSOFT}))


@step("SiLU")
def silu(net, kind, x):
    return net.Mul(x, net.node(net.pick("Sigmoid", "HardSigmoid"), x))


@step("Softmax LogSoftmax")
def softmax(net, kind, x):
    return net.node(kind, x, axis=net.axis(x))


@step("Add Sub Mul Max Min Sum Mean")
def binary(net, kind, x):
    return net.node(kind, *net.rng.permutation(np.array([x, net.operand(x)], object)))


@step("Div")
def divide(net, kind, x):
    return net.Div(x, positive(net, net.operand(x)))


@step("Mod", jumps=True)
def modulo(net, kind, x):
    return net.Mod(net.Abs(x), 1.5, fmod=1)


@step("Equal Greater GreaterOrEqual Less LessOrEqual Where", jumps=True)
def compare(net, kind, x):
    condition = net.node("Less" if kind == "Where" else kind, x, 100.0 if kind == "Equal" else net.operand(x))
    return net.Where(condition, net.operand(x), net.Neg(x))


@step("And Or Xor Not Cast CastLike IsInf IsNaN", jumps=True)
def logic(net, kind, x):
    mask = net.node(kind, x) if kind.startswith("Is") else net.Greater(x, 0.3)
    if kind in ("And", "Or", "Xor"):
        mask = net.node(kind, mask, net.Less(x, net.pick(-0.5, 1.3) if kind != "And" else 1.3))
    mask = net.Not(mask) if kind == "Not" else mask
    return net.Add(x, net.CastLike(mask, x) if kind == "CastLike" else net.Cast(mask, to=TensorProto.FLOAT))


@step("ArgMax ArgMin OneHot", jumps=True)
def arg_max(net, kind, x):
    axis = net.axis(x)
    if kind == "OneHot":
        return net.OneHot(net.ArgMax(x, axis=axis, keepdims=0), ints(net.shape(x)[axis]), floats(0, 1), axis=axis)
    return net.Cast(net.node(kind, x, axis=axis), to=TensorProto.FLOAT)


def window(net, x, largest_stride=3):
    kernel = [net.between(1, min(size, 4)) for size in net.shape(x)[2:]]
    strides = net.pick([1, 1], [2, 2], [net.between(1, largest_stride) for _ in kernel])
    pads = [net.between(0, size - 1) for size in kernel * 2]
    same = [{"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER") if np.less_equal(strides, kernel).all()]
    return {"kernel_shape": kernel, "strides": strides} | net.pick({}, {"pads": pads}, *same)


@step("Conv ConvTranspose")
def convolution(net, kind, x):
    depth, options = net.shape(x)[1], window(net, x, 4 if kind == "Conv" else 3)
    group = net.pick(1, 1, depth, 2 - depth % 2)
    outputs = net.pick(1, 2) if group == depth > 1 else net.between(2, 9)
    if "auto_pad" not in options and net.pick(True, False, False):
        options["dilations"] = [2, 2]
    channels = (outputs * group, depth // group) if kind == "Conv" else (depth, outputs)
    weights = net.normal(*channels, *options["kernel_shape"]) / np.float32(depth // group) ** 0.5
    return net.node(kind, x, weights, net.normal(outputs * group) / 4, group=group, **options)


@step("MaxPool AveragePool LpPool")
def pool(net, kind, x):
    options = window(net, x)
    if kind != "LpPool" and "auto_pad" not in options:
        options["ceil_mode"] = net.pick(0, 1)
    if kind == "AveragePool" and not options.get("ceil_mode"):
        options["count_include_pad"] = net.pick(0, 1)
    return net.node(kind, x, **options)


@step("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(net, kind, x):
    return net.node(kind, x)


@step("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare")
def reduce(net, kind, x):
    x = positive(net, x) if kind == "ReduceLogSum" else x
    return net.node(kind, x, ints(*net.pick([1], [1], [2], [3], [2, 3], [1, 2])), keepdims=net.pick(0, 1, 1))


@step("ReduceProd")
def product(net, kind, x):
    return net.ReduceProd(net.Slice(bounded(net, x), ints(0), ints(3), ints(1)), ints(1))


@step("attention")
def spatial_attention(net, kind, x):
    axis = net.axis(x)
    kinds = net.rng.permutation(["ReduceMean", "ReduceMax", "ReduceMin"])[:2]
    return net.Concat(*(net.node(str(kind), x, ints(axis)) for kind in kinds), axis=axis)


@step("CumSum")
def cumulative_sum(net, kind, x):
    return net.CumSum(x, np.int64(net.axis(x)), exclusive=net.pick(0, 1), reverse=net.pick(0, 1))


@step("Gemm")
def gemm(net, kind, x):
    rows = net.Flatten(x, axis=net.pick(1, 2, 3))
    return net.Gemm(rows, net.normal(6, net.shape(rows)[1]), net.normal(6), transB=1, alpha=net.pick(1.0, 0.5))


@step("MatMul")
def matmul(net, kind, x):
    if net.pick(True, False):
        return net.MatMul(x, net.Transpose(net.Tanh(x), perm=[0, 1, 3, 2]))
    return net.MatMul(x, net.normal(net.shape(x)[3], 5))


@step("Einsum")
def einsum(net, kind, x):
    if net.pick(True, False):
        return net.Einsum(x, net.Tanh(x), equation="nchw,ndhw->ncd")
    return net.Einsum(x, net.normal(net.shape(x)[1], 5), equation="nchw,cd->ndhw")


@step("BatchNormalization InstanceNormalization GroupNormalization")
def channel_normalization(net, kind, x):
    depth = net.shape(x)[1]
    scale, bias = 1 + net.normal(depth) / 4, net.normal(depth) / 4
    if kind == "BatchNormalization":
        return net.node(kind, x, scale, bias, net.normal(depth) / 4, 1 + np.abs(net.normal(depth)))
    groups = {"num_groups": 2 - depth % 2} if kind == "GroupNormalization" else {}
    return net.node(kind, net.varied(x), scale, bias, **groups)


@step("LayerNormalization")
def layer_normalization(net, kind, x):
    axis = net.axis(x)
    shape = net.shape(x)[axis:]
    return net.node(kind, net.varied(x), 1 + net.normal(*shape) / 4, net.normal(*shape) / 4, axis=axis, epsilon=0.05)


@step("LRN LpNormalization MeanVarianceNormalization")
def other_normalization(net, kind, x):
    options = {"LRN": {"size": 3, "alpha": 0.5}, "LpNormalization": {"axis": net.axis(x), "p": net.pick(1, 2)}}
    return net.node(kind, positive(net, x) if kind == "LpNormalization" else net.varied(x), **options.get(kind, {}))


@step("Scaler")
def scaler(net, kind, x):
    return net.Scaler(net.Flatten(x), offset=[0.3], scale=[1.7], domain="ai.onnx.ml")


@step("Pad")
def pad(net, kind, x):
    mode, axes = net.pick("constant", "constant", "reflect", "edge", "wrap"), net.pick([2, 3], [2, 3], [1], [3])
    amounts = [net.between(0, min(net.shape(x)[axis] - 1, 2)) for axis in axes * 2]
    return net.Pad(x, ints(*amounts), net.pick(0.0, 0.7), ints(*axes), mode=mode)


@step("Resize")
def resize(net, kind, x):
    rule = net.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    mode = net.pick("nearest", "nearest", "linear", "linear", "cubic")
    options = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": "floor"}
    if net.pick(True, False):
        return net.Resize(x, None, floats(1, 1, *net.pick((2, 2), (2, 2), (4, 4), (3, 3), (1, 2))), **options)
    return net.Resize(x, None, None, ints(*net.shape(x)[:2], net.between(2, 11), net.between(2, 11)), **options)


@step("Slice")
def slice_(net, kind, x):
    axis = net.axis(x)
    start, end, stride = net.pick((1, 99, 1), (0, -1, 1), (0, 99, 2), (1, 99, 3), (-1, -99, -1))
    return net.Slice(x, ints(start), ints(end), ints(axis), ints(stride))


@step("Split")
def split(net, kind, x):
    axis = net.axis(x)
    first, second = net.Split(x, axis=axis, num_outputs=2, outputs=2)
    return net.Concat(net.node(net.pick("Relu", "Tanh", "Identity"), second), first, axis=axis)


@step("Concat")
def concatenate(net, kind, x):
    return net.Concat(x, net.Mul(x, net.operand(x)), *net.pick([], [net.normal(*net.shape(x))]), axis=net.axis(x))


@step("Gather GatherElements GatherND ScatterND")
def index(net, kind, x):
    shape, axis = net.shape(x), net.axis(x)
    if kind == "GatherND":
        return net.GatherND(x, np.array([[0, net.between(0, shape[1] - 1)] for _ in range(3)]))
    if kind == "ScatterND":
        return net.ScatterND(x, np.array([[0, shape[1] - 1]]), net.ReduceMean(x, ints(1), keepdims=0))
    return net.node(kind, x, net.rng.integers(0, shape[axis], 4 if kind == "Gather" else shape), axis=axis)


@step("Trilu")
def triangle(net, kind, x):
    return net.Trilu(x, upper=net.pick(0, 1))


@step("Transpose")
def transpose(net, kind, x):
    return net.Transpose(x, perm=[0, *net.rng.permutation([1, 2, 3]).tolist()])


@step("Reshape Squeeze Unsqueeze Flatten")
def reshape(net, kind, x):
    _, depth, height, width = net.shape(x)
    if kind == "Reshape":
        return net.Reshape(x, ints(*net.pick((1, width, depth, height), (1, depth, 1, -1), (1, -1, width, 1))))
    return net.Flatten(x, axis=2) if kind == "Flatten" else net.Squeeze(net.Unsqueeze(x, ints(2)), ints(0))


@step("Shape Size ConstantOfShape Constant")
def shape_arithmetic(net, kind, x):
    if kind == "Size":
        return net.Reshape(x, net.Concat(ints(1), net.Unsqueeze(net.Size(x), ints(0)), axis=0))
    value = numpy_helper.from_array(floats(0.4))
    return net.Add(
        x, net.Constant(value=value) if kind == "Constant" else net.ConstantOfShape(net.Shape(x), value=value)
    )


@step("DepthToSpace")
def depth_to_space(net, kind, x):
    deep = net.Conv(x, net.normal(net.pick(4, 8, 12), net.shape(x)[1], 1, 1) / 2)
    return net.DepthToSpace(deep, blocksize=2, mode=net.pick("DCR", "CRD"))


@step("SpaceToDepth")
def space_to_depth(net, kind, x):
    return net.SpaceToDepth(net.Pad(x, ints(*[0] * 6, *np.mod(net.shape(x)[2:], 2))), blocksize=2)


@step("Tile")
def tile(net, kind, x):
    return net.Tile(x, ints(1, *(net.pick(1, 2) for _ in range(3))))


@step("Expand")
def expand(net, kind, x):
    return net.Expand(net.ReduceMax(x, ints(net.axis(x))), ints(*net.shape(x)))


@step("SplitToSequence SequenceAt SequenceInsert SequenceConstruct SequenceEmpty SequenceLength ConcatFromSequence")
def sequence(net, kind, x):
    axis = net.axis(x)
    parts = net.SplitToSequence(x, axis=axis)
    last = net.SequenceAt(parts, net.Sub(net.SequenceLength(parts), np.int64(1)))
    others = net.SequenceInsert(net.SequenceEmpty(), x) if kind == "SequenceEmpty" else net.SequenceConstruct(x)
    return net.ConcatFromSequence(net.SequenceInsert(others, net.Tanh(last)), axis=axis)


@step("RNN GRU LSTM")
def recurrent(net, kind, x):
    rows, depth = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind], net.shape(x)[1]
    steps = net.Slice(net.Transpose(net.Reshape(x, ints(1, depth, -1)), perm=[2, 0, 1]), ints(0), ints(3), ints(0))
    weights = net.normal(1, rows, depth) / 3, net.normal(1, rows, 4) / 3, net.normal(1, 2 * rows) / 4
    return net.node(kind, steps, *weights, hidden_size=4, direction=net.pick("forward", "reverse"))


@step("DFT STFT")
def spectrum(net, kind, x):
    signal = net.Slice(net.Reshape(x, ints(1, -1, 1)), ints(0), ints(32), ints(1))
    if kind == "DFT":
        return net.DFT(signal, onesided=net.pick(0, 1))
    return net.STFT(signal, np.int64(4), np.hanning(8).astype(np.float32), np.int64(8))
