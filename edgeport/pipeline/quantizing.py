"""From a shaped float graph to a compiled int8 one, with what that cost in accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from edgeport import rewrites, samples, search
from edgeport.build import Accuracy
from edgeport.checks import conversion as rules
from edgeport.errors import BadSamples, Rejected
from edgeport.evaluate import Agreement, agreement, score_graph
from edgeport.evaluate.agreement import judge_agreement
from edgeport.evaluate.signals import within_tolerance
from edgeport.evaluate.states import with_tested_states
from edgeport.graph import Array, Graph
from edgeport.manifest import Preprocessing
from edgeport.pipeline.draft import Draft, compile_best, random_samples, with_usage
from edgeport.pipeline.int16 import with_int8_fallback
from edgeport.pipeline.options import BuildOptions
from edgeport.pipeline.shaping import Shaped
from edgeport.quantize import Effort, Layer, Quantizer, Recipe, Samples, layer_errors, needs_samples
from edgeport.quantize.layer_errors import MOST_SAMPLES
from edgeport.rewrites.driver import RewriteFailed
from edgeport.runtime import Runner, side_threads
from edgeport.samples import Calibration, InputSpec, Lazy, PreprocessingOptions, input_values
from edgeport.search import Choice
from edgeport.search.remedies import Attempt, find_remedy

_HOLD_OUT_ONE_IN = 8
_MOST_HELD_OUT = 32
_GENERATED_COMPARED = 8
_SLOW_IN_VELA = 2_000_000
"""With more weights than this, the default effort tries only two forms of a model."""
_REWRITE_TOLERANCE = 0.1
"""Loose, since a mean of 127.5 moves the padding by half a level, and a softmax magnifies that."""


@dataclass(frozen=True)
class QuantizeOptions:
    calib: Path | str | None
    overrides: PreprocessingOptions
    effort: Effort
    activations: str
    flash_budget: int | None


def quantize_and_compile(
    shaped: Shaped, metadata: Mapping[str, str], wanted: QuantizeOptions, options: BuildOptions
) -> Draft:
    options.progress("Reading samples", 0, 1)
    found = _find_samples(shaped, metadata, wanted, options)
    preprocessing = found.preprocessing and replace(found.preprocessing, built_in=True)
    graph = with_usage(lowered(shaped.graph, preprocessing, options), preprocessing, shaped.head)
    findings = shaped.findings + found.findings
    if found.generated and needs_samples(graph):
        _require_consent(wanted, options)
        findings += rules.generated_calibration(options.name)

    # Before the long part, since this is where labels that cannot be used show.
    float_scores = None
    if options.data:
        float_scores = score_graph(graph, shaped.head, preprocessing, options.data, progress=options.progress)
    inputs = found.inputs(graph)
    _require_unchanged(shaped.graph, graph, found)
    graph, unlike = with_tested_states(graph, inputs)
    findings += rules.assumed_no_state(unlike)
    calibrating, judging = (inputs, inputs[:_GENERATED_COMPARED]) if found.generated else _hold_out(inputs)
    recipe = Recipe.of(wanted.effort, wanted.activations, wanted.flash_budget is not None, found.generated)
    quantizer = Quantizer(graph, calibrating, recipe, options.progress)
    choice, finest = _compile(quantizer, calibrating, wanted, options)

    def compare(integer: Graph) -> Agreement:
        if found.generated:
            return agreement(graph, integer, shaped.head, judging, True, options.progress)
        unseen = [] if judging is calibrating else judging
        return judge_agreement(graph, integer, shaped.head, unseen, calibrating, options.progress)

    def build_again(effort: Effort, activations: str) -> Choice:
        options.progress(f"Trying {activations} at {effort} effort", 0, 1)
        other = Quantizer(graph, calibrating, Recipe.of(effort, activations, recipe.coarse, found.generated))
        changed = replace(wanted, effort=effort, activations=activations, flash_budget=None)
        return _compile(other, calibrating, changed, options)[0]

    with side_threads(1) as pool:
        errors = pool.submit(layer_errors, quantizer.graph, choice.candidate.graph, list(judging[:MOST_SAMPLES]))
        agreed = compare(choice.candidate.graph)
    held_out = not found.generated and judging is not calibrating
    accuracy = Accuracy(graph, len(calibrating), found.generated, held_out, agreed, errors.result(), float_scores)
    if agreed.collapsed or agreed.poor:
        attempt = Attempt(
            wanted.effort, wanted.activations, wanted.flash_budget, options.target, choice, finest, agreed
        )
        worst, remedy = accuracy.worst_layers(), find_remedy(attempt, build_again, compare)
        remedy = rules.with_likely_causes(remedy, graph, preprocessing, found.generated, worst)
        if agreed.collapsed:
            raise Rejected(rules.collapsed_accuracy(agreed.ruin, worst, remedy) + findings)
        findings += rules.poor_agreement(str(agreed), worst, remedy)
    return Draft(choice, preprocessing, shaped.head, judging, findings, accuracy)


def lowered(graph: Graph, preprocessing: Preprocessing | None, options: BuildOptions) -> Graph:
    graph = rewrites.build_in_preprocessing(graph, preprocessing) if preprocessing else graph
    return rewrites.lower(graph, options.target)


def _require_unchanged(before: Graph, after: Graph, found: Calibration) -> None:
    """Building the preprocessing in and lowering keep the result, and a run on one sample shows it."""
    sample = found.samples[0]
    if found.preprocessing:
        sample = [input_values(sample[0], found.preprocessing, before.inputs[0])]
    results = zip(before.outputs, Runner(before)(*sample), Runner(after)(*found.inputs(after)[0]), strict=True)
    for tensor, wanted, got in results:
        if tensor.is_float and not within_tolerance(wanted, got, _REWRITE_TOLERANCE):
            raise RewriteFailed(
                f"Rewriting the model for the NPU changed its output {tensor.name}.",
                "This is a fault in edgeport; please report it. Meanwhile try another export of the model.",
                layers=[tensor.name],
            )


def _find_samples(
    shaped: Shaped, metadata: Mapping[str, str], wanted: QuantizeOptions, options: BuildOptions
) -> Calibration:
    graph, family = shaped.graph, shaped.head.family if shaped.head else ""
    overrides = replace(wanted.overrides, resize=wanted.overrides.resize or shaped.resize)
    try:
        return samples.calibration(wanted.calib, options.name, graph, metadata, overrides, family)
    except BadSamples:
        takes_pictures = InputSpec(graph, metadata, overrides, family).takes_pictures
        if wanted.calib is not None or takes_pictures or needs_samples(lowered(graph, None, options)):
            raise
        return Calibration(random_samples(graph), None)


def _require_consent(wanted: QuantizeOptions, options: BuildOptions) -> None:
    if options.firmware and wanted.calib is None:
        raise BadSamples(
            "There are no calibration samples, and firmware is not built from generated images unless you ask.",
            f"Give real pictures with --calib FOLDER or in calib/{options.name}/, or insist with --calib synthetic.",
        )


def _hold_out(inputs: Samples) -> tuple[Samples, Samples]:
    """Samples to calibrate on, and others to judge by. A handful has to serve for both."""
    count = min(len(inputs) // _HOLD_OUT_ONE_IN, _MOST_HELD_OUT)
    if not count:
        return inputs, inputs
    kept_out = [(2 * index + 1) * len(inputs) // (2 * count) for index in range(count)]
    others = sorted(set(range(len(inputs))).difference(kept_out))
    return Lazy(others, inputs.__getitem__), Lazy(kept_out, inputs.__getitem__)


def _compile(
    quantizer: Quantizer, calibrating: Samples, wanted: QuantizeOptions, options: BuildOptions
) -> tuple[Choice, Choice]:
    """The compiled model, and the one with the finest weights. They differ only under a flash budget."""
    dense_on_cpu: set[str] = set()
    in_int8: set[tuple[str, str]] = set()

    def compile_(steps: Mapping[Layer, Array]) -> Choice:
        integer = quantizer.quantize(steps, dense_on_cpu, in_int8)
        only_two = wanted.effort == "default" and sum(layer.matrix.size for layer in quantizer.layers) > _SLOW_IN_VELA
        forms = [integer] if wanted.effort == "fast" else search.variants(integer, options.target, only_two)
        return compile_best(forms, options)

    finest = compile_({})
    dense_on_cpu.update(layer.op.label for layer in finest.compiled.refusals if layer.op.type == "FULLY_CONNECTED")
    if dense_on_cpu:
        finest = compile_({})
    finest = with_int8_fallback(finest, in_int8, lambda: compile_({}))
    if wanted.flash_budget is None:
        return finest, finest
    choice = search.within_flash(quantizer, calibrating, finest, wanted.flash_budget, compile_, options.progress)
    return choice, finest
