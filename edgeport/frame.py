"""The time of a whole frame: preprocessing on the CPU, the network on the NPU, and decoding on the CPU."""

from dataclasses import dataclass

from edgeport.frame_costs import decode_instructions, preprocess_instructions
from edgeport.graph import Shape
from edgeport.graph.layout import image_shape
from edgeport.hardware import Target
from edgeport.heads import Head
from edgeport.manifest import Json, Preprocessing
from edgeport.npu import Compiled


@dataclass(frozen=True)
class FrameTime:
    """Estimates for the three steps, one after the other. The CPU is taken to run one instruction in each cycle."""

    preprocess_ms: float
    npu_ms: float
    decode_ms: float
    camera: tuple[int, int]
    """The frame's (width, height)."""
    camera_format: str
    """The pixel format that the estimate is for, as `edgeport_format` names it."""
    preprocess_instructions: int
    decode_instructions: int
    cpu_ops: int
    """Operators that stay on the CPU. Their time is not known, so with any of them the total is a lower bound."""

    @property
    def total_ms(self) -> float:
        return self.preprocess_ms + self.npu_ms + self.decode_ms

    @property
    def fps(self) -> float:
        return 1000 / self.total_ms

    @property
    def lower_bound(self) -> bool:
        return self.cpu_ops > 0

    def to_json(self) -> Json:
        """The `frame` object of `NAME.json`."""
        steps = {name: round(getattr(self, name), 4) for name in ("preprocess_ms", "npu_ms", "decode_ms")}
        return steps | {
            "total_ms": round(sum(steps.values()), 4),
            "fps": round(self.fps, 2),
            "lower_bound": self.lower_bound,
            "camera": {"width": self.camera[0], "height": self.camera[1], "format": self.camera_format},
            "preprocess_instructions": self.preprocess_instructions,
            "decode_instructions": self.decode_instructions,
        }


def frame_time(
    shape: Shape,
    preprocessing: Preprocessing | None,
    head: Head | None,
    compiled: Compiled,
    target: Target,
    camera: tuple[int, int] | None = None,
) -> FrameTime | None:
    """The estimate for a model whose first input has `shape`; None unless that input is a picture.

    A `camera`, as (width, height), is taken to give RGB565. Without one, the frame has the input's size and channels.
    """
    picture = image_shape(shape)
    if picture is None or preprocessing is None:
        return None
    camera_format = "RGB565" if camera else "RGB888" if picture.channels == 3 else "GREY"
    camera = camera or (picture.width, picture.height)
    graph, helium = compiled.graph, target.has_helium
    before = preprocess_instructions(picture, graph.inputs[0], preprocessing, camera, camera_format, helium)
    after = decode_instructions(head, graph.outputs, helium)
    per_ms = target.cpu_clock_hertz / 1000
    return FrameTime(
        before / per_ms, compiled.milliseconds, after / per_ms, camera, camera_format, before, after, compiled.cpu_ops
    )
