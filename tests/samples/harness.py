"""Small models and pictures for the tests of samples."""

from functools import cache

import numpy as np
from PIL import Image

from edgeport.graph import Builder
from edgeport.options import PreprocessingOptions
from edgeport.samples import calibration
from edgeport.samples.synthetic import generated_picture


def taking(*shapes, names="xyz"):
    """A model with these inputs, and no weights to give anything away."""
    b = Builder()
    return b.graph(*(b.op("RELU", b.input(name, shape)) for name, shape in zip(names, shapes, strict=False)))


def trained_on(mean, std, size=32, seed=0):
    """A first layer as BatchNorm leaves it: its outputs have mean 0 and deviation 1 for (pixel - mean) / std."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(32, 3, 3, 3)) + rng.normal(size=(32, 1, 1, 1)) / 3
    # Photographs are somewhat darker than mid-grey.
    values = (pixels(16, size, size) * 0.75 - mean) / std
    windows = np.lib.stride_tricks.sliding_window_view(values, (3, 3), (1, 2))
    outputs = np.einsum("nhwcij,oijc->nhwo", windows, weights).reshape(-1, 32)
    b = Builder()
    x = b.input("x", (1, size, size, 3))
    gain = 1 / outputs.std(0)
    return b.graph(b.conv(x, weights * gain[:, None, None, None], -outputs.mean(0) * gain))


@cache
def pixels(count, height=32, width=32):
    """[count, height, width, 3], with black and white in every channel."""
    made = [Image.fromarray(generated_picture(100 + seed, 48)).resize((width, height)) for seed in range(count)]
    batch = np.stack(made)
    batch[0, 0, 0], batch[0, 0, 1] = 0, 255
    return batch


def save_pictures(folder, count, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pixels(count)):
        Image.fromarray(picture).save(folder / f"{number:02}{suffix}")
    return folder


def calibrate(path, graph=None, metadata=None, family="", **options):
    return calibration(
        path, "net", graph or taking((1, 32, 32, 3)), metadata or {}, PreprocessingOptions(**options), family
    )


def stacked(found):
    return np.concatenate([sample[0] for sample in found.samples])


def codes(found):
    return [finding.code for finding in found.findings]
