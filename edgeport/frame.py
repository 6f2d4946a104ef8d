"""The time of a whole frame: preprocessing on the CPU, the network on the NPU, and decoding on the CPU."""

from dataclasses import dataclass

from edgeport.frame_costs import decode_work, instructions, preprocess_work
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
    without_masks: bool
    """Whether the model has masks. They are drawn on request, one at a time, and are not part of `decode_ms`."""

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

    `camera` is the frame's (width, height), by default the input's. A frame of the input's size is taken to have its
    channels too, and any other to be RGB565.
    """
    picture = image_shape(shape)
    if picture is None or preprocessing is None:
        return None
    own_size = picture.width, picture.height
    camera = camera or own_size
    camera_format = "RGB565" if camera != own_size else "RGB888" if picture.channels == 3 else "GREY"
    graph, helium = compiled.graph, target.has_helium
    before = instructions(preprocess_work(picture, graph.inputs[0], preprocessing, camera, camera_format), helium)
    after = instructions(decode_work(head, graph.outputs), helium)
    per_ms = target.cpu_clock_hertz / 1000
    return FrameTime(
        preprocess_ms=before / per_ms,
        npu_ms=compiled.milliseconds,
        decode_ms=after / per_ms,
        camera=camera,
        camera_format=camera_format,
        preprocess_instructions=before,
        decode_instructions=after,
        cpu_ops=compiled.cpu_ops,
        without_masks=head is not None and head.task == "segment",
    )
