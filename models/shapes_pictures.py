"""Pictures of coloured shapes on uneven ground, with their boxes: all that the demo detector learns from."""

import numpy as np
from PIL import Image, ImageDraw

NAMES = ["circle", "square", "triangle", "star"]
RADII = [np.ones(32), np.ones(4), np.ones(3), np.tile([1, 0.45], 5)]
"""Each class's outline, as distances from its centre at even angles."""


def draw_scene(rng, width, height):
    """A picture, and a row of (class, x1, y1, x2, y2) for each of its shapes."""
    ground = rng.uniform(30, 225, 3)
    patches = np.clip(ground + rng.normal(0, 18, (4, 5, 3)), 0, 255).astype(np.uint8)
    # Drawn at twice the size, for soft edges.
    size = np.array([2 * width, 2 * height])
    picture = Image.fromarray(patches).resize(tuple(size), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(picture)
    for _ in range(rng.integers(5)):
        draw.line((rng.random((2, 2)) * size).ravel().tolist(), tuple(rng.integers(256, size=3)), 2)

    rows = []
    for _ in range(rng.integers(2, 9)):
        kind = rng.integers(len(NAMES))
        radius = size.max() * np.exp(rng.uniform(np.log(0.07), np.log(0.3)))
        angles = np.linspace(0, 2 * np.pi, len(RADII[kind]), endpoint=False) + rng.uniform(0, 2 * np.pi)
        outline = radius * RADII[kind][:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        outline += rng.uniform(-outline.min(0), size - outline.max(0))
        box = np.concatenate([outline.min(0), outline.max(0)]) / 2
        colour = rng.integers(256, size=3)
        if np.abs(colour - ground).max() > 70 and not any(_crowds(box, row[1:]) for row in rows):
            draw.polygon(outline.ravel().tolist(), tuple(colour))
            rows.append(np.array([kind, *box]))
    noisy = np.asarray(picture.reduce(2)) + rng.standard_normal((height, width, 1), np.float32) * rng.uniform(0, 5)
    return np.clip(noisy, 0, 255).astype(np.uint8), np.reshape(rows, (-1, 5))


def write_samples(folder, count, seed):
    """A labelled set in the YOLO layout."""
    rng = np.random.default_rng(seed)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        size = [(192, 144), (160, 160), (144, 192)][number % 3]
        picture, rows = draw_scene(rng, *size)
        Image.fromarray(picture).save(folder / "images" / f"{number:03}.jpg", quality=85)
        centres, sides = (rows[:, 1:3] + rows[:, 3:]) / 2 / size, (rows[:, 3:] - rows[:, 1:3]) / size
        np.savetxt(folder / "labels" / f"{number:03}.txt", np.c_[rows[:, 0], centres, sides], "%d" + " %.4f" * 4)
    (folder / "data.yaml").write_text(f"train: images\nval: images\nnames: [{', '.join(NAMES)}]\n")


def _crowds(box, other):
    overlap = np.clip(np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2]), 0, None).prod()
    return overlap > 0.15 * min((box[2:] - box[:2]).prod(), (other[2:] - other[:2]).prod())
