import numpy as np
import pytest
from PIL import Image, ImageDraw

from edgeport.errors import BadSamples
from edgeport.graph import Builder, Quant
from edgeport.samples.pictures import narrow_bit_depths
from tests.samples.harness import calibrate, codes, pixels, stacked, taking

PIXELS = pixels(12)


def rng():
    return np.random.default_rng(0)


def as_array(folder, values):
    np.save(folder / "calib.npy", values)
    return folder / "calib.npy"


def as_files(folder, pictures):
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number:02}.png")
    return folder


def drawn(text):
    picture = Image.new("RGB", (32, 32), text["paper"])
    ImageDraw.Draw(picture).text((text["left"], 10), "1l", text["ink"])
    return np.asarray(picture)


@pytest.mark.parametrize(("save", "name"), [(as_array, "sample 1 of calib.npy"), (as_files, "01.png")])
@pytest.mark.parametrize(
    ("pictures", "cause"),
    [
        (rng().integers(0, 6, PIXELS.shape), "black or nearly so"),
        (PIXELS // 16, "black or nearly so"),
        (rng().normal(60, 5, PIXELS.shape), "nearly flat"),
        (rng().normal(128, 3, PIXELS.shape), "nearly flat"),
        (rng().integers(0, 256, (12, 1, 1, 3)) + 0 * PIXELS, "nearly flat"),
        (np.concatenate([0 * PIXELS[:9], PIXELS[9:]]), "9 of 12 .* nearly flat"),
        (PIXELS >> np.uint8([3, 2, 3]), "RGB565"),
        (PIXELS / 255, "cast to uint8"),
        (np.rint(PIXELS / 255), "cast to uint8"),
        (((PIXELS - 116.0) / 58).astype(int), "cast to uint8"),
    ],
)
def test_blank_pictures_are_refused_by_name(tmp_path, save, name, pictures, cause):
    path = save(tmp_path, pictures.astype(np.uint8))
    with pytest.raises(BadSamples, match=f"{cause}.*{name}.*--keep-samples"):
        calibrate(path, std=(255,))
    assert len(calibrate(path, std=(255,), keep_samples=True).samples) == 12


def test_a_letterbox_does_not_hide_flat_pictures(tmp_path):
    with pytest.raises(BadSamples, match="nearly flat"):
        calibrate(as_files(tmp_path, np.full((8, 16, 32, 3), 200, np.uint8)), resize="letterbox")


@pytest.mark.parametrize("told", [{}, {"std": (255,)}])
def test_flat_float_pictures_are_refused(tmp_path, told):
    with pytest.raises(BadSamples, match="nearly flat"):
        calibrate(as_array(tmp_path, rng().normal(0.5, 0.004, PIXELS.shape)), **told)


@pytest.mark.parametrize("save", [as_array, as_files])
@pytest.mark.parametrize(
    "pictures",
    [
        PIXELS // 10,
        PIXELS // 8 + 110,
        (PIXELS > 128) * 255,
        (rng().random((12, 32, 32, 1)) > 0.994) * np.array([90, 90, 90]),
        np.stack([drawn({"paper": "black", "ink": "white", "left": left}) for left in range(12)]),
        np.stack([drawn({"paper": "#c8c8c8", "ink": "#a0a0a0", "left": left}) for left in range(12)]),
    ],
    ids=["night", "fog", "binary", "stars", "digits", "faint text"],
)
def test_dark_sparse_and_faint_pictures_pass(tmp_path, save, pictures):
    found = calibrate(save(tmp_path, pictures.astype(np.uint8)), std=(255,))
    is_faint = np.ptp(pictures) < 50
    assert codes(found) == ["faint-samples"] * int(is_faint)
    stretched = stacked(found)[(stacked(found) != pictures).any(axis=(1, 2, 3))]
    assert [np.ptp(picture) for picture in stretched] == [255] * (6 if is_faint else 0)
    kept = calibrate(tmp_path, std=(255,), keep_samples=True)
    np.testing.assert_array_equal(stacked(kept), pictures)
    assert not kept.findings


def test_faint_floats_need_their_scaling_stated(tmp_path):
    path = as_array(tmp_path, np.float32(PIXELS // 11 / 255))
    with pytest.raises(BadSamples, match=r"faint pictures or other data.*--input-kind data"):
        calibrate(path)
    assert codes(calibrate(path, std=(255,))) == ["faint-samples"]
    assert not calibrate(path, input_kind="data").findings


@pytest.mark.parametrize(("save", "name"), [(as_array, "sample 3 of calib.npy"), (as_files, "03.png")])
def test_a_few_blank_pictures_are_left_out(tmp_path, save, name):
    found = calibrate(save(tmp_path, np.insert(PIXELS, 3, 0, axis=0)), std=(255,))
    np.testing.assert_array_equal(stacked(found), PIXELS)
    assert codes(found) == ["unusable-samples"] and found.findings[0].details == (name,)


@pytest.mark.parametrize("bits", [10, 12])
def test_narrow_data_in_16_bit_pictures_is_named(tmp_path, bits):
    narrow = PIXELS[..., 0].astype(np.uint16) << (bits - 8)
    with pytest.raises(BadSamples, match=rf"{bits}-bit data in 16-bit .* 00.png.* by {1 << (16 - bits)}\."):
        calibrate(as_files(tmp_path, narrow), std=(255,))
    assert not calibrate(as_files(tmp_path, narrow * (1 << (16 - bits))), std=(255,)).findings


def test_one_dark_frame_does_not_make_a_set_narrow(tmp_path):
    frames = PIXELS[..., 0].astype(np.uint16) * 257
    frames[0] //= 20
    assert not narrow_bit_depths(sorted(as_files(tmp_path, frames).iterdir()))


def test_fractions_cast_to_uint8_are_refused_for_other_models_too(tmp_path):
    values = rng().random((20, 64))
    values /= values.max(1, keepdims=True)
    with pytest.raises(BadSamples, match="cast to uint8"):
        calibrate(as_array(tmp_path, values.astype(np.uint8)), taking((1, 64)))
    assert not calibrate(as_array(tmp_path, values.astype(np.float32)), taking((1, 64))).findings
    assert not calibrate(as_array(tmp_path, (values > 0.5).astype(np.uint8)), taking((1, 64))).findings


@pytest.mark.parametrize(("where", "reading"), [(7, -9999), (7, 400), (slice(None), -999), (slice(3), 65535)])
def test_a_wild_reading_is_left_out_by_name(tmp_path, where, reading):
    values = rng().normal(size=(100, 60)).astype(np.float32)
    values[41, where] = reading
    found = calibrate(path := as_array(tmp_path, values), taking((1, 60)))
    np.testing.assert_array_equal(stacked(found), np.delete(values, 41, axis=0))
    assert codes(found) == ["unusable-samples"]
    assert "sample 41 of calib.npy" in found.findings[0].message and str(reading) in found.findings[0].message
    kept = calibrate(path, taking((1, 60)), keep_samples=True)
    assert len(kept.samples) == 100 and not kept.findings


def test_a_sample_in_other_units_is_left_out(tmp_path):
    values = rng().normal(size=(100, 600))
    values[8] *= 32768
    assert calibrate(as_array(tmp_path, values), taking((1, 600))).findings[0].details == ("sample 8 of calib.npy",)


@pytest.mark.parametrize("step", [2, 10])
def test_many_missing_readings_are_refused(tmp_path, step):
    values = rng().normal(0, 20, (100, 60)).astype(np.int16)
    values[::step, 5] = -32768
    with pytest.raises(BadSamples, match=f"{100 // step} of 100 .* -32768 .* sample 0 of calib.npy"):
        calibrate(as_array(tmp_path, values), taking((1, 60)))


def rare_events(random, size, gain):
    values = random.normal(size=(100, 64))
    values[[5, 50, 77], :size] += gain * random.uniform(0.8, 1.2, (3, size))
    return values


@pytest.mark.parametrize(
    "make",
    [
        lambda random: rare_events(random, 4, 12),
        lambda random: rare_events(random, 1, 200),
        lambda random: random.laplace(size=(100, 64)) * np.where(np.arange(100) == 9, 300, 1)[:, None],
        lambda random: random.standard_cauchy((100, 64)),
        lambda random: random.lognormal(0, 3, (100, 64)),
        lambda random: np.pad([[1.0]], ((9, 90), (3, 60))),
        lambda random: np.insert(random.normal(size=(100, 63)), 2, 16000, axis=1),
    ],
    ids=["rare event", "rare spikes", "one loud clip", "cauchy", "spectra", "sparse", "constant feature"],
)
def test_rare_events_and_heavy_tails_pass(tmp_path, make):
    for seed in range(5):
        found = calibrate(as_array(tmp_path, make(np.random.default_rng(seed))), taking((1, 64)))
        assert len(found.samples) == 100 and not found.findings


def test_a_quantized_model_takes_any_samples(tmp_path):
    b = Builder()
    graph = b.graph(b.input("x", (1, 32, 32, 3), "int8", Quant.of(1 / 255, -128)))
    assert len(calibrate(as_files(tmp_path, 0 * PIXELS), graph).samples) == 12
