"""Rules about the board: its memory, which Vela never checks, and what its stock firmware can run and read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from edgeport.checks.subject import CompiledSubject, Subject, VelaSubject, about, describe
from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Graph, Shape
from edgeport.graph.layout import image_shape
from edgeport.hardware import StockFirmware, Target
from edgeport.heads import LAYOUTS, Classifier, Detector, Head, could_have_layout, head_of_file
from edgeport.heads.record import Level, View
from edgeport.manifest import ModelMetadata
from edgeport.npu import Compiled, all_ops
from edgeport.text import count, kib, listed, short, size_text

_OWN_FIRMWARE = "build your own firmware with --firmware"


@rule("error", phase="memory")
def arena_overflow(subject: CompiledSubject) -> Iterator[Observation]:
    """The model needs a larger tensor arena than the target's firmware has.

    The arena holds Vela's memory plan and TensorFlow Lite Micro's own records, so it is a little more than the figure
    that Vela prints. Vela does not check it against any limit, and `--arena-cache-size` is only a hint. On the board,
    `AllocateTensors` would fail.

    The need follows the input's area, so a smaller `--input-size` helps most. `--optimise size` trades cycles for
    memory. `--outputs raw` removes a detector's SOFTMAX, but a board's stock firmware cannot read raw outputs.
    """
    limit, footprint = subject.target.arena_limit, subject.footprint
    if limit is None or "arena" not in footprint.violations(subject.target.constraints):
        return
    peak = footprint.peak
    yield about(
        [peak.op] if peak else [],
        f"The model does not fit: it needs an arena of {kib(footprint.arena_bytes)}, and "
        f"{_limit_clause(subject.target, 'arena', limit)}."
        + (f" Memory use peaks in {describe(peak.op)}." if peak else ""),
        _arena_fix(subject, limit),
    )


def _arena_fix(subject: CompiledSubject, limit: int) -> str:
    """The least change that should end the overflow. For anyone's int8 file, it is a whole command."""
    footprint, stock = subject.footprint, subject.target.stock
    size = _size_that_fits(subject, limit / footprint.arena_bytes)
    if subject.built or not isinstance(footprint, Compiled):
        if size:
            return f"Going by area, an input of {size} fits: convert with --input-size {size}, or try --optimise size."
        return "Try --optimise size, or make the model's largest tensors smaller."
    head = _head(subject.graph)
    # `compile` keeps the outputs as they are, and `convert` lays a detector's out for the stock firmware.
    verb = "convert" if isinstance(head, Detector) and stock.layout else "compile"
    if subject.fused and subject.fused.arena_bytes <= limit:
        return f"With its activations fused it needs {kib(subject.fused.arena_bytes)}: {subject.command(verb)}"
    fallback = "If that is not enough, it searches for an input size that fits."
    if isinstance(head, Detector) and footprint.peak and footprint.peak.op.type == "SOFTMAX":
        change = "rebuilds for the stock firmware" if stock.layout else "moves into the C that --firmware writes"
        return f"The peak is in the box decoding, which {subject.command('convert')} {change}. {fallback}"
    if size:
        own_firmware = ["--firmware"] * (stock.input_size is not None and size != str(stock.input_size))
        command = subject.command("convert", "--input-size", size, *own_firmware)
        return f"Going by area, an input of {size} fits: {command}"
    return (
        f"Try Vela's leaner schedules with {subject.command('compile')}, or make the model's largest tensors smaller."
    )


def _limit_clause(target: Target, name: str, limit: int) -> str:
    """Such as "himax-we2 has 1,053.0 KiB", or "--arena-limit allows 500.0 KiB" where the user set the limit."""
    option = target.limit_option(name)
    return f"{option} allows {kib(limit)}" if option else f"{target.name} has {kib(limit)}"


@rule("error", phase="memory")
def flash_overflow(subject: CompiledSubject) -> Iterator[Observation]:
    """The compiled file is larger than the flash that the target has for a model.

    Nearly all of the file is weights, so the input size makes little difference. Vela's encoder spends fewer bits on
    coarser weights: `edgeport convert --flash-budget SIZE` coarsens the layers that suffer least until the file fits.
    """
    limit, footprint = subject.target.flash_limit, subject.footprint
    if limit is not None and "flash" in footprint.violations(subject.target.constraints):
        yield Observation(
            f"The model does not fit: it takes {kib(footprint.flash_bytes)} of flash, and "
            f"{_limit_clause(subject.target, 'flash', limit)}.",
            f"Convert the float model with --flash-budget {limit // 1024}KiB, or use a smaller model.",
        )


@rule("error", phase="board")
def firmware_operator(subject: CompiledSubject) -> Iterator[Observation]:
    """The model leaves an operator on the CPU that the board's stock firmware does not have.

    TensorFlow Lite Micro runs only the operators that a firmware registers, and stock firmware registers few. On the
    board, `AllocateTensors` would fail with "Didn't find op for builtin opcode".

    Move the operator to the NPU, or build your own firmware: the resolver that `--firmware` writes holds exactly what
    the model needs. If you have added the operator to the vendor's firmware, list it under `[stock]` in a preset of
    your own.
    """
    stock, ops = subject.target.stock, all_ops(subject.footprint.graph)
    if missing := stock.lacks(op.kind for op in ops):
        command = "." if subject.built else f": {subject.command('compile', '--firmware')}"
        observation = about(
            [op for op in ops if op.kind in missing],
            f"The stock firmware of {subject.target.name} cannot load the model: it has no {listed(missing)}. Besides "
            f"the NPU, it runs {', '.join(stock.operators or ['nothing'])}.",
            f"Move {'it' if len(missing) == 1 else 'them'} to the NPU, or {_OWN_FIRMWARE}{command}",
        )
        yield replace(observation, rerun=("--firmware",) * subject.built)


@rule("error", phase="board")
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
            f"Give the model such inputs and outputs, or {_OWN_FIRMWARE}."
            if subject.built and not subject.is_tflite
            else f"Convert the model to int8 throughout with {subject.command('convert')}, or {_OWN_FIRMWARE}.",
        )


@rule("warning", phase="board")
def firmware_layout(subject: Subject) -> Iterator[Observation]:
    """The board's stock firmware cannot read the model's outputs.

    Each vendor's firmware expects its own shapes in its own order, and few check them: the model runs, and the results
    are wrong or missing. Outputs that edgeport does not recognise count as unreadable, since nothing shows that they
    mean what the firmware takes them to mean. The next step is then `--firmware`, never the stock firmware.

    For a detector, `--outputs` with the board's name lays the outputs out for it. That is the default of
    `edgeport convert`. Firmware of your own, such as the code that `--firmware` writes, can read any outputs.

    The same holds for an input that the firmware cannot fill, and for a firmware with one input size or number of
    classes compiled in. If you rebuild it for others, give them as `input_size` and `classes` under `[stock]` in a
    preset of your own.
    """
    target = subject.target
    if target.layout is None:
        return
    head = _head(subject.graph)
    if isinstance(head, Detector):
        problem = _detector_mismatch(subject.graph, head, target.layout)
        fix = f"Use --outputs {target.layout} for that firmware, or {_OWN_FIRMWARE}."
        if not could_have_layout(head, target.layout):
            fix = "Build your own firmware with --firmware, which decodes this model."
    else:
        problem = _other_mismatch(subject.graph, head, target.stock)
        fix = "Do not send it to that firmware. Build your own with --firmware."
    if not problem and (problem := _input_mismatch(subject.graph, head, target.stock)):
        fix = "Do not send it to that firmware. Build your own with --firmware."
    if not problem and (problem := _compiled_in_mismatch(subject.graph, head, target.stock)):
        rebuild = f" Or {target.stock.rebuild}, and rebuild the stock firmware." if target.stock.rebuild else ""
        fix = f"Build your own firmware with --firmware.{rebuild}"
    if problem:
        message = f"The stock firmware of {target.name} {problem}. It would show wrong results, or none."
        yield Observation(message, fix, rerun=("--firmware",) * (subject.built and "--outputs" not in fix))


def stock_firmware_reads(findings: Iterable[Finding]) -> bool:
    """Whether a model with these findings may be sent to the board's stock firmware."""
    return all(finding.code not in ("firmware-layout", "layout-not-used") for finding in findings)


@rule("error", phase="board")
def memory_overflow(subject: CompiledSubject) -> Iterator[Observation]:
    """The arena and the compiled file do not both fit in the one memory that the target has for them.

    On some boards the weights lie in the same RAM as the arena. Either can shrink: the arena with a smaller
    `--input-size` or `--optimise size`, the file with `--flash-budget`. `--memory-mode Shared_Sram` leaves the weights
    in flash, where the board has some, at a cost in cycles.
    """
    footprint = subject.footprint
    limit, total = subject.target.total_limit, footprint.arena_bytes + footprint.flash_bytes
    if limit is not None and "total" in footprint.violations(subject.target.constraints):
        weights_in_sram = subject.target.ports[0] == 0
        in_flash = ", or leave the weights in flash with --memory-mode Shared_Sram"
        yield Observation(
            f"The model does not fit: its arena of {kib(footprint.arena_bytes)} and its file of "
            f"{kib(footprint.flash_bytes)} share one memory on {subject.target.name}, which has {kib(limit)}.",
            f"Save {kib(total - limit)} with a smaller --input-size or with --flash-budget"
            f"{in_flash * weights_in_sram}.",
        )


@rule("info", phase="vendor")
def vendor_runs_vela(subject: VelaSubject) -> Iterator[Observation]:
    """The vendor's build takes the int8 file and runs Vela itself, so fused activations are lost.

    Fusion happens while edgeport compiles, and only `NAME_vela.tflite` has it. The figures in this finding are those
    of plain Vela 5 on `NAME_int8.tflite`; the vendor's release of Vela may differ from them.

    To keep fusion, deploy `NAME_vela.tflite`: as the next step says where the vendor's runtime takes a compiled file,
    and otherwise with the sources that `--firmware` writes.
    """
    target, fits = subject.target, subject.footprint.fits(subject.target)
    if subject.fused and subject.fused.fused and (fits or target.takes_compiled_file):
        route = "as the next step says" if target.takes_compiled_file else "with the sources that --firmware writes"
        yield Observation(
            f"{_cost_of_plain_vela(subject, subject.fused)} {'It fits' if fits else 'That does not fit'}.",
            f"To keep fusion, deploy the compiled file {route}.",
        )


@rule("warning", phase="vendor")
def unfused_does_not_fit(subject: VelaSubject) -> Iterator[Observation]:
    """The model fits with fusion, but not as the vendor's build would compile it.

    That build takes the int8 file and runs Vela itself. An unfused SiLU keeps two copies of its tensor and stops Vela
    from working in stripes, so the arena grows.

    Deploy `NAME_vela.tflite` with the sources that `--firmware` writes. Or convert with `--no-fuse`, and edgeport will
    look for an input size at which the vendor's route fits.
    """
    if subject.target.takes_compiled_file:
        return
    if subject.fused and subject.fused.fits(subject.target) and not subject.footprint.fits(subject.target):
        yield Observation(
            f"{_cost_of_plain_vela(subject, subject.fused)} That does not fit.",
            "Deploy the compiled file with the sources that --firmware writes, or run again with --no-fuse to find an "
            "input size that fits without fusion.",
        )


def _cost_of_plain_vela(subject: VelaSubject, fused: Compiled) -> str:
    unfused = subject.footprint
    return (
        f"If the vendor's build for {subject.target.name} compiles the int8 file, "
        f"it loses {count(len(fused.fused), 'fused table')}: {unfused.cycles:,} cycles in place of {fused.cycles:,}, "
        f"and an arena of {kib(unfused.arena_bytes)} in place of {kib(fused.arena_bytes)}."
    )


def _head(graph: Graph) -> Head | None:
    head = head_of_file(graph, {})
    # The firmware layouts are for boxes, so none of the advice about them holds for a grid of centres.
    return None if isinstance(head, Detector) and head.centres_only else head


def _detector_mismatch(graph: Graph, head: Detector, layout: str) -> str | None:
    """How a detector differs from `layout`, as a clause about the firmware; None if it does not."""
    if head.layout == layout:
        return None
    shapes = [tensor.shape for tensor in graph.outputs]
    expected = _layout_shapes(layout, head.size, len(head.names), head.levels)
    if shapes != expected:
        return f"reads {_shapes(expected)}, and this model gives {_shapes(shapes)}"
    level = head.levels[0]
    if level.stride != (0, 0):
        return None
    if level.priors[0][2:4] == (1, 1):
        return "reads boxes as fractions of the input, and this model gives them in pixels"
    if (head.boxes.coding, head.boxes.order) != ("centre", "xy"):
        return "reads boxes as centre x, centre y, width and height, and this model gives other values"
    return None


def _other_mismatch(graph: Graph, head: Head | None, stock: StockFirmware) -> str | None:
    """Why the firmware cannot read a model that is not a recognised detector, as a clause; None if it can."""
    assert stock.layout is not None
    picture = image_shape(graph.inputs[0].shape) if graph.inputs else None
    if "any" in stock.also_reads:
        return None
    if isinstance(head, Classifier) and picture and "classifier" in stock.also_reads:
        return _classifier_mismatch(graph, head)
    shapes = [tensor.shape for tensor in graph.outputs]
    if _detector_classes(graph, None, stock.layout):
        return None
    unknown = f"gives {_shapes(shapes)}, which edgeport does not recognise as a detector's"
    actual = f"gives {head.summary}" if head and head.summary else "is a classifier" if head else unknown
    return f"reads a detector's outputs ({LAYOUTS[stock.layout].description}), and this model {actual}"


def _classifier_mismatch(graph: Graph, head: Classifier) -> str | None:
    shapes = [tensor.shape for tensor in graph.outputs]
    if head.function != "none":
        return "reads a classifier's probabilities, and this model gives logits"
    if shapes != [(1, len(head.names))]:
        return f"reads a classifier's probabilities as [1,{len(head.names)}], and this model gives {_shapes(shapes)}"
    return None


def _input_mismatch(graph: Graph, head: Head | None, stock: StockFirmware) -> str | None:
    """Why the firmware cannot fill the model's input from its camera, as a clause; None if it can."""
    shapes = [tensor.shape for tensor in graph.inputs]
    if stock.channels and not (len(shapes) == 1 and len(shapes[0]) == 4 and shapes[0][3] in stock.channels):
        takes = " or ".join(f"[1,H,W,{channels}]" for channels in stock.channels)
        return f"fills one input of {takes}, and this model takes {_shapes(shapes)}"
    if stock.layout == "seeed" and isinstance(head, Classifier) and shapes[0][1] != shapes[0][2]:
        return f"swaps an input's height and width, and this model's {_shapes(shapes)} is not square"
    return None


def _compiled_in_mismatch(graph: Graph, head: Head | None, stock: StockFirmware) -> str | None:
    """How a detector in the right layout differs from the sizes that the firmware was built for, as a clause."""
    assert stock.layout is not None
    picture = image_shape(graph.inputs[0].shape) if graph.inputs else None
    classes = _detector_classes(graph, head, stock.layout)
    if picture is None or classes is None:
        return None
    height, width = picture[:2]
    if need := next(LAYOUTS[stock.layout].size_misfits((height, width), classes), None):
        return f"needs {need}"
    differences: list[tuple[str, ...]] = []
    if (side := stock.input_size) and (height, width) != (side, side):
        differences.append((f"an input of {side}x{side}", f"an input of {height}x{width}"))
    if stock.classes and classes != stock.classes:
        differences.append(tuple(f"{n} class{'es' * (n > 1)}" for n in (stock.classes, classes)))
    if not differences:
        return None
    built, actual = (" and ".join(words) for words in zip(*differences, strict=True))
    return f"is built for {built}, and this model has {actual}"


def _detector_classes(graph: Graph, head: Head | None, layout: str) -> int | None:
    """A detector's number of classes; None for any other model."""
    if head is not None:
        return len(head.names) if isinstance(head, Detector) else None
    # A vendor's file has no metadata about its head, and raw logits cannot be recognised, so go by the shapes.
    picture = image_shape(graph.inputs[0].shape) if graph.inputs else None
    if picture is None or ModelMetadata.from_metadata(graph.metadata) is not None:
        return None
    shapes = [tensor.shape for tensor in graph.outputs]
    counts = sorted({size - box for shape in shapes for size in shape for box in (0, 4)})
    return next((classes for classes in counts if shapes == _layout_shapes(layout, picture[:2], classes)), None)


def _layout_shapes(layout: str, size: tuple[int, int], classes: int, levels: Sequence[Level] = ()) -> list[Shape]:
    """The output shapes of `layout`. Without `levels`, or where the layout fixes them, the levels are YOLOv8's."""
    outputs = LAYOUTS[layout].outputs(tuple(range(len(levels) or 3)))
    if outputs.boxes == "raw" or not levels:
        unused = View(0, 0, 0, 0)
        levels = [
            Level((size[0] // step, size[1] // step), (step, step), 1, (), unused, unused) for step in (8, 16, 32)
        ]
    box = 64 if outputs.boxes == "raw" else 4  # Raw boxes are DFL logits: 16 bins for each side.
    return [spec.shape(levels, {"box": box, "classes": classes}) for spec in outputs.specs]


def _shapes(shapes: Sequence[Shape]) -> str:
    return ", ".join(f"[{','.join(map(str, shape))}]" for shape in shapes)


def _size_that_fits(subject: Subject, share: float) -> str | None:
    """An input size with `share` of the area. Sides are multiples of 32, as most detectors need, or of 8 if small."""
    image = image_shape(subject.graph.inputs[0].shape) if subject.graph.inputs else None
    if image is None:
        return None
    sides = [int(side * math.sqrt(share)) for side in (image.height, image.width)]
    step = 32 if min(sides) >= 32 else 8
    height, width = (side // step * step for side in sides)
    return size_text((height, width)) if height and width else None
