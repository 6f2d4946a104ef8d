"""Refusals and guesses about a model's input, each followed to see that its advice clears it."""

import re

import numpy as np
import pytest
from PIL import Image

from edgeport import compile, convert
from edgeport.api import run_model
from edgeport.cli.terminal import rerun_command
from edgeport.errors import BadSamples, UsageError
from edgeport.graph import Builder
from edgeport.graph.write import write_tflite
from edgeport.options import Options
from edgeport.quantize import Recipe, quantize
from edgeport.samples import calibration
from edgeport.samples.scaling import IMAGENET, ScalingUnits
from tests.samples.harness import calibrate, codes, pixels, save_pictures, stacked, taking, trained_on

RNG = np.random.default_rng(0)


def scaling_in(text):
    return dict(re.findall(r"--(mean|std) ([-\d.,]*\d)", text))


def with_options(graph, **options):
    return calibration("synthetic", "net", graph, {}, Options.parse("eval", options))


def network(shape, kernel=(3, 3)):
    b = Builder()
    return b.graph(b.conv(b.input("x", shape), RNG.normal(size=(4, *kernel, shape[3])), np.zeros(4)))


@pytest.mark.parametrize(
    ("given", "mean", "std"),
    [
        ({"mean": ".485,.456,.406", "std": ".229,.224,.225"}, IMAGENET.mean, IMAGENET.std),
        ({"mean": [0.485, 0.456, 0.406]}, IMAGENET.mean, IMAGENET.std),
        ({"std": (0.229, 0.224, 0.225)}, IMAGENET.mean, IMAGENET.std),
        ({"mean": IMAGENET.mean, "std": ".229,.224,.225"}, IMAGENET.mean, IMAGENET.std),
        ({"mean": 0.5, "std": 0.5}, [127.5], [127.5]),
        ({"mean": 0.5, "std": 1}, [127.5], [255]),
        ({"mean": 0.5, "std": 127.5}, [127.5], [127.5]),
        ({"mean": 0.5}, [127.5], [255]),
        ({"std": 0.25}, [0], [63.75]),
        ({"mean": 127, "std": 0.0078125}, [127], [128]),
        ({"mean": 0, "std": 1 / 255}, [0], [255]),
    ],
)
def test_scaling_in_other_units_is_refused_with_what_was_meant(given, mean, std):
    graph = taking((1, 32, 32, 3))
    with pytest.raises(ScalingUnits, match="--force-scaling") as refusal:
        with_options(graph, **given)
    meant = with_options(graph, **scaling_in(refusal.value.fix)).preprocessing
    assert meant.mean == pytest.approx(mean) and meant.std == pytest.approx(std)
    assert with_options(graph, **given, force_scaling=True).preprocessing != meant


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0, 255), (128, 1), ("104,117,123", 1), (127.5, 127.5)])
def test_pixel_units_pass(mean, std):
    assert not with_options(taking((1, 32, 32, 3)), mean=mean, std=std).findings


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.tflite").write_bytes(write_tflite(trained_on(0, 255)))
    return tmp_path / "net.tflite"


def test_convert_and_run_both_refuse_the_slip(model, tmp_path):
    folder = save_pictures(tmp_path / "pictures", 1)
    with pytest.raises(ScalingUnits):
        convert(model, calib=folder, mean=0.5, std=0.5, output=tmp_path / "out")
    with pytest.raises(ScalingUnits):
        run_model(model, folder, mean=0.5, std=0.5)
    assert not (tmp_path / "out").exists()


def test_compile_says_its_guess_and_takes_the_correction(tmp_path):
    graph = quantize(network((1, 16, 16, 1)), [[RNG.normal(size=(1, 16, 16, 1)).astype("f4")]], Recipe.of("fast"))
    (path := tmp_path / "int8.tflite").write_bytes(write_tflite(graph))
    guessed, told = (compile(path, input_kind=kind, output=tmp_path, verify=False) for kind in (None, "data"))
    assert "assumed-input-kind" in codes(guessed) and guessed.preprocessing
    assert "assumed-input-kind" not in codes(told) and told.preprocessing is None


def test_run_says_that_12_bit_data_is_nearly_black(model, tmp_path):
    Image.fromarray(pixels(1)[0, ..., 0].astype(np.uint16) << 4).save(tmp_path / "frame.png")
    assert codes(run_model(model, tmp_path / "frame.png", std=255)) == ["dark-pictures"]


@pytest.mark.parametrize("path", [None, "synthetic"])
@pytest.mark.parametrize(
    "graph",
    [network((1, 96, 64, 1)), network((1, 64, 96, 1)), network((1, 49, 10, 1)), network((1, 40, 40, 1), (10, 4))],
)
def test_a_spectrogram_model_gets_no_generated_pictures(tmp_path, monkeypatch, graph, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadSamples, match="--input-kind picture"):
        calibrate(path, graph)
    assert codes(calibrate(path, graph, input_kind="picture")) == ["guessed-preprocessing"]


@pytest.mark.parametrize("shape", [(1, 28, 28, 1), (1, 120, 160, 1), (1, 32, 320, 3)])
def test_a_guess_from_the_shape_is_said(shape):
    assert "assumed-input-kind" in codes(calibrate("synthetic", network(shape)))
    assert "assumed-input-kind" not in codes(calibrate("synthetic", network(shape), input_kind="picture"))


@pytest.mark.parametrize(
    ("shape", "values", "code"),
    [
        ((1, 32, 32, 1), RNG.random((8, 32, 32, 1), np.float32), "assumed-input-kind"),
        ((1, 32, 32, 1), RNG.normal(size=(8, 32, 32, 1)).astype(np.float32), "assumed-input-kind"),
        ((1, 49, 40, 1), RNG.integers(0, 256, (8, 49, 40, 1), np.uint8), "unlikely-picture"),
    ],
)
def test_features_can_be_declared_as_data(tmp_path, shape, values, code):
    np.save(tmp_path / "calib.npy", values)
    guess = calibrate(tmp_path, taking(shape)).findings[0]
    assert guess.code == code and "--input-kind data" in guess.fix
    found = calibrate(tmp_path, taking(shape), input_kind="data")
    assert found.preprocessing is None and not found.findings
    np.testing.assert_array_equal(stacked(found), values)


def test_a_spectrogram_in_0_to_1_stays_data_and_scaled_bytes_stay_pixels(tmp_path):
    np.save(tmp_path / "calib.npy", RNG.random((8, 96, 64)))
    assert calibrate(tmp_path, taking((1, 96, 64, 1))).preprocessing is None
    np.save(tmp_path / "calib.npy", pixels(8, 96, 64)[..., 0] / 255)
    assert calibrate(tmp_path, taking((1, 96, 64, 1))).preprocessing.std == (255,)


def test_features_are_not_clipped_to_pixels(tmp_path):
    np.save(tmp_path / "calib.npy", RNG.normal(-4, 4, (8, 96, 64)))
    with pytest.raises(BadSamples, match="--input-kind data"):
        calibrate(tmp_path, taking((1, 96, 64, 1)), mean=(0,), std=(1,))


@pytest.mark.parametrize(
    ("shape", "told"),
    [((1, 64), {"input_kind": "picture"}), ((1, 32, 32, 3), {"input_kind": "data", "std": (255,)})],
)
def test_an_input_kind_that_cannot_hold_is_refused(shape, told):
    with pytest.raises(UsageError, match="--input-kind"):
        calibrate("synthetic", taking(shape), **told)


def test_the_guess_for_an_imagenet_classifier_offers_imagenets_scaling():
    graph, b = trained_on(0, 255), Builder()
    scores = b.conv(graph.outputs[0], RNG.normal(size=(1000, 1, 1, 32)), np.zeros(1000))
    graph.outputs = [b.op("MEAN", scores, np.array([1, 2], np.int32), keep_dims=False)]
    graph.ops += b.ops
    (guess,) = calibrate("synthetic", graph).findings
    assert IMAGENET.options in guess.fix and "rerun" not in guess.to_json()
    command = rerun_command(["convert", "my net.onnx", "--std=3", "--mean", "1", "--strict"], guess.rerun)
    assert command == f"edgeport convert 'my net.onnx' --strict {IMAGENET.options}"
    assert not with_options(graph, **scaling_in(command)).findings


def test_following_a_suspect_scaling_clears_it():
    graph = trained_on(0, 255)
    (doubt,) = with_options(graph, mean=0, std=1).findings
    assert not with_options(graph, **scaling_in(" ".join(doubt.rerun))).findings


@pytest.mark.parametrize("channels", [1, 3])
def test_bgr_is_offered_for_colour_only(tmp_path, channels):
    (guess,) = calibrate(save_pictures(tmp_path, 8), network((1, 32, 32, channels))).findings
    assert ("--bgr" in guess.fix) == ("ImageNet" in guess.fix) == (channels == 3)
