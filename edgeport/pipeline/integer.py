"""Compile a graph that is quantized already. Its numbers stay as they are, unless Vela would get them wrong."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgeport import rewrites, search
from edgeport.errors import ModelError, UsageError
from edgeport.graph import Graph
from edgeport.manifest import Preprocessing
from edgeport.npu import without_memory_plan
from edgeport.pipeline.draft import Draft, compile_best, random_samples, verified, with_usage
from edgeport.pipeline.options import BuildOptions
from edgeport.pipeline.quantizing import QuantizeOptions
from edgeport.pipeline.shaping import Shaped
from edgeport.quantize import Samples
from edgeport.runtime import Runner
from edgeport.samples import Calibration, InputSpec, Lazy, PreprocessingOptions, calibration, input_values


def keep_quantization(
    shaped: Shaped, metadata: Mapping[str, str], wanted: QuantizeOptions, options: BuildOptions
) -> Draft:
    """`convert` for a model that is int8 inside. Samples serve only to verify it."""
    if wanted.flash_budget is not None or wanted.activations != "int8":
        raise UsageError(
            f"{options.source_name} is quantized already, so --flash-budget and --activations cannot apply.",
            "Leave them out, or convert the float model that it came from.",
        )
    found = None
    if wanted.calib is not None:
        family = shaped.head.family if shaped.head else ""
        found = calibration(wanted.calib, options.name, shaped.graph, metadata, wanted.overrides, family)
    return compile_integer(shaped, metadata, wanted.overrides, found, options)


def compile_integer(
    shaped: Shaped,
    metadata: Mapping[str, str],
    overrides: PreprocessingOptions,
    found: Calibration | None,
    options: BuildOptions,
) -> Draft:
    """The graph as it is stays a candidate, fused and not, so the result is never worse than plain Vela's."""
    input_spec = InputSpec(shaped.graph, metadata, overrides, shaped.head.family if shaped.head else "")
    preprocessing = _recorded(input_spec) if (found.preprocessing if found else input_spec.takes_pictures) else None
    graph = with_usage(rewrites.without_bias_clashes(without_memory_plan(shaped.graph)), preprocessing, shaped.head)
    samples = _real_samples(graph, found, preprocessing) if found else random_samples(graph)
    rewritten = _rewritten(graph, samples, options)
    choice = compile_best([*rewritten, graph], options, unfused=[graph])
    # Some rewrites cost cycles, and are there because Vela gets the plain form wrong.
    if rewritten and choice.candidate.graph is graph and verified(choice, samples, options).status == "differs":
        choice = compile_best(rewritten, options)
    return Draft(choice, preprocessing, shaped.head, samples, shaped.findings)


def _recorded(input_spec: InputSpec) -> Preprocessing:
    """The model's preprocessing, marked as built in where its input happens to be pixels minus 128."""
    preprocessing, tensor = input_spec.preprocessing(), input_spec.graph.inputs[0]
    if input_spec.shape is None or input_spec.shape.channels_first or tensor.dtype != "int8":
        return preprocessing
    pixels = np.random.default_rng(0).integers(0, 256, tensor.shape).astype(np.uint8)
    stored = tensor.stored(input_values(pixels, preprocessing, tensor))
    return replace(preprocessing, built_in=bool(np.abs(stored - (pixels - 128.0)).max() <= 1))


def _real_samples(graph: Graph, found: Calibration, preprocessing: Preprocessing | None) -> Samples:
    if preprocessing is None:
        return found.samples
    return Lazy(found.samples, lambda sample: [input_values(sample[0], preprocessing, graph.inputs[0])])


def _rewritten(graph: Graph, samples: Samples, options: BuildOptions) -> list[Graph]:
    """Forms that may suit the NPU better, if LiteRT's reference kernels show that they give the same bytes."""
    try:
        lowered = rewrites.lower(graph, options.target)
        if search.same_operators(lowered, graph):
            return search.variants(graph, options.target)[1:]
        stored = graph.stored(samples[0])
        before, after = (Runner(form, kernels="reference")(*stored) for form in (graph, lowered))
    except ModelError:
        return []
    return search.variants(lowered, options.target) if all(map(np.array_equal, before, after)) else []
