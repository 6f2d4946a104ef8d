import numpy as np
import pytest

from edgeport.errors import UsageError
from edgeport.graph import Builder, Quant
from edgeport.manifest import Preprocessing
from edgeport.options import PreprocessingOptions
from edgeport.samples import InputSpec
from tests.samples.harness import calibrate, codes, taking, trained_on


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("mean", "std"), [(0, 255), (0, 1), (127.5, 127.5)])
def test_the_first_layer_tells_its_scaling(mean, std, seed):
    found = calibrate("synthetic", trained_on(mean, std, seed=seed))
    assert found.preprocessing == Preprocessing((mean,), (std,))
    assert codes(found) == ["guessed-preprocessing"] and f"--mean {mean} --std {std}" in found.findings[0].fix


def test_a_model_that_scales_its_own_input_takes_raw_pixels():
    graph, b = trained_on(0, 255), Builder()
    graph.replace_uses({graph.inputs[0]: b.op("MUL", b.input("raw", (1, 32, 32, 3)), 1 / 255)})
    graph.inputs, graph.ops = b.inputs, b.ops + graph.ops
    assert calibrate("synthetic", graph).preprocessing.std == (1,)


@pytest.mark.parametrize(
    ("graph", "told", "expected"),
    [
        (trained_on(0, 255), {"family": "yolov8"}, Preprocessing(resize="letterbox")),
        (trained_on(0, 1), {"family": "yolox"}, Preprocessing(std=(1,), bgr=True, resize="letterbox")),
        (None, {"metadata": {"stride": "32", "names": "[]"}}, Preprocessing(resize="letterbox")),
        (None, {"metadata": {"stride": "1", "names": "[]", "task": "classify"}}, Preprocessing(resize="crop")),
        (None, {"metadata": {"mean": "[127.5]", "std": "[64]"}}, Preprocessing((127.5,), (64,))),
        (None, {"metadata": {"mean": "[0.5]", "std": "[0.5]"}}, Preprocessing((127.5,), (127.5,))),
        (
            None,
            {"family": "yolox", "mean": (1, 2, 3), "std": (50,), "bgr": False, "resize": "stretch"},
            Preprocessing((1, 2, 3), (50,)),
        ),
    ],
)
def test_what_is_stated_is_not_doubted(graph, told, expected):
    found = calibrate("synthetic", graph, **told)
    assert found.preprocessing == expected and not found.findings


def test_options_that_contradict_the_weights_are_used_and_doubted():
    found = calibrate("synthetic", trained_on(0, 255), mean=(0.485,), std=(0.229,), force_scaling=True)
    assert found.preprocessing.std == (0.229,) and codes(found) == ["suspect-preprocessing"]


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"), [("int8", 1 / 255, -128), ("int8", 2 / 255, -1), ("uint8", 1 / 128, 128)]
)
def test_a_quantized_input_is_filled_from_black_to_white(dtype, scale, zero_point):
    b = Builder()
    x = b.input("x", (1, 16, 16, 3), dtype, Quant.of(scale, zero_point))
    settled = InputSpec(b.graph(x), {}, PreprocessingOptions()).preprocessing()
    stored = x.stored((np.arange(256) - settled.mean[0]) / settled.std[0])
    np.testing.assert_array_equal(stored, np.arange(256) + np.iinfo(dtype).min)


@pytest.mark.parametrize(
    ("shape", "told", "message"),
    [
        ((1, 32, 32, 1), {"mean": (1, 2, 3)}, "3 values"),
        ((1, 32, 32, 3), {"std": (0,)}, "above zero"),
        ((1, 32, 32, 3), {"mean": (np.nan,)}, "finite"),
        ((1, 64), {"std": (255,)}, "are for pictures"),
    ],
)
def test_senseless_options_are_refused(shape, told, message):
    with pytest.raises(UsageError, match=message):
        calibrate("synthetic", taking(shape), **told)
