"""Rules about the target's memory. Vela itself never warns that a model is too large."""

import math
from collections.abc import Iterator

from edgeport.checks.placement import describe
from edgeport.checks.subject import CompiledSubject, Subject, about
from edgeport.findings import Observation, rule
from edgeport.graph.layout import image_shape
from edgeport.text import kib


@rule("error", phase="memory")
def arena_overflow(subject: CompiledSubject) -> Iterator[Observation]:
    """The model needs a larger tensor arena than the target's firmware has.

    The arena holds Vela's memory plan and TensorFlow Lite Micro's own records, so it is a little more than the figure
    that Vela prints. Vela does not check it against any limit, and `--arena-cache-size` is only a hint. On the board,
    `AllocateTensors` would fail.

    The need follows the input's area, so a smaller `--input-size` helps most. `--outputs raw` removes a detector's
    SOFTMAX, and `--optimise size` trades cycles for memory.
    """
    limit, footprint = subject.target.arena_limit, subject.footprint
    if limit is None or "arena" not in footprint.violations(subject.target.constraints):
        return
    peak = footprint.peak
    fix = "Try --optimise size, or make the model's largest tensors smaller."
    if size := _size_that_fits(subject, limit / footprint.arena_bytes):
        fix = f"Going by area, an input of {size} fits: convert with --input-size {size}, or try --optimise size."
    if peak and peak.op.type == "SOFTMAX":
        fix = f"If this is a detector, cut its decoding off with --outputs raw. {fix}"
    yield about(
        [peak.op] if peak else [],
        f"The model does not fit: it needs an arena of {kib(footprint.arena_bytes)}, and {subject.target.name} has "
        f"{kib(limit)}." + (f" Memory use peaks in {describe(peak.op)}." if peak else ""),
        fix,
    )


@rule("error", phase="memory")
def flash_overflow(subject: CompiledSubject) -> Iterator[Observation]:
    """The compiled file is larger than the flash that the target has for a model.

    Nearly all of the file is weights, so the input size makes little difference. Vela's encoder spends fewer bits on
    coarser weights: `edgeport convert --flash-budget SIZE` coarsens the layers that suffer least until the file fits.
    """
    limit, footprint = subject.target.flash_limit, subject.footprint
    if limit is not None and "flash" in footprint.violations(subject.target.constraints):
        yield Observation(
            f"The model does not fit: it takes {kib(footprint.flash_bytes)} of flash, and {subject.target.name} has "
            f"{kib(limit)}.",
            f"Convert the float model with --flash-budget {limit // 1024}KiB, or use a smaller model.",
        )


def _size_that_fits(subject: Subject, share: float) -> str | None:
    """An input size with `share` of the area. Sides are multiples of 32, as most detectors need, or of 8 if small."""
    image = image_shape(subject.graph.inputs[0].shape) if subject.graph.inputs else None
    if image is None:
        return None
    sides = [int(side * math.sqrt(share)) for side in (image.height, image.width)]
    step = 32 if min(sides) >= 32 else 8
    height, width = (side // step * step for side in sides)
    return None if not height or not width else str(height) if height == width else f"{height}x{width}"
