"""Read WAV and FLAC recordings for a model that takes a waveform."""

from pathlib import Path

import numpy as np

from edgeport.errors import BadSamples
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.ops import CONVERSIONS, CONVOLUTIONS, COPIES

SUFFIXES = (".wav", ".flac")
_SHORTEST_WAVEFORM = 64
_MOST_CHANNELS = 8


def waveform_layout(tensor: Tensor) -> tuple[int, int, bool]:
    """A sound input's number of samples and of channels, and whether its channels come first."""
    sizes = [size for size in tensor.shape if size != 1]
    length, channels = max(sizes, default=1), min(sizes) if len(sizes) > 1 else 1
    return length, channels, channels > 1 and sizes[0] == channels


def require_waveform(graph: Graph, tensor: Tensor) -> None:
    """Refuse an input that plainly takes features."""
    length, channels, _ = waveform_layout(tensor)
    # An FFT of 2^k samples gives 2^k / 2 + 1 bins.
    is_spectrum = (length - 1).bit_count() == 1
    is_table = length * channels != tensor.size or channels > _MOST_CHANNELS or _is_convolved_as_table(graph, tensor)
    if is_table or is_spectrum or length < _SHORTEST_WAVEFORM:
        raise BadSamples(
            f"The samples are sound files, but the input `{tensor.name}` {list(tensor.shape)} takes "
            "features, such as a spectrum or MFCCs, and not a waveform.",
            "Compute the features as the firmware will, and save each recording's as a .npy file.",
        )


def _is_convolved_as_table(graph: Graph, tensor: Tensor) -> bool:
    """Whether the input is only reshaped before a kernel slides along two long axes, as over time and frequency."""
    copies = {tensor}
    for op in graph.ops:
        if op.inputs and op.inputs[0] in copies:
            if op.type in COPIES | CONVERSIONS:
                copies.update(op.outputs)
            elif op.type in CONVOLUTIONS and min(op.inputs[1].shape[1:3]) > 1:
                return min(op.inputs[0].shape[1:3]) > _MOST_CHANNELS
    return False


def read_sound(path: Path, tensor: Tensor, most_frames: int) -> tuple[Array, int]:
    """The samples as [frames, channels], and their rate. Channels are averaged for a model that takes one.

    Values are in -1..1, or 16-bit PCM for an integer input that has no scale.
    """
    import soundfile  # It loads libsndfile, which other commands need not wait for.

    try:
        with path.open("rb") as file:
            frames, rate = soundfile.read(file, most_frames, dtype="float32", always_2d=True)
    except (soundfile.LibsndfileError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
        raise BadSamples(f"{path} cannot be read as sound: {reason}.", "Save it again as WAV or FLAC.") from error
    if not frames.size or not np.isfinite(frames).all():
        raise BadSamples(f"{path} holds {'NaN or infinity' if frames.size else 'no sound'}.", "Remove the file.")
    channels = waveform_layout(tensor)[1]
    if channels == 1:
        frames = frames.mean(axis=1, keepdims=True)
    elif frames.shape[1] != channels:
        raise BadSamples(
            f"{path} has {frames.shape[1]} channel(s), and `{tensor.name}` {list(tensor.shape)} takes {channels}.",
            "Record with the device's microphones or, if the input is features, save those as .npy files.",
        )
    is_pcm = not tensor.is_float and tensor.quant is None
    return (np.clip(np.rint(frames * 2**15), -(2**15), 2**15 - 1) if is_pcm else frames), rate
