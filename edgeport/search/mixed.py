"""Strategy: keep in int16 only the tensors that need it, for `--activations mixed`.

Blocks of tensors are ranked by the error that widening them removes, for each cycle that it adds. A bisection over that
ranking then finds the fewest with which the integer model is as accurate as the one that is int16 throughout.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from edgeport.checks import precision as rules
from edgeport.errors import ModelError
from edgeport.evaluate import Agreement, agreement
from edgeport.findings import Finding
from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.states import state_pairs
from edgeport.model import Model
from edgeport.npu import Compiled
from edgeport.quantize import Samples
from edgeport.quantize.mixed import Block, OutputError, measure_blocks, tensor_groups
from edgeport.samples.lazy import spread
from edgeport.samples.streaming import StreamedSamples, recordings_of
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.plan import Plan

_DECIBELS = 0.5
_PERCENT = 0.25
"""What may be lost against int16. The promise is 1 dB or 0.5%, and the rest is left for other samples than these."""
_STRAY_DETECTIONS, _MOST_DETECTIONS_PERCENT = 3, 2.5
"""Equally accurate detectors differ by a few borderline detections. So many pass, up to this percentage."""
_MOST_OF_THE_ERROR = 0.9
_ENOUGH_DECISIONS = 50
"""With fewer, an equal count proves nothing, and the outputs' signal-to-noise ratios decide."""
_RUNS = {"fast": 20, "default": 48, "max": 160}
_MANY_OPERATORS = 1000
"""A larger graph, such as an unrolled recurrent one, gets fewer runs in proportion."""
_VALUES_PROBED, _FEWEST_PROBED, _MOST_PROBED = 2**25, 4, 256
_VALUES_JUDGED, _FEWEST_JUDGED, _MOST_JUDGED = 2**28, 16, 2048
"""The samples of one run are as many as give about this many values in all activations, within the two bounds."""
_STEPS_PER_SAMPLE = 48
"""A sequence's steps resemble each other, so the lower bound is this many times higher for them."""
_FEWEST_STEPS = 96
"""Of each sequence that is used, so that error has time to build up."""
_ESTIMATE_SLACK = 1.03
_CYCLES_TO_START = 200
_MACS_PER_REQUANTIZED_VALUE = 192
"""A requantization's cycles, roughly: a start, and for each value as long as this many multiplications take."""


def fewest_in_int16(evaluate: Evaluator, wide: Candidate, build: Callable[[Plan], Candidate]) -> Candidate:
    """`wide` is the build in int16 throughout, which is kept unless one as good takes no more cycles."""
    model, job = wide.model, evaluate.job
    assert model.quantizer is not None
    graph = model.quantizer.graph
    base = Plan(wide.plan.input_size, wide.plan.recipe, fuse=wide.plan.fuse, optimise=job.options.optimise)

    def plan_for(blocks: Sequence[Block]) -> Plan:
        return replace(base, int16_tensors=frozenset(tensor.name for block in blocks for tensor in block.tensors))

    is_as_good = _judge(evaluate, wide)
    ranked: list[Block] = []
    chosen = ranked
    if not is_as_good(plan_for([])):
        ranked, affordable = _ranked_blocks(evaluate, wide)
        # A few tensors often cause most of the error, so those are tried first.
        errors = list(accumulate(block.error for block in ranked)) or [0.0]
        few = min(bisect_left(errors, _MOST_OF_THE_ERROR * errors[-1]) + 1, affordable)
        bounds = (1, few) if is_as_good(plan_for(ranked[:few])) else (few + 1, affordable + 1)
        count = bisect_left(range(affordable + 1), True, *bounds, key=lambda n: is_as_good(plan_for(ranked[:n])))
        chosen = ranked[:count] if count <= affordable else ranked
    # An int16 input is free on the NPU, but the firmware must then store twice the bytes.
    data_inputs = set(graph.inputs) - {state_in for state_in, _ in state_pairs(graph)}
    choices = [chosen]
    for block in chosen:
        fewer = [other for other in choices[0] if other is not block]
        if block.tensors & data_inputs and is_as_good(plan_for(fewer)):
            choices = [fewer, chosen]
    for blocks in choices:
        if ranked and len(blocks) == len(ranked):
            break
        try:
            mixed = build(plan_for(blocks))
        except ModelError:
            continue
        if _is_no_dearer(mixed.compiled, wide.compiled, evaluate):
            return mixed
    return wide


def mixed_findings(candidate: Candidate, build: Callable[[Plan], Candidate]) -> list[Finding]:
    """List the int16 tensors, with the saving against the same weights in int16 throughout."""
    plan, cycles = candidate.plan, candidate.compiled.cycles
    if plan.int16_tensors is None:
        return rules.mixed_precision(None, 0, cycles, cycles)
    assert candidate.model.quantizer is not None
    quantizer = candidate.model.quantizer
    names = [tensor.name for tensor in quantizer.specs if tensor.name in plan.int16_tensors]
    wide = build(
        Plan(plan.input_size, plan.recipe, weight_steps=plan.weight_steps, fuse=plan.fuse, optimise=plan.optimise)
    )
    return rules.mixed_precision(names, len(quantizer.specs), cycles, wide.compiled.cycles)


def _is_no_dearer(mixed: Compiled, wide: Compiled, evaluate: Evaluator) -> bool:
    fits = mixed.fits(evaluate.job.target) or not wide.fits(evaluate.job.target)
    return fits and mixed.cpu_ops <= wide.cpu_ops and mixed.cycles <= wide.cycles


def _judge(evaluate: Evaluator, wide: Candidate) -> Callable[[Plan], bool]:
    """A test of whether a plan's integer model is as accurate as `wide`."""
    model = wide.model
    assert model.float_graph is not None
    float_graph, samples = model.float_graph, _samples(model, _VALUES_JUDGED, _FEWEST_JUDGED, _MOST_JUDGED)
    states = {state_out.name for _, state_out in state_pairs(float_graph)}

    def compare(graph: Graph) -> Agreement:
        evaluate.job.progress("Choosing the int16 tensors", 0, 1)
        return agreement(float_graph, graph, model.head, samples, model.generated)

    goal = compare(model.graph)

    @cache
    def is_as_good(plan: Plan) -> bool:
        try:
            # What Vela refuses in int16 will be int8 in this build too.
            agreed = compare(evaluate.quantized(replace(plan, int8_operators=wide.plan.int8_operators)).graph)
        except ModelError:
            return False
        if agreed.collapsed and not goal.collapsed:
            return False
        worse = {name for name, snr in agreed.snr.items() if snr < goal.snr[name] - _DECIBELS} - states
        if _decides_as_well(agreed, goal):
            # A detector's figure is about all of its outputs.
            worse -= {agreed.output} if agreed.output else worse
        return not worse

    return is_as_good


def _decides_as_well(agreed: Agreement, goal: Agreement) -> bool:
    if (agreed.measure, agreed.output) != (goal.measure, goal.output) or agreed.total < _ENOUGH_DECISIONS:
        return False
    stray = min(100 * _STRAY_DETECTIONS / agreed.total, _MOST_DETECTIONS_PERCENT) * (agreed.measure == "detections")
    return agreed.value is not None and goal.value is not None and agreed.value >= goal.value - max(_PERCENT, stray)


def _samples(model: Model, values: int, fewest: int, most: int) -> Samples:
    """Held-out samples take part, since only they show what int8's tighter ranges clip."""
    assert model.float_graph is not None
    size = sum(tensor.size for tensor in model.float_graph.tensors() if not tensor.is_constant)
    count = min(max(values // size, fewest), most)
    sets = [model.calibration_samples]
    sets += [model.samples] * (model.samples is not model.calibration_samples and not model.generated)
    if recordings := [recording for samples in sets[::-1] for recording in recordings_of(samples)]:
        count = max(count, fewest * _STEPS_PER_SAMPLE)
        kept = spread(recordings, max(count // _FEWEST_STEPS, 1))
        return StreamedSamples((), [replace(each, steps=each.steps[: count // len(kept)]) for each in kept])
    places = [(samples, index) for samples in sets for index in range(len(samples))]
    return [samples[index] for samples, index in spread(places, count)]


def _ranked_blocks(evaluate: Evaluator, wide: Candidate) -> tuple[list[Block], int]:
    """The blocks by error removed per cycle added, and the most of them that may take fewer cycles than `wide`.

    The order is greedy: a block is cheap where its neighbours are int16 already.
    """
    quantizer, job = wide.model.quantizer, evaluate.job
    assert quantizer is not None
    graph = quantizer.graph
    error_of = OutputError(graph, _samples(wide.model, _VALUES_PROBED, _FEWEST_PROBED, _MOST_PROBED))
    groups = tensor_groups(graph, quantizer.specs)
    runs = _RUNS[job.options.effort] * _MANY_OPERATORS // max(len(graph.ops), _MANY_OPERATORS)
    left = measure_blocks(graph, groups, quantizer.int8_specs, error_of, runs, job.progress)
    extra = _cycles_by_operator(graph, wide.compiled)
    narrow = evaluate(replace(wide.plan, int16_tensors=frozenset())).compiled
    extra.subtract(_cycles_by_operator(graph, narrow))
    cycles = _CycleModel(graph, extra, job.target.macs_per_cycle)
    ranked: list[Block] = []
    widened, affordable = frozenset[Tensor](), 0
    while left:
        before = cycles(widened)
        gains = [block.error / max(cycles(widened | block.tensors) - before, _CYCLES_TO_START) for block in left]
        ranked.append(left.pop(gains.index(max(gains))))
        widened |= ranked[-1].tensors
        if left and narrow.cycles + cycles(widened) < wide.compiled.cycles * _ESTIMATE_SLACK:
            affordable = len(ranked)
    return ranked, affordable


class _CycleModel:
    """Estimates the cycles that a set of int16 tensors adds to the int8 model's."""

    def __init__(self, graph: Graph, extra: Counter[Op], macs_per_cycle: int) -> None:
        self._extra, self._macs_per_cycle = extra, macs_per_cycle
        self._ports = {*graph.inputs, *graph.outputs}
        self._users: dict[Tensor, set[Op]] = {}
        for op in graph.ops:
            for tensor in (*op.inputs, *op.outputs):
                if tensor.is_float and not tensor.is_constant:
                    self._users.setdefault(tensor, set()).add(op)

    def __call__(self, tensors: frozenset[Tensor]) -> float:
        ops = {op for tensor in tensors for op in self._users.get(tensor, ())}
        edges = {tensor for op in ops for tensor in (*op.inputs, *op.outputs) if tensor in self._users} - tensors
        sizes = [tensor.size for tensor in edges if tensor in self._ports or not ops >= self._users[tensor]]
        requantizing = _CYCLES_TO_START * len(sizes) + sum(sizes) * _MACS_PER_REQUANTIZED_VALUE / self._macs_per_cycle
        return sum(max(self._extra[op], 0) for op in ops) + requantizing


def _cycles_by_operator(graph: Graph, compiled: Compiled) -> Counter[Op]:
    """Vela's cycles for each operator of the float graph. An operator that was added counts with the next one."""
    writers = {tensor.name: op for tensor, op in graph.producers().items()}
    cycles, pending = Counter[Op](), 0
    for layer in compiled.layers:
        pending += layer.cycles
        name = layer.op.output.name if layer.op.outputs else ""
        if op := writers.get(name) or writers.get(name.rpartition("/")[0]):
            cycles[op] += pending
            pending = 0
    return cycles
