import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from edgeport import limits
from edgeport.errors import BadSamples, TooLarge
from edgeport.graph import Quant, Tensor
from edgeport.graph.layout import ImageShape
from edgeport.manifest import Preprocessing
from edgeport.samples import fit, input_values, read_picture
from edgeport.samples.pictures import picture_size
from edgeport.samples.synthetic import generated_picture
from tests.samples.harness import pixels

RGB = pixels(1, 20, 30)[0]
GREY = RGB[..., 0]
PALETTE = Image.fromarray(RGB).quantize(16)


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA"), GREY[..., None]),
        ("rgba.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("palette.png", PALETTE, np.reshape(PALETTE.getpalette(), (-1, 3))[np.asarray(PALETTE)]),
        ("sixteen.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("sixteen.tif", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("sixteen.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREY[..., None]),
        ("bits.png", Image.fromarray(GREY > 99), 255 * (GREY > 99)[..., None]),
        ("print.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
    ],
)
def test_every_mode_reads_as_rgb(tmp_path, name, picture, expected):
    picture.save(tmp_path / name)
    np.testing.assert_array_equal(read_picture(tmp_path / name), np.broadcast_to(expected, RGB.shape))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_exif_rotation_is_applied(tmp_path, orientation, turns, suffix):
    exif, path = Image.Exif(), tmp_path / f"photo{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(GREY).save(path, exif=exif, **({} if suffix == ".tif" else {"quality": 100}))
    upright = np.rot90(GREY, turns)
    np.testing.assert_allclose(read_picture(path)[..., 0], upright, atol=6)
    assert picture_size(path) == upright.shape[::-1]


def test_a_truncated_picture_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.fromarray(pixels(1, 200, 200)[0]).save(path)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(BadSamples, match=r"cut\.jpg cannot be read"):
        picture_size(path)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_picture_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(TooLarge, match=f"{limits.IMAGE_PIXELS:,}"):
        read_picture(tmp_path / "huge.pgm")


@given(st.integers(8, 90), st.integers(8, 90), st.sampled_from(["letterbox", "stretch"]))
def test_placement_leads_back_to_the_picture(width, height, resize):
    white = np.full((height, width, 3), 255, np.uint8)
    fitted, placement = fit(white, ImageShape(32, 48, 3, False), Preprocessing(resize=resize))
    rows, columns = np.nonzero(fitted[0, ..., 0] == 255)
    covered = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
    np.testing.assert_allclose(placement.to_picture(covered), [[0, 0], [width, height]], atol=1e-6)
    assert set(np.unique(fitted)) <= {114, 255}
    assert np.abs(covered.sum(axis=0) - (48, 32)).max() <= 1


@given(st.integers(4, 70), st.integers(4, 70))
def test_resizing_is_bilinear(height, width):
    fitted, _ = fit(RGB, ImageShape(height, width, 3, False), Preprocessing())
    expected = ndimage.zoom(RGB * 1.0, (height / 20, width / 30, 1), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(fitted[0], expected, atol=0.501)


def test_a_grey_model_gets_luma():
    fitted, _ = fit(RGB, ImageShape(20, 30, 1, False), Preprocessing())
    np.testing.assert_allclose(fitted[0, ..., 0], RGB @ [0.299, 0.587, 0.114], atol=0.51)


def test_input_values_follow_order_layout_and_scale():
    values = input_values(RGB[None], Preprocessing((1, 2, 3), (2,), bgr=True), Tensor("x", (1, 3, 20, 30)))
    np.testing.assert_allclose(values[0, 0], (RGB[..., 2] - 1.0) / 2)
    built_in = Tensor("x", (1, 20, 30, 3), "int8", quant=Quant.of(0.013, 7))
    stored = built_in.stored(input_values(RGB[None], Preprocessing(bgr=True, built_in=True), built_in))
    np.testing.assert_array_equal(stored[0], RGB.astype(int) - 128)


def test_generated_pictures_have_the_statistics_of_photographs():
    pictures = [generated_picture(seed, 128)[:64, :64].astype(float) for seed in range(16)]
    np.testing.assert_array_equal(generated_picture(3, 128)[:64, :64], pictures[3])
    assert 90 < np.mean(pictures) < 135 and 45 < np.std(pictures) < 75
    # Power falls about as the square of frequency, and differences have the heavy tails that edges make.
    power = (np.abs(np.fft.rfft(np.mean(pictures, axis=3))) ** 2).mean(axis=(0, 1))
    assert -2.2 < np.polyfit(np.log(np.arange(2, 20)), np.log(power[2:20]), 1)[0] < -1.2
    steps = np.diff(pictures, axis=2)
    assert (steps**4).mean() / (steps**2).mean() ** 2 > 6
