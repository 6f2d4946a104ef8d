"""The finding that says what the firmware must compute before the network."""

from collections import Counter
from collections.abc import Iterator

from edgeport.findings import Observation, rule
from edgeport.graph import Graph, Op

_STEPS = {"COMPLEX_ABS": "the magnitude", "LOG": "the natural logarithm", "Mfcc": "MFCCs"}


@rule("warning")
def front_end_cut(front_end: Graph, name: str) -> Iterator[Observation]:
    """The model begins with signal processing, which was cut off. The converted model takes its features.

    An FFT has no int8 form, and a spectrum before its logarithm spans more than 8 bits can hold. Everything before the
    first learned layer is written as the float model `NAME_front_end.tflite`, and calibration samples go through it.

    The firmware must compute the same features, such as with CMSIS-DSP, and pass them to `NAME_set_input`. The file
    holds the window and the filter bank, and `edgeport run NAME_front_end.tflite SOUND.wav` gives values to test with.
    No estimate of time or memory includes it.
    """
    signal, features = front_end.inputs[0], front_end.outputs[0]
    steps = ", ".join(step for op in front_end.ops if (step := _step(op)))
    yield Observation(
        f"The signal front end was cut off, so the model takes the features `{features.name}` {list(features.shape)}, "
        f"and not `{signal.name}` {list(signal.shape)}. Its main steps are {steps}. No estimate includes its time.",
        f"Compute the features in the firmware, exactly as {name}_front_end.tflite does.",
        ops=dict(Counter(op.kind for op in front_end.ops)),
        details=tuple(f"{op.kind} {op.label}: {[list(tensor.shape) for tensor in op.outputs]}" for op in front_end.ops),
    )


def _step(op: Op) -> str:
    if op.is_a("RFFT2D"):
        return f"{op.output.size // op.output.shape[-1]} FFTs of {2 * (op.output.shape[-1] - 1)} points"
    if op.is_a("FULLY_CONNECTED", "BATCH_MATMUL"):
        return f"a matrix from {op.inputs[0].shape[-1]} to {op.output.shape[-1]} values"
    return "a spectrogram" if op.kind == "AudioSpectrogram" else _STEPS.get(op.kind, "")
