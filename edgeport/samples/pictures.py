"""Decode pictures, stretch, letterbox or crop them, and normalise them to a model's input values."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeport import limits
from edgeport.errors import BadSamples, TooLarge
from edgeport.graph import Array, Tensor
from edgeport.graph.layout import ImageShape
from edgeport.manifest import Preprocessing

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm"}
)
# Pillow picks a decoder by content, and hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Placement:
    """Where a picture lies in a model's input: input position = picture position * scale + offset, as (x, y)."""

    size: tuple[int, int]
    """The picture's own width and height."""
    scale: tuple[float, float]
    offset: tuple[int, int]
    """Negative where the picture is cropped."""

    def for_size(self, size: tuple[int, int]) -> "Placement":
        """The same for a copy of the picture at another width and height."""
        scale_x, scale_y = (np.multiply(self.scale, self.size) / size).tolist()
        return Placement(size, (scale_x, scale_y), self.offset)

    def to_picture(self, points: Array) -> Array:
        """Input positions, as x and y along the last axis, in the picture's pixels."""
        return np.asarray((points - np.array(self.offset)) / np.array(self.scale))


def read_picture(path: Path, enough: int | None = None) -> Array:
    """A picture as it is displayed: upright, and as uint8 RGB [height, width, 3].

    A JPEG file with sides of several times `enough` pixels comes back smaller, and much sooner.
    """
    from PIL import Image, ImageOps

    with _opened(path) as stored:
        if enough:
            stored.draft(None, (enough, enough))
        picture = ImageOps.exif_transpose(stored)
        if picture.mode.startswith(("I", "F")):
            picture = Image.fromarray(_to_eight_bits(np.asarray(picture)))
        # A palette's transparency goes through RGBA, or Pillow warns.
        return np.asarray((picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB"))


def picture_size(path: Path) -> tuple[int, int]:
    """Width and height as displayed. Raises what `read_picture` would, at a fraction of its cost."""
    with _opened(path) as picture:
        width, height = picture.size
        picture.draft(None, (1, 1))
        picture.load()
        on_its_side = picture.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    return (height, width) if on_its_side else (width, height)


def narrow_bit_depths(paths: Iterable[Path]) -> dict[Path, int]:
    """10 or 12 for each 16-bit picture, if none uses more bits than that. One dark frame among others is just dark."""
    depths = {}
    for path in paths:
        with _opened(path) as picture:
            # Pillow keeps only the high byte of 16-bit colour, and only the decoder's raw mode shows that.
            grey = picture.mode.startswith("I")
            if not grey and not any(re.search(r";16[BLN]", str(tile[3])) for tile in picture.tile):
                continue
            peak = int(np.asarray(picture).max()) if grey else int(np.asarray(picture)[..., :3].max()) << 8
        if peak >= 1 << 12:
            return {}
        if peak:
            depths[path] = 10 if peak < 1 << 10 else 12
    return depths


def fit(picture: Array, shape: ImageShape, preprocessing: Preprocessing) -> tuple[Array, Placement]:
    """Resize a uint8 picture [height, width, channels] to a model's pixels [1, height, width, channels]."""
    from PIL import Image

    height, width = picture.shape[:2]
    size = (shape.width, shape.height)
    if preprocessing.resize != "stretch":
        choose = min if preprocessing.resize == "letterbox" else max
        ratio = choose(Fraction(shape.width, width), Fraction(shape.height, height))
        size = (max(1, round(width * ratio)), max(1, round(height * ratio)))
    left, top = int((shape.width - size[0]) / 2), int((shape.height - size[1]) / 2)
    rows, columns = _visible(top, size[1], shape.height), _visible(left, size[0], shape.width)
    if picture.shape[2] > shape.channels:
        picture = np.asarray(Image.fromarray(picture).convert("L"))[..., None]
    pixels = np.full((1, shape.height, shape.width, shape.channels), preprocessing.pad_value, np.uint8)
    covered = np.s_[0, top + rows.start : top + rows.stop, left + columns.start : left + columns.stop]
    pixels[covered] = _resample(picture, size, rows, columns)
    return pixels, Placement((width, height), (size[0] / width, size[1] / height), (left, top))


def with_full_contrast(picture: Array) -> Array:
    """Stretch a uint8 picture [height, width, channels] until its most varied channel spans black to white."""
    shifted = picture - picture.min(axis=(0, 1))
    return np.asarray(np.rint(shifted * (255 / max(int(shifted.max()), 1))), np.uint8)


def input_values(pixels: Array, preprocessing: Preprocessing, tensor: Tensor) -> Array:
    """The real values that an input takes, in its own layout, for RGB or grey NHWC pixels."""
    if preprocessing.built_in:
        stored = pixels.astype(np.float32) - 128
        values = tensor.quant.dequantize(stored) if tensor.quant else stored
    else:
        ordered = pixels[..., ::-1] if preprocessing.bgr else pixels
        values = (ordered - np.array(preprocessing.mean, np.float32)) / np.array(preprocessing.std, np.float32)
    return values if values.shape == tensor.shape else values.transpose(0, 3, 1, 2)


def _visible(start: int, length: int, room: int) -> slice:
    """Which of `length` pixels, placed at `start`, lie in an input of `room` pixels."""
    return slice(max(0, -start), min(length, room - start))


def _resample(picture: Array, size: tuple[int, int], rows: slice, columns: slice) -> Array:
    """These rows and columns of the picture at another width and height.

    Plain bilinear sampling, as OpenCV does it; Pillow would blur first. In integers, to match the generated C.
    """
    width, height = size
    if picture.shape[:2] == (height, width):
        return picture[rows, columns]
    above, below, down = _taps(picture.shape[0], height, rows)
    left, right, across = _taps(picture.shape[1], width, columns)
    down, across = down[:, None, None], across[:, None]
    upper, lower = (
        lines.take(left, 1) * (2 * width - across) + lines.take(right, 1) * across
        for lines in (picture[above], picture[below])
    )
    return np.asarray((upper * (2 * height - down) + lower * down + 2 * width * height) // (4 * width * height))


def _taps(source: int, length: int, wanted: slice) -> tuple[Array, Array, Array]:
    """For the `wanted` of `length` output pixels: two source pixels, and the second's weight out of 2 * length."""
    positions = np.arange(wanted.start, wanted.stop)
    first, weight = np.divmod(np.maximum((2 * positions + 1) * source - length, 0), 2 * length)
    return first, np.minimum(first + 1, source - 1), weight


def _to_eight_bits(values: Array) -> Array:
    """Scale a 16-bit or float picture to 0..255. Pillow would clip it instead."""
    full_scale = 65535 if values.dtype.kind != "f" or values.max() > 255 else 255 if values.max() > 1 else 1
    return np.asarray(np.clip(np.rint(np.nan_to_num(values) * (255 / full_scale)), 0, 255), np.uint8)


@contextmanager
def _opened(path: Path) -> Iterator["ImageFile"]:
    from PIL import Image, UnidentifiedImageError

    shrink = "Scale the picture down."
    try:
        # Given a path, Pillow maps an uncompressed TIFF file into memory, and then garbles a rotated one.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            Image.open(file, "r", _FORMATS) as picture,
        ):
            pixels = picture.width * picture.height
            limits.require_within(f"The number of pixels in {path.name}", pixels, limits.IMAGE_PIXELS, shrink)
            yield picture
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{path.name} has over {limits.IMAGE_PIXELS:,} pixels, which is the limit.", shrink) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        reason = "it is not a picture" if isinstance(error, UnidentifiedImageError) else error
        reason = getattr(error, "strerror", None) or reason
        raise BadSamples(f"{path} cannot be read: {reason}.", "Replace or remove it.") from error
