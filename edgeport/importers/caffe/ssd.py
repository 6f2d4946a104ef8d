"""SSD's own layers: prior boxes, which are constants, and the settings of the detection layer, which is cut off."""

from math import isclose, sqrt
from typing import Any

import numpy as np

from edgeport.graph import Shape, Tensor
from edgeport.importers.caffe.deploy import DETECTION_DEFAULTS
from edgeport.importers.caffe.layers import LayerBuilder, layer


@layer("PriorBox")
def _prior_box(b: LayerBuilder, features: Tensor, image: Tensor) -> Tensor:
    """[1, 2, 4 * boxes]: corners as shares of the picture, and below them their variances."""
    settings = b.settings
    (rows, columns), whole = features.shape[2:], settings.one("img_size")
    height, width = settings.one("img_h", whole or image.shape[2]), settings.one("img_w", whole or image.shape[3])
    down, across = b.pair("step", 0)
    offset = settings.one("offset", 0.5)
    x, y = np.meshgrid(
        (np.arange(columns) + offset) * (across or width / columns),
        (np.arange(rows) + offset) * (down or height / rows),
    )
    centres, halves = np.stack([x, y], -1)[:, :, None], np.array(_box_sizes(b)) / 2
    corners = np.concatenate([centres - halves, centres + halves], -1) / [width, height, width, height]
    corners = corners.clip(0, 1) if settings.one("clip") else corners
    variances = np.broadcast_to(settings.all("variance") or [0.1], corners.shape)
    return b.constant(np.stack([corners, variances]).reshape(1, 2, -1))


def _box_sizes(b: LayerBuilder) -> list[tuple[float, float]]:
    """(width, height) at each position. For each least size: its square, the larger square, then the other shapes."""
    if widths := b.settings.all("width"):
        return list(zip(widths, b.settings.all("height"), strict=True))
    ratios = [1.0]
    for ratio in b.settings.all("aspect_ratio"):
        if not any(isclose(ratio, known, abs_tol=1e-6) for known in ratios):
            ratios += [ratio, 1 / ratio] if b.settings.one("flip", True) else [ratio]
    sizes = []
    for index, least in enumerate(b.settings.all("min_size")):
        sizes.append((least, least))
        sizes += [(sqrt(least * most),) * 2 for most in b.settings.all("max_size")[index : index + 1]]
        sizes += [(least * sqrt(ratio), least / sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def detection_output(b: LayerBuilder, priors: Tensor) -> tuple[dict[str, Any], Shape]:
    """DetectionOutput's settings and the largest shape of its result."""
    options = {field: b.settings.one(field) for field in DETECTION_DEFAULTS if field != "nms_param"}
    options |= {field: values[-1] for field, values in b.settings.part("nms_param").items()}
    return options, (1, 1, options["keep_top_k"] if options["keep_top_k"] > 0 else priors.shape[-1] // 4, 7)
