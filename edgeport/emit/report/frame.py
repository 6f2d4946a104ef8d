"""A frame's time in words, for the summary and the page."""

from edgeport.frame import FrameTime
from edgeport.hardware import Target
from edgeport.text import count


def milliseconds(value: float) -> str:
    return f"{value:,.{2 if value >= 0.1 else 3}f} ms"


def total(frame: FrameTime) -> str:
    return "at least " * frame.lower_bound + milliseconds(frame.total_ms)


def rate(frame: FrameTime) -> str:
    return "at most " * frame.lower_bound + f"{frame.fps:,.{1 if frame.fps >= 1 else 2}f} frames per second"


def steps(frame: FrameTime) -> str:
    parts = [f"preprocessing {milliseconds(frame.preprocess_ms)}", f"NPU {milliseconds(frame.npu_ms)}"]
    return " + ".join(parts + [f"decoding {milliseconds(frame.decode_ms)}"] * bool(frame.decode_instructions))


def basis(frame: FrameTime, target: Target) -> str:
    """What the estimate assumes, and what it leaves out."""
    width, height = frame.camera
    text = f"Estimated for a {width}x{height} {frame.camera_format} frame and a {target.cpu_description}"
    text += ", as if it ran the generated C" * target.linux
    text += ", without masks" * frame.without_masks
    return text + f"; a lower bound, without the {count(frame.cpu_ops, 'operator')} on the CPU" * frame.lower_bound
