"""Every kind of layer, compiled by Vela, against LiteRT's reference kernels."""

from functools import cache

import numpy as np
import pytest

from edgeport.runtime import Runner
from edgeport.simulate import Simulator, verify
from tests.simulate.harness import Net, compiled
from tests.simulate.layers import LAYERS

WEIGHTS = ("conv", "depthwise", "transposed conv", "dense")
BUILDS = [
    # A target, its activations, whether Vela's legacy core compiles it, and the start of its layers' names.
    ("u55-128", "int8", False, ""),
    ("u85-256", "int8", False, ""),
    ("u55-256", "int16", False, ""),
    ("u85-1024", "int16", False, (*WEIGHTS, "logistic", "tanh", "leaky", "softmax", "add", "bilinear")),
    ("u65-256", "uint8", False, ("conv 1x1", "depthwise", "average", "add", "logistic", "softmax")),
    ("u65-512", "int8", True, ("conv 1", "conv to", "depthwise", "average", "subtract", "softmax", "bilinear c")),
    *((target, "int8", False, WEIGHTS) for target in ("u55-32", "u85-128", "u85-2048")),
]
NOT_FOR = {
    # What LiteRT has no kernel for, or Vela leaves to the CPU, refuses or gets wrong.
    "u55": ("greater", "select", "gather", "reverse"),
    "int16": ("argmax", "squared", "hard swish", "greater", "select", "prelu", "gelu", "matmul"),
}
ROUNDED = ("dense", "sum", "multiply")


def layers_of(build):
    target, dtype, _, wanted = build
    excluded = (*NOT_FOR.get(target[:3], ()), *NOT_FOR.get(dtype, ()))
    return [name for name in LAYERS if name.startswith(wanted) and not name.startswith(excluded)]


@cache
def side_by_side(build):
    """One graph holds all the layers, so that Vela runs once."""
    target, dtype, legacy, _ = build
    net = Net()
    graph, samples = net.integer(*(LAYERS[name](net) for name in layers_of(build)), dtype=dtype, count=1)
    # The default allocator would search for minutes among so many live tensors.
    options = ["--tensor-allocator", "LinearAlloc"]
    return graph, compiled(graph, target, fuse=False, legacy_core=legacy, cpu_ops=None, options=options), samples


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: f"{build[0]}-{build[1]}{'-legacy' * build[2]}")
def test_each_layer_equals_the_reference_but_for_known_rounding(build):
    graph, vela, samples = side_by_side(build)
    producers = vela.producers()
    on_cpu = [name for name, t in zip(layers_of(build), vela.outputs, strict=True) if producers[t].kind != "ethos-u"]
    assert not on_cpu, str(on_cpu)
    pairs = zip(Simulator(vela)(*samples[0]), Runner(graph, kernels="reference")(*samples[0]), strict=True)
    errors = {name: np.abs(a.astype(int) - b).max() for name, (a, b) in zip(layers_of(build), pairs, strict=True)}
    assert {name: error for name, error in errors.items() if error > name.startswith(ROUNDED)} == {}


@pytest.mark.parametrize("build", BUILDS[1:3], ids=lambda build: f"{build[0]}-{build[1]}{'-legacy' * build[2]}")
def test_each_layer_verifies(build):
    result = verify(*side_by_side(build))
    assert result.status in ("bit-exact", "close"), result
    assert result.largest_difference <= 1
