"""Stage: find the samples, build the preprocessing into the graph, and lower it to operators that the NPU has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeport import rewrites
from edgeport.checks import conversion as rules
from edgeport.errors import BadSamples, UsageError
from edgeport.evaluate.states import with_tested_states
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.compare import same_result
from edgeport.heads import Detector
from edgeport.job import Job
from edgeport.manifest import Preprocessing
from edgeport.model import Model
from edgeport.npu import without_memory_plan
from edgeport.options import Options
from edgeport.quantize import Samples, needs_samples
from edgeport.rewrites.driver import RewriteFailed
from edgeport.runtime import Runner
from edgeport.samples import Calibration, InputSpec, Lazy, calibration, input_kind_findings, input_values
from edgeport.samples.front_end import calibration_through
from edgeport.samples.lazy import T
from edgeport.samples.saturation import saturated_state, state_limits
from edgeport.samples.sequences import Recording
from edgeport.samples.streaming import StreamedSamples, streamed_samples
from edgeport.stages.features import with_scaled_features

_HOLD_OUT_ONE_IN = 8
_MOST_HELD_OUT = 32
_LEAST_SEQUENCES_TO_HOLD_OUT = 4
_LEAST_STEPS, _MOST_STEPS = 512, 4096
_VALUES_OBSERVED = 2**27
"""Neighbouring steps are alike, so a small model is calibrated on more of them than it would be on samples."""
_GENERATED_COMPARED = 8
_RANDOM_SAMPLES = 4
_REWRITE_TOLERANCE = 0.1
"""Loose, since a mean of 127.5 moves the padding by half a level, and a softmax magnifies that."""


def lower(model: Model, job: Job) -> Model:
    if model.as_given or model.graph.is_quantized:
        return _keep_quantization(model, job)
    job.progress("Reading samples", 0, 1)
    sample_set = _find_samples(model, job)
    model = replace(model, graph=replace(model.graph, metadata=model.graph.metadata | sample_set.metadata))
    if job.options.input_scaling:
        graph, sample_set = with_scaled_features(model.graph, sample_set)
        model = replace(model, graph=graph)
    preprocessing = sample_set.preprocessing and replace(sample_set.preprocessing, built_in=True)
    graph = rewrites.build_in_preprocessing(model.graph, preprocessing) if preprocessing else model.graph
    lowered = replace(model, graph=rewrites.lower(graph, job.target), preprocessing=preprocessing).with_metadata()
    lowered = lowered.with_findings(sample_set.findings)
    if sample_set.generated and needs_samples(lowered.graph):
        _require_consent(job)
        lowered = lowered.with_findings(rules.generated_calibration(job.name))
    _require_unchanged(model.graph, lowered.graph, sample_set)

    if sample_set.recordings:
        return _with_sequences(lowered, sample_set.recordings, job)
    inputs = sample_set.inputs(lowered.graph)
    graph, rejected_pairs = with_tested_states(lowered.graph, inputs)
    calibrating, judging = (inputs, inputs[:_GENERATED_COMPARED]) if sample_set.generated else _hold_out(inputs)
    return replace(
        lowered.with_findings(rules.assumed_no_state(rejected_pairs)),
        graph=graph,
        float_graph=graph,
        samples=judging,
        calibration_samples=calibrating,
        generated=sample_set.generated,
    )


def _with_sequences(model: Model, recordings: Sequence[Recording], job: Job) -> Model:
    """Samples with the states that the float model reaches. Whole sequences are held out, if there are enough."""
    count = max(len(recordings) // _HOLD_OUT_ONE_IN, len(recordings) >= _LEAST_SEQUENCES_TO_HOLD_OUT)
    others, held_out = _split(recordings, count)
    values = sum(tensor.size for tensor in model.graph.tensors() if not tensor.is_constant)
    steps = min(max(_VALUES_OBSERVED // values, _LEAST_STEPS), _MOST_STEPS)
    calibrating = streamed_samples(model.graph, others, steps, progress=job.progress)
    if limits := state_limits(model.graph, calibrating):
        model = model.with_findings(saturated_state(model.graph, calibrating, limits))
        calibrating = streamed_samples(model.graph, others, steps, limits, job.progress)
    judging = streamed_samples(model.graph, held_out, _MOST_HELD_OUT, limits, job.progress) if count else calibrating
    return replace(model, float_graph=model.graph, samples=judging, calibration_samples=calibrating)


def _find_samples(model: Model, job: Job) -> Calibration:
    options, graph = _with_stock_resize(model, job), model.graph
    try:
        return _calibration(model, job.name, options)
    except BadSamples:
        takes_pictures = InputSpec(graph, model.source_metadata, options, model.family).takes_pictures
        if options.calib is not None or takes_pictures or needs_samples(rewrites.lower(graph, job.target)):
            raise
        # The source was trained for int8 and carries every scale, so samples only have to exercise it.
        return Calibration(_random_samples(graph), None)


def _with_stock_resize(model: Model, job: Job) -> Options:
    """A model that is laid out for the stock firmware gets its pictures as that firmware fits them."""
    for_stock = isinstance(model.head, Detector) and model.head.layout == job.target.layout
    return replace(job.options, resize=job.options.resize or job.stock.resize) if for_stock else job.options


def _calibration(model: Model, name: str, options: Options) -> Calibration:
    if model.front_end:
        return calibration_through(model.front_end, options.calib, name, model.graph, options)
    return calibration(options.calib, name, model.graph, model.source_metadata, options, model.family)


def _require_consent(job: Job) -> None:
    if job.options.firmware and job.options.calib is None:
        raise BadSamples(
            "There are no calibration samples, and firmware is not built from generated images unless you ask.",
            f"Give real pictures with --calib FOLDER or in calib/{job.name}/, or insist with --calib synthetic.",
        )


def _require_unchanged(before: Graph, after: Graph, sample_set: Calibration) -> None:
    """Building the preprocessing in and lowering keep the result, and a run on one sample shows it."""
    sample = sample_set.samples[0]
    if sample_set.preprocessing:
        sample = [input_values(sample[0], sample_set.preprocessing, before.inputs[0])]
    results = zip(before.outputs, Runner(before)(*sample), Runner(after)(*sample_set.inputs(after)[0]), strict=True)
    for tensor, expected, actual in results:
        defined = ~np.isnan(expected)  # A NaN from before the rewrites is not their fault.
        if tensor.is_float and not same_result(actual, expected, _REWRITE_TOLERANCE, floor=0.01, where=defined):
            raise RewriteFailed(
                f"Rewriting the model for the NPU changed its output {tensor.name}.",
                "This is a fault in edgeport; please report it. Meanwhile try another export of the model.",
                layers=[tensor.name],
            )


def _hold_out(inputs: Samples) -> tuple[Samples, Samples]:
    """Samples to calibrate on, and others to judge by. A handful has to serve for both."""
    count = min(len(inputs) // _HOLD_OUT_ONE_IN, _MOST_HELD_OUT)
    return _split(inputs, count) if count else (inputs, inputs)


def _split(items: Sequence[T], count: int) -> tuple[Sequence[T], Sequence[T]]:
    """All but `count` evenly spaced items, and those."""
    picked = [(2 * index + 1) * len(items) // (2 * count) for index in range(count)]
    others = sorted(set(range(len(items))).difference(picked))
    return Lazy(others, items.__getitem__), Lazy(picked, items.__getitem__)


def _keep_quantization(model: Model, job: Job) -> Model:
    """A source that is quantized already keeps its numbers and its input. Samples serve only to verify it."""
    options = job.options if model.as_given else _with_stock_resize(model, job)
    if options.flash_budget is not None or options.activations != "int8" or options.input_scaling:
        raise UsageError(
            f"{job.source_name} is quantized already: --flash-budget, --activations and --input-scaling cannot apply.",
            "Leave them out, or convert the float model that it came from.",
        )
    spec, sample_set = InputSpec(model.graph, model.source_metadata, options, model.family), None
    if options.calib is None:
        model = model.with_findings(input_kind_findings(spec))
    else:
        sample_set = _calibration(model, job.name, options)
    takes_pictures = bool(sample_set.preprocessing) if sample_set else spec.takes_pictures
    preprocessing = _own_preprocessing(spec) if takes_pictures else None
    graph = rewrites.without_bias_clashes(without_memory_plan(model.graph))
    graph = replace(graph, metadata=graph.metadata | sample_set.metadata) if sample_set else graph
    samples: Samples = sample_set.samples if sample_set else _random_samples(graph)
    if sample_set and preprocessing:
        samples = Lazy(samples, lambda sample: [input_values(sample[0], preprocessing, graph.inputs[0])])
    if sample_set and sample_set.recordings:
        samples = StreamedSamples(samples, sample_set.recordings)
    return replace(model, graph=graph, preprocessing=preprocessing, samples=samples).with_metadata()


def _own_preprocessing(spec: InputSpec) -> Preprocessing:
    """A quantized model's preprocessing, marked as built in where its input happens to be pixels minus 128."""
    preprocessing, tensor = spec.preprocessing(), spec.graph.inputs[0]
    if spec.shape is None or spec.shape.channels_first or tensor.dtype != "int8":
        return preprocessing
    pixels = np.random.default_rng(0).integers(0, 256, tensor.shape).astype(np.uint8)
    stored = tensor.stored(input_values(pixels, preprocessing, tensor))
    return replace(preprocessing, built_in=bool(np.abs(stored - (pixels - 128.0)).max() <= 1))


def _random_samples(graph: Graph) -> list[list[Array]]:
    """Real values over the whole range of each input that has one. They exercise a model; they cannot calibrate it."""
    rng = np.random.default_rng(0)

    def values(tensor: Tensor) -> Array:
        if tensor.quant:
            limits = np.iinfo("int8" if tensor.is_float else tensor.dtype)
            return tensor.quant.dequantize(rng.integers(limits.min, limits.max, tensor.shape, endpoint=True))
        return rng.random(tensor.shape, np.float32) if tensor.is_float else np.zeros(tensor.shape, tensor.dtype)

    return [[values(tensor) for tensor in graph.inputs] for _ in range(_RANDOM_SAMPLES)]
