"""Rules about malformed graphs, dynamic or wrong shapes, and weights that are not finite."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgeport.checks.subject import HEAVY_LAYERS, Subject, about, named
from edgeport.findings import Observation, rule
from edgeport.graph import ABSENT, Array, Op, Shape, Tensor
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import operator_of, output_shapes
from edgeport.npu import MEMORY_INPUTS, is_npu_op
from edgeport.text import count, listed, short

_EXPORT_AGAIN = "Export or download the model again; if a script edited the file, the fault is in that script."


@rule("error", phase="structure")
def malformed_graph(subject: Subject) -> Iterator[Observation]:
    """The file is a valid flatbuffer, but its graph is inconsistent.

    An operator lacks an operand, reads a tensor that nothing has written, or writes one that is already written.
    Vela and the runtimes trust the graph, so they would crash or compute garbage. This comes from a damaged file or
    from a script that edited it. Export the model again.
    """
    if broken := [op for op in subject.ops if not _has_operands(op)]:
        yield about(broken, f"{named(broken[0])} lacks an input or an output.", _EXPORT_AGAIN)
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


@rule("error", phase="tensors")
def dynamic_shape(subject: Subject) -> Iterator[Observation]:
    """An input has a dynamic height, width or length.

    The NPU's commands and memory plan are made for one size. Vela leaves every operator that touches a dynamic tensor
    on the CPU, reports no cycles for it, and exits 0. A dynamic batch is harmless: it is taken as 1.

    Convert the model with `--input-size`, or export it with a fixed input shape.
    """
    if first := next(filter(_is_dynamic, subject.graph.inputs), None):
        ops = [op for op in subject.graph.ops if any(map(_is_dynamic, (*op.inputs, *op.outputs)))]
        signature = first.signature or ()
        sizes = [str(first.shape[0]), *("N" if size < 0 else str(size) for size in signature[1:])]
        samples = ("--calib", "SAMPLES") if first.is_float else ()
        command = subject.command("convert", "--input-shape", f"{first.name}={'x'.join(sizes)}", *samples)
        fix = f"Put a number for each N: {command}"
        if len(first.shape) == 4 and image_shape((1, *(8 if size < 0 else size for size in signature[1:]))):
            fix = f"Choose the size: {subject.command('convert', '--input-size', 'HxW', *samples)}"
        yield about(
            ops,
            f"Input {short(first.name)} has the dynamic shape {list(signature)}. The NPU needs fixed "
            f"sizes, so Vela would leave {count(len(ops), 'operator')} on the CPU.",
            fix,
        )


@rule("error", phase="tensors", hidden_by="dynamic-shape")
def wrong_shape(subject: Subject) -> Iterator[Observation]:
    """A tensor's declared shape is not the one that its operator produces.

    LiteRT works shapes out afresh, so the model may seem fine on a PC. Vela and TensorFlow Lite Micro believe the
    file, and read or write the wrong memory without a warning. The usual cause is a script that changed the input
    size and left the other tensors as they were.

    Export the model at the size that you need, or convert the unedited model with `--input-size`.
    """
    wrong = {op: problem for op in subject.graph.ops if (problem := _shape_problem(op))}
    lines = [f"{named(op)} {problem}" for op, problem in wrong.items()]
    if wrong:
        yield about(
            list(wrong),
            f"{lines[0]}. Vela trusts the shapes in the file, so the NPU would give wrong results.",
            "Export the model again at the size that you need, or convert the unedited model with --input-size.",
            lines,
        )


@rule("error", phase="tensors")
def non_finite_weights(subject: Subject) -> Iterator[Observation]:
    """Its page is that of `errors.NonFiniteWeights`. Padding and masks use infinity, so that counts only in weights."""
    if ops := [op for op in subject.ops if any(_is_non_finite(op, tensor.data) for tensor in op.inputs)]:
        yield about(
            ops,
            f"The weights of {listed((short(op.label) for op in ops), most=2)} hold NaN or infinite values.",
            "Export a checkpoint from before the training diverged.",
        )


def _is_non_finite(op: Op, data: Array | None) -> bool:
    if data is None or data.dtype.kind != "f":
        return False
    return bool(np.any(~np.isfinite(data) if op.type in HEAVY_LAYERS else np.isnan(data)))


def _is_dynamic(tensor: Tensor) -> bool:
    return -1 in (tensor.signature or ())[1:]


def _has_operands(op: Op) -> bool:
    fewest = MEMORY_INPUTS if is_npu_op(op) else operator_of(op).inputs
    if not fewest:
        return ABSENT not in op.outputs
    return len(op.inputs) >= fewest and bool(op.outputs) and ABSENT not in (*op.inputs[:fewest], *op.outputs)


def _shape_problem(op: Op) -> str | None:
    if not _has_known_shape(op):
        return None
    try:
        expected = output_shapes(op)
        compatible = _operands_fit(op)
    except (ArithmeticError, IndexError, KeyError, TypeError, ValueError):
        compatible = False
    if not compatible:
        return f"cannot take inputs of shapes {', '.join(str(list(t.shape)) for t in op.inputs)} with its options"
    if len(expected) != len(op.outputs):
        return f"produces {count(len(expected), 'output')}, and the file declares {len(op.outputs)}"
    for shape, tensor in zip(expected, op.outputs, strict=True):
        if _without_ones(shape) != _without_ones(tensor.shape):
            return f"produces {list(shape)}, and the file declares {list(tensor.shape)}"
    return None


def _has_known_shape(op: Op) -> bool:
    """Whether `output_shapes` applies. It does not cover sizes computed at run time, nor a few options."""
    if not (operator_of(op).shape and operator_of(op).inputs) or op.type == "SELECT":
        return False
    if any(op.options.get(option) for option in ("ellipsis_mask", "new_axis_mask", "offset", "batch_dims")):
        return False
    if op.type == "RESHAPE" and len(op.inputs) == 1 and "new_shape" not in op.options:
        return False
    tensors = (*op.inputs, *op.outputs)
    computed_sizes = any(t.dtype in ("int32", "int64") and not t.is_constant for t in op.inputs)
    # Converters leave the shape empty where they do not know it.
    unknown = any(not t.shape and not t.is_constant for t in tensors)
    return not (computed_sizes or unknown or any(map(_is_dynamic, tensors)))


def _operands_fit(op: Op) -> bool:
    x = op.inputs[0]
    if op.type == "RESHAPE":
        return x.size == op.output.size
    if op.type == "CONCATENATION":
        axis = op.options.get("axis", 0) % len(x.shape)
        return len({t.shape[:axis] + t.shape[axis + 1 :] for t in op.inputs}) == 1
    if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        weights, biases = op.inputs[1], [t for t in op.inputs[2:3] if t is not ABSENT]
        total = weights.shape[3] if op.type == "DEPTHWISE_CONV_2D" else x.shape[3] if op.type == "CONV_2D" else x.size
        divisor = x.shape[3] if op.type == "DEPTHWISE_CONV_2D" else weights.shape[-1]
        channels = weights.shape[3 if op.type == "DEPTHWISE_CONV_2D" else 0]
        return total % divisor == 0 and all(bias.size == channels for bias in biases)
    return True


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
