"""Rules about the search that `--fps` starts."""

import math
from collections.abc import Iterator

from edgeport.findings import Observation, rule
from edgeport.text import count, size_text


@rule("info", always_shown=True)
def chosen_for_frame_rate(
    fps: float, size: tuple[int, int] | None, total_ms: float, quality: float | None, measure: str, cpu_ops: int
) -> Iterator[Observation]:
    """`--fps` chose the input size and the weights.

    Of the builds that were tried and meet the frame time, the arena and the flash, this one has the best quality. That
    is the task's metric, such as mAP or top-1, on `--data`. Without labels, the source labels the calibration pictures
    itself, so 100 means the same results as the source, however good those are. `edgeport explore` shows what other
    frame rates and boards would give.
    """
    chosen = f"the input is {size[0]}x{size[1]}, and " if size else ""
    figure = "Its quality is not measured." if quality is None else f"It scores {quality:.1f}, as {measure}."
    bound = f" That leaves out {count(cpu_ops, 'operator')} on the CPU, so the real rate is lower." * bool(cpu_ops)
    yield Observation(
        f"For {fps:g} frames per second, {chosen}a frame takes an estimated {total_ms:,.2f} ms.{bound} {figure}",
        "Nothing to do. Confirm the rate on the board: --firmware writes a function that times each step.",
    )


@rule("error")
def frame_rate_not_met(fps: float, size: tuple[int, int] | None, total_ms: float, fits: bool) -> Iterator[Observation]:
    """No build of the model reaches the frame rate of `--fps`.

    edgeport tried smaller inputs, unless `--input-size` was given or the model or its samples have only one size. A
    size at which the model no longer finds what its source finds does not count. It then tried coarser weights on the
    fastest build, as far as they still agree with float. Weights are not coarsened for speed with `--compress off`,
    `--effort fast`, generated samples or a quantized source. The message names the build that comes closest.

    Ask for that build's rate, use a narrower model, or choose a faster board with `edgeport explore`.
    """
    reachable = reachable_rate(total_ms)
    closest = f"The closest has an input of {size[0]}x{size[1]}, and takes" if size else "The closest takes"
    yield Observation(
        f"No usable build reaches {fps:g} frames per second, which allows {1000 / fps:,.2f} ms. {closest} an estimated "
        f"{total_ms:,.2f} ms{'' if fits else ', but does not fit the board'}.",
        f"Ask for --fps {reachable:g}, use a narrower model, or compare boards with `edgeport explore`."
        if fits
        else "Use a narrower model, or compare boards with `edgeport explore`.",
        rerun=("--fps", f"{reachable:g}", *(("--input-size", size_text(size)) if size else ())) if fits else (),
    )


@rule("warning")
def fits_only_when_useless(size: tuple[int, int], quality: float, measure: str) -> Iterator[Observation]:
    """`--fps` found an input size that fits the board's memory, but the model no longer works at it.

    At that size the results have almost nothing in common with the source's, so the search does not take it, and
    reports the memory that the closest useful build needs. `--input-size` builds the small one anyway, and `--data`
    lets labels judge it in place of the source.
    """
    yield Observation(
        f"An input of {size[0]}x{size[1]} fits, but is too small to be useful: it scores {quality:.1f}, as {measure}.",
        "Use a narrower model, or one trained at that size, or compare boards with `edgeport explore`.",
    )


def reachable_rate(total_ms: float) -> float:
    """The frame rate that a frame time allows, rounded down to three digits."""
    unit = 10.0 ** (math.floor(math.log10(1000 / total_ms)) - 2)
    return float(f"{math.floor(1000 / total_ms / unit) * unit:.3g}")
