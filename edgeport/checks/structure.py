"""Rules for graphs that contradict themselves, or whose shapes are not known."""

from collections.abc import Iterator
from dataclasses import replace

from edgeport.checks.subject import Subject, about
from edgeport.findings import Observation, rule
from edgeport.graph import ABSENT, Op, Shape
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import BROADCASTING, CONVOLUTIONS, POOLS, REDUCTIONS, RESIZES, UNARY, output_shapes
from edgeport.npu import MEMORY_INPUTS, is_npu_op
from edgeport.text import count, short

_FEWEST_INPUTS = {
    **dict.fromkeys((*UNARY, *POOLS, "CONCATENATION", "PACK", "RESHAPE", "SOFTMAX", "SQUEEZE", "UNPACK"), 1),
    **dict.fromkeys((*BROADCASTING, *REDUCTIONS, *RESIZES, *CONVOLUTIONS, "FULLY_CONNECTED", "BATCH_MATMUL"), 2),
    **dict.fromkeys(("ARG_MAX", "EXPAND_DIMS", "GATHER", "MIRROR_PAD", "PAD", "PADV2", "SPLIT", "TRANSPOSE"), 2),
    **dict.fromkeys(("SELECT", "SELECT_V2", "SLICE", "SPLIT_V", "TRANSPOSE_CONV"), 3),
    "STRIDED_SLICE": 4,
}
_EXPORT_AGAIN = "Export or download the model again; if a script edited the file, the fault is in that script."


@rule("error")
def malformed_graph(subject: Subject) -> Iterator[Observation]:
    """The file is a valid flatbuffer, but its graph does not hold together.

    An operator lacks an operand, reads a tensor that nothing has written, or writes one that is already written.
    Vela and the runtimes trust the graph, so they would crash or compute rubbish. This comes from a damaged file or
    from a script that edited it. Export the model again.
    """
    broken = [op for op in subject.ops if not _has_operands(op)]
    if broken:
        message = f"{broken[0].kind} {short(broken[0].label)} lacks an input or an output."
        yield about(broken, message, _EXPORT_AGAIN)
        return
    if not subject.graph.ops or not subject.graph.outputs:
        yield Observation("The model has no operators or no outputs, so it computes nothing.", _EXPORT_AGAIN)
        return
    try:
        for graph in (subject.graph, *subject.graph.subgraphs):
            # Nothing writes the NPU's working memory.
            memory = [tensor for op in graph.ops if is_npu_op(op) for tensor in op.inputs[:MEMORY_INPUTS]]
            replace(graph, inputs=graph.inputs + memory).validate()
    except ValueError as error:
        yield Observation(f"The graph is inconsistent: {error}.", _EXPORT_AGAIN)


@rule("error")
def dynamic_shape(subject: Subject) -> Iterator[Observation]:
    """An input has a dynamic height, width or length.

    The NPU's commands and memory plan are made for one size. Vela leaves every operator that touches a dynamic tensor
    on the CPU, reports no cycles for it, and exits 0. A dynamic batch is harmless: it is taken as 1.

    Convert the model with `--input-size`, or export it with a fixed input shape.
    """
    dynamic = [tensor for tensor in subject.graph.inputs if -1 in (tensor.signature or ())[1:]]
    if dynamic:
        first = dynamic[0]
        ops = [op for op in subject.graph.ops if any(-1 in (t.signature or ())[1:] for t in (*op.inputs, *op.outputs))]
        sizes = [str(first.shape[0]), *("N" if size < 0 else str(size) for size in (first.signature or ())[1:])]
        samples = ("--calib", "SAMPLES") if first.is_float else ()
        command = subject.command("convert", "--input-shape", f"{first.name}={'x'.join(sizes)}", *samples)
        fix = f"Put a number for each N: {command}"
        if len(first.shape) == 4 and image_shape(
            tuple(1 if i == 0 else 8 if n < 0 else n for i, n in enumerate(first.signature or ()))
        ):
            fix = f"Choose the size: {subject.command('convert', '--input-size', 'HxW', *samples)}"
        yield about(
            ops,
            f"Input {short(first.name)} has the dynamic shape {list(first.signature or ())}. The NPU needs fixed "
            f"sizes, so Vela would leave {count(len(ops), 'operator')} on the CPU.",
            fix,
        )


@rule("error")
def wrong_shape(subject: Subject) -> Iterator[Observation]:
    """A tensor's declared shape is not the one that its operator produces.

    LiteRT works shapes out afresh, so the model may seem fine on a PC. Vela and TensorFlow Lite Micro believe the
    file, and read or write the wrong memory without a warning. The usual cause is a script that changed the input
    size and left the other tensors as they were.

    Export the model at the size that you need, or convert the unedited model with `--input-size`.
    """
    wrong = {op: problem for op in subject.graph.ops if (problem := _shape_problem(op))}
    lines = [f"{op.kind} {short(op.label)} {problem}" for op, problem in wrong.items()]
    if wrong:
        yield about(
            list(wrong),
            f"{lines[0]}. Vela trusts the shapes in the file, so the NPU would give wrong results.",
            "Export the model again at the size that you need, or convert the unedited model with --input-size.",
            lines,
        )


def _has_operands(op: Op) -> bool:
    fewest = MEMORY_INPUTS if is_npu_op(op) else _FEWEST_INPUTS.get(op.type, 0)
    if not fewest:
        return ABSENT not in op.outputs
    return len(op.inputs) >= fewest and bool(op.outputs) and ABSENT not in (*op.inputs[:fewest], *op.outputs)


def _shape_problem(op: Op) -> str | None:
    if not _has_known_shape(op):
        return None
    try:
        expected = output_shapes(op)
        fitting = _operands_fit(op)
    except (ArithmeticError, IndexError, KeyError, TypeError, ValueError):
        fitting = False
    if not fitting:
        return f"cannot take inputs of shapes {', '.join(str(list(t.shape)) for t in op.inputs)} with its options"
    if len(expected) != len(op.outputs):
        return f"produces {count(len(expected), 'output')}, and the file declares {len(op.outputs)}"
    for shape, tensor in zip(expected, op.outputs, strict=True):
        if _without_ones(shape) != _without_ones(tensor.shape):
            return f"produces {list(shape)}, and the file declares {list(tensor.shape)}"
    return None


def _has_known_shape(op: Op) -> bool:
    """Whether `output_shapes` covers this operator: sizes given at run time, and a few options, it does not."""
    if op.type not in _FEWEST_INPUTS.keys() - {"EXPAND_DIMS", "PACK", "SELECT", "SQUEEZE", "UNPACK"}:
        return False
    if any(op.options.get(option) for option in ("ellipsis_mask", "new_axis_mask", "offset", "batch_dims")):
        return False
    if op.type == "RESHAPE" and len(op.inputs) == 1 and "new_shape" not in op.options:
        return False
    tensors = (*op.inputs, *op.outputs)
    computed_sizes = any(t.dtype in ("int32", "int64") and not t.is_constant for t in op.inputs)
    # Converters leave the shape empty where they do not know it.
    unknown = any(not t.shape and not t.is_constant for t in tensors)
    return not (computed_sizes or unknown or any(-1 in (t.signature or ())[1:] for t in tensors))


def _operands_fit(op: Op) -> bool:
    x = op.inputs[0]
    if op.type == "RESHAPE":
        return x.size == op.output.size
    if op.type == "CONCATENATION":
        axis = op.options.get("axis", 0) % len(x.shape)
        return len({t.shape[:axis] + t.shape[axis + 1 :] for t in op.inputs}) == 1
    if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        weights, biases = op.inputs[1], [t for t in op.inputs[2:3] if t is not ABSENT]
        whole = weights.shape[3] if op.type == "DEPTHWISE_CONV_2D" else x.shape[3] if op.type == "CONV_2D" else x.size
        part = x.shape[3] if op.type == "DEPTHWISE_CONV_2D" else weights.shape[-1]
        channels = weights.shape[3 if op.type == "DEPTHWISE_CONV_2D" else 0]
        return whole % part == 0 and all(bias.size == channels for bias in biases)
    return True


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
