import numpy as np
from tflite_micro import runtime as micro

from edgeport.graph import write_tflite
from edgeport.quantize import quantize
from edgeport.runtime import Runner


def normal(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def conv(b, rng, x, channels, kernel=3, **options):
    depth = x.shape[3]
    weights = normal(rng, channels, kernel, kernel, depth, scale=(kernel * kernel * depth) ** -0.5)
    return b.conv(x, weights, normal(rng, channels, scale=0.1), **options)


def samples_for(graph, count=24, seed=1):
    rng = np.random.default_rng(seed)
    return [[normal(rng, *tensor.shape) for tensor in graph.inputs] for _ in range(count)]


def run_micro(graph, inputs):
    """Real outputs from TFLite Micro, which checks parameters more strictly than LiteRT."""
    interpreter = micro.Interpreter.from_bytes(write_tflite(graph), arena_size=4 << 20)
    for index, (tensor, value) in enumerate(zip(graph.inputs, inputs, strict=True)):
        interpreter.set_input(tensor.stored(value), index)
    interpreter.invoke()
    return [tensor.real(interpreter.get_output(index)) for index, tensor in enumerate(graph.outputs)]


def decibels(graph, integer, samples):
    """The worst output's signal-to-noise ratio: the integer graph in TFLite Micro against the float one in LiteRT."""
    runner = Runner(graph)
    wanted = zip(*(runner(*sample) for sample in samples), strict=True)
    got = zip(*(run_micro(integer, sample) for sample in samples), strict=True)
    return min(
        10 * np.log10(np.square(np.array(a)).sum() / np.square(np.subtract(a, b)).sum())
        for a, b in zip(wanted, got, strict=True)
    )


def quantized_well(graph, at_least=28, recipe=None):
    integer = quantize(graph, samples_for(graph), recipe)
    integer.validate()
    assert decibels(graph, integer, samples_for(graph)[:6]) > at_least
    return integer
