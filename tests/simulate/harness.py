"""Make integer graphs of any activation type from float ones, compile them with the real Vela, and run them."""

from dataclasses import replace

import numpy as np

from edgeport.graph import Builder, Graph, Quant, data_input
from edgeport.hardware import find_target
from edgeport.npu import compile_graph
from edgeport.runtime import Runner

WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
KEEP_SCALE = """AVERAGE_POOL_2D CONCATENATION GATHER MAX_POOL_2D MAXIMUM MINIMUM MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN
    RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SPACE_TO_DEPTH SPLIT STRIDED_SLICE TILE TRANSPOSE"""


class Net(Builder):
    """A builder with seeded weights, whose layers are named after their position."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def multi(self, type, *inputs, **options):
        self.sources = (f"{type.lower()}_{len(self.ops)}",)
        return super().multi(type, *inputs, **options)

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def random_conv(self, x, channels, kernel=(3, 3), **options):
        weights = self.normal(channels, *kernel, x.shape[3]) / np.sqrt(np.prod(kernel) * x.shape[3])
        return self.conv(x, weights, self.normal(channels) / 4, **options)

    def random_depthwise(self, x, kernel=(3, 3), multiplier=1, **options):
        channels = x.shape[3] * multiplier
        weights = self.normal(1, *kernel, channels) / np.sqrt(np.prod(kernel))
        return self.conv(x, weights, self.normal(channels) / 4, depthwise=True, **options)

    def random_dense(self, x, channels, **options):
        weights = self.normal(channels, x.shape[-1]) / np.sqrt(x.shape[-1])
        return self.dense(x, weights, self.normal(channels) / 4, **options)

    def integer(self, *outputs, dtype="int8", count=4):
        """The graph with `dtype` activations, and stored samples for it."""
        graph = self.graph(*outputs)
        real = [[self.normal(*tensor.shape) for tensor in graph.inputs] for _ in range(count)]
        _quantize(graph, real[0], dtype)
        return graph, [[t.stored(x) for t, x in zip(graph.inputs, sample, strict=True)] for sample in real]


def compiled(graph, target, cpu_ops=0, memory_mode=None, **options):
    """Every operator must go to the NPU, unless `cpu_ops` says otherwise."""
    generic = find_target(f"ethos-{target}")
    result = compile_graph(graph, replace(generic, memory_mode=memory_mode or generic.memory_mode), **options)
    assert cpu_ops in (None, result.cpu_ops)
    return result.graph


def noise(graph, count):
    rng = np.random.default_rng(0)
    return [[rng.integers(0, 256, t.shape).astype(t.dtype) for t in graph.inputs] for _ in range(count)]


def changed(graph, index, edit):
    """A copy in which `edit` has altered the bytes of the NPU's command stream (`index` 0) or constants (1)."""
    graph = graph.copy()
    tensor = next(op for op in graph.ops if op.kind == "ethos-u").inputs[index]
    tensor.data = tensor.data.copy()
    edit(tensor.data.view(np.uint8))
    return graph


def commands(stream, opcode):
    """Each command of a payload that has this opcode, as a view of its words."""
    words, position, found = stream.view("<u4"), 8, []
    while position < len(words):
        length = 2 if words[position] & 0x4000 else 1
        if words[position] & 0xFFFF == opcode:
            found.append(words[position : position + length])
        position += length
    return found


def _quantize(graph, sample, dtype):
    parameters = {t: op for op in graph.ops if op.type in WEIGHTED for t in op.inputs if t.is_constant and t.is_float}
    tensors = [t for t in graph.tensors() if t.is_float and t not in parameters]
    identities = [(op, op.type) for op in graph.ops if op.type == "QUANTIZE"]
    for op, _ in identities:
        op.type = "RELU6"  # A float QUANTIZE cannot run; this one gives the result a range of its own.
    values = dict(zip(tensors, Runner(Graph(graph.inputs, tensors, graph.ops))(*sample), strict=True))
    for op, type in identities:
        op.type = type
    groups = {tensor: [tensor] for tensor in tensors}
    for op in graph.ops:
        if op.type in KEEP_SCALE.split():
            group = list({m: None for t in (*op.inputs, *op.outputs) if t in groups for m in groups[t]})
            groups.update(dict.fromkeys(group, group))
    fixed = {op.output: quant for op in graph.ops if (quant := _fixed_scale(op.type, dtype))}
    for tensor, group in groups.items():
        spanning = _spanning(min(values[t].min() for t in group), max(values[t].max() for t in group), dtype)
        _store(tensor, next((fixed[t] for t in group if t in fixed), spanning), dtype)
    for op in graph.ops:
        if op.type == "PRELU" and dtype == "int16":
            alpha = op.inputs[1]
            alpha.data = alpha.real(alpha.data)
            _store(alpha, Quant.of(np.abs(alpha.data).max() / 127), "int8")
    for tensor, op in parameters.items():
        if tensor is not op.inputs[1]:
            scales = np.array(op.inputs[1].quant.scales) * data_input(op).quant.scale
            _store(tensor, Quant.of(scales), "int64" if dtype == "int16" else "int32")
        elif dtype == "uint8":
            _store(tensor, _spanning(tensor.data.min(), tensor.data.max(), dtype), dtype)
        else:
            axis = WEIGHTED[op.type]
            largest = np.abs(np.moveaxis(tensor.data, axis, 0)).reshape(tensor.shape[axis], -1).max(axis=1)
            _store(tensor, Quant.of(np.maximum(largest, 1e-3) / 127, 0, axis), "int8")


def _store(tensor, quant, dtype):
    tensor.quant, tensor.dtype = quant, dtype
    if tensor.is_constant:
        tensor.data = quant.quantize(tensor.data, dtype)


def _spanning(low, high, dtype):
    low, high = min(low, 0), max(high, 1e-3)
    if dtype == "int16":
        return Quant.of(max(-low, high) / 32767)
    scale = (high - low) / 255
    return Quant.of(scale, np.iinfo(dtype).min + round(-low / scale))


def _fixed_scale(type, dtype):
    if type not in ("LOGISTIC", "SOFTMAX", "TANH"):
        return None
    if dtype == "int16":
        return Quant.of(2**-15)
    return Quant.of(2**-7, np.iinfo(dtype).min + 128) if type == "TANH" else Quant.of(2**-8, np.iinfo(dtype).min)
