import tracemalloc

import numpy as np
import pytest
from PIL import Image

from edgeport.errors import BadSamples
from edgeport.options import PreprocessingOptions
from edgeport.samples import calibration
from tests.samples.harness import calibrate, codes, pixels, save_pictures, stacked, taking


def test_the_search_order_without_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pictures(tmp_path / "calib" / "another_model", 4)
    assert calibrate(None).generated
    save_pictures(tmp_path / "calib", 3)
    assert len(calibrate(None).samples) == 3
    save_pictures(tmp_path / "calib" / "net" / "deep" / "er", 2)
    assert len(calibrate(None).samples) == 2
    assert calibrate("synthetic").generated


@pytest.mark.parametrize("shape", [(1, 49, 10, 1), (1, 49, 40, 1), (1, 128, 9), (1, 640)])
def test_nothing_is_generated_for_other_models(tmp_path, monkeypatch, shape):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadSamples, match="none can be generated"):
        calibrate(None, taking(shape))


def test_generated_samples_fit_the_model():
    found = calibrate("synthetic", taking((1, 24, 40, 1)))
    assert found.samples[5][0].shape == (1, 24, 40, 1) and found.samples[5][0].dtype == np.uint8


def test_a_folder_as_people_keep_it(tmp_path):
    folder = save_pictures(tmp_path / "mes photos é [1]", 9, ".PNG")
    for stray in (".DS_Store", "._00.PNG", "Thumbs.db", "notes.txt", "__MACOSX/00.PNG", ".cache/00.png"):
        (folder / stray).parent.mkdir(exist_ok=True)
        (folder / stray).write_bytes(b"\0\5\x16\7")
    (folder / "broken.JPG").write_bytes(b"\xff\xd8\xff")
    (folder / "loop").symlink_to(folder)
    found = calibrate(folder, std=(255,))
    np.testing.assert_array_equal(stacked(found), pixels(9))
    assert codes(found) == ["skipped-samples"] and "broken.JPG" in found.findings[0].message
    assert str(tmp_path) not in str(found.findings[0].to_json())


@pytest.mark.parametrize(
    "text",
    [
        "train: train/images\nval: nowhere",
        "\ufeffpath: .\r\n\r\ntrain: train\\images\r\n",
        "path: /home/someone/datasets/mine\ntrain: train/images",
        "train: ../train/images",
        "train: [train/images]",
        "train: list.txt",
        "train: not/downloaded\nval: train/images",
    ],
)
def test_data_yaml_finds_its_pictures(tmp_path, text):
    save_pictures(tmp_path / "train" / "images", 3)
    (tmp_path / "list.txt").write_text("".join(f"./train/images/0{n}.png\n\n" for n in range(3)))
    (tmp_path / "data.YAML").write_text(text, encoding="utf-8", newline="")
    np.testing.assert_array_equal(stacked(calibrate(tmp_path / "data.YAML")), pixels(3))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing", None, "does not exist"),
        ("notes.txt", b"", "no pictures"),
        ("only.jpg", b"<html>", "not a picture"),
        ("data.yaml", b"train: gone", "leads to no pictures"),
        ("data.yaml", b"names: [a", "not valid YAML"),
        ("data.yaml", b"names: [a]", "no `train:`"),
        ("data.yaml", "train: x".encode("utf-16"), "not UTF-8"),
        ("empty.npy", b"", "NumPy file"),
        ("cut.npz", b"PK\3\4", "NumPy file"),
    ],
)
def test_unusable_samples_are_explained(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BadSamples, match=message):
        calibrate(tmp_path / name)


def test_pictures_for_a_sensor_model_are_refused(tmp_path):
    with pytest.raises(BadSamples, match=r"`x` \[1, 128, 9\], not a picture"):
        calibrate(save_pictures(tmp_path, 2), taking((1, 128, 9)))


def test_few_or_identical_samples_are_doubted(tmp_path):
    assert codes(calibrate(save_pictures(tmp_path / "few", 2), std=(255,))) == ["poor-samples"]
    for number in range(9):
        Image.fromarray(pixels(1)[0]).save(tmp_path / "few" / f"{number:02}.png")
    assert "are the same" in calibrate(tmp_path / "few", std=(255,)).findings[0].message


def test_a_limit_spreads_over_the_set(tmp_path):
    found = calibration(save_pictures(tmp_path, 9), "net", taking((1, 32, 32, 3)), {}, PreprocessingOptions(), limit=3)
    np.testing.assert_array_equal(stacked(found), pixels(9)[::3])


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_samples(tmp_path, save):
    data = np.arange(400 * 8000, dtype=np.float32).reshape(400, 8000) % 97
    save(tmp_path / "many", data)
    tracemalloc.start()
    total = sum(sample[0].sum(dtype=float) for sample in calibrate(tmp_path, taking((1, 8000))).samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == data.sum(dtype=float) and peak < data.nbytes / 10
