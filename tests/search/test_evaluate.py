"""The memoised route from a plan to a build, and the strategies over it."""

from collections import Counter
from dataclasses import replace

import pytest

import edgeport
from edgeport import stages
from edgeport.graph import write_tflite
from edgeport.hardware import Constraints
from edgeport.job import Job
from edgeport.options import Options
from edgeport.progress import silent
from edgeport.search import Evaluator, Plan
from edgeport.text import kib
from tests.pipeline.harness import DEMO_SAMPLES, save_convolutions, save_pixels

STAGES = ("resize", "lower", "calibrate", "quantize", "compile")


@pytest.fixture
def evaluate(tmp_path):
    model = save_convolutions(tmp_path / "m.onnx", widths=(16, 16))
    options = Options.parse("convert", {"calib": save_pixels(tmp_path / "p.npy"), "std": 255})
    job = Job.of(model, options, silent)
    return Evaluator(stages.cut(stages.load(model, job), job), job)


@pytest.fixture
def calls(monkeypatch):
    counter = Counter()
    for name in STAGES:

        def counted(*arguments, name=name, stage=getattr(stages, name)):  # noqa: B008
            counter[name] += 1
            return stage(*arguments)

        monkeypatch.setattr(stages, name, counted)
    return counter


def coarser(candidate):
    layers = candidate.model.quantizer.layers
    return candidate.plan.with_weight_steps({layer.name: 16 * layer.finest_scales for layer in layers})


def test_a_plan_repeats_only_the_stages_that_read_what_changed(evaluate, calls):
    first = evaluate(Plan())
    assert calls == dict.fromkeys(STAGES, 1)
    for plan, repeated in (
        (Plan(), ()),
        (Plan(optimise="size"), ("compile",)),
        (coarser(first), ("quantize", "compile")),
        (Plan(recipe=replace(first.plan.recipe, clip_penalty=None)), ("calibrate", "quantize", "compile")),
    ):
        calls.clear()
        evaluate(plan)
        assert calls == dict.fromkeys(repeated, 1), plan


def test_a_build_does_not_depend_on_the_plans_before_it(evaluate):
    finest = evaluate(Plan())
    coarse = evaluate(coarser(finest))
    assert coarse.compiled.flash_bytes < finest.compiled.flash_bytes
    again = stages.quantize(evaluate.calibrated(Plan()), {}, (), ())
    assert write_tflite(again.graph) == write_tflite(finest.model.graph)
    assert Evaluator(evaluate.network, evaluate.job)(coarse.plan).compiled.model == coarse.compiled.model


def test_following_the_size_advice_gives_the_build_that_it_describes(tmp_path):
    model = save_convolutions(tmp_path / "m.onnx", (128, 128), (16,))
    options = {"calib": DEMO_SAMPLES, "std": 255, "arena_limit": "120KiB", "target": "ethos-u55-128", "verify": False}
    with pytest.raises(edgeport.ModelError) as error:
        edgeport.convert(model, output=tmp_path, **options)
    (overflow,) = (finding for finding in error.value.findings if finding.code == "arena-overflow")
    flag, size = overflow.rerun
    followed = edgeport.convert(model, output=tmp_path, input_size=size, **options)
    assert flag == "--input-size" and f"an arena of {kib(followed.npu['arena_bytes'])}" in overflow.fix


@pytest.mark.parametrize(
    ("arena", "flash", "operators", "violated"),
    [
        (100, 50, ["ethos-u", "PAD"], set()),
        (101, 49, [], {"arena"}),
        (100, 51, [], {"total"}),
        (10, 61, [], {"flash budget"}),
        (10, 81, ["FLOOR"], {"flash", "flash budget", "operators"}),
    ],
)
def test_constraints_name_each_limit_that_is_passed(arena, flash, operators, violated):
    constraints = Constraints(arena=100, flash=80, total=150, flash_budget=60, operators=("PAD",))
    assert constraints.violations(arena, flash, operators) == violated
