"""Generated pictures for calibrating without samples: the "dead leaves" model of natural images.

Opaque shapes whose sizes follow a power law fall on one another. That gives what photographs have and noise lacks:
flat regions, sharp edges, and detail at every scale. Shading, texture and a photograph's colours are added.
"""

import numpy as np

from edgeport.graph import Array

COUNT = 64
_LEAVES = 260
_POINTS = 20
_ASPECTS = (4 / 3, 3 / 2, 4 / 3, 3 / 4, 1, 16 / 9, 4 / 3, 3 / 2)


def generated_picture(seed: int, long_side: int) -> Array:
    """uint8 RGB [height, width, 3], in one of the shapes that cameras make."""
    from PIL import Image, ImageDraw

    rng = np.random.default_rng(seed)
    aspect = _ASPECTS[seed % len(_ASPECTS)]
    width, height = (max(4, round(long_side * min(1, ratio))) for ratio in (aspect, 1 / aspect))
    # Twice the size, so that edges come out as soft as a lens leaves them.
    canvas = Image.new("RGB", (2 * width, 2 * height))
    draw = ImageDraw.Draw(canvas)
    colours = _colours(rng, _LEAVES + 1)
    draw.rectangle((0, 0, *canvas.size), colours.pop())
    smallest, largest = rng.uniform(0.008, 0.03), 0.6
    radii = 2 * long_side / rng.uniform(1 / largest, 1 / smallest, _LEAVES)
    centres = rng.uniform(0, 1, (_LEAVES, 2)) * canvas.size
    outlines = centres[:, None] + radii[:, None, None] * _outlines(rng, _LEAVES)
    for outline, colour in zip(outlines.reshape(_LEAVES, -1).tolist(), colours, strict=True):
        draw.polygon(outline, colour)
    leaves = np.asarray(canvas.reduce(2), np.float32)
    light = 1 + rng.uniform(0.1, 0.35) * _pink_noise(rng, height, width, 1.6)
    texture = rng.uniform(2, 14) * _pink_noise(rng, height, width, 0.7)
    return np.asarray(np.clip(leaves * light + texture, 0, 255), np.uint8)


def _colours(rng: np.random.Generator, count: int) -> list[tuple[int, ...]]:
    """Brightness varies most, then warm against cool, then green against magenta; few colours are vivid."""
    brightness = rng.normal(rng.normal(115, 22), rng.uniform(40, 75), (count, 1))
    chroma = (rng.laplace(0, rng.uniform(0.4, 1.6), (count, 2)) + rng.normal((0.5, 0), 0.6)) * (17, 7)
    colours = np.clip(brightness + chroma @ np.array([[1, 0, -1], [-0.7, 1, -0.7]]), 0, 255)
    return list(map(tuple, colours.astype(int).tolist()))


def _outlines(rng: np.random.Generator, count: int) -> Array:
    """[count, points, 2]: ellipses, rectangles and triangles of about unit size. Many are upright, as things are."""
    corners = rng.choice((_POINTS, 4, 3), (count, 1), p=(0.5, 0.4, 0.1))
    angles = (np.arange(_POINTS) * corners // _POINTS + 0.5) * 2 * np.pi / corners
    stretch = np.exp(rng.normal(0, 0.6, (count, 1)))
    turn = rng.uniform(0, np.pi, (count, 1)) * rng.integers(2, size=(count, 1))
    points = (np.cos(angles) * stretch + 1j * np.sin(angles) / stretch) * np.exp(1j * turn)
    return np.stack([points.real, points.imag], axis=-1)


def _pink_noise(rng: np.random.Generator, height: int, width: int, slope: float) -> Array:
    """Unit variance, with amplitudes that fall as frequency ** -slope."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    phases = np.exp(2j * np.pi * rng.random(frequency.shape))
    noise = np.fft.irfft2(phases * frequency**-slope, (height, width))
    return np.asarray(noise / noise.std(), np.float32)[..., None]
