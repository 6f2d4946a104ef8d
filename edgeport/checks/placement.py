"""Rules about which operators Vela placed on the NPU and the CPU, and about what it made of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from edgeport.checks.advice import with_best_fix
from edgeport.checks.precision import wrapping_ops
from edgeport.checks.subject import (
    CompiledSubject,
    VelaSubject,
    about,
    describe,
    is_float_op,
    kinds,
    operands,
    these_stay,
)
from edgeport.checks.tflm import is_unknown_custom
from edgeport.findings import Observation, rule
from edgeport.graph import Graph, Op
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import WEIGHTED, of_family
from edgeport.manifest import ModelMetadata
from edgeport.npu import Layer, chain_name, is_npu_op
from edgeport.rewrites import bias_clashes
from edgeport.text import count, kib, listed

_NOT_COUNTED = "The estimate of cycles leaves out all CPU time."
_COSTLY_SHARE, _COSTLY_CYCLES, _COSTLY_FACTOR = 0.2, 200_000, 5
_BYTES = {"int16": 2, "int32": 4}


@rule("warning", phase="placement")
def float_island(subject: CompiledSubject) -> Iterator[Observation]:
    """Part of a quantized model computes in float.

    The converter had no int8 kernel for an operator, so it put a DEQUANTIZE before it and a QUANTIZE after it. All
    three run on the CPU, on tensors four times the size, and the NPU waits for them.

    If they are elementwise, `edgeport compile` turns them into one lookup table on the NPU. Otherwise replace the layer
    or, if it is post-processing, cut it off with `--cut-at`.
    """
    if ops := [layer.op for layer in _unreported_cpu_layers(subject) if _is_in_float_island(layer.op)]:
        causes = [op for op in ops if not op.is_a("QUANTIZE", "DEQUANTIZE")] or ops
        observation = about(
            ops,
            f"The model drops to float for {kinds(causes)}. Float tensors are missing quantization parameters, so "
            f"this island of {count(len(ops), 'operator')} runs on the CPU. {_NOT_COUNTED}",
            "Replace that layer with ones that have int8 kernels.",
        )
        yield with_best_fix(observation, subject, ops)


@rule("warning", phase="placement")
def cpu_operator(subject: CompiledSubject) -> Iterator[Observation]:
    """Vela left operators on the CPU, for the reason that the message quotes.

    A Cortex-M takes many times longer than the NPU for the same layer, and the firmware must link its kernel. Vela
    counts 0 cycles for it, so a fallback makes the estimate look better, not worse.

    `edgeport compile` rewrites some layers into exact equivalents that the NPU takes, and `edgeport convert` more.
    Otherwise change the layer to meet the limit, cut post-processing off with `--cut-at`, or use an Ethos-U85, which
    has more operators. For state in resource variables, use `--state explicit`.
    """
    causes: defaultdict[str, list[Layer]] = defaultdict(list)
    state_ops = _state_ops(subject)
    for layer in _unreported_cpu_layers(subject):
        if not _is_in_float_island(layer.op) and layer.op not in state_ops:
            causes[layer.constraint].append(layer)
    if state_ops:
        yield about(
            state_ops,
            f"{these_stay(state_ops)} on the CPU: the model keeps its state in resource variables, which no NPU reads. "
            f"{_NOT_COUNTED}",
            "Make the state inputs and outputs, which changes no result: "
            + ("add --state explicit." if subject.built else subject.command("compile", "--state", "explicit")),
        )
    for layers in causes.values():
        ops = [layer.op for layer in layers]
        reason = f' Vela\'s reason: "{layers[0].reason}".' if layers[0].reason else ""
        observation = about(
            ops,
            f"{these_stay(ops)} on the CPU with {subject.target.accelerator}.{reason} {_NOT_COUNTED}",
            "Change the layer to one that the NPU takes.",
            (f"{layer.op.kind} {layer.op.label}: {layer.reason}" for layer in layers if layer.reason),
        )
        yield with_best_fix(observation, subject, ops)


@rule("warning", phase="vela")
def table_after_transpose(subject: VelaSubject) -> Iterator[Observation]:
    """Vela miscompiles a LOGISTIC, a TANH or another lookup table after a TRANSPOSE, on the Ethos-U55-32 and -64.

    Vela 5.2 merges the two into one pass and leaves no room for the table, so its command stream loads the table past
    the end of the NPU's 16 KiB of internal memory. Vela gives no warning. Larger NPUs always keep that room free.

    `edgeport compile` and `edgeport convert` keep the two apart, at the cost of one pass over that tensor.
    """
    if ops := [layer.op for layer in subject.footprint.layers if layer.miscompiled]:
        yield about(
            ops,
            f"Plain Vela merges {kinds(ops)} into the transpose before it and, on {subject.target.accelerator}, loads "
            "its table past the end of the NPU's memory. That file cannot be relied on.",
            f"Compile with edgeport, which keeps the two apart: {subject.command('compile')}",
        )


@rule("warning", phase="vela")
def shared_weights(subject: VelaSubject) -> Iterator[Observation]:
    """Vela can give a layer the biases of another that has the same weights and scales.

    Vela 5.2 reuses what it has encoded for the first such layer, biases included, and gives no warning. It happens
    where one set of weights serves several feature maps or time steps.

    `edgeport compile` and `edgeport convert` change one scale of the layer in its last digits, so that they differ.
    """
    clashes = bias_clashes(subject.graph)
    if ops := [layer.op for layer in subject.footprint.layers if layer.on_npu and layer.op in clashes]:
        yield about(
            ops,
            f"Plain Vela can give {kinds(ops)} the biases of another layer with the same weights. That file cannot be "
            "relied on.",
            f"Compile with edgeport, which tells them apart: {subject.command('compile')}",
        )


@rule("info", phase="placement")
def npu_islands(subject: CompiledSubject) -> Iterator[Observation]:
    """Operators on the CPU split the NPU's work into several command streams.

    At each boundary the NPU stops, the driver wakes the CPU, and a whole tensor goes through memory. Vela cannot
    overlap or cascade layers across it. The operators named here are those in the middle of the model, so moving them
    to the NPU gains the most.
    """
    ops = subject.footprint.graph.ops
    islands = [index for index, op in enumerate(ops) if is_npu_op(op)]
    if len(islands) > 1:
        between = [op for op in ops[islands[0] : islands[-1]] if not is_npu_op(op)]
        yield about(
            between,
            f"The NPU's work is split into {len(islands)} islands by {kinds(between) or 'Vela'} on the CPU. The NPU "
            "stops at each boundary.",
            "Move these operators to the NPU first: they cost more than those at the model's ends.",
        )


@rule("info", phase="vela", hidden_by="arena-overflow")
def unfused_activation(subject: VelaSubject) -> Iterator[Observation]:
    """An activation such as SiLU is written as several elementwise operators, each a pass over the whole tensor.

    Vela does not fuse them. They also keep each tensor whole in SRAM, where a single activation would let Vela work in
    stripes. Any chain of elementwise operators on one 8-bit tensor is a lookup table of 256 entries, which the NPU
    applies as it writes the layer before.

    `edgeport compile` computes that table with the reference kernels, so results do not change. It leaves a chain
    alone under `--no-fuse`, or if LiteRT cannot run the chain for every input.
    """
    compiled, fused = subject.footprint, subject.fused
    chains = [chain for chain in compiled.unfused if len(chain.ops) > 1]
    names = listed(f"{number} {name}" for name, number in Counter(map(chain_name, chains)).most_common())
    message = f"Unfused activations ({names}) take a pass over their tensor for each operator."
    ops = [op for chain in chains for op in chain.ops]
    if chains and fused is None:
        yield about(ops, message, "edgeport fuses them unless --no-fuse is given, or no exact table exists.")
    elif chains and fused and fused.fused and (fused.cycles < compiled.cycles or fused.cpu_ops < compiled.cpu_ops):
        if fused.cpu_ops < compiled.cpu_ops:
            saving = f"take {count(compiled.cpu_ops - fused.cpu_ops, 'operator')} off the CPU"
        else:
            saved = compiled.cycles - fused.cycles
            saving = f"save {saved:,} of {compiled.cycles:,} cycles ({saved / compiled.cycles:.0%})"
        if compiled.sram_bytes - fused.sram_bytes >= 1024:
            saving += f", and save {kib(compiled.sram_bytes - fused.sram_bytes)} of SRAM"
        fix = f"Fuse them, which changes no result: {subject.command('compile')}"
        yield about(ops, f"{message} Fusing each into one table would {saving}.", fix)


@rule("info", phase="vela", always_shown=True)
def costly_operator(subject: VelaSubject) -> Iterator[Observation]:
    """One type of operator takes a large share of the cycles, far more than its arithmetic explains.

    The NPU is built for convolutions. Vela makes some other operators out of many passes over their tensors: a SOFTMAX
    takes 29, and on the Ethos-U55 and U65 a BATCH_MATMUL takes two for each column of its result.

    A type is reported if it takes a fifth of the cycles, at least 200,000, and five times what its multiplications or
    one pass over its largest tensors would. Layers with weights are not judged; the report shows what bounds each.
    """
    compiled, macs_per_cycle = subject.footprint, subject.target.macs_per_cycle
    by_kind: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in compiled.layers:
        if layer.cycles and layer.op.type not in WEIGHTED | of_family("recurrent"):
            by_kind[layer.op.kind].append(layer)
    for kind, layers in by_kind.items():
        cycles, needed = sum(layer.cycles for layer in layers), sum(_plain_cycles(x, macs_per_cycle) for x in layers)
        if cycles >= max(_COSTLY_SHARE * compiled.cycles, _COSTLY_CYCLES, _COSTLY_FACTOR * needed):
            yield about(
                [layer.op for layer in layers],
                f"{kind} takes {cycles / compiled.cycles:.0%} of the cycles ({cycles:,}, in "
                f"{count(len(layers), 'operator')}), about {cycles / needed:.0f} times what its arithmetic needs.",
                _cheaper_way(kind, subject),
                (f"{describe(layer.op)}: {layer.cycles:,} cycles" for layer in layers),
            )


def _plain_cycles(layer: Layer, macs_per_cycle: int) -> float:
    """The longer of a layer's multiplications and one pass over its largest tensor. Memory limits large NPUs."""
    values_per_cycle = min(macs_per_cycle / 128, 2)
    largest = max(tensor.size * _BYTES.get(tensor.dtype, 1) for tensor in operands(layer.op))
    return max(layer.macs / macs_per_cycle, largest / values_per_cycle, 1)


def _cheaper_way(kind: str, subject: VelaSubject) -> str:
    if kind == "PRELU" and not subject.built:
        return f"edgeport computes it with convolutions where that is faster: {subject.command('compile')}"
    if kind == "PRELU":
        return "Train with ReLU, or with one slope for all channels. Both are fused into the layer before."
    if kind == "BATCH_MATMUL" and subject.target.family != "ethos-u85":
        return "Use a model with less attention, or an Ethos-U85, whose multipliers take products of two activations."
    if kind == "SOFTMAX":
        return "If it ends the model, cut it off with --cut-at: the largest logit is the likeliest class."
    return "If that time matters, replace it in the model or, if it is post-processing, cut it off with --cut-at."


@rule("info", phase="vela", hidden_by="arena-overflow")
def peak_sram(subject: VelaSubject) -> Iterator[Observation]:
    """The operator at which the model needs the most SRAM.

    The peak is that operator's input and output, the tensors kept for later layers, and buffered weights. Only a change
    at the peak lowers the need. It is usually in the first layers, where a smaller `--input-size` helps, or at a
    SOFTMAX, whose 32-bit temporaries `--outputs raw` cuts off a detector. `--optimise size` trades cycles for SRAM.
    """
    if peak := subject.footprint.peak:
        remedies = ["--optimise size" if subject.built else subject.command("compile", "--optimise", "size")]
        if _takes_pictures(subject.graph):
            raw = "--outputs raw" + " with --firmware" * bool(subject.target.layout)
            remedies += [f"{raw}, if this is a detector"] * (peak.op.type == "SOFTMAX")
            remedies += ["converting with a smaller --input-size"]
        target, footprint = subject.target, subject.footprint
        if target.arena_limit is None and target.total_limit is None:
            lead = "Give --arena-limit to check the model against your firmware's arena. "
        else:
            lead = "The model fits as it is. " * target.holds(footprint.arena_bytes, footprint.flash_bytes)
        yield about(
            [peak.op],
            f"SRAM use peaks at {kib(peak.sram_bytes)}, in {describe(peak.op)}.",
            f"{lead}To lower the peak, try {'; or '.join(remedies)}.",
        )


def _takes_pictures(graph: Graph) -> bool:
    """Without edgeport's metadata only a colour input counts, since one channel may as well be a spectrogram."""
    if metadata := ModelMetadata.from_metadata(graph.metadata):
        return metadata.preprocessing is not None
    return any((image := image_shape(tensor.shape)) and image.channels == 3 for tensor in graph.inputs)


def _unreported_cpu_layers(subject: CompiledSubject) -> list[Layer]:
    """The layers on the CPU, but for those that another rule reports."""
    wrapping = set(wrapping_ops(subject))
    inner = [layer for layer in subject.on_cpu if layer.op not in wrapping]
    return [layer for layer in inner if not layer.op.is_a("IF", "WHILE") and not is_unknown_custom(layer.op)]


def _state_ops(subject: CompiledSubject) -> list[Op]:
    """The operators that serve resource variables. CALL_ONCE alone may initialise something else, such as a table."""
    ops = [layer.op for layer in subject.on_cpu]
    if not any(op.is_a("VAR_HANDLE") for op in ops):
        return []
    return [op for op in ops if op.is_a("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")]


def _is_in_float_island(op: Op) -> bool:
    return op.type != "CUSTOM" and is_float_op(op)
