"""Rules about how a conversion went: its samples, its cut, its accuracy and its verification."""

from collections.abc import Iterator, Mapping, Sequence

from edgeport.findings import Observation, rule
from edgeport.preflight.subject import kib, listed
from edgeport.quantize import LayerError

_WIDER = "--activations int16"
_BETTER_SAMPLES = "Check that the samples are like the real input and that --mean, --std and --bgr are the model's."


@rule("warning")
def generated_calibration(name: str) -> Iterator[Observation]:
    """The model was calibrated on generated images, since no samples were found.

    Calibration sets the range of every tensor. Generated images have the statistics of photographs but hold no
    objects, so a model usually loses a little more accuracy than with real ones, and the loss cannot be measured.

    Give a folder of 100 or so pictures from the real camera with `--calib`; even 16 help, and they need no labels.
    With `--firmware`, generated images are refused unless you ask for them with `--calib synthetic`.
    """
    yield Observation(
        "The model was calibrated on generated (synthetic) images, so it may have lost accuracy, and that is not "
        "measured.",
        f"Give about 100 real pictures with --calib FOLDER, or put them in calib/{name}/.",
    )


@rule("error")
def collapsed_accuracy(ruin: str, worst: Sequence[LayerError], remedy: str | None) -> Iterator[Observation]:
    """The quantized model no longer computes what the float model does.

    Every conversion runs both on the same samples. The measure suits the output: detections found again, the same
    class, or the error against the output's own variation. The message names the layers that add the most error.

    Samples that are unlike the real input, or scaled wrongly, are the usual cause. Otherwise a tensor holds values too
    far apart for 256 levels: cut post-processing off with `--cut-at`, or use `--activations int16`, which edgeport
    tries for you and prices in cycles.
    """
    yield Observation(
        f"Accuracy has collapsed in the quantized model: {ruin}.{_blame(worst)}",
        " ".join(filter(None, (remedy, _BETTER_SAMPLES, "If a named layer is post-processing, use --cut-at."))),
        layers=tuple(error.layer for error in worst),
    )


@rule("warning")
def poor_agreement(summary: str, worst: Sequence[LayerError]) -> Iterator[Observation]:
    """The quantized model works, but agrees with the float model less than most do.

    Measure the loss on labelled data with `edgeport eval NAME_int8.tflite --data PATH --float MODEL`. If it matters,
    give more samples, use `--effort max`, relax `--flash-budget`, or use `--activations int16`, which takes about
    twice the cycles and memory.
    """
    yield Observation(
        f"The quantized model agrees poorly with float: {summary}.{_blame(worst)}",
        f"{_BETTER_SAMPLES} Measure the loss with `edgeport eval`; --effort max or {_WIDER} wins some back.",
        layers=tuple(error.layer for error in worst),
    )


@rule("warning")
def post_processing_cut(
    tensors: Sequence[str], ops: Mapping[str, int], causes: Sequence[str], file: str | None, unrecognised: str
) -> Iterator[Observation]:
    """The model was cut before operators that the NPU cannot run or that int8 would ruin.

    Its outputs are not the source's: they are the last tensors before those operators. The rest is written as a model
    of its own, `NAME_remainder`, which takes the dequantized outputs and gives the source's. Run it on the host, or
    use it as the specification of the firmware's post-processing.

    `--cut-at` chooses another place, and `--outputs original` forbids the cut.
    """
    if causes:
        yield Observation(
            f"The model was cut before {listed(causes)}, which the NPU cannot run or int8 would ruin. "
            f"Its outputs are now {listed(tensors)}.",
            (f"{file} holds the rest: run it" if file else "Do the rest") + " on the dequantized outputs, "
            "or choose another place with --cut-at TENSOR.",
            dict(ops),
            details=(f"No detection head was recognised: {unrecognised}.",) if unrecognised else (),
        )


@rule("info")
def assumed_decoding(assumed: str) -> Iterator[Observation]:
    """The model does not decode its own boxes, so the decoding in `NAME.json` follows its family's convention.

    The tensors themselves are proved against the source. Only how `edgeport run`, `edgeport eval` and the generated
    C read them is assumed.
    """
    if assumed:
        yield Observation(
            f"The graph does not say how its outputs become boxes, so edgeport assumes {assumed}.",
            "Look at one picture with `edgeport run` before you rely on the generated decoder.",
        )


@rule("info")
def layout_not_used(board: str, reason: str | None) -> Iterator[Observation]:
    """The board's stock firmware reads a layout that this model cannot be given, so its outputs are raw.

    The model still runs on the board, in firmware of your own. `--firmware` writes the code that decodes it.
    """
    if reason:
        yield Observation(
            f"The outputs are not those that the stock firmware of {board} reads. {reason}",
            "Use the code that --firmware writes in place of the stock application.",
        )


@rule("info")
def no_head_to_cut() -> Iterator[Observation]:
    """`--outputs raw` was asked for, and the model has no detection head that edgeport recognises.

    Nothing was cut. Feature maps among the outputs are left NHWC, where `--outputs original` would transpose them
    back to the source's layout. `convert --cut-at` ends a model at tensors of your choice.
    """
    yield Observation(
        "No detection head was recognised, so --outputs raw cut nothing off. Feature maps come out NHWC.",
        "To end the model earlier, use `edgeport convert` with --cut-at TENSOR.",
    )


@rule("info")
def compiled_for_size(fastest_cycles: int, fastest_arena: int, cycles: int, arena: int) -> Iterator[Observation]:
    """The fastest schedule did not fit the arena, so the model was compiled to use less memory.

    Vela then runs layers in stripes, and reads their weights again for each. A smaller `--input-size` avoids that.
    """
    yield Observation(
        f"The fastest schedule needs an arena of {kib(fastest_arena)}, which does not fit. This one needs "
        f"{kib(arena)}, and an estimated {cycles:,} cycles in place of {fastest_cycles:,}.",
        "Nothing to do; a smaller --input-size would be faster.",
    )


@rule("error")
def verification_failed(summary: str, layer: str) -> Iterator[Observation]:
    """The compiled file does not compute what the int8 file computes.

    edgeport executes the NPU's command stream in its simulator and compares each layer with LiteRT's reference
    kernels. Rounding that Vela is known to do differently passes; this did not. The cause is a fault in Vela, in table
    fusion or in the simulator. `--no-fuse` rules fusion out, and another target or Vela release often avoids Vela's.
    `--no-verify` skips the comparison, at your own risk.
    """
    yield Observation(
        f"The compiled model does not match the int8 model: {summary}.",
        "Try --no-fuse or another Vela release, and please report it. Do not deploy this model unverified.",
        layers=(layer,) if layer else (),
    )


@rule("warning")
def not_verified(reason: str) -> Iterator[Observation]:
    """The compiled file could not be compared with the int8 file.

    Its command stream uses something that the simulator does not model, LiteRT has no reference kernel for one of
    its operators, or it is too large to simulate. The file may well be right, but nothing has shown it.
    """
    yield Observation(
        f"The compiled model is not verified: {reason}.",
        "Compare the board's outputs with those of `edgeport run` on the int8 file.",
    )


def _blame(worst: Sequence[LayerError]) -> str:
    return f" {worst[0].layer} adds the most error, {worst[0].own:.0%} of its signal." if worst else ""
