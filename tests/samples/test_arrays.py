import numpy as np
import pytest

from edgeport.errors import BadSamples
from edgeport.samples import input_values
from tests.samples.harness import calibrate, codes, pixels, stacked, taking, trained_on

PIXELS = pixels(8)
RNG = np.random.default_rng(0)
ULTRALYTICS = {"stride": "32", "names": "{0: 'a'}"}


@pytest.fixture
def saved(tmp_path):
    def save(array=None, **named):
        path = tmp_path / ("samples.npz" if named else "samples.npy")
        np.savez(path, **named) if named else np.save(path, array)
        return path

    return save


@pytest.mark.parametrize(
    "stored",
    [
        PIXELS,
        PIXELS.transpose(0, 3, 1, 2),
        PIXELS[:, None],
        np.asfortranarray(PIXELS),
        PIXELS.astype(">i4"),
        (PIXELS.astype(int) - 128).astype(np.int8),
    ],
)
def test_integer_arrays_are_pixels_in_any_layout(saved, stored):
    np.testing.assert_array_equal(stacked(calibrate(saved(stored))), PIXELS)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("mean", "std"),
    [(0, 255), (127.5, 127.5), (127, 128), (0, 1), ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)), (125, 63)],
)
def test_normalised_pictures_give_their_pixels_and_their_scaling(saved, mean, std, dtype):
    values = ((PIXELS - np.array(mean, float)) / std).astype(dtype)
    graph = taking((1, 32, 32, 3))
    found = calibrate(saved(values), graph)
    np.testing.assert_array_equal(stacked(found), PIXELS)
    np.testing.assert_allclose(input_values(PIXELS[:1], found.preprocessing, graph.inputs[0]), values[:1], atol=0.005)
    assert not found.findings


def test_float_arrays_are_in_the_models_channel_order(saved):
    np.testing.assert_array_equal(stacked(calibrate(saved(PIXELS[..., ::-1] / 255), bgr=True)), PIXELS)


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        ((1, 49, 10, 1), RNG.uniform(0, 1, (8, 49, 10, 1))),
        ((1, 49, 10, 1), RNG.normal(-9, 30, (8, 49, 10))),
        ((1, 32, 32, 3), RNG.normal(size=(8, 32, 32, 3))),
        ((1, 32, 32, 1), RNG.uniform(0, 12, (8, 32, 32, 1))),
        ((1, 16), RNG.integers(0, 255, (8, 16), np.uint8)),
    ],
)
def test_other_data_stays_as_it_is(saved, shape, values):
    found = calibrate(saved(values), taking(shape))
    assert found.preprocessing is None
    np.testing.assert_array_equal(stacked(found), values.reshape(-1, *shape[1:]).astype(np.float32))


@pytest.mark.parametrize(
    ("values", "told"),
    [
        (PIXELS * 1.0, {"metadata": ULTRALYTICS}),
        (PIXELS / 255, {"std": (1,)}),
        (PIXELS / 255, {"mean": (127.5,), "std": (127.5,)}),
    ],
)
def test_pictures_in_the_wrong_scale_are_rescaled_with_a_warning(saved, values, told):
    found = calibrate(saved(values), **told)
    np.testing.assert_array_equal(stacked(found), PIXELS)
    assert found.preprocessing.std == told.get("std", (255,)) and codes(found) == ["rescaled-samples"]


def test_arrays_that_contradict_the_weights_are_doubted(saved):
    assert codes(calibrate(saved(PIXELS * 1.0), trained_on(0, 255))) == ["suspect-preprocessing"]
    assert codes(calibrate(saved(PIXELS / 255), trained_on(0, 255))) == []


def test_several_inputs_go_by_name(saved, tmp_path):
    audio, state = RNG.normal(size=(9, 40)).astype(np.float32), np.ones((2, 1, 8), np.float32)
    graph = taking((1, 40), (2, 1, 8), (), names=["serving_default_audio:0", "state", "rate"])
    path = saved(state=state, rate=np.arange(9.0), audio=audio)
    for name, values in np.load(path).items():
        (tmp_path / "apart").mkdir(exist_ok=True)
        np.save(tmp_path / "apart" / name, values)
    for where in (path, tmp_path / "apart"):
        samples = calibrate(where, graph).samples
        assert len(samples) == 9
        for got, expected in zip(samples[7], (audio[7:8], state, np.float32(7)), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_labels_beside_the_samples_are_passed_over(saved):
    np.testing.assert_array_equal(stacked(calibrate(saved(y=np.arange(8), photos=PIXELS))), PIXELS)


def test_a_folder_of_single_samples(tmp_path):
    for number, picture in enumerate(PIXELS):
        np.save(tmp_path / f"{number}.npy", picture)
    np.testing.assert_array_equal(stacked(calibrate(tmp_path)), PIXELS)


@pytest.mark.parametrize(
    ("shapes", "arrays", "message"),
    [
        ([(1, 32, 64, 3)], {"x": np.ones((4, 64, 64, 3))}, r"\[4, 64, 64, 3\], but .* takes \[1, 32, 64, 3\]"),
        ([(1, 32, 64, 3)], {"x": np.ones((4, 64, 32, 3))}, "has shape"),
        ([(1, 8)], {"x": np.ones((0, 8))}, "is empty"),
        ([(1, 8)], {"x": np.zeros((4, 8))}, "all zero"),
        ([(1, 2)], {"x": np.array([[1, 2], [3, np.nan]])}, "Sample 1 of .* NaN"),
        ([(1, 1)], {"x": np.array([{}, {}])}, "object values"),
        ([(1, 8), (1, 8)], {"x": np.ones((4, 8)), "b": np.ones((4, 8))}, "no array for the input `y`"),
        ([(1, 8), (1, 8)], {"x": np.ones((4, 8)), "y": np.ones((3, 8))}, "4 for x, 3 for y"),
    ],
)
def test_bad_arrays_are_explained(saved, shapes, arrays, message):
    with pytest.raises(BadSamples, match=message):
        calibrate(saved(**arrays), taking(*shapes))


def test_a_truncated_array_is_explained(saved):
    path = saved(PIXELS)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(BadSamples, match="cut short"):
        calibrate(path)
