"""`--compress auto`: coarser weights where the NPU waits for them, and the sensitivities that choose their steps."""

from dataclasses import replace

import numpy as np
import pytest

import edgeport
from edgeport import stages
from edgeport.graph import Builder, Quant, write_tflite
from edgeport.job import Job
from edgeport.options import Options
from edgeport.progress import silent
from edgeport.quantize import Quantizer, Recipe, sensitivities
from edgeport.runtime import Runner
from edgeport.search import Evaluator, best_build
from edgeport.search.compression import compressed, faster_steps
from edgeport.search.placement import finest_build


def weights(rng, outputs, kernel, inputs):
    return (rng.standard_normal((outputs, kernel, kernel, inputs)) / kernel / inputs**0.5).astype(np.float32)


def network(folder, side, width):
    """On a 4x4 grid each weight is used 16 times, so flash bounds the layers; on 24x24 the multipliers do."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, side, side, 2))
    for outputs in (width, width, width, 8):
        x = b.silu(b.conv(x, weights(rng, outputs, 3, x.shape[3])))
    (folder / "m.tflite").write_bytes(write_tflite(b.graph(x)))
    np.save(folder / "x.npy", rng.standard_normal((2048 // side**2 + 16, side, side, 2), np.float32))
    return folder / "m.tflite", {"calib": folder / "x.npy", "target": "ethos-u55-128", "output": folder / "out"}


def evaluator(model, options):
    job = Job.of(model, Options.parse("convert", options), silent)
    return Evaluator(stages.cut(stages.load(model, job), job), job)


@pytest.fixture(scope="module")
def slow_flash(tmp_path_factory):
    model, options = network(tmp_path_factory.mktemp("flash"), 4, 48)
    evaluate = evaluator(model, options)
    return model, options, evaluate, finest_build(evaluate, evaluate.job.options)


def test_the_default_is_faster_and_says_what_it_saved(slow_flash):
    model, options, evaluate, finest = slow_flash
    build = edgeport.convert(model, **options)
    assert build.compiled.cycles < 0.95 * finest.compiled.cycles
    assert build.accuracy.agreement.value > evaluate.accuracy(finest.plan).agreement.value - 2
    saved = build.to_json()["compression"]
    assert (saved["finest_cycles"], saved["finest_flash_bytes"]) == (finest.compiled.cycles, len(finest.compiled.model))
    off = best_build(evaluate, replace(evaluate.job.options, compress="off"))
    assert off.compiled.model == finest.compiled.model


def test_more_error_buys_more_cycles_but_never_poor_agreement(slow_flash, monkeypatch):
    *_, evaluate, finest = slow_flash
    assert compressed(evaluate, finest, 4).compiled.cycles < compressed(evaluate, finest).compiled.cycles
    monkeypatch.setattr(type(evaluate.accuracy(finest.plan).agreement), "poor", True)
    assert compressed(evaluate, finest, 4) is finest


@pytest.mark.parametrize("computes_in_integers", [False, True])
def test_weights_stored_as_int8_are_coarsened_unless_their_layer_was_quantized(slow_flash, computes_in_integers):
    *_, evaluate, finest = slow_flash
    graph = evaluate.lowered(finest.plan).graph.copy()
    for op in (op for op in graph.ops if op.type == "CONV_2D"):
        stored = op.inputs[1]
        stored.quant = Quant.of(np.abs(stored.value).max(axis=(1, 2, 3)) / 127)
        stored.data = stored.quant.dequantize(stored.quant.quantize(stored.value))
        op.output.quant = Quant.of(0.03) if computes_in_integers else None
    quantizer = Quantizer(graph, finest.model.calibration_samples, finest.plan.recipe)
    steps = faster_steps(replace(finest, model=replace(finest.model, quantizer=quantizer)), 4)
    assert bool(steps) != computes_in_integers


def test_a_model_that_does_not_wait_for_flash_costs_no_further_run_of_vela(tmp_path, monkeypatch):
    evaluate = evaluator(*network(tmp_path, 24, 16))
    finest = finest_build(evaluate, evaluate.job.options)
    monkeypatch.setattr(stages, "compile", None)
    assert best_build(evaluate, evaluate.job.options) is finest


@pytest.mark.parametrize(
    "recipe", [Recipe(), Recipe(compensated_depth=0), Recipe(compensated_depth=0, keep_inputs=True)]
)
def test_sensitivities_predict_the_error_that_coarse_weights_cause(recipe):
    """Two layers are summed, one with a tenth of the other's gain. LiteRT measures the error."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 8, 8, 32))
    strong, weak = (b.conv(x, weights(rng, 32, 1, 32)) for _ in range(2))
    graph = b.graph(b.conv(b.op("ADD", strong, b.op("MUL", weak, 0.1)), weights(rng, 32, 1, 32)))
    samples = [[rng.standard_normal(x.shape, np.float32)] for _ in range(16)]
    quantizer = Quantizer(graph, samples, replace(recipe, activations="int16", equalise=False))
    expected = np.array([Runner(graph)(*sample)[0] for sample in samples])
    for layer, sensitivity in sensitivities(quantizer, quantizer.layers[:2]).items():
        runner = Runner(quantizer.quantize({layer.name: np.full(32, 0.2)}), kernels="reference")
        errors = np.array([runner.real(*sample)[0] for sample in samples]) - expected
        measured = len(samples) * np.square(errors).mean() / expected.var()
        assert sensitivity.sum() * 0.2**2 == pytest.approx(measured, rel=0.3)
