from pathlib import Path

import numpy as np
import pytest

import edgeport
from edgeport.graph import Builder, write_tflite
from edgeport.graph.read import load_tflite
from edgeport.hardware import find_target
from edgeport.importers import load
from edgeport.npu import compile_graph
from edgeport.options import PreprocessingOptions
from edgeport.quantize import Recipe, quantize
from edgeport.rewrites import build_in_preprocessing, channels_last, lower, simplify
from edgeport.runtime import Runner
from edgeport.samples import calibration
from edgeport.simulate import Simulator
from tests.pipeline.harness import DEMO, DEMO_SAMPLES
from tests.quantize.harness import conv, normal, samples_for

pytestmark = pytest.mark.xdist_group("compile")  # One worker, so that the fixtures are built once.


def silu_network():
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 16, 16, 4))
    return b.graph(conv(b, rng, b.silu(conv(b, rng, x, 16)), 8, name="first"), conv(b, rng, x, 8, name="second"))


def save(graph, name="net.tflite"):
    Path(name).write_bytes(write_tflite(graph))
    return name


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_it_gives_the_same_bytes_in_no_more_cycles(target):
    graph = quantize(silu_network(), samples_for(silu_network()))
    build = edgeport.compile(save(graph), target=target)
    assert build.compiled.cycles < compile_graph(graph, build.target, fuse=False).cycles
    compiled = load_tflite(build.files[1])
    assert [tensor.name for tensor in compiled.outputs] == ["first", "second"]
    for ours, theirs in zip(
        Simulator(compiled)(*build.example), Runner(graph, kernels="reference")(*build.example), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    assert not edgeport.compile("net.tflite", target=target, fuse=False).compiled.fused


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_layers_that_share_weights_keep_their_own_biases(target, activations):
    b, rng = Builder(), np.random.default_rng(0)
    x, weights = b.input("x", (1, 8, 8, 4)), b.constant(normal(rng, 16, 1, 1, 4))
    graph = b.graph(b.concat([b.conv(x, weights, normal(rng, 16)) for _ in range(3)]))
    graph = quantize(graph, samples_for(graph), Recipe(activations))
    assert "shared-weights" not in [finding.code for finding in edgeport.check(save(graph), target=target).findings]

    for op in graph.ops[1:3]:
        op.inputs[1] = graph.ops[0].inputs[1]
    stored = graph.stored(samples_for(graph)[0])
    (wanted,) = Runner(graph, kernels="reference")(*stored)
    plain = edgeport.check(save(graph), target=target)
    assert "shared-weights" in [finding.code for finding in plain.findings]
    assert np.abs(Simulator(plain.compiled.graph)(*stored)[0] - wanted.astype(int)).max() > 20
    (got,) = Simulator(edgeport.compile("net.tflite", target=target).compiled.graph)(*stored)
    np.testing.assert_allclose(got, wanted.astype(int), atol=0 if activations == "int8" else 1)


def test_a_float_file_is_refused_and_convert_rescues_it():
    name = save(silu_network())
    with pytest.raises(edgeport.ModelError, match=r"edgeport convert net\.tflite"):
        edgeport.compile(name)
    assert not edgeport.check(name).ok
    np.save("x.npy", np.concatenate([x for (x,) in samples_for(silu_network())]))
    build = edgeport.convert(name, calib="x.npy")
    assert build.compiled.cpu_ops == 0 and edgeport.check(build.files[0]).ok


def test_a_compiled_file_and_an_overwritten_input_are_refused(demo_build):
    with pytest.raises(edgeport.ModelError, match="compiled"):
        edgeport.compile(demo_build.files[1], target="ethos-u55-128")
    with pytest.raises(edgeport.UsageError, match="overwrite the input"):
        edgeport.compile(demo_build.files[0], name="shapes", output=demo_build.files[0].parent)


def test_our_own_int8_file_keeps_its_record(demo_build):
    build = edgeport.compile(demo_build.files[0], target="ethos-u85-128")
    assert (build.preprocessing, build.head.to_json()) == (demo_build.preprocessing, demo_build.head.to_json())


@pytest.mark.slow
def test_raw_outputs_are_cut_from_a_decoded_file():
    whole = simplify(channels_last(load(DEMO).graph))
    pictures = calibration(DEMO_SAMPLES, "shapes", whole, {}, PreprocessingOptions(std=(255,)), limit=12)
    whole = lower(build_in_preprocessing(whole, pictures.preprocessing), find_target("ethos-u55-128"))
    build = edgeport.compile(save(quantize(whole, pictures.inputs(whole))), outputs="raw")
    assert [tensor.shape[1] for tensor in build.graph.outputs] == [16, 16, 8, 8, 4, 4]
    assert edgeport.eval(build.files[0], DEMO_SAMPLES).metrics["map50"] > 90
