"""Rules that the stages call with facts of their own: about calibration, the cut, accuracy and verification."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from edgeport.findings import Finding, Observation, rule
from edgeport.graph import Array, Graph
from edgeport.graph.states import Pair, state_pairs, states_are_guessed
from edgeport.heads import Classifier, Head
from edgeport.heads.record import MapHead
from edgeport.importers.remainder import Remainder
from edgeport.manifest import Preprocessing
from edgeport.quantize import LayerError
from edgeport.quantize.operators import has_weights
from edgeport.simulate import Verification
from edgeport.text import kib, listed


@dataclass(frozen=True)
class Remedy:
    """Advice on a loss of accuracy."""

    text: str
    flags: tuple[str, ...] = ()
    """The command-line arguments that were tried and found to help."""
    cause: str = ""
    """A sentence on the cause, where more is known than which layer adds the most error."""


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
def collapsed_accuracy(reason: str, worst: Sequence[LayerError], remedy: Remedy) -> Iterator[Observation]:
    """The quantized model no longer computes what the float model does.

    Every conversion runs both on the same samples. An output has collapsed if it is constant, if it loses most of the
    float model's confident predictions, or if its error is about as large as its signal. The message names the layers
    that add the most error.

    edgeport tries the options that could help: a larger `--flash-budget`, `--effort default` in place of `fast`,
    `--input-scaling per-feature` where an input's features have unlike ranges, and `--activations mixed`. It names the
    first that does, with its cost. Where none does, the usual cause is samples that are unlike the real input, or
    post-processing inside the model, which `--cut-at` leaves out.
    """
    yield _accuracy_loss(f"Accuracy has collapsed in the quantized model: {reason}.", worst, remedy)


@rule("warning")
def poor_agreement(summary: str, worst: Sequence[LayerError], remedy: Remedy) -> Iterator[Observation]:
    """The quantized model works, but agrees with the float model less than most do.

    Under 75% of its predictions are the float model's, or under 90% of its sequences, such as lines of text. An output
    that is a signal has a signal-to-noise ratio under 12 dB. edgeport tries the same options as for
    `collapsed-accuracy`, and names the first that helps, with its cost.

    For a classifier or a detector, `--data LABELLED` shows how much accuracy is lost.
    """
    yield _accuracy_loss(f"The quantized model agrees poorly with float: {summary}.", worst, remedy)


def with_likely_causes(
    remedy: Remedy, graph: Graph, preprocessing: Preprocessing | None, generated: bool, worst: Sequence[LayerError]
) -> Remedy:
    """Where no option helps, add what else can be wrong with a model of this kind."""
    if remedy.flags:
        return remedy
    if generated:
        samples = "Give about 100 real pictures with --calib FOLDER."
    elif preprocessing:
        flags = "--mean, --std and --bgr" if graph.inputs[0].shape[3] == 3 else "--mean and --std"
        samples = f"Check that the pictures are like the real ones, and that {flags} are those of training."
    else:
        samples = "Check that the samples are real inputs, scaled as in training, with no stray values among them."
    if state_pairs(graph):
        samples += " Give whole sequences without the state, and check that --state pairs the right tensors."
    cut = ""
    if worst and _follows_all_weights(graph, worst[0].layer):
        cut = f"If {worst[0].layer} is post-processing, end the model before it with --cut-at TENSOR."
    return replace(remedy, text=" ".join(filter(None, (remedy.text, samples, cut))))


def about_unequal_features(inputs: Mapping[str, tuple[Array, Array]]) -> str:
    """`inputs` has each feature's least and greatest value, by the input's name."""
    sentences = []
    for name, (low, high) in inputs.items():
        varying = [index for index in range(len(low)) if high[index] > low[index]]
        largest = max(range(len(low)), key=lambda index: max(-low[index], high[index]))
        narrowest = min(varying, key=lambda index: high[index] - low[index])
        ranges = listed(
            f"feature {index} spans {low[index]:.6g} to {high[index]:.6g}" for index in (largest, narrowest)
        )
        sentences.append(f"The features of `{name}` share one scale, but {ranges}.")
    return " ".join(sentences)


@rule("info", always_shown=True)
def assumed_classifier(head: Head | None) -> Iterator[Observation]:
    """The model was taken for a classifier, though it ends in no softmax and names no classes.

    Its one output is a vector from a linear layer, which is what logits look like. So does an embedding or a
    regression. The guess sets `head` in `NAME.json`, the generated decoder, and how agreement is measured; the
    model's values do not depend on it. `--classifier` or `--names` confirms it, and `--no-classifier` denies it.
    """
    if isinstance(head, Classifier) and head.guessed:
        yield Observation(
            f"The output's {len(head.names):,} values are taken for class logits, by its shape alone.",
            "If they are an embedding or a regression, convert with --no-classifier; --classifier confirms the guess.",
        )


@rule("info", always_shown=True)
def assumed_head(head: Head | None) -> Iterator[Observation]:
    """The outputs are taken for a segmenter's or a pose model's, though the graph does not decode them.

    Class scores with no Softmax or ArgMax, a mask, and heat maps are known only by their shapes and last layers, which
    another kind of model could share. The guess sets `head` in `NAME.json`, the generated decoder, and how agreement is
    measured. It can also cut off a last enlargement or transpose, which `--outputs original` keeps.
    """
    if head and head.assumed:
        is_cut = isinstance(head, MapHead) and head.layout == "raw"
        yield Observation(
            f"The outputs are taken for {head.assumed}.",
            "Check that on one picture with `edgeport run`. If it is wrong, "
            f"{'convert with --outputs original, and ' * is_cut}read the outputs in code of your own.",
        )


@rule("info", always_shown=True)
def assumed_state(graph: Graph) -> Iterator[Observation]:
    """An output was taken for state that is fed back as an input, since the two have one shape.

    The pair is listed under `states` in `NAME.json`, and the generated `NAME_step` overwrites that input on every call.
    Give `--state IN=OUT` once for each true pair, or `--state none`.
    """
    if (pairs := state_pairs(graph)) and states_are_guessed(graph):
        fed = listed([f"`{state_out.name}` as `{state_in.name}`" for state_in, state_out in pairs])
        yield Observation(
            f"The model is taken to have state, by its shapes: each step feeds back {fed}.",
            f"Confirm that with {_state_flags(pairs)}, or deny it with --state none.",
        )


@rule("info", always_shown=True)
def assumed_no_state(rejected: Sequence[Pair]) -> Iterator[Observation]:
    """An input and an output have one shape, as a state's do, but were not paired.

    The samples of the input are unlike the values that the output takes, in their mean or their spread. If it is a
    state, and its samples were made up, record real ones from a run of the float model, and give `--state IN=OUT`.
    """
    if rejected:
        pairs = listed([f"`{state_in.name}` and `{state_out.name}`" for state_in, state_out in rejected])
        yield Observation(
            f"{pairs} have one shape but unlike values, so the output is not fed back as the input.",
            f"If it should be, give {_state_flags(rejected)}, and the same for any other pair.",
        )


@rule("warning")
def post_processing_cut(remainder: Remainder | None, name: str) -> Iterator[Observation]:
    """The model was cut before operators that the NPU cannot run or that int8 would ruin.

    Its outputs are not the source's: they are the last tensors before those operators. The rest is written as a model
    of its own, `NAME_remainder`, which takes the dequantized outputs and gives the source's. Run it on the host, or
    use it as the specification of the firmware's post-processing.

    `--cut-at` chooses another place, and `--outputs original` forbids the cut.
    """
    if remainder and remainder.causes:
        file, reason = remainder.file_name(name), remainder.unrecognised
        yield Observation(
            f"The model was cut before {listed(remainder.causes)}, which the NPU cannot run or int8 would ruin. "
            f"Its outputs are now {listed(remainder.tensors)}.",
            (f"{file} holds the rest: run it" if file else "Do the rest") + " on the dequantized outputs, "
            "or choose another place with --cut-at TENSOR.",
            dict(remainder.ops),
            details=(f"No detection head was recognised: {reason}.",) if reason else (),
        )


@rule("info", always_shown=True)
def assumed_decoding(assumed: str) -> Iterator[Observation]:
    """The model does not decode its own boxes, so the decoding in `NAME.json` follows its family's convention.

    The tensors themselves are verified against the source. Only how `edgeport run`, `edgeport eval` and the generated
    C read them is assumed.
    """
    if assumed:
        yield Observation(
            f"The graph does not say how its outputs become boxes, so edgeport assumes {assumed}.",
            "Look at one picture with `edgeport run` before you rely on the generated decoder.",
        )


@rule("info", always_shown=True)
def layout_not_used(board: str, reason: str | None) -> Iterator[Observation]:
    """The board's stock firmware reads a layout that this model cannot be given, so its outputs are raw.

    The model still runs on the board, in firmware of your own. `--firmware` writes the code that decodes it.
    """
    if reason:
        yield Observation(
            f"The outputs are not those that the stock firmware of {board} reads. {reason}",
            "Use the code that --firmware writes in place of the stock application.",
        )


@rule("info", always_shown=True)
def no_head_to_cut() -> Iterator[Observation]:
    """`--outputs raw` was asked for, and the model has no detection head that edgeport recognises.

    Nothing was cut. Feature maps among the outputs are left NHWC, where `--outputs original` would transpose them
    back to the source's layout. `convert --cut-at` ends a model at tensors of your choice.
    """
    yield Observation(
        "No detection head was recognised, so --outputs raw cut nothing off. Feature maps come out NHWC.",
        "To end the model earlier, use `edgeport convert` with --cut-at TENSOR.",
    )


@rule("info", always_shown=True)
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
    kernels. Rounding that Vela is known to do differently passes; this did not. The cause is a bug in Vela, in lookup
    table fusion or in the simulator. `--no-fuse` rules fusion out, and another target or Vela release often avoids a
    bug in Vela. `--no-verify` skips the comparison, at your own risk.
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


@rule("info")
def head_not_recognised(reason: str) -> Iterator[Observation]:
    """The model takes a picture, and its outputs are of no kind that edgeport knows.

    The message names the check that the outputs failed. The model is still converted, but nothing decodes it:
    `edgeport eval` has no mAP for it, no board layout applies, and `--firmware` writes no `NAME_decode`. For a model
    such as an upscaler or a depth estimator, that is as it should be.
    """
    if reason:
        yield Observation(
            f"No detection head was recognised: {reason}.",
            "Nothing to do unless this is a detector. Then convert a float export that decodes its own boxes.",
        )


@rule("info")
def raw_outputs(resized: bool) -> Iterator[Observation]:
    """`outputs.npz` holds the outputs of the network as edgeport converts it, and not the source model's own.

    A source model normally runs in its own runtime. That cannot take a size other than the one that it was exported
    at, nor run without inputs that only its post-processing reads, such as NMS thresholds.
    """
    yield Observation(
        f"The model's own runtime {'cannot take this size' if resized else 'needs more inputs'}, "
        "so the outputs are those of the network as edgeport converts it.",
        "Leave --input-size out for its own." if resized else "Set the others with --fix-input NAME=VALUE for its own.",
    )


def verification_findings(verification: Verification) -> list[Finding]:
    if verification.status == "differs":
        return verification_failed(verification.reason, verification.layer or "")
    return not_verified(verification.reason) if verification.status == "not verified" else []


def _state_flags(pairs: Sequence[Pair]) -> str:
    return " ".join(f"--state {shlex.quote(f'{state_in.name}={state_out.name}')}" for state_in, state_out in pairs)


def _follows_all_weights(graph: Graph, layer: str) -> bool:
    """Whether the model has layers with weights, and this one comes after the last of them."""
    weighted = [index for index, op in enumerate(graph.ops) if has_weights(op)]
    positions = [index for index, op in enumerate(graph.ops) if op.label == layer]
    return bool(weighted and positions) and positions[0] > weighted[-1]


def _accuracy_loss(message: str, worst: Sequence[LayerError], remedy: Remedy) -> Observation:
    if remedy.cause:
        message += f" {remedy.cause}"
    elif worst:
        message += f" {worst[0].layer} adds the most error, {worst[0].own:.0%} of its signal."
    return Observation(message, remedy.text, layers=tuple(error.layer for error in worst), rerun=remedy.flags)
