"""Rules about the types that a model computes in."""

from collections.abc import Iterator, Sequence

from edgeport.checks.subject import HEAVY_LAYERS, Subject, about, operands, these_stay
from edgeport.findings import Observation, rule
from edgeport.graph import Op, Tensor
from edgeport.graph.ops import WEIGHTED
from edgeport.text import listed, short


@rule("warning", phase="types")
def float_io(subject: Subject) -> Iterator[Observation]:
    """The model is integer inside, but takes or gives float32.

    The QUANTIZE and DEQUANTIZE operators at its ends run on the CPU, over every input and output value, and the float
    tensors take four times the memory. Firmware that expects int8 tensors reads garbage.

    `edgeport convert` removes the wrapping and keeps the model's own scales, so it needs no samples. `NAME.json` then
    has each tensor's scale and zero point.
    """
    if ops := wrapping_ops(subject):
        ends = listed("input" if op.type == "QUANTIZE" else "output" for op in ops)
        yield about(
            ops,
            f"The model is quantized inside but has a float32 {ends}. The CPU must convert every value, and the float "
            "tensors take four times the memory.",
            f"Unwrap it, which needs no samples and changes no weight: {subject.command('convert')}",
        )


@rule("warning", phase="types")
def uint8_io(subject: Subject) -> Iterator[Observation]:
    """The model takes or gives uint8, or is a TensorFlow 1 model that is uint8 throughout.

    The NPU runs uint8, but TensorFlow Lite Micro has dropped it from nearly every kernel, so a uint8 operator that is
    left on the CPU fails. Most firmware also assumes int8 tensors, and misreads uint8 ones by 128.

    `edgeport convert` writes the model as int8. An int8 value is the uint8 value minus 128.
    """
    graph = subject.graph
    ends = {"input": graph.inputs, "output": graph.outputs}
    ports = {t: end for end, tensors in ends.items() for t in tensors if t.dtype == "uint8" and t.quant}
    legacy = [op for op in graph.ops if op.type in HEAVY_LAYERS and op.outputs and op.output.dtype == "uint8"]
    if ports or legacy:
        cause = "This is a legacy uint8 model" if legacy else f"The model has a uint8 {listed(ports.values())}"
        yield about(
            legacy or [op for op in graph.ops if not ports.keys().isdisjoint(operands(op))],
            f"{cause}. The NPU takes uint8, but most TensorFlow Lite Micro kernels and most firmware need int8.",
            f"Make it int8, where each value is the uint8 one minus 128: {subject.command('convert')}",
        )


@rule("info", phase="types", always_shown=True)
def int8_in_int16(subject: Subject) -> Iterator[Observation]:
    """Some operators of an int16 model compute in int8.

    The NPU has no int16 form of operators such as SIN, FLOOR and the comparisons, and in int8 it runs them as a lookup
    table. An activation function also stays in int8 if that is more accurate than the interpolated int16 table.
    `edgeport convert` gives each such operator its own calibrated range, so it is as accurate as in the int8 model.

    Nothing needs to change unless the report shows a large error at one of these layers.
    """
    graph = subject.graph
    results = (tensor for op in graph.ops if op.type in HEAVY_LAYERS for tensor in op.outputs)
    if all(tensor.dtype != "int16" for tensor in (*graph.inputs, *graph.outputs, *results)):
        return  # Not an int16 model: an int8 one may also have an int16 softmax.
    if any(op.type in WEIGHTED and op.output.dtype == "int8" for op in graph.ops):
        return  # A mixed model, whose int8 layers are a choice.
    int8_tensors: set[Tensor] = set()
    ops = []
    for op in graph.ops:
        if not op.inputs or not op.outputs or op.output.dtype == "int16":
            continue
        if op.type == "QUANTIZE" and op.inputs[0].dtype == "int16" and op.output.dtype == "int8":
            int8_tensors.add(op.output)
        elif not int8_tensors.isdisjoint(op.inputs):
            int8_tensors.update(op.outputs)
            ops += [] if op.is_a("QUANTIZE", "DEQUANTIZE", "CAST") else [op]
    if ops:
        yield about(
            ops,
            f"{these_stay(ops)} at int8 precision in this int16 model.",
            "If the report shows a large error there, replace the layer, or cut it off with --cut-at.",
        )


@rule("info", always_shown=True)
def mixed_precision(names: Sequence[str] | None, total: int, cycles: int, int16_cycles: int) -> Iterator[Observation]:
    """`--activations mixed` chose the tensors that are int16. The others are int8.

    Tensors are widened in order of the error that they remove for each cycle that they add, until the model is as
    accurate on the samples as with `--activations int16`. Where that takes nearly all of them, requantizing between the
    types costs more than it saves, and the model is int16 throughout. `int16_tensors` in `NAME.json` lists them.
    """
    saving = f"an estimated {cycles:,} cycles, against {int16_cycles:,} in int16 throughout"
    saving += f" ({1 - cycles / int16_cycles:.0%} fewer)" if cycles < int16_cycles else ""
    if names is None:
        yield Observation(
            "The model is int16 throughout: no mix with int8 was found that is as accurate and takes fewer cycles.",
            "Nothing to do; --activations int16 gives the same model sooner.",
        )
    elif not names:
        yield Observation(
            f"No tensor needs int16. The model takes {saving}.",
            "Leave --activations out: int8 converts sooner, and also corrects biases for the activations' rounding.",
        )
    else:
        shown = listed(f"`{short(name)}`" for name in names)
        yield Observation(
            f"{len(names):,} of {total:,} tensors are widened to int16: {shown}. The model takes {saving}.",
            "Nothing to do; --verbose lists them all.",
            details=tuple(names),
        )


def wrapping_ops(subject: Subject) -> list[Op]:
    """The operators that convert the model's float inputs and outputs."""
    inputs, outputs = set(subject.graph.inputs), set(subject.graph.outputs)
    return [
        op
        for op in subject.graph.ops
        if (op.type == "QUANTIZE" and op.inputs[0] in inputs and op.inputs[0].is_float)
        or (op.type == "DEQUANTIZE" and op.output in outputs)
    ]
