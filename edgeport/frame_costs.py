"""How many instructions the generated C takes to preprocess a frame and to decode the outputs."""

from collections.abc import Sequence

from edgeport.graph import Tensor
from edgeport.graph.layout import ImageShape
from edgeport.heads import Detector, Head
from edgeport.manifest import Preprocessing


def preprocess_instructions(
    picture: ImageShape,
    tensor: Tensor,
    preprocessing: Preprocessing,
    camera: tuple[int, int],
    camera_format: str,
    helium: bool,
) -> int:
    pixels = inside = picture.height * picture.width
    if preprocessing.resize == "letterbox":
        scale = min(picture.width / camera[0], picture.height / camera[1])
        inside = round(camera[0] * camera[1] * scale**2)
    return (160 if camera_format == "RGB565" else 108) * inside + 30 * (pixels - inside)


def decode_instructions(head: Head | None, outputs: Sequence[Tensor], helium: bool) -> int:
    if isinstance(head, Detector):
        return sum(level.cells * level.anchors * (60 + 10 * level.classes.count) for level in head.levels)
    return 100 * len(head.names) if head else 0
