"""The centre crop: its pixels, its way back to the picture, and the models that get it by default."""

import numpy as np
import pytest
from PIL import Image

from edgeport.evaluate.pictures import mask_in_picture
from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.layout import ImageShape
from edgeport.manifest import Preprocessing
from edgeport.options import PreprocessingOptions
from edgeport.samples import InputSpec, fit

CROP, SHAPE = Preprocessing(resize="crop"), ImageShape(32, 32, 3, False)


@pytest.mark.parametrize(
    ("size", "resized", "box"), [((24, 16), (48, 32), (8, 0, 40, 32)), ((10, 30), (32, 96), (0, 32, 32, 64))]
)
def test_it_resizes_the_short_side_and_keeps_the_centre(size, resized, box):
    """Pillow is plain bilinear when it enlarges."""
    picture = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(picture).resize(resized, Image.Resampling.BILINEAR).crop(box))
    assert np.abs(fit(picture, SHAPE, CROP)[0][0].astype(int) - expected).max() <= 1


def test_points_and_masks_map_back_to_the_centre():
    _, placement = fit(np.zeros((64, 128, 3), np.uint8), SHAPE, CROP)
    assert placement.to_picture(np.array([[0, 0], [32, 32]])).tolist() == [[32, 0], [96, 64]]
    expected = np.zeros((64, 128), bool)
    expected[:, 32:96] = True
    np.testing.assert_array_equal(mask_in_picture(np.ones((32, 32), bool), placement), expected)


@pytest.mark.parametrize(
    ("layer", "output", "given", "expected"),
    [
        ("/conv_stem/Conv", (1, 10), None, "crop"),
        ("/head/global_pool/pool/GlobalAveragePool", (1, 10), None, "crop"),
        ("/conv_stem/Conv", (1, 10), "stretch", "stretch"),
        ("/backbone/conv_stem/Conv", (1, 32, 32, 2), None, "stretch"),
        ("MobilenetV1/Logits/global_pool", (1, 10), None, "stretch"),
    ],
)
def test_timms_classifiers_are_cropped(layer, output, given, expected):
    x, y = Tensor("x", (1, 32, 32, 3)), Tensor("y", output)
    graph = Graph([x], [y], [Op("MEAN", [x], [y], sources=(layer,))])
    options = PreprocessingOptions(std=(255.0,), resize=given)
    assert InputSpec(graph, {}, options).preprocessing().resize == expected
