"""Rules about a board's stock firmware. A model can be wholly on the NPU, and still not be one that it runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Graph, Op, Shape
from edgeport.manifest import Usage
from edgeport.npu import Compiled, Footprint, all_ops
from edgeport.preflight.subject import Subject, about, count, kib, listed, short

if TYPE_CHECKING:
    from edgeport.heads import Detector

_OWN_FIRMWARE = "build your own firmware with --firmware"


def check_board(subject: Subject, footprint: Footprint) -> list[Finding]:
    return [
        *firmware_operator(subject, all_ops(footprint.graph)),
        *firmware_type(subject),
        *firmware_layout(subject),
        *memory_overflow(subject, footprint),
    ]


@rule("error")
def firmware_operator(subject: Subject, ops: Sequence[Op]) -> Iterator[Observation]:
    """The model leaves an operator on the CPU that the board's stock firmware does not have.

    TensorFlow Lite Micro runs only the operators that a firmware registers, and stock firmware registers few. On the
    board, `AllocateTensors` would fail with "Didn't find op for builtin opcode".

    Move the operator to the NPU, or build your own firmware: the resolver that `--firmware` writes holds exactly what
    the model needs. If you have added the operator to the vendor's firmware, list it under `[stock]` in a preset of
    your own.
    """
    stock = subject.target.stock
    if missing := stock.lacks(op.kind for op in ops):
        yield about(
            [op for op in ops if op.kind in missing],
            f"The stock firmware of {subject.target.name} cannot load the model: it has no {listed(missing)}. Besides "
            f"the NPU, it runs {', '.join(stock.operators or ['nothing'])}.",
            f"Move {'it' if len(missing) == 1 else 'them'} to the NPU, or {_OWN_FIRMWARE}: "
            f"{subject.command('compile', '--firmware')}",
        )


@rule("error")
def firmware_type(subject: Subject) -> Iterator[Observation]:
    """An input or output has a type that the board's stock firmware does not handle.

    Such firmware writes pixels minus 128 into the input and reads the outputs as int8, whatever the file says, so the
    model would run and give nonsense.

    `edgeport convert` writes int8 inputs and outputs. Firmware of your own, from `--firmware`, takes other types too.
    """
    types, graph = subject.target.stock.types, subject.graph
    if types and (wrong := [tensor for tensor in (*graph.inputs, *graph.outputs) if tensor.dtype not in types]):
        yield Observation(
            f"The stock firmware of {subject.target.name} takes {' or '.join(types)} inputs and outputs, but "
            f"{listed(f'{short(tensor.name)} is {tensor.dtype}' for tensor in wrong)}.",
            f"Convert the model to int8 throughout with {subject.command('convert')}, or {_OWN_FIRMWARE}.",
        )


@rule("warning")
def firmware_layout(subject: Subject) -> Iterator[Observation]:
    """The detector's outputs are not laid out as the board's stock firmware reads them.

    Each vendor's firmware expects its own shapes in its own order, and few check them: the model runs, and the boxes
    are wrong or missing. This does not matter to firmware of your own, such as the code that `--firmware` writes.

    `--outputs` with the board's name lays the outputs out for it. That is the default of `edgeport convert`.
    """
    target = subject.target
    head = _detector(subject.graph) if target.layout else None
    if head is None or target.layout is None or head.layout == target.layout:
        return
    shapes, wanted = [tensor.shape for tensor in subject.graph.outputs], _layout_shapes(head, target.layout)
    in_pixels = head.levels[0].stride == (0, 0) and head.levels[0].priors[0][2:4] == (1, 1)
    if shapes != wanted:
        problem = f"reads {_shapes(wanted)}, and this model gives {_shapes(shapes)}"
    elif in_pixels:
        problem = "reads boxes as fractions of the input, and this model gives them in pixels"
    else:
        return
    yield Observation(
        f"The stock firmware of {target.name} {problem}. It would show wrong boxes, or none.",
        f"Use --outputs {target.layout} for that firmware, or {_OWN_FIRMWARE}.",
    )


@rule("error")
def memory_overflow(subject: Subject, footprint: Footprint) -> Iterator[Observation]:
    """The arena and the compiled file do not both fit in the one memory that the target has for them.

    On some boards the weights lie in the same RAM as the arena. Either can shrink: the arena with a smaller
    `--input-size` or `--optimise size`, the file with `--flash-budget`. `--memory-mode Shared_Sram` leaves the weights
    in flash, where the board has some, at a cost in cycles.
    """
    limit, total = subject.target.total_limit, footprint.arena_bytes + footprint.flash_bytes
    if limit is not None and total > limit:
        yield Observation(
            f"The model does not fit: its arena of {kib(footprint.arena_bytes)} and its file of "
            f"{kib(footprint.flash_bytes)} share one memory on {subject.target.name}, which has {kib(limit)}.",
            f"Save {kib(total - limit)} with a smaller --input-size or with --flash-budget, or leave the weights in "
            "flash with --memory-mode Shared_Sram.",
        )


@rule("info")
def vendor_runs_vela(subject: Subject, fused: Compiled, unfused: Compiled) -> Iterator[Observation]:
    """The vendor's build takes the int8 file and runs Vela itself, so fused activations are lost.

    Fusion happens while edgeport compiles, and only `NAME_vela.tflite` has it. The figures in this finding are those
    of plain Vela 5 on `NAME_int8.tflite`; the vendor's release of Vela may differ from them.

    To keep fusion, deploy `NAME_vela.tflite` with the sources that `--firmware` writes.
    """
    if fused.fused and unfused.fits(subject.target):
        yield Observation(
            f"If the vendor's build for {subject.target.name} compiles the int8 file, {_lost(fused, unfused)} It fits.",
            "To keep fusion, deploy the compiled file with the sources that --firmware writes.",
        )


@rule("warning")
def unfused_does_not_fit(subject: Subject, fused: Compiled, unfused: Compiled) -> Iterator[Observation]:
    """The model fits with fusion, but not as the vendor's build would compile it.

    That build takes the int8 file and runs Vela itself. An unfused SiLU keeps two copies of its tensor and stops Vela
    from working in stripes, so the arena grows.

    Deploy `NAME_vela.tflite` with the sources that `--firmware` writes. Or convert with `--no-fuse`, and edgeport will
    look for an input size at which the vendor's route fits.
    """
    if fused.fits(subject.target) and not unfused.fits(subject.target):
        yield Observation(
            f"If the vendor's build for {subject.target.name} compiles the int8 file, {_lost(fused, unfused)} That "
            "does not fit.",
            "Deploy the compiled file with the sources that --firmware writes, or run again with --no-fuse to find an "
            "input size that fits without fusion.",
        )


def check_vendor_build(subject: Subject, fused: Compiled, unfused: Compiled) -> list[Finding]:
    """For a board whose vendor runs Vela: `unfused` is the same graph under plain Vela."""
    return vendor_runs_vela(subject, fused, unfused) + unfused_does_not_fit(subject, fused, unfused)


def _lost(fused: Compiled, unfused: Compiled) -> str:
    return (
        f"it loses {count(len(fused.fused), 'fused table')}: {unfused.cycles:,} cycles in place of {fused.cycles:,}, "
        f"and an arena of {kib(unfused.arena_bytes)} in place of {kib(fused.arena_bytes)}."
    )


def _detector(graph: Graph) -> "Detector | None":
    from edgeport.heads import Detector, head_from_json, recognise_outputs

    usage = Usage.from_metadata(graph.metadata)
    head = head_from_json(usage.head) if usage and usage.head else recognise_outputs(graph, {})
    return head if isinstance(head, Detector) else None


def _layout_shapes(head: "Detector", layout: str) -> list[Shape]:
    from edgeport.heads import LAYOUTS

    levels = head.levels
    form = LAYOUTS[layout].form(tuple(range(len(levels))))
    if form.boxes == "raw":
        height, width = head.size
        levels = tuple(replace(levels[0], grid=(height // step, width // step), anchors=1) for step in (8, 16, 32))
    box = 64 if form.boxes == "raw" else 4
    return [sheet.shape(levels, {"box": box, "classes": len(head.names)}) for sheet in form.sheets]


def _shapes(shapes: Sequence[Shape]) -> str:
    return ", ".join(f"[{','.join(map(str, shape))}]" for shape in shapes)
