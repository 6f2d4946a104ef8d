"""Which inputs have the shape of a picture, and in which layout."""

from typing import NamedTuple

from edgeport.graph.model import Graph, Shape

_CHANNELS = (1, 3)


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool


def image_shape(shape: Shape) -> ImageShape | None:
    """Read a batch of one as NHWC, else as NCHW; None if it is neither. A spectrogram has such a shape too."""
    if len(shape) != 4 or shape[0] != 1:
        return None
    if shape[3] in _CHANNELS and min(shape[1:3]) > 3:
        return ImageShape(shape[1], shape[2], shape[3], channels_first=False)
    if shape[1] in _CHANNELS and min(shape[2:]) > 3:
        return ImageShape(shape[2], shape[3], shape[1], channels_first=True)
    return None


def picture_input(graph: Graph) -> ImageShape | None:
    """The first input that has a picture's shape."""
    return next(filter(None, (image_shape(tensor.shape) for tensor in graph.inputs)), None)
